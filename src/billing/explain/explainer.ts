// Says why a request hit or missed, by comparing it with earlier ones of the same organization and region.
import { LRUCache } from "lru-cache";
import { HOUR_MS, type Clock } from "../../clock.js";
import { KeyedHash } from "../../keys.js";
import { lifetimesOf, lostCost } from "../cost.js";
import { PAID_LIFETIMES, writeFields, type Profile } from "../profiles.js";
import type { Plan, PromptShape } from "../rules/rules.js";
import type { BilledRequest } from "../usage/usage-log.js";
import { adviceFor, apiTerms } from "./advice.js";
import { causeOfMiss, closestTo, lostTokens, matchOf, withoutText, withText } from "./causes.js";
import type { Explained, PrefixMatch } from "./causes.js";
import {
  bytesOf,
  digestOf,
  entryEnds,
  ID_CHARACTERS,
  idAt,
  longestEntry,
  sharedEnd,
  visible,
  type RenderedRequest,
  type RequestDigest,
} from "./digest.js";
import type {
  ComparedRequest,
  Diagnostics,
  ExplainedBoundary,
  ExplainedPart,
  Explanation,
  MissReason,
  PromptChange,
} from "./explanation.js";
import { fixFor } from "./fixes.js";

export type ExplainedPair = Partial<ComparedRequest> & Pick<Explanation, "miss">;

/** Why a request missed, and what that cost, for its bill. */
type MissCost = Pick<BilledRequest, "cause" | "lostTokens" | "lostCost" | "comparedWith">;

export class Explainer {
  private readonly history = new DigestHistory();
  private readonly hash: KeyedHash;
  private readonly clock: Clock;

  constructor({ masterKey, clock }: { masterKey: Uint8Array; clock: Clock }) {
    this.hash = new KeyedHash(masterKey, "explanation");
    this.clock = clock;
  }

  /** Call it for each billed request, after `explain` and `diagnose`. `profile` has the prices that it paid. */
  remember(responseId: string, rendered: RenderedRequest & { profile?: Profile }, plan: Plan): MissCost {
    this.forgetOld();
    const organization = rendered.organization.id;
    const digest = digestOf(rendered, plan, this.hash);
    const current = withText(digest, rendered, this.hash);
    const comparedWith = closestTo(digest, this.history.similarTo(organization, digest));
    const match = comparedWith ? matchOf(current, this.history.get(organization, comparedWith)!.digest) : undefined;
    const extended = match?.difference?.cause === "message_extended" ? comparedWith : undefined;
    this.history.add(organization, { responseId, digest, extended });
    const found = causeOfMiss(current, match);
    if (!found) return {};
    const tokens = lostTokens(found, digest, match);
    const cost = lostCost(tokens, plan.bill, rendered.profile ?? plan.rules.profile);
    return { cause: found.cause, lostTokens: tokens, lostCost: cost, comparedWith };
  }

  /** Run it on the clock's tick too, so that digests are also dropped when there is no traffic. */
  forgetOld(): void {
    this.history.forgetOld(this.clock.now());
  }

  explain(rendered: RenderedRequest, plan: Plan, { comparisonId }: { comparisonId?: string | null } = {}): Explanation {
    this.forgetOld();
    const { organization, prompt } = rendered;
    const digest = digestOf(rendered, plan, this.hash);
    const current = withText(digest, rendered, this.hash);
    const recent = this.history.similarTo(organization.id, digest);
    const earlierId = comparisonId && this.named(rendered, comparisonId) ? comparisonId : closestTo(digest, recent);
    const match = earlierId ? matchOf(current, this.history.get(organization.id, earlierId)!.digest) : undefined;

    const onceCached = new Set<number>();
    for (const [, each] of recent) entryEnds(each, sharedEnd(digest, each)).forEach((end) => onceCached.add(end));
    return {
      hidden_tokens: prompt.hiddenTokens,
      input_tokens: visible(prompt.totalTokens, prompt),
      blocks: billedParts(prompt, plan),
      boundaries: explainedBoundaries(prompt, plan, onceCached),
      compared_with: earlierId && match ? comparedRequest(earlierId, digest, match) : null,
      miss: missOf(current, match),
    };
  }

  /** Explains a past request, by another or alone. Undefined unless they are still kept, and are of one region. */
  compare(organization: string, earlierId: string | undefined, laterId: string): ExplainedPair | undefined {
    this.forgetOld();
    const later = this.history.get(organization, laterId);
    if (!later) return undefined;
    const current = withoutText(later.digest, later.extended !== undefined && later.extended === earlierId);
    if (earlierId === undefined) return { miss: missOf(current, undefined) };
    const earlier = this.history.get(organization, earlierId)?.digest;
    if (earlier?.region !== later.digest.region) return undefined;
    const match = matchOf(current, earlier);
    return { ...comparedRequest(earlierId, later.digest, match), miss: missOf(current, match) };
  }

