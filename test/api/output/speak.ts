import { GrammarPool } from "../../../src/api/output/grammar/pool.js";
import { OutputParser, type OutputDelta } from "../../../src/api/output/parser.js";
import { checkSchemas, decodingOptions } from "../../../src/api/output/options.js";
import { parseRequest, type ResolvedRequest, type ResponseRequest } from "../../../src/api/request/request.js";
import type { TokenSink } from "../../../src/core/token-sink.js";
import { CHATML } from "../../../src/models/chat-format.js";
import { byteTokenizer, type Tokenizer } from "../../../src/models/tokenizer.js";

export const STOP = byteTokenizer.control("<|im_end|>")!;
const TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>"];
/** Tokens that straddle the parts of a call, as real vocabularies have. */
const WORDS = [' {"', '"}}\n', '":', '",', "\n\n", "}}", "hello", "é!", ">\n"];
const FIRST_EXTRA = 259;
const EXTRAS = [...TAGS, ...WORDS];
export const VOCAB = FIRST_EXTRA + EXTRAS.length;

/** A model with a few long tokens. With `tags`, it is like Qwen3, and without them like SmolLM2. */
export function modelWith({ tags }: { tags: boolean }) {
  const tokenizer: Tokenizer = {
    encode: byteTokenizer.encode,
    control: (name) => (tags && TAGS.includes(name) ? FIRST_EXTRA + TAGS.indexOf(name) : byteTokenizer.control(name)),
    isControl: (token) => token >= 256 && token < FIRST_EXTRA + TAGS.length,
    bytesOf: (token) => (token < FIRST_EXTRA ? byteTokenizer.bytesOf(token) : Buffer.from(EXTRAS[token - FIRST_EXTRA])),
  };
  return { name: "scripted", synthetic: false, chatFormat: CHATML, thinks: tags, stopTokens: [STOP], tokenizer };
}

export const tagged = modelWith({ tags: true });
export const untagged = modelWith({ tags: false });

/** Each part is one token if there is one that spells it, and bytes otherwise. */
export function tokensOf(...parts: (string | number)[]): number[] {
  return parts.flatMap((part) => {
    if (typeof part === "number") return part;
    return EXTRAS.includes(part) ? FIRST_EXTRA + EXTRAS.indexOf(part) : byteTokenizer.encode(part);
  });
}

export type LogitsAt = (step: number) => Float32Array;

/** Wants to say these tokens, and then to stop. */
export function saying(...parts: (string | number)[]): LogitsAt {
  const tokens = tokensOf(...parts);
  return (step) => new Float32Array(VOCAB).map((_, token) => (token === (tokens[step] ?? STOP) ? 9 : 0));
}

/** Seeded noise that leans toward JSON's punctuation, so that it wanders through a schema, and later closes it. */
export function randomLogits(seed: number): LogitsAt {
  let state = seed | 1;
  const random = () => ((state = Math.imul(state, 0x2c9277b5) + 0x3c6ef35f) >>> 8) / 2 ** 24;
  const favoured = new Set(tokensOf('",[{\\u-.e'));
  const closing = new Set(tokensOf('"}]'));
  const weight = (token: number, step: number) =>
    step > 60 && closing.has(token) ? 50 : favoured.has(token) ? 1.02 : 1;
  return (step) => new Float32Array(VOCAB).map((_, token) => random() * weight(token, step));
}

/** Decodes greedily, as the engine does. */
export async function decode(sink: TokenSink, logitsAt: LogitsAt) {
  for (let step = 0; step < sink.limit; step++) {
    const logits = logitsAt(step);
    if (sink.masks) await sink.mask(logits);
    if (sink.push(logits.indexOf(Math.max(...logits))) === "done") return { tokens: step + 1, done: true };
  }
  return { tokens: sink.limit, done: false };
}

const shared = new GrammarPool();

export async function parseOutput(
  logitsAt: LogitsAt,
  fields: ResponseRequest = {},
  model = untagged,
  grammars = shared,
  organization = "a",
) {
  const request = parseRequest({ model: "gpt-6", input: "Hi", temperature: 0, ...fields }) as ResolvedRequest;
  const options = decodingOptions(request, model);
  const caller = { organization, scope: organization };
  await checkSchemas(options, grammars, caller);
  const outputs: OutputDelta[] = [];
  const answer = new OutputParser({
    model,
    options,
    limit: request.max_output_tokens ?? 500,
    grammars,
    caller,
    onDelta: (output) => outputs.push(output),
  });
  const { tokens, done } = await decode(answer, logitsAt);
  answer.end();

  const deltas = (type: string) =>
    outputs.flatMap((output) => (output.type === type && "delta" in output ? output.delta : []));
  const calls: { name: string; arguments: string }[] = [];
  for (const output of outputs) {
    if (output.type === "call") calls.push({ name: output.name, arguments: "" });
    if (output.type === "arguments") calls.at(-1)!.arguments += output.delta;
  }
  const text = deltas("text").join("");
  return {
    reasoningTokens: answer.reasoningTokens,
    tokens,
    done,
    deltas: deltas("text"),
    text,
    reasoning: deltas("reasoning").join(""),
    calls,
  };
}
