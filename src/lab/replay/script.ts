// Rewrites a trace so that a real runtime can play it: scaled down, and with text in place of hashes.
import { SpanEncoder } from "../../api/render/renderer.js";
import { contentPartsOf, withContentParts, type InputText } from "../../api/request/items.js";
import { parseRequest, type ResolvedRequest } from "../../api/request/request.js";
import { Profiles, type ProfileOverrides } from "../../billing/profiles.js";
import type { Config } from "../../config.js";
import { WarmkvError } from "../../errors.js";
import type { Tokenizer } from "../../models/tokenizer.js";
import { prose, proseOfTokens } from "../random.js";
import { HashedPrompts } from "../simulate/hashed-prompts.js";
import { BLOCKS } from "../simulate/scenario.js";
import type { TokenCounter } from "../simulate/prepare.js";
import { sentTo, type HashedRequest, type TextRequest, type Trace, type TraceRequest } from "../traces/trace.js";

export interface ScriptOptions {
  /** Multiplies every length: of prompts, of answers, and the profiles' minimums and intervals. */
  scale: number;
  /** Only the first so many requests. */
  limit?: number;
  maxOutput?: number;
  /** A model name or `blocks`. By default each request's own model, or `blocks` for hashes that name none. */
  profile?: string;
}

/** A trace as it is played: every request has text, and the rules are scaled as the text is. */
interface Script {
  trace: Trace;
  profiles: ProfileOverrides;
}

const UNLIMITED = 2 ** 20;
/** The plain block rule in the ledger's terms: every marked block is an entry, which is free and does not expire. */
const BLOCK_RULE = {
  extends: "gpt-6",
  minimum_tokens: 1,
  write_30m_multiplier: 1,
  ttl_30m_minutes: UNLIMITED,
  write_slots: UNLIMITED,
  latest_markers: UNLIMITED,
};
/** Shorter ones could not be told apart. */
const SHORTEST_TOKENS = 8;
const CHUNK_CHARACTERS = 256;

/** The settings of a profile that count tokens, and so are scaled with the text. */
const TOKEN_SETTINGS = ["minimum_tokens", "minimum_tokens_with", "interval", "rounding"];

export function scriptOf(trace: Trace, options: ScriptOptions, config: Config, counter: TokenCounter): Script {
  const { scale, limit, maxOutput = Infinity, profile } = options;
  const sources = trace.requests.slice(0, limit);
  const known = new Profiles(config.profiles);
  if (profile === BLOCKS && sources.some(({ request }) => request)) {
    throw new WarmkvError(`A replay takes the profile "${BLOCKS}" only for hashes. For text, try --profile automatic.`);
  }
  if (profile !== undefined && profile !== BLOCKS) known.get(profile);
  if (trace.blockTokens * scale < SHORTEST_TOKENS && sources.some(({ request }) => !request)) {
    const least = SHORTEST_TOKENS / trace.blockTokens;
    throw new WarmkvError(
      `A block needs ${SHORTEST_TOKENS} tokens to differ from the others. Use --scale ${least} or more.`,
    );
  }

  const scaled = (tokens: number): number => Math.max(1, Math.round(tokens * scale));
  const profiles: ProfileOverrides = { ...config.profiles, [BLOCKS]: BLOCK_RULE };
  const modelOf = (source: TraceRequest): string => profile ?? (source.request ?? source).model ?? BLOCKS;
  const intervals = new Set<string>();
  for (const model of new Set(sources.map(modelOf))) {
    const rules = known.find(model);
    if (!rules) continue;
    const lengths = Object.entries(rules).filter(([setting]) => TOKEN_SETTINGS.includes(setting));
    profiles[model] = { ...profiles[model], ...withNumbers(Object.fromEntries(lengths), scaled) };
    if (!rules.ruleSet.takesMarkers) intervals.add(model);
  }

  const texts = new HashedTexts(trace.blockTokens, scale, counter);
  const requests = sources.map((source): TextRequest => {
    const model = modelOf(source);
    const markers = model === BLOCKS ? "blocks" : intervals.has(model) ? "none" : "messages";
    const request = source.request
      ? scaledRequest((profile ? sentTo(profile, known, source) : source).request, scale)
      : texts.requestOf(source, model, markers);
    const { line, at, organization } = source;
    const answer = Math.min(scaled(source.outputTokens ?? 1), maxOutput);
    return { line, at, organization, request, outputTokens: request.prompt_cache_options?.prewarm ? 0 : answer };
  });
  return { trace: { ...trace, requests, blockTokens: scaled(trace.blockTokens) }, profiles };
}

