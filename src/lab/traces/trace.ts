// A trace: requests in order of arrival, with what was skipped or assumed in reading them.
import { getHeapStatistics } from "node:v8";
import { contentPartsOf, withContentParts, type ResolvedItem } from "../../api/request/items.js";
import type { ParsedRequest, ResolvedRequest, TextPart, Tool } from "../../api/request/request.js";
import type { Ttl } from "../../api/request/settings.js";
import { lifetimesOf, type PriceFactors } from "../../billing/cost.js";
import { DEFAULT_PROFILE, type Profile, type Profiles } from "../../billing/profiles.js";
import type { ReadUsage } from "../../billing/read-usage.js";
import { WarmkvError } from "../../errors.js";
import type { OnProgress } from "../../progress.js";
import type { Fields } from "./fields.js";

export type Api = "responses" | "chat" | "messages";

interface TraceLine {
  /** Its line in the file, from 1. */
  line: number;
  /** Milliseconds: since the Unix epoch, or since the trace began. */
  at: number;
  organization: string;
  /** Null where the trace does not say. */
  outputTokens: number | null;
  /** The service tier that answered, or `batch`, where the log says. */
  tier?: string;
  /** What the log says was billed. */
  logged?: ReadUsage;
  /** The model that the response names, for a request that names a deployment or an alias. */
  answeredBy?: string;
}

/** For the stand-in of an opaque part, how many more tokens the part has. */
export type OpaqueTokens = Record<string, number>;

/** A request with its text. History from `previous_response_id` is already in its `input`. */
export interface TextRequest extends TraceLine {
  request: ResolvedRequest;
  /** OpenAI frames a Chat request differently from the same one on Responses. */
  api?: "chat";
  /** The vendor ran a tool of its own while it answered. */
  ranTools?: boolean;
  /** Its text was replaced by hashes, so its length says nothing of the prompt's. */
  isHashed?: boolean;
  opaqueTokens?: OpaqueTokens;
  /** The body as it was logged, and what a later request can refer to of its response. */
  sent?: { api: Api; body: Fields; reply?: { id?: string; output?: unknown[] } };
}

/** A request of which only lengths and hashes are known. */
export interface HashedRequest extends TraceLine {
  request?: undefined;
  model?: string;
  cacheKey: string | null;
  inputTokens: number;
  /** One for each block of `Trace.blockTokens`, the last of which may be partial. */
  hashes: (number | string)[];
  /** The log has its usage and no prompt. It has no hashes, and keeps its logged bill under any rules. */
  usageOnly?: boolean;
  /** The conversation that the log puts it in. */
  session?: string;
}

export type TraceRequest = TextRequest | HashedRequest;

/** The lines that one remark is about. */
export interface Remark {
  text: string;
  lines: number[];
  /** It could change the conclusion, so it is also stated at the top of a result. */
  warning?: boolean;
}

export interface Trace {
  name: string;
  /** In order of arrival. Those that arrive together keep the order of their lines. */
  requests: TraceRequest[];
  blockTokens: number;
  /** The tokenizer for its text, unless the user names another. */
  tokenizer: "o200k_base" | "bytes";
  /** Lines that were left out, by cause. */
  skipped: Remark[];
  /** What had to be assumed about lines that were kept. */
  assumed: Remark[];
  /** Its times are offsets, and nothing says that they are in milliseconds. */
  isUnitGuessed?: boolean;
}

/** The block size of the Mooncake traces. */
export const DEFAULT_BLOCK_TOKENS = 512;
export const DEFAULT_SESSION_GAP_SECONDS = 60;

/** An earlier time is an offset from the start of the trace. */
const EARLIEST_DATE = Date.UTC(2020, 0);

/** A request has the prices of its own day, or today's if it has no date. */
export function priceFactorsOf({ at, tier, request }: TraceRequest): PriceFactors {
  return { at: at < EARLIEST_DATE ? undefined : at, tier: tier ?? request?.service_tier };
}

export class Remarks {
  private readonly linesByText = new Map<string, number[]>();
  private readonly warnings = new Set<string>();

  add(text: string, line: number): void {
    const lines = this.linesByText.get(text);
    if (lines) lines.push(line);
    else this.linesByText.set(text, [line]);
  }

  /** Causes that differ only in an index, as `input[3]` and `input[5]`, are one. */
  warn(text: string, line: number): void {
    const cause = text.replace(/\[\d+\]/g, "[]");
    this.warnings.add(cause);
    this.add(cause, line);
  }

  /** The most frequent first. */
  list(): Remark[] {
    const remarks = [...this.linesByText].map(([text, lines]) => ({
      text,
      lines: lines.toSorted((a, b) => a - b),
      ...(this.warnings.has(text) && { warning: true }),
    }));
    return remarks.sort((a, b) => b.lines.length - a.lines.length || a.text.localeCompare(b.text));
  }
}

export function isUsageOnly(entry: TraceRequest): boolean {
  return !entry.request && entry.usageOnly === true;
}

