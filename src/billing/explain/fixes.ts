// Chooses the fix for a miss. Markers and lifetimes are tried on the rule set first, so it accepts them and they work.
import type { ContentPart } from "../../api/render/rendered-prompt.js";
import { lifetimeNamed } from "../cost.js";
import type { CacheRules, Lifetime, PromptShape } from "../rules/rules.js";
import { allowedUnder } from "./allowed.js";
import { expiryOf, lastClientPart, partAt, type Explained, type MissAt, type PrefixMatch } from "./causes.js";
import { PART, shortestCached, visible, type RequestDigest } from "./digest.js";
import type { FixStep } from "./explanation.js";

export function fixFor(current: Explained, match: PrefixMatch | undefined, { cause, path }: MissAt): FixStep[] {
  const { digest } = current;
  const hasEntry = match !== undefined && match.sharedEntry > digest.reusableEnd;
  const orResend = (steps: FixStep[]): FixStep[] => (steps.length > 0 ? steps : resend(digest));
  switch (cause) {
    case "expired":
      return outliveGap(current, match!);
    case "first_request":
    case "parts_changed":
    case "lifetime_upgraded":
      return resend(digest);
    case "no_breakpoint":
    case "below_minimum": {
      const part = lastFixedPart(digest, match);
      // It is no use to cache text that differs each time.
      const changed = match?.difference?.cause === "input_changed" && digest.partEnds[part] > match.shared;
      if (!changed) return orResend(cacheUpTo(current, part));
      return [{ action: "move", path: match.difference!.path }, ...cacheUpTo(current, part, withNewLastPart(digest))];
    }
    case "missing_breakpoint":
    case "later_developer_message":
    case "explicit_mode":
    case "not_looked_up": {
      const part = hasEntry ? partAt(digest, match.sharedEntry) : lastClientPart(digest, match!.shared);
      return orResend(cacheUpTo(current, part));
    }
    case "message_extended":
      return split(current, path!, match!.earlier.lastUserMessage!);
    case "input_changed":
      return [...roomForLastPart(current), { action: "move", path: path! }];
    case "context_compacted":
      return [];
    default:
      return [{ action: "restore", path: path! }];
  }
}

function split(current: Explained, path: string, earlier: { index: number; length: number }): FixStep[] {
  const { partItems, partCharacters, lastUserMessage } = current.digest;
  const isLast = partItems.at(-1) === earlier.index;
  const cutsLastPart = isLast && lastUserMessage!.length - partCharacters.at(-1)! < earlier.length;
  return [...(cutsLastPart ? roomForLastPart(current) : []), { action: "split", path, characters: earlier.length }];
}

/** An automatic breakpoint that fell on a marker moves on to a new last part, where it may be one too many. */
function roomForLastPart(current: Explained): FixStep[] {
  const { digest } = current;
  const shape = withNewLastPart(digest);
  return isRefused(shape, digest.rules) ? breakpointAt(current, digest.partEnds.length - 1, shape) : [];
}

/** The request has written what the next one needs. */
function resend(digest: RequestDigest): FixStep[] {
  const expiries = digest.expiries.filter((expiry) => expiry > 0);
  const soonest = expiries.reduce((least, expiry) => Math.min(least, expiry), Infinity);
  // Lifetimes may run from the first token, a moment after `at`.
  const lifetime = digest.rules.lifetimes.findLast(({ idleMs }) => digest.at + idleMs <= soonest);
  return expiries.length > 0 && lifetime ? [{ action: "resend", within_ms: lifetime.idleMs }] : [];
}

/** Where the text that requests share is likely to end: before the last question, unless that makes it too short. */
function lastFixedPart(digest: RequestDigest, match: PrefixMatch | undefined): number {
  const { partEnds, partItems, lastUserMessage, contentEnd } = digest;
  const question = lastUserMessage ? partItems.indexOf(lastUserMessage.index) : -1;
  const limit = match && lastClientPart(digest, match.shared) >= 0 ? match.shared : contentEnd;
  const last = lastClientPart(digest, limit);
  const before = question > 0 ? lastClientPart(digest, Math.min(limit, partEnds[question - 1])) : -1;
  return before >= 0 && (shortfall(digest, before) <= 0 || shortfall(digest, last) > 0) ? before : last;
}

/** The tokens that a prefix lacks to be cached, if it ends with this part. */
function shortfall(digest: RequestDigest, part: number): number {
  return shortestCached(digest.rules, digest.hiddenTokens) - visible(digest.partEnds[part] ?? 0, digest);
}

/** What the request lacks to write and look up the prefix that ends with a part. */
function cacheUpTo(current: Explained, part: number, shape: PromptShape = shapeOf(current.digest)): FixStep[] {
  const { digest, pathOf } = current;
  const [tokens, path] = [shortfall(digest, part), part < 0 ? null : pathOf(part)];
  const isMessage = digest.partCharacters[part] > 0;
  const pad: FixStep[] = tokens > 0 ? [{ action: "pad", path: isMessage ? path : null, tokens }] : [];
  if (path === null || !digest.rules.profile.ruleSet.takesMarkers) return pad;
  const steps = breakpointAt(current, part, shape);
  const isMarkable = digest.partFlags[part] & PART.markable;
  if (isMarkable && (isMessage || tokens <= 0)) return [...pad, ...steps];
  // Padding before the input moves every item, so it comes last. It lengthens no tool's prefix.
  if (isMarkable && digest.partItems[part] >= 0) return [...steps, ...pad];
  const mark = steps.find((step) => step.action === "mark");
  return [
    ...steps.filter((step) => step !== mark),
    { ...mark, action: "mark_after", path, tokens: Math.max(tokens, 1) },
  ];
}

