// What is kept of a request to compare later ones with: keyed hashes, positions and times, but no text.
import { formatText, toolText } from "../../api/render/layout.js";
import type { ContentPart, RenderedPrompt } from "../../api/render/rendered-prompt.js";
import { serviceTierOf } from "../../api/render/renderer.js";
import {
  contentPartsOf,
  isMessage,
  itemIndexOf,
  textOf,
  type Message,
  type ResolvedItem,
} from "../../api/request/items.js";
import type { ResolvedRequest } from "../../api/request/request.js";
import { isDeferred } from "../../api/request/tools.js";
import { binarySearch } from "../../core/cache/eviction/policy.js";
import type { KeyedHash } from "../../keys.js";
import type { Organization } from "../../organization.js";
import type { Bill, CacheRules, Plan } from "../rules/rules.js";
import type { Api } from "./allowed.js";

/** A request with its prompt. */
export interface RenderedRequest {
  request: ResolvedRequest;
  organization: Organization;
  prompt: Omit<RenderedPrompt, "tokensFrom">;
  /** The one that it was sent through, which limits its fixes. Responses by default. */
  api?: Api;
}

/** A position as `usage` counts it. */
export function visible(position: number, { hiddenTokens }: Pick<RenderedPrompt, "hiddenTokens">): number {
  return Math.max(position - hiddenTokens, 0);
}

/** 48 bits of a prefix hash: plenty to tell two prefixes of the same length apart. */
export const ID_CHARACTERS = 8;

/** The bits of `partFlags`. */
export const PART = { marked: 1, developer: 2, modelOutput: 4, markable: 8, eligible: 16 };

/** Every string that came from the request is a keyed hash. Positions include the hidden text. */
export interface RequestDigest {
  at: number;
  rules: CacheRules;
  api: Api | undefined;
  region: string;
  settings: Record<"model" | "cacheKey" | "tier" | "effort" | "verbosity" | "parallelCalls" | "format", string>;
  /** Empty where the rules do not key the messages by them. */
  messageSettings: Record<"toolChoice" | "budget", string>;
  tools: string[];
  /** The instructions, or else the first message. Unlike a prefix hash, it survives a change of settings. */
  firstMessage: string;
  /** The latest compacted history. */
  summary: string | undefined;
  lastUserMessage: { index: number; length: number; text: string } | undefined;
  hiddenTokens: number;
  /** Where the initial developer messages end, and where the last content part does. */
  initialRunEnd: number;
  contentEnd: number;
  partEnds: Uint32Array;
  partFlags: Uint8Array;
  /** For each part: its item in `input` or -1, and the length of its text if that item is a message. */
  partItems: Int32Array;
  partCharacters: Uint32Array;
  /** By part, for the markers that name a lifetime. */
  markerTtls: Record<number, string>;
  /** The positions that were looked up, the longest hit among them, and whether any was under the minimum. */
  lookedUp: Uint32Array;
  reusableEnd: number;
  bill: Bill;
  wasTooShort: boolean;
  /** For each boundary: the start of its hash, its position, and when its entry expires (0 if it has none). */
  ids: string;
  ends: Uint32Array;
  expiries: Float64Array;
}

