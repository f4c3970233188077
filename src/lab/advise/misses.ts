// Finds the cause of each request's miss, with the runtime's own explainer.
import { lostCost } from "../../billing/cost.js";
import {
  causeOfMiss,
  closestTo,
  matchOf,
  withText,
  type MissAt,
  type PrefixMatch,
} from "../../billing/explain/causes.js";
import { isMessage, itemIndexOf, textOf } from "../../api/request/items.js";
import { digestOf, visible, type RenderedRequest, type RequestDigest } from "../../billing/explain/digest.js";
import type { Plan } from "../../billing/rules/rules.js";
import { KEY_BYTES, KeyedHash } from "../../keys.js";
import { plansOf, type TextArrival } from "../simulate/simulate.js";

export interface PricedMiss extends MissAt {
  /** What reading the lost tokens would have saved. Known only for an entry that expired, and for a compaction. */
  dollars: number;
  /** The first setting or part that differs from the most similar earlier request. */
  difference?: PrefixMatch["difference"];
}

const OPENING_CHARACTERS = 200;
const MIN_SHRINKAGE = 1.5;
const SUMMARY = /summary|so far/i;

/** Why each request missed, if it did, in the words that the runtime's own explanation would use. */
export async function missesOf(arrivals: TextArrival[]): Promise<(PricedMiss | undefined)[]> {
  const hash = new KeyedHash(new Uint8Array(KEY_BYTES), "advice");
  // The runtime's history forgets, and does not follow a conversation across a compaction. This one does.
  const newest = new Map<string, RequestDigest>();
  const misses: (PricedMiss | undefined)[] = [];

  for await (const [arrival, plan] of plansOf(arrivals)) {
    const { prompt, source, profile } = arrival;
    const subject = { ...arrival, request: source.request };
    const current = digestOf(subject, plan, hash);
    const questions = source.request.input.filter((item) => isMessage(item, "user")).map(textOf);
    const conversation = `${prompt.scope} opens ${questions[0]?.slice(0, OPENING_CHARACTERS)}`;
    const asks = (question = ""): string => `${prompt.scope} asks ${hash.ofText(question)}`;
    const [ids, entries] = [prompt.boundaries.map(({ id }) => id), prompt.boundaries.map(({ id }) => `entry ${id}`)];

    const known = (key: string): boolean => newest.has(key);
    const keys = [conversation, asks(questions.at(-2)), entries.findLast(known), ids.findLast(known), prompt.scope];
    const candidates = keys.flatMap((key): [string, RequestDigest][] =>
      key && known(key) ? [[key, newest.get(key)!]] : [],
    );
    const explained = withText(current, subject, hash);
    const closest = closestTo(current, candidates);
    const match = closest === undefined ? undefined : matchOf(explained, newest.get(closest)!);

    const lastTurn = questions.length > 1 ? newest.get(asks(questions.at(-2))) : undefined;
    const compaction = compactionIn(subject, plan, { match, lastTurn });
    const finding = compaction ?? causeOfMiss(explained, match);
    const lostEnd = compaction?.end ?? (finding?.cause === "expired" ? match!.sharedEntry : 0);
    const dollars = lostCost(Math.max(0, visible(lostEnd, prompt) - plan.bill.read), plan.bill, profile);
    // A request under a new key or model has no earlier one in its own scope.
    const anyScope = `${source.organization} starts ${current.firstMessage}`;
    const { difference } = match ?? (known(anyScope) ? matchOf(explained, newest.get(anyScope)!) : {});
    misses.push(finding && { cause: finding.cause, path: finding.path, dollars, difference });

    const held = plan.retained.map(({ id }) => `entry ${id}`);
    for (const key of [conversation, asks(questions.at(-1)), prompt.scope, anyScope, ...ids, ...held])
      newest.set(key, current);
  }
  return misses;
}

/**
 * History that was never sent before stands where a longer one stood. Besides a compaction item, that is a program's
 * own summary, or the last turn's question at an earlier place. `end` is where that history ends.
 */
function compactionIn(
  { request: { input }, prompt }: RenderedRequest,
  plan: Plan,
  { match, lastTurn }: { match?: PrefixMatch; lastTurn?: RequestDigest },
): (MissAt & { end: number }) | undefined {
  const firstNew = prompt.parts.find(({ end }) => end > (match?.shared ?? 0));
  const history = prompt.parts.findLast(({ path }) => itemIndexOf(path) < input.length - 1);
  if (!firstNew || !history || history.end < firstNew.end || history.end <= plan.reusableEnd) return undefined;

  const item = input[itemIndexOf(firstNew.path)];
  const isSummary = item?.type === "message" && SUMMARY.test(textOf(item).slice(0, OPENING_CHARACTERS));
  const lastQuestion = input.flatMap((each, index) => (isMessage(each, "user") ? index : [])).at(-2) ?? -1;
  const hasMovedUp =
    lastQuestion >= itemIndexOf(firstNew.path) && lastQuestion < (lastTurn?.lastUserMessage?.index ?? -1);
  const hasShrunk = (match?.earlier.contentEnd ?? 0) > MIN_SHRINKAGE * prompt.totalTokens;
  const isCompacted = item?.type === "compaction" || hasMovedUp || (isSummary && hasShrunk);
  return isCompacted ? { cause: "context_compacted", path: firstNew.path, end: history.end } : undefined;
}