function withNumbers(settings: object, change: (value: number) => number): object {
  return JSON.parse(JSON.stringify(settings), (_key, value) => (typeof value === "number" ? change(value) : value));
}

/** Tool definitions and calls keep their length. */
function scaledRequest(request: ResolvedRequest, scale: number): ResolvedRequest {
  if (scale === 1) return request;
  const input = request.input.map((item) =>
    withContentParts(
      item,
      contentPartsOf(item).map((part) => ({ ...part, text: scaledText(part.text, scale) })),
    ),
  );
  return { ...request, input, instructions: request.instructions && scaledText(request.instructions, scale) };
}

/** Each chunk seeds its own stand-in, so texts that were equal, or began alike, still do. */
function scaledText(text: string, scale: number): string {
  let standIn = "";
  for (let start = 0; start < text.length; start += CHUNK_CHARACTERS) {
    const chunk = text.slice(start, start + CHUNK_CHARACTERS);
    standIn += prose(chunk, Math.max(Math.round(chunk.length * scale), Math.min(chunk.length, SHORTEST_TOKENS)));
  }
  return standIn;
}

const PLAIN = parseRequest({ input: "" });

/** Gives text to requests that have only hashes: one content part for each hash, equal exactly where the hashes are. */
class HashedTexts {
  private readonly prompts: HashedPrompts;
  private readonly tokenizer: Tokenizer;
  /** The tokens that open the message, which count toward its first block. */
  private readonly framing: number;
  private readonly texts = new Map<string, string>();

  constructor(
    blockTokens: number,
    private readonly scale: number,
    { tokenizer, chatFormat }: TokenCounter,
  ) {
    this.framing = new SpanEncoder(tokenizer, chatFormat).encodeFrame(chatFormat.startTurn.none.user).length;
    this.tokenizer = tokenizer;
    this.prompts = new HashedPrompts(blockTokens);
  }

  /** Requests must come in order of arrival. `messages` marks the places where the simulator takes a message to end. */
  requestOf(source: HashedRequest, model: string, markers: "blocks" | "messages" | "none"): ResolvedRequest {
    const { boundaries, parts: messageEnds } = this.prompts.inMessages(source);
    const marked = new Set(
      (markers === "none" ? [] : markers === "blocks" ? boundaries : messageEnds).map(({ id }) => id),
    );
    const isCovered = boundaries.at(-1)?.end === source.inputTokens;
    const parts = isCovered ? boundaries : [...boundaries, { id: `line ${source.line}`, end: source.inputTokens }];

    const content = parts.map(({ id, end }, index): InputText => {
      const tokens = Math.round((end - (parts[index - 1]?.end ?? 0)) * this.scale);
      const text = this.textOf(id, index === 0 ? tokens - this.framing : tokens);
      return { type: "input_text", text, prompt_cache_breakpoint: marked.has(id) ? { mode: "explicit" } : null };
    });
    const settings =
      markers === "none" ? PLAIN : parseRequest({ input: "", prompt_cache_options: { mode: "explicit" } });
    return { ...settings, model, input: [{ type: "message", role: "user", content }] };
  }

  private textOf(id: string, tokens: number): string {
    if (!this.texts.has(id)) {
      // Short prose could repeat by chance, and a serial number cannot.
      const serial = `${this.texts.size.toString(36)} `;
      const count = (text: string): number => this.tokenizer.encode(text).length;
      const missing = tokens - count(serial);
      this.texts.set(id, serial + proseOfTokens(id, missing, (prose) => count(serial + prose) - count(serial)));
    }
    return this.texts.get(id)!;
  }
}
