// The data of the view over time, summed from the usage log.
import { setImmediate as nextTurn } from "node:timers/promises";
import { z } from "zod";
import { priceOf } from "../api/server/reports.js";
import { byCost } from "../billing/cost.js";
import type { MissCause } from "../billing/explain/explanation.js";
import { addPriced, noPricedTotals, pricedTotalsOf, type PricedTotals } from "../billing/usage/priced-totals.js";
import { HOUR_MS, MINUTE_MS } from "../clock.js";
import type { Runtime } from "../runtime/runtime.js";

const SPANS = {
  hour: { buckets: 60, bucketMs: MINUTE_MS },
  day: { buckets: 24, bucketMs: HOUR_MS },
  month: { buckets: 30, bucketMs: 24 * HOUR_MS },
};
const MAX_KEYS = 20;
const MAX_LOSSES = 20;

export const historyQuery = z.strictObject({
  span: z.enum(["hour", "day", "month"]),
  /** Left out for all traffic. Null is for the requests without a key. */
  cache_key: z.string().nullable().optional(),
  /** The start of one bucket, to which `losses` is narrowed. */
  at: z.number().optional(),
});
export type HistoryQuery = z.output<typeof historyQuery>;

/** The requests that missed for one cause under one cache key. The key is left out where the log no longer has it. */
export interface Loss {
  cause: MissCause;
  cache_key?: string | null;
  sums: PricedTotals;
}

export interface Bucket {
  start_ms: number;
  sums: PricedTotals;
  lost_tokens: Partial<Record<MissCause, number>>;
}

export interface HistoryView {
  start_ms: number;
  end_ms: number;
  bucket_ms: number;
  total: PricedTotals;
  /** Those with traffic. */
  buckets: Bucket[];
  /** The busiest of `key_count`, whichever key was asked for. */
  keys: { cache_key: string | null; sums: PricedTotals }[];
  key_count: number;
  /** Requests of times with too many keys to tell apart. They count in all traffic, and under no key. */
  unattributed: number;
  /** The costliest of `loss_count`. */
  losses: Loss[];
  loss_count: number;
}

export async function historyView(
  { usage, profiles, clock }: Runtime,
  { organization, span, cache_key, at }: HistoryQuery & { organization: string },
): Promise<HistoryView> {
  const { buckets: count, bucketMs } = SPANS[span];
  const end = (Math.floor(clock.now() / bucketMs) + 1) * bucketMs;
  const start = end - count * bucketMs;
  const isWanted = (key: string | null | undefined): boolean => cache_key === undefined || key === cache_key;
  const [total, byKey, losses] = [noPricedTotals(), new Map<string | null, PricedTotals>(), new Map<string, Loss>()];
  const buckets: Bucket[] = [];
  let unattributed = 0;

  // A bucket at a time, so that a request never waits for the whole sum.
  for (let startMs = start; startMs < end; startMs += bucketMs, await nextTurn()) {
    const query = { organization, startMs, endMs: startMs + bucketMs, bucketMs };
    const bucket: Bucket = { start_ms: startMs, sums: noPricedTotals(), lost_tokens: {} };
    for (const row of await usage.totals({ ...query, groupBy: ["cacheKey", "profile", "price", "cause"] })) {
      const { labels, merged, totals } = row;
      const sums = pricedTotalsOf(totals, priceOf(row, profiles));
      const key = merged ? undefined : (labels.cacheKey ?? null);
      if (key === undefined) unattributed += totals.requests;
      else addTo(byKey, key, sums);
      if (!isWanted(key)) continue;
      addPriced(bucket.sums, sums);
      const cause = labels.cause as MissCause | null;
      if (!cause) continue;
      bucket.lost_tokens[cause] = (bucket.lost_tokens[cause] ?? 0) + totals.lostTokens;
      if (at !== undefined && at !== startMs) continue;
      const id = JSON.stringify({ cause, key });
      if (!losses.has(id)) losses.set(id, { cause, cache_key: key, sums: noPricedTotals() });
      addPriced(losses.get(id)!.sums, sums);
    }
    addPriced(total, bucket.sums);
    if (bucket.sums.requests > 0) buckets.push(bucket);
  }

  const keys = Array.from(byKey, ([key, sums]) => ({ cache_key: key, sums }));
  const byLostCost = byCost<PricedTotals>(({ lostCost }) => lostCost);
  const byLoss = ({ sums: a }: Loss, { sums: b }: Loss): number => byLostCost(a, b) || b.requests - a.requests;
  return {
    start_ms: start,
    end_ms: end,
    bucket_ms: bucketMs,
    total,
    buckets,
    keys: keys.sort((a, b) => b.sums.requests - a.sums.requests).slice(0, MAX_KEYS),
    key_count: keys.length,
    unattributed,
    losses: [...losses.values()].sort(byLoss).slice(0, MAX_LOSSES),
    loss_count: losses.size,
  };
}

function addTo<Key>(map: Map<Key, PricedTotals>, key: Key, more: PricedTotals): void {
  const sums = map.get(key);
  if (sums) addPriced(sums, more);
  else map.set(key, { ...more });
}