/** A marker on the part, unless it has one, and the removal of as many others as keep it from being written. */
function breakpointAt({ digest, pathOf }: Explained, part: number, shape: PromptShape): FixStep[] {
  const { rules } = digest;
  const target = shape.parts[part];
  const works = (): boolean => !isRefused(shape, rules) && lifetimeAt(shape, rules, target.end) !== undefined;
  const own = target.marker;
  // The request's own lifetime is tried first, but the rules may not allow it before or after another.
  const markers = own ? [own] : [{}, ...allowedUnder(rules.profile, digest.api).lifetimes.map((ttl) => ({ ttl }))];
  const others = shape.parts.filter((each) => each.marker && each !== target);
  // Later markers compete with it for a write, but the last of them serves the next turn.
  const later = others.filter(({ end }) => end > target.end);
  const expendable = [...later.slice(0, -1), ...others.filter(({ end }) => end <= target.end), ...later.slice(-1)];

  const steps: FixStep[] = [];
  for (const other of [undefined, ...expendable]) {
    if (other) {
      other.marker = undefined;
      steps.push({ action: "unmark", path: pathOf(shape.parts.indexOf(other)) });
    }
    for (target.marker of markers) {
      if (works()) return own ? steps : [...steps, { action: "mark", path: pathOf(part), ...target.marker }];
    }
  }
  return [];
}

/** A lifetime that would have lasted until this request, or else a shorter gap. */
function outliveGap(current: Explained, { earlier, sharedEntry }: PrefixMatch): FixStep[] {
  const { digest, pathOf } = current;
  const { rules } = digest;
  const gap = digest.at - earlier.at;
  const part = partAt(digest, sharedEntry);
  const lookUp = digest.lookedUp.includes(sharedEntry) ? [] : cacheUpTo(current, part);
  const [inForce, before] = [digest, earlier].map((each) => lifetimeInForce(each, sharedEntry));
  if (inForce.idleMs > before.idleMs && inForce.idleMs >= gap) return lookUp.length > 0 ? lookUp : resend(digest);

  const offered = allowedUnder(rules.profile, digest.api).lifetimes.map((name) => lifetimeNamed(rules, name));
  const longer = offered.find(({ idleMs }) => idleMs > inForce.idleMs && idleMs >= gap);
  if (longer) {
    const isEnough = [digest, earlier].every((each) => {
      const shape = shapeOf(each);
      if (!shape.parts[part]?.marker) return false;
      shape.parts[part].marker = { ttl: longer.name };
      return !isRefused(shape, each.rules) && lifetimeAt(shape, each.rules, sharedEntry) === longer.name;
    });
    const [path, after_expiry] = [isEnough ? pathOf(part) : null, !upgrades(rules, inForce, longer)];
    return [...lookUp, { action: "set_lifetime", path, ttl: longer.name, after_expiry }];
  }
  // A read does not restart a lifetime that has a fixed end. It gives only the shortest.
  const isFixed = inForce.totalMs === inForce.idleMs && expiryOf(earlier, sharedEntry) < earlier.at + inForce.idleMs;
  const within_ms = (isFixed ? rules.lifetimes[0] : inForce).idleMs;
  return gap > within_ms ? [...lookUp, { action: "resend", within_ms }] : lookUp;
}

/** Whether asking for a longer lifetime gives it to an entry that is still live. */
function upgrades(rules: CacheRules, from: Lifetime, to: Lifetime): boolean {
  const live = { expiresAt: from.idleMs, retention: from.name, writtenAt: 0 };
  const lookup = { id: "", end: 1, visible: 1, ttl: to.name, live };
  return rules.profile.ruleSet.bill([lookup], rules, { lookedUpAt: 0, now: 0 }).update(lookup)?.written === to.name;
}

/** That of the request's first breakpoint at or after a position, or else its default. */
function lifetimeInForce(digest: RequestDigest, position: number): Lifetime {
  const { rules } = digest;
  const { ttlAt } = rules.profile.ruleSet.select(shapeOf(digest), rules);
  const end = digest.ends.find((each) => each >= position && ttlAt(each) !== undefined);
  return lifetimeNamed(rules, end === undefined ? rules.ttl : ttlAt(end)!);
}

function lifetimeAt(shape: PromptShape, rules: CacheRules, position: number): string | undefined {
  return rules.profile.ruleSet.select(shape, rules).ttlAt(position);
}

function isRefused(shape: PromptShape, rules: CacheRules): boolean {
  return rules.profile.ruleSet.refusal?.(shape, rules) !== undefined;
}

/** The prompt as the rules see it. They choose breakpoints by position, so it needs no hashes or paths. */
function shapeOf({ partEnds, partFlags, markerTtls, initialRunEnd, ends, ...digest }: RequestDigest): PromptShape {
  const parts = Array.from(partEnds, (end, index): ContentPart => ({
    id: "",
    path: "",
    end,
    marker: partFlags[index] & PART.marked ? { ttl: markerTtls[index] } : undefined,
    eligible: Boolean(partFlags[index] & PART.eligible),
    endsInitialDeveloperRun: end === initialRunEnd,
  }));
  const boundaries = Array.from(ends, (end) => ({ id: "", end }));
  return { hiddenTokens: digest.hiddenTokens, totalTokens: digest.contentEnd, parts, boundaries };
}

/** The prompt after a `move` or a `split`. */
function withNewLastPart(digest: RequestDigest): PromptShape {
  const shape = shapeOf(digest);
  shape.parts.push({ id: "", path: "", end: digest.contentEnd + 1, eligible: true, endsInitialDeveloperRun: false });
  return shape;
}
