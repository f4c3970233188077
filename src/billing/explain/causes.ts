// Finds why a request missed the cache, by comparing its digest with that of an earlier one.
import type { KeyedHash } from "../../keys.js";
import { writtenTokens } from "../cost.js";
import { isMessage, itemIndexOf, textOf } from "../../api/request/items.js";
import {
  longestEntry,
  PART,
  sharedEnd,
  shortestCached,
  visible,
  type RenderedRequest,
  type RequestDigest,
} from "./digest.js";
import type { Miss, PromptChange } from "./explanation.js";

/** A request that is being explained. Its content parts are known by their index. */
export interface Explained {
  digest: RequestDigest;
  pathOf(part: number): string;
  /** Whether the part lies in the earlier request's last user message, which now has more text after it. */
  extendsLastMessage(part: number, earlier: RequestDigest): boolean;
}

/** A request whose text is still at hand. */
export function withText(digest: RequestDigest, { request, prompt }: RenderedRequest, hash: KeyedHash): Explained {
  return {
    digest,
    pathOf: (part) => prompt.parts[part].path,
    extendsLastMessage(part, { lastUserMessage }) {
      if (lastUserMessage?.index !== itemIndexOf(prompt.parts[part].path)) return false;
      const { index, length, text } = lastUserMessage;
      const message = request.input[index];
      const longer = isMessage(message, "user") ? textOf(message) : "";
      return longer.length > length && hash.ofText(longer.slice(0, length)) === text;
    },
  };
}

/** A past request. Its parts are named by their position. */
export function withoutText(digest: RequestDigest, isExtended: boolean): Explained {
  const position = (part: number): string => visible(digest.partEnds[part], digest).toLocaleString("en-US");
  return {
    digest,
    pathOf: (part) => `the part ending at token ${position(part)}`,
    extendsLastMessage: () => isExtended,
  };
}

interface Difference {
  cause: PromptChange;
  path: string;
}

/** How a request relates to an earlier one. Positions include the hidden text. */
export interface PrefixMatch {
  earlier: RequestDigest;
  shared: number;
  /** The longest entry of the earlier request that is a prefix of this one too, or 0. */
  sharedEntry: number;
  /** The first thing that differs, unless one prompt only appends items to the other. */
  difference: Difference | undefined;
}

/** The key of the digest most like `current`, the newest among equals. One with nothing in common does not count. */
export function closestTo(current: RequestDigest, newestFirst: [string, RequestDigest][]): string | undefined {
  let closest: string | undefined;
  let best = [0, 0, 0, 0];
  for (const [key, earlier] of newestFirst) {
    const shared = sharedEnd(current, earlier);
    const startsAlike = Number(earlier.firstMessage === current.firstMessage);
    const score = [shared, longestEntry(earlier, shared), startsAlike, Number(!settingChange(current, earlier))];
    const deciding = score.findIndex((value, index) => value !== best[index]);
    if (deciding >= 0 && score[deciding] > best[deciding]) [closest, best] = [key, score];
  }
  return closest;
}

export function matchOf(current: Explained, earlier: RequestDigest): PrefixMatch {
  const shared = sharedEnd(current.digest, earlier);
  const difference = settingChange(current.digest, earlier) ?? inputChange(current, earlier, shared);
  return { earlier, shared, sharedEntry: longestEntry(earlier, shared), difference };
}

/** In the order in which they break a prefix. Tools and the output schema follow them. */
const SETTINGS: [keyof RequestDigest["settings"], Difference][] = [
  ["model", { cause: "model_changed", path: "model" }],
  ["cacheKey", { cause: "prompt_cache_key_changed", path: "prompt_cache_key" }],
  ["tier", { cause: "service_tier_changed", path: "service_tier" }],
  ["effort", { cause: "reasoning_effort_changed", path: "reasoning.effort" }],
  ["verbosity", { cause: "verbosity_changed", path: "text.verbosity" }],
  ["parallelCalls", { cause: "parallel_tool_calls_changed", path: "parallel_tool_calls" }],
];