  /** OpenAI's `prompt_cache_diagnostics`, which says less than an explanation. */
  diagnose(rendered: RenderedRequest, plan: Plan, comparisonId: string): Diagnostics {
    this.forgetOld();
    const earlier = this.named(rendered, comparisonId);
    if (!earlier) return { type: "comparison_response_not_found" };

    const reusable = visible(longestEntry(earlier, earlier.contentEnd), earlier);
    const reused = visible(plan.reusableEnd, rendered.prompt);
    if (reused > 0 && reused >= reusable) return { type: "cache_hit" };
    const { difference } = matchOf(withText(digestOf(rendered, plan, this.hash), rendered, this.hash), earlier);
    // The protocol has no reason for an entry that expired, was never written, or was not looked up.
    if (!difference || reusable === 0) return { type: "unavailable" };
    return {
      type: "cache_miss",
      reason: reasonFor(difference.cause),
      cache_missed_tokens: reusable - reused,
      comparison_reusable_tokens: reusable,
    };
  }

  private named({ organization }: RenderedRequest, responseId: string): RequestDigest | undefined {
    const digest = this.history.get(organization.id, responseId)?.digest;
    return digest?.region === this.hash.ofText(organization.region) ? digest : undefined;
  }
}

function comparedRequest(id: string, digest: RequestDigest, { shared, difference }: PrefixMatch): ComparedRequest {
  return { response_id: id, shared_tokens: visible(shared, digest), first_difference: difference?.path ?? null };
}

function missOf(current: Explained, match: PrefixMatch | undefined): Explanation["miss"] {
  const found = causeOfMiss(current, match);
  if (!found) return null;
  const { digest } = current;
  const fix = fixFor(current, match, found);
  const { hiddenTokens, rules, api } = digest;
  const words = adviceFor({ ...found, fix, hiddenTokens }, rules, apiTerms(rules.profile, api));
  return { ...found, lost_tokens: lostTokens(found, digest, match), ...words, fix };
}

function reasonFor(change: PromptChange): MissReason {
  if (change === "tools_reordered" || change === "parallel_tool_calls_changed") return "tools_changed";
  const isInput = change === "message_extended" || change === "parts_changed" || change === "tool_choice_changed";
  return isInput ? "input_changed" : change;
}

const ANSWER_OPENING = "(answer opening)";

/** Spreads the bill over the content parts. */
function billedParts(prompt: PromptShape, { rules, charges }: Plan): ExplainedPart[] {
  const writes = Object.fromEntries(lifetimesOf(rules.profile).map(({ name }) => [name, 0]));
  const noWrites = writeFields({ writes }, (name) => `write_${name}` as const);
  return [...prompt.parts, { path: ANSWER_OPENING, end: prompt.totalTokens }].map((part, index) => {
    const start = visible(prompt.parts[index - 1]?.end ?? 0, prompt);
    const end = visible(part.end, prompt);
    const billed: ExplainedPart["billed"] = { read: 0, ...noWrites, plain: 0 };
    let at = start;
    for (const charge of charges) {
      const tokens = Math.max(Math.min(charge.end, end) - at, 0);
      billed[charge.type === "read" ? "read" : (`write_${charge.lifetime}` as const)] += tokens;
      at += tokens;
    }
    billed.plain = end - at;
    return { path: part.path, start, end, billed };
  });
}

/** The ledger forgets an expired entry, so `onceCached` gives the positions where earlier requests had one. */
function explainedBoundaries(prompt: PromptShape, plan: Plan, onceCached: Set<number>): ExplainedBoundary[] {
  let index = 0;
  return plan.boundaries.map(({ end, lookup, written, expiresAt }) => {
    while (prompt.parts[index]?.end < end) index++;
    return {
      position: visible(end, prompt),
      path: prompt.parts[index]?.path ?? ANSWER_OPENING,
      lookup: lookup === "absent" && onceCached.has(end) ? "expired" : lookup,
      written: written ?? null,
      expires_at_ms: expiresAt ?? null,
    };
  });
}

/** An hour past the longest lifetime, so that its end can still be explained. */
const HISTORY_MS = HOUR_MS + Math.max(...PAID_LIFETIMES.map(({ idleMs }) => idleMs));
const BYTES_PER_ORGANIZATION = 16e6;