export function digestOf(
  { request, prompt, organization, api }: RenderedRequest,
  plan: Plan,
  hash: KeyedHash,
): RequestDigest {
  const { input } = request;
  const first = input.find((item) => item.type === "message");
  const compaction = input.findLast((item) => item.type === "compaction");
  const userIndex = input.findLastIndex((item) => isMessage(item, "user"));
  const userText = userIndex < 0 ? "" : textOf(input[userIndex] as Message);
  const expiryAt = new Map(plan.retained.map(({ end, expiresAt }) => [end, expiresAt]));
  const items = prompt.parts.map(({ path }) => itemIndexOf(path));
  const keyed = (setting: unknown): string =>
    plan.rules.layout?.settingsKeyMessages ? hash.ofText(JSON.stringify([setting])) : "";
  return {
    at: plan.lookedUpAt,
    rules: plan.rules,
    api,
    region: hash.ofText(organization.region),
    settings: {
      model: hash.ofFields(request.model),
      cacheKey: hash.ofFields(request.prompt_cache_key),
      tier: hash.ofText(serviceTierOf(request)),
      effort: hash.ofText(request.reasoning.effort),
      verbosity: hash.ofText(request.text.verbosity),
      parallelCalls: hash.ofText(String(request.parallel_tool_calls)),
      format: hash.ofText(formatText(request.text.format)),
    },
    messageSettings: { toolChoice: keyed(request.tool_choice), budget: keyed(request.reasoning.budget_tokens) },
    tools: request.tools.filter((tool) => !isDeferred(tool)).map((tool) => hash.ofText(toolText(tool))),
    firstMessage: hash.ofText(request.instructions || (first ? textOf(first) : "")),
    summary: compaction && hash.ofText(compaction.summary),
    lastUserMessage: userText ? { index: userIndex, length: userText.length, text: hash.ofText(userText) } : undefined,
    hiddenTokens: prompt.hiddenTokens,
    initialRunEnd: prompt.parts.find((part) => part.endsInitialDeveloperRun)?.end ?? 0,
    contentEnd: prompt.parts.at(-1)?.end ?? 0,
    partEnds: new Uint32Array(prompt.parts.map(({ end }) => end)),
    partFlags: new Uint8Array(prompt.parts.map((part, index) => flagsOf(part, input[items[index]], plan.rules))),
    partItems: new Int32Array(items),
    partCharacters: charactersOf(items, input),
    markerTtls: Object.fromEntries(
      prompt.parts.flatMap(({ marker }, index) => (marker?.ttl ? [[index, marker.ttl]] : [])),
    ),
    lookedUp: new Uint32Array(plan.lookedUp.map(({ end }) => end)),
    reusableEnd: plan.reusableEnd,
    bill: plan.bill,
    wasTooShort: plan.boundaries.some(({ lookup }) => lookup === "too_short"),
    ids: prompt.boundaries.map(({ id }) => id.slice(0, ID_CHARACTERS)).join(""),
    ends: new Uint32Array(prompt.boundaries.map(({ end }) => end)),
    expiries: new Float64Array(prompt.boundaries.map(({ end }) => expiryAt.get(end) ?? 0)),
  };
}

const GENERATED_ITEMS = ["reasoning", "function_call", "custom_tool_call", "tool_search_call"];

function flagsOf({ marker, eligible, kind }: ContentPart, item: ResolvedItem | undefined, rules: CacheRules): number {
  const { takesMarkers, marksAnyPart } = rules.profile.ruleSet;
  const isModelOutput = GENERATED_ITEMS.includes(item?.type ?? "") || isMessage(item, "assistant");
  const author = isModelOutput ? PART.modelOutput : isMessage(item, "developer") ? PART.developer : 0;
  const hasContent = item !== undefined && contentPartsOf(item).length > 0;
  const isMarkable = takesMarkers && (hasContent || (marksAnyPart && kind === "tools" && !item));
  return author | (marker ? PART.marked : 0) | (isMarkable ? PART.markable : 0) | (eligible ? PART.eligible : 0);
}

/** The parts of a message follow each other, in the order of its `content`. */
function charactersOf(items: number[], input: ResolvedItem[]): Uint32Array {
  let first = 0;
  return Uint32Array.from(items, (index, part) => {
    if (index !== items[first]) first = part;
    const item = input[index];
    return item?.type === "message" ? (item.content[part - first]?.text.length ?? 0) : 0;
  });
}

/** Roughly what a digest takes on the heap. */
export function bytesOf({ tools, ids, ...digest }: RequestDigest): number {
  const { partEnds, partFlags, partItems, partCharacters, lookedUp, ends, expiries } = digest;
  const arrays = [partEnds, partFlags, partItems, partCharacters, lookedUp, ends, expiries];
  return arrays.reduce((sum, { byteLength }) => sum + byteLength, 3000 + 72 * tools.length + ids.length);
}

export function idAt({ ids }: RequestDigest, boundary: number): string {
  return ids.slice(boundary * ID_CHARACTERS, (boundary + 1) * ID_CHARACTERS);
}

/** The position up to which two prompts have the same prefix hashes. */
export function sharedEnd(one: RequestDigest, other: RequestDigest): number {
  // A hash depends on all that precedes it, so the boundaries agree up to some index and never again.
  const agreeing = binarySearch(one.ends.length, (index) => idAt(one, index) !== idAt(other, index));
  return one.ends[agreeing - 1] ?? 0;
}

/** The positions, up to `limit`, of the entries that the request wrote or read. */
export function entryEnds({ ends, expiries }: RequestDigest, limit: number): Uint32Array {
  return ends.filter((end, index) => end <= limit && expiries[index] > 0);
}

/** The longest of them, or 0. */
export function longestEntry({ ends, expiries }: RequestDigest, limit: number): number {
  return ends.findLast((end, index) => end <= limit && expiries[index] > 0) ?? 0;
}

/** The shortest prefix that the rules can cache, in visible tokens. Intervals count from the start of the hidden text. */
export function shortestCached({ minimum, profile: { interval = 1 } }: CacheRules, hiddenTokens: number): number {
  return Math.ceil((Math.max(minimum, 1) + hiddenTokens) / interval) * interval - hiddenTokens;
}