function settingChange(current: RequestDigest, earlier: RequestDigest): Difference | undefined {
  const changed = SETTINGS.find(([name]) => current.settings[name] !== earlier.settings[name]);
  if (changed) return changed[1];
  if (current.tools.join() !== earlier.tools.join()) {
    const isReordered = current.tools.toSorted().join() === earlier.tools.toSorted().join();
    return { cause: isReordered ? "tools_reordered" : "tools_changed", path: "tools" };
  }
  if (current.settings.format !== earlier.settings.format) return { cause: "text_format_changed", path: "text.format" };
  const [now, before] = [current.messageSettings, earlier.messageSettings];
  if (now.toolChoice !== before.toolChoice) return { cause: "tool_choice_changed", path: "tool_choice" };
  if (now.budget !== before.budget) return { cause: "reasoning_effort_changed", path: "reasoning.budget_tokens" };
  return undefined;
}

function inputChange(current: Explained, earlier: RequestDigest, shared: number): Difference | undefined {
  const { partEnds, summary } = current.digest;
  const part = partEnds.findIndex((end) => end > shared);
  if (part < 0) return undefined;
  const path = current.pathOf(part);
  if (current.extendsLastMessage(part, earlier)) return { cause: "message_extended", path };
  if (shared >= earlier.contentEnd) return undefined;
  if (isDividedDifferently(current.digest, earlier, part)) return { cause: "parts_changed", path };
  const isCompacted = summary !== undefined && summary !== earlier.summary;
  return { cause: isCompacted ? "context_compacted" : "input_changed", path };
}

/** A message whose length differs by more than this share is taken for another message. */
const SAME_MESSAGE = 0.05;

/** Whether the message that has this part is much the same as before, but has its parts end elsewhere. */
function isDividedDifferently(current: RequestDigest, earlier: RequestDigest, part: number): boolean {
  const item = current.partItems[part];
  if (item < 0 || earlier.partItems[part] !== item) return false;
  const [now, before] = [current, earlier].map(({ partItems, partCharacters }) => {
    const lengths = partCharacters.filter((_, index) => partItems[index] === item);
    return { parts: lengths.length, own: partCharacters[part], total: lengths.reduce((sum, each) => sum + each, 0) };
  });
  const tolerance = now.parts === before.parts ? 0 : SAME_MESSAGE * before.total;
  // An image has no characters, and one that came or went is a change of the input.
  return now.own > 0 && before.own > 0 && now.own !== before.own && Math.abs(now.total - before.total) <= tolerance;
}

export type MissAt = Pick<Miss, "cause" | "path">;

/** Why the request read less than it might have, if it did. */
export function causeOfMiss(current: Explained, match: PrefixMatch | undefined): MissAt | undefined {
  const { digest } = current;
  const { reusableEnd, lookedUp, wasTooShort, rules, bill } = digest;
  if (match && match.sharedEntry > reusableEnd) return whyEntryWasNotRead(current, match);
  if (lookedUp.length === 0) {
    const lacksMarker = rules.profile.ruleSet.takesMarkers && !wasTooShort;
    return { cause: lacksMarker ? "no_breakpoint" : "below_minimum", path: null };
  }
  // Interval rules round a read down, but they charge for no write.
  if (bill.read < visible(reusableEnd, digest) && writtenTokens(bill) > 0) {
    return { cause: "lifetime_upgraded", path: current.pathOf(partAt(digest, reusableEnd)) };
  }
  if (match) return whyNoEntryWasShared(current, match);
  return reusableEnd > 0 ? undefined : { cause: "first_request", path: null };
}

