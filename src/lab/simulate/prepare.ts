// Renders and tokenizes a trace's requests, once for all the runs that share their rules.
import { LRUCache } from "lru-cache";
import { PromptRenderer } from "../../api/render/renderer.js";
import { parseRequest, type ResolvedRequest } from "../../api/request/request.js";
import { pricedFor } from "../../billing/cost.js";
import {
  cacheRulesOf,
  checkPrompt,
  DEFAULT_PROFILE,
  Profiles,
  withLifetime,
  type CacheRules,
  type Profile,
} from "../../billing/profiles.js";
import { RequestError } from "../../errors.js";
import { KEY_BYTES } from "../../keys.js";
import { CHATML, LLAMA3, type ChatFormat } from "../../models/chat-format.js";
import type { Tokenizer } from "../../models/tokenizer.js";
import { DEFAULT_ORGANIZATION, type Organization } from "../../organization.js";
import type { OnProgress } from "../../progress.js";
import { noRequests } from "../traces/read-trace.js";
import {
  adaptedTo,
  DEFAULT_BLOCK_TOKENS,
  isUsageOnly,
  priceFactorsOf,
  Remarks,
  TraceProgress,
  type Remark,
  type HashedRequest,
  type Trace,
  type TraceRequest,
} from "../traces/trace.js";
import { HashedPrompts } from "./hashed-prompts.js";
import { withPadding } from "./opaque-lengths.js";
import { BLOCKS, type Arrival } from "./scenario.js";
import { TextPrompts } from "./text-prompts.js";

export interface PrepareOptions {
  /** A model name, or `blocks`. By default each request's own model. */
  profile?: string;
  /** In place of the lifetimes that the requests ask for. One that the profile sells is billed at its own price. */
  lifetimeMs?: number;
  profiles?: Profiles;
  /** For their retention settings. */
  organizations?: Organization[];
  /** By default the one that the trace names. */
  counter?: TokenCounter;
  /** Ignores the logged totals, so that requests can be compared with changed ones, which have none. */
  estimateOnly?: boolean;
  onProgress?: OnProgress;
}

export interface Prepared {
  arrivals: Arrival[];
  /** The requests that these rules refuse. */
  skipped: Remark[];
  assumed: Remark[];
  blockTokens: number;
}

/** Above the context of any model. */
const MAX_PROMPT_TOKENS = 2 ** 22;
/** Stands in for the settings of a request that has only hashes. */
let plainRequest: ResolvedRequest | undefined;

const NO_READS = "It has no prompt, and its usage has no count of cached tokens, so it is priced as if none were read.";
const NO_WRITES = "It has no prompt, and its usage has no count of written tokens, so their surcharge is left out.";
const NO_MODEL = "It names no model. Name the one that prices it with --profile.";
const NO_PROMPT =
  "It has usage and no prompt, so it keeps its logged reads and writes under every profile and lifetime.";

/** Turns a trace's requests into prompts and cache rules, which no capacity or eviction policy changes. */
export async function prepare(trace: Trace, rules: PrepareOptions = {}): Promise<Prepared> {
  const hasText = trace.requests.some(({ request }) => request);
  const counter = hasText ? (rules.counter ?? (await loadCounter(trace.tokenizer))) : undefined;
  const estimateOnly = rules.estimateOnly || !trace.requests.some(({ logged }) => logged);
  const assumed = new Remarks();
  const arrivalOf = arrivalMaker({ ...rules, counter, estimateOnly, blockTokens: trace.blockTokens }, assumed);

  const arrivals: Arrival[] = [];
  const skipped = new Remarks();
  const progress = new TraceProgress("Counting tokens", trace.requests.length, rules.onProgress);
  for (const source of trace.requests) {
    try {
      arrivals.push(arrivalOf(source));
    } catch (error) {
      if (!(error instanceof RequestError)) throw error;
      if (error.code !== "model_not_found") skipped.warn(error.message, source.line);
      else
        skipped.warn(
          `No rules are known for ${(source.request ?? source).model}. Name some with --profile.`,
          source.line,
        );
    }
    progress.step();
  }
  if (arrivals.length === 0) throw noRequests(trace.name, skipped);
  return { arrivals, skipped: skipped.list(), assumed: assumed.list(), blockTokens: trace.blockTokens };
}

/**
 * Prepares one request at a time, in order of arrival. Text needs a `counter`. The function throws a `RequestError` for
 * a request that the rules refuse.
 */