/** A digest is indexed under this many of its first boundaries, and as many of its last. */
const INDEXED_BOUNDARIES = 16;
const BYTES_PER_INDEX_KEY = 64;

interface Remembered {
  responseId: string;
  digest: RequestDigest;
  /** The response whose last user message it extends. That takes its text to find, which is not kept. */
  extended: string | undefined;
  /** Higher is newer. */
  order: number;
}

/** One organization's digests, by response id, and the newest under each of `indexKeysOf`. */
interface Recent {
  byId: LRUCache<string, Remembered>;
  newest: Map<string, Remembered>;
}

/** The digests of recent requests. Each organization has its own, so none can crowd out another's. */
class DigestHistory {
  private readonly byOrganization = new Map<string, Recent>();
  private added = 0;

  add(organization: string, request: Omit<Remembered, "order">): void {
    const { responseId, digest } = request;
    const recent = this.byOrganization.get(organization) ?? newRecent();
    this.byOrganization.set(organization, recent);
    const remembered = { ...request, order: this.added++ };
    const keys = indexKeysOf(digest);
    recent.byId.set(responseId, remembered, { size: bytesOf(digest) + BYTES_PER_INDEX_KEY * keys.length });
    if (recent.byId.has(responseId)) for (const key of keys) recent.newest.set(key, remembered);
  }

  get(organization: string, responseId: string): Remembered | undefined {
    // A plain `get` would reorder the digests, and `forgetOld` needs the oldest last.
    return this.byOrganization.get(organization)?.byId.peek(responseId);
  }

  /** The few that are worth comparing, newest first. Every request asks, so it must not take longer as the history grows. */
  similarTo(organization: string, digest: RequestDigest): [responseId: string, digest: RequestDigest][] {
    const newest = this.byOrganization.get(organization)?.newest;
    if (!newest) return [];
    const deepest = (keyAt: typeof idAt): Remembered | undefined =>
      newest.get(
        keyAt(
          digest,
          digest.ends.findLastIndex((_, boundary) => newest.has(keyAt(digest, boundary))),
        ),
      );
    const found = new Set([
      deepest(idAt),
      deepest(entryKeyAt),
      ...fallbackKeysOf(digest).map((key) => newest.get(key)),
    ]);
    return [...found]
      .filter((each) => each !== undefined)
      .sort((a, b) => b.order - a.order)
      .map((each) => [each.responseId, each.digest]);
  }

  forgetOld(now: number): void {
    for (const [organization, { byId }] of this.byOrganization) {
      while (byId.size > 0 && byId.rvalues().next().value!.digest.at + HISTORY_MS < now) byId.pop();
      if (byId.size === 0) this.byOrganization.delete(organization);
    }
  }
}

function newRecent(): Recent {
  const newest = new Map<string, Remembered>();
  function dispose(remembered: Remembered): void {
    for (const key of indexKeysOf(remembered.digest)) if (newest.get(key) === remembered) newest.delete(key);
  }
  return { byId: new LRUCache({ maxSize: BYTES_PER_ORGANIZATION, dispose }), newest };
}

/**
 * Every one depends on the region and the cache key, as prefix hashes do. Cache keys keep one user from probing for
 * another's prompts, so another key's request is compared only when it is named.
 */
function indexKeysOf(digest: RequestDigest): string[] {
  const atEitherEnd = (all: number[]): number[] =>
    all.filter((_, index) => index < INDEXED_BOUNDARIES || index >= all.length - INDEXED_BOUNDARIES);
  const boundaries = [...digest.ends.keys()];
  const entries = boundaries.filter((boundary) => digest.expiries[boundary] > 0);
  return [
    ...atEitherEnd(boundaries).map((boundary) => idAt(digest, boundary)),
    ...atEitherEnd(entries).map((boundary) => entryKeyAt(digest, boundary)),
    ...fallbackKeysOf(digest),
  ];
}

function entryKeyAt(digest: RequestDigest, boundary: number): string {
  return `+${idAt(digest, boundary)}`;
}

/** For a request that shares no prefix: the same first message, or the same settings. */
function fallbackKeysOf({ region, settings, messageSettings, tools, firstMessage }: RequestDigest): string[] {
  const all = [...Object.values(settings), ...Object.values(messageSettings), ...tools];
  const short = (hashes: string[]): string => hashes.map((hash) => hash.slice(0, ID_CHARACTERS)).join("");
  return [short([region, settings.cacheKey, firstMessage]), short([region, ...all])];
}