/** The tokens that were not billed as a read, although the earlier request shows that they could have been. */
export function lostTokens({ cause }: MissAt, digest: RequestDigest, match: PrefixMatch | undefined): number {
  const readUpTo = (end: number): number => Math.max(0, visible(end, digest) - digest.bill.read);
  if (cause === "lifetime_upgraded") return readUpTo(digest.reusableEnd);
  if (!match) return 0;
  const { earlier, shared, sharedEntry, difference } = match;
  if (sharedEntry > digest.reusableEnd) return readUpTo(sharedEntry);
  if (cause !== difference?.cause) return readUpTo(shared);
  // Hashes cannot tell how much of the text after a change is the same, so all that was cached counts.
  const cached = visible(longestEntry(earlier, earlier.contentEnd), earlier);
  return readUpTo(Math.min(cached + digest.hiddenTokens, digest.contentEnd));
}

/** The part that a boundary ends or falls in. An interval can end past the last, among the tokens that start the answer. */
export function partAt({ partEnds, contentEnd }: RequestDigest, position: number): number {
  return position > contentEnd ? partEnds.length - 1 : partEnds.findIndex((end) => end >= position);
}

/** The last part up to a position that the client wrote, which is where a marker would go, or -1. */
export function lastClientPart({ partEnds, partFlags }: RequestDigest, position: number): number {
  return partEnds.findLastIndex((end, index) => end <= position && !(partFlags[index] & PART.modelOutput));
}

export function expiryOf({ ends, expiries }: RequestDigest, position: number): number {
  return expiries[ends.indexOf(position)];
}

/** The earlier request cached a prefix of this one, and yet it was not read. */
function whyEntryWasNotRead({ digest, pathOf }: Explained, { sharedEntry, earlier, difference }: PrefixMatch): MissAt {
  const { partFlags, lookedUp, at, rules } = digest;
  const part = partAt(digest, sharedEntry);
  const path = part < 0 ? null : pathOf(part);
  if (expiryOf(earlier, sharedEntry) < at || lookedUp.includes(sharedEntry)) return { cause: "expired", path };
  if (partFlags[part] & PART.marked) return { cause: "not_looked_up", path };
  if (rules.mode === "explicit") return { cause: "explicit_mode", path };
  if (difference?.cause === "message_extended") return { cause: "message_extended", path };
  return { cause: isLaterDeveloperMessage(digest, part) ? "later_developer_message" : "not_looked_up", path };
}

/** The request read every entry that it shares with the earlier one, which may be none. */
function whyNoEntryWasShared(
  { digest, pathOf }: Explained,
  { earlier, shared, difference }: PrefixMatch,
): MissAt | undefined {
  const { partEnds, partFlags, partItems, reusableEnd, rules, hiddenTokens } = digest;
  const isHit = reusableEnd > 0;
  const earlierCachedMore = longestEntry(earlier, earlier.contentEnd) > Math.max(shared, reusableEnd);
  if (isHit && !earlierCachedMore) return undefined;
  if (difference && difference.cause !== "input_changed") return difference;

  const part = lastClientPart(digest, shared);
  const isLongEnough = part >= 0 && visible(partEnds[part], digest) >= shortestCached(rules, hiddenTokens);
  const couldBeCached = isLongEnough && partEnds[part] > reusableEnd;
  // A marked text can be added before an item of the input, but not before the instructions.
  const canMark = partFlags[part] & PART.markable || partItems[part + 1] !== -1;
  if (couldBeCached && canMark && rules.profile.ruleSet.takesMarkers) {
    const cause = isLaterDeveloperMessage(digest, part) ? "later_developer_message" : "missing_breakpoint";
    return { cause, path: pathOf(part) };
  }
  // A new question after a prefix that hit is the normal case, and no miss.
  if (isHit) return undefined;
  const fixedPartIsShared = part >= 0 && (partFlags[part] & PART.marked || shared >= digest.initialRunEnd);
  if (difference && (couldBeCached || !fixedPartIsShared)) return difference;
  return { cause: "below_minimum", path: part < 0 ? null : pathOf(part) };
}

function isLaterDeveloperMessage({ partEnds, partFlags, initialRunEnd }: RequestDigest, part: number): boolean {
  return Boolean(partFlags[part] & PART.developer) && partEnds[part] > initialRunEnd;
}