export function arrivalMaker(
  rules: PrepareOptions & { blockTokens?: number },
  assumed: Remarks = new Remarks(),
): (source: TraceRequest) => Arrival {
  const {
    profiles = new Profiles(),
    organizations = [],
    lifetimeMs,
    counter,
    blockTokens = DEFAULT_BLOCK_TOKENS,
  } = rules;
  const isBlocks = rules.profile === BLOCKS;
  // The block rule has no prices of its own, so it takes those of the open-source engines' rule.
  const chosen = rules.profile === undefined ? undefined : profiles.get(isBlocks ? "automatic" : rules.profile);
  const organizationsById = new Map(organizations.map((each) => [each.id, each]));
  const hashed = new HashedPrompts(blockTokens);
  const texts =
    counter &&
    new TextPrompts(
      rendererFor(counter),
      {
        // Any other tokenizer is a model's that warmkv serves, whose prompts it frames and counts exactly.
        isHosted: counter.name === "o200k_base",
        trustsUsage: !rules.estimateOnly,
        hasOwnRules: !chosen,
        dropsLifetimes: Boolean(lifetimeMs),
        blockTokens: isBlocks ? blockTokens : undefined,
      },
      assumed,
    );

  function hashedPromptOf(source: HashedRequest, { interval }: Profile): Arrival["prompt"] {
    return interval ? hashed.inIntervals(source, interval) : hashed.inMessages(source);
  }

  function arrivalOf(source: TraceRequest): Arrival {
    const id = source.organization;
    if (!organizationsById.has(id)) organizationsById.set(id, { ...DEFAULT_ORGANIZATION, id });
    const organization = organizationsById.get(id)!;
    const { model } = source.request ?? source;
    const profile =
      chosen ??
      profiles.find(model ?? DEFAULT_PROFILE) ??
      profiles.find(source.answeredBy ?? "") ??
      profiles.get(model!);
    if (isUsageOnly(source)) {
      const { lacks } = source.logged!;
      if (lacks === "cached_tokens") assumed.warn(NO_READS, source.line);
      else if (lacks && profile.ruleSet.takesMarkers) assumed.warn(NO_WRITES, source.line);
      if (model === undefined && !chosen) assumed.warn(NO_MODEL, source.line);
      if (lifetimeMs || (chosen && model !== undefined)) assumed.warn(NO_PROMPT, source.line);
    }
    if (isBlocks && !source.request) return pricedArrival(source, hashed.inBlocks(source), organization, profile);
    const logged =
      source.request ?? (plainRequest ??= parseRequest({ model: DEFAULT_PROFILE, input: "" }) as ResolvedRequest);
    // Neither a chosen profile, nor one that has billed the request already or is behind a gateway, refuses a setting or an item.
    const isRouted = source.request && source.sent?.api === "messages" && profile.ruleSet.vendor !== "Anthropic";
    const isLenient = chosen ?? source.logged ?? isRouted;
    // Rules that take no markers ignore them, so a long history need not be searched for any.
    const { takesMarkers } = profile.ruleSet;
    const adapted = isLenient ? adaptedTo(profile, takesMarkers ? logged : { ...logged, input: [] }, profiles) : logged;
    const request = takesMarkers ? adapted : { ...adapted, input: logged.input };
    const asked = isLenient ? { ...request, input: [] } : request;
    const cacheRules = isBlocks ? undefined : cacheRulesOf(asked, profile, organization);
    const { source: measured, prompt } = source.request
      ? texts!.promptOf(source, request, { organization, profile, rules: cacheRules })
      : { source, prompt: hashedPromptOf(source, profile) };
    if (cacheRules) checkPrompt(prompt, cacheRules);
    const timed = cacheRules && lifetimeMs ? withLifetime(cacheRules, lifetimeMs) : cacheRules;
    return pricedArrival(measured, prompt, organization, profile, timed);
  }

  return arrivalOf;
}

function pricedArrival(
  source: TraceRequest,
  prompt: Arrival["prompt"],
  organization: Organization,
  profile: Profile,
  rules?: CacheRules,
): Arrival {
  const { at, tier } = priceFactorsOf(source);
  const inputTokens = prompt.totalTokens - prompt.hiddenTokens;
  return { source, prompt, organization, profile: pricedFor(profile, { at, tier, inputTokens }), rules };
}

/** A renderer remembers what it has counted, so whoever keeps a counter tokenizes a text once for all runs. */
const renderers = new WeakMap<TokenCounter, PromptRenderer>();

function rendererFor(counter: TokenCounter): PromptRenderer {
  const { tokenizer, chatFormat } = counter;
  // Nothing is stored, so the ids need no secret.
  const options = {
    tokenizer: withPadding(tokenizer),
    chatFormat,
    context: MAX_PROMPT_TOKENS,
    masterKey: new Uint8Array(KEY_BYTES),
    weights: "",
  };
  if (!renderers.has(counter)) renderers.set(counter, new PromptRenderer(options));
  return renderers.get(counter)!;
}

/** How a log's text becomes tokens. */
export interface TokenCounter {
  name: string;
  tokenizer: Tokenizer;
  chatFormat: ChatFormat;
}

/** `o200k_base`, `bytes`, or the hub id or folder of a model, of which only the tokenizer is fetched. */
export async function loadCounter(name: string, onProgress?: OnProgress): Promise<TokenCounter> {
  if (name === "bytes") {
    const { byteTokenizer } = await import("../../models/tokenizer.js");
    return { name, tokenizer: byteTokenizer, chatFormat: CHATML };
  }
  if (name === "o200k_base") return { name, tokenizer: await o200k(), chatFormat: CHATML };

  const { loadTokenizer } = await import("../../models/load.js");
  const { tokenizer, chatFormat = LLAMA3 } = await loadTokenizer(name, onProgress);
  return { name, tokenizer, chatFormat };
}

const REMEMBERED_TOKENS = 2e6;

/** With a token for each of ChatML's control strings, of which `frameAsVendor` makes its frames. */
async function o200k(): Promise<Tokenizer> {
  const { encode, decode, vocabularySize } = await import("gpt-tokenizer/encoding/o200k_base");
  const { controls } = CHATML;
  const asPlainText = { disallowedSpecial: new Set<string>() };
  // A prompt that misses the cache has new hashes, but mostly the same text.
  const known = new LRUCache<string, number[]>({
    maxSize: REMEMBERED_TOKENS,
    sizeCalculation: ({ length }) => length + 16,
  });
  const remember = (text: string, tokens: number[]): number[] => (known.set(text, tokens), tokens);
  return {
    encode: (text) => known.get(text) ?? remember(text, encode(text, asPlainText)),
    control: (name) => (controls.includes(name) ? vocabularySize + controls.indexOf(name) : undefined),
    isControl: (token) => token >= vocabularySize,
    bytesOf: (token) => Buffer.from(controls[token - vocabularySize] ?? decode([token])),
  };
}