export function cacheKeyOf(entry: TraceRequest): string | null {
  return entry.request ? entry.request.prompt_cache_key : entry.cacheKey;
}

const STEPS_PER_CHECK = 128;
/** Work that ends sooner needs no progress bar. */
const QUIET_MS = 2000;
const FULL_HEAP = 0.8;
/** V8 counts this in the heap's limit, though long-lived objects cannot use it. */
const YOUNG_GENERATION_BYTES = 48 * 2 ** 20;

/** For a loop over a trace's requests: shows progress if the loop is slow, and throws before the heap runs out. */
export class TraceProgress {
  private done = 0;
  private readonly startedAt = performance.now();

  constructor(
    private readonly message: string,
    private readonly total: number,
    private readonly onProgress?: OnProgress,
  ) {}

  step(): void {
    const { message, total } = this;
    const done = ++this.done;
    if (done % STEPS_PER_CHECK !== 0 && done !== total) return;
    checkMemory();
    if (performance.now() - this.startedAt > QUIET_MS) this.onProgress?.({ message, done, total, unit: "requests" });
  }
}

/** A trace is held in memory, and Node aborts with no useful message when its heap is full. */
export function checkMemory(): void {
  const { used_heap_size: used, heap_size_limit } = getHeapStatistics();
  const limit = heap_size_limit - YOUNG_GENERATION_BYTES;
  if (used < FULL_HEAP * limit) return;
  const megabytes = Math.round(limit / 2 ** 20);
  throw new WarmkvError(
    `The trace does not fit in Node's heap of ${megabytes} MB. ` +
      `Use a part of it, or set NODE_OPTIONS=--max-old-space-size=${4 * megabytes}.`,
  );
}

/** The request as it would be sent to another model. */
export function sentTo(model: string, profiles: Profiles, source: TextRequest): TextRequest {
  return { ...source, request: { ...adaptedTo(profiles.get(model), source.request, profiles), model } };
}

/** Whose API a request was written for. */
export function vendorOf({ model, prompt_cache_options: options }: ResolvedRequest, profiles: Profiles): string {
  // A gateway may take Anthropic's API for any model. Such a request always names one of its lifetimes.
  if (options?.ttl === "5m" || options?.ttl === "1h") return "Anthropic";
  return (profiles.find(model) ?? profiles.get(DEFAULT_PROFILE)).ruleSet.vendor;
}

/** The request without the cache settings that this profile refuses. Another vendor's give way to implicit mode. */
export function adaptedTo(profile: Profile, request: ResolvedRequest, profiles: Profiles): ResolvedRequest {
  const { ruleSet, retentions } = profile;
  const { prompt_cache_options: options, prompt_cache_retention: asked } = request;
  const prompt_cache_retention = asked && retentions.includes(asked) ? asked : null;
  const isSameVendor = ruleSet.vendor === vendorOf(request, profiles);
  if (ruleSet.takesMarkers && isSameVendor) return { ...request, prompt_cache_retention };
  const ttl = lifetimesOf(profile)[0]?.name as Ttl;
  const implicit = { prewarm: false, comparison_response_id: null, ...options, mode: "implicit" as const, ttl };
  const unmarked = [...request.tools, ...request.input].some(hasMarker)
    ? withMarkers(request, () => undefined)
    : request;
  return {
    ...unmarked,
    prompt_cache_key: isSameVendor ? request.prompt_cache_key : null,
    prompt_cache_options: ruleSet.takesMarkers ? implicit : null,
    prompt_cache_retention,
  };
}

function hasMarker(element: ResolvedItem | Tool | TextPart): boolean {
  if ("prompt_cache_breakpoint" in element && element.prompt_cache_breakpoint) return true;
  return contentPartsOf(element as ResolvedItem).some(hasMarker);
}

/** The request with just the markers that `ttlAt` gives, for the path of each part that can carry one. */
export function withMarkers<Request extends ParsedRequest | ResolvedRequest>(
  request: Request,
  ttlAt: (path: string, isMarked: boolean) => string | undefined,
): Request {
  function mark<Part extends { type: string }>(part: Part, path: string): Part {
    if (!MARKABLE.includes(part.type)) return part;
    const ttl = ttlAt(path, Boolean((part as Fields).prompt_cache_breakpoint));
    return { ...part, prompt_cache_breakpoint: ttl && { mode: "explicit", ttl } };
  }
  const input = (request.input as ResolvedItem[]).map((item, index) => {
    const field = `input[${index}].${item.type === "message" ? "content" : "output"}`;
    const parts = contentPartsOf(item).map((part, at) => mark(part, `${field}[${at}]`));
    return mark(withContentParts(item, parts), `input[${index}]`);
  });
  return { ...request, input, tools: request.tools.map((tool, index) => mark(tool, `tools[${index}]`)) };
}

const MARKABLE = ["input_text", "function", "function_call"];
