// Sums a run's results, and checks them against the usage in the log.
import {
  byCost,
  addBills,
  currencyOf,
  isTierPriced,
  type Currency,
  inputCost,
  inputTokensOf,
  lifetimesOf,
  outputCost,
  uncachedCost,
  writtenTokens,
} from "../../billing/cost.js";
import { writeFields } from "../../billing/profiles.js";
import type { Bill } from "../../billing/rules/rules.js";
import { count } from "../report/report.js";
import { groupsOf, percentiles, type Percentiles } from "../statistics.js";
import { cacheKeyOf, isUsageOnly, priceFactorsOf, Remarks, type Remark } from "../traces/trace.js";
import type { Arrival, RequestResult } from "./scenario.js";

export interface RunTotals {
  requests: number;
  input_tokens: number;
  output_tokens: number;
  /** Whose tensors were reused, and their share of the input. */
  hit_tokens: number;
  reuse_rate: number;
  /** Billed as read, and their share of the input. */
  cached_tokens: number;
  hit_rate: number;
  [written: `write_${string}_tokens`]: number;
  currency: Currency;
  /** Those that cost units. Costs in dollars leave them out. */
  unpriced_requests: number;
  input_cost: number;
  output_cost: number;
  total_cost: number;
  /** The total with no cache at all. */
  uncached_cost: number;
  /** Time to first token, where a fit predicts it. */
  ttft_ms?: Percentiles;
}

function isUnpriced({ arrival }: Billed): boolean {
  return currencyOf(arrival.profile) === "units";
}

/** Beside requests that cost dollars, those that cost units are given no cost, so that any sum over them all is in dollars. */
export function inOneCurrency<Result extends Billed>(results: readonly Result[]): readonly Result[] {
  if (results.every(isUnpriced)) return results;
  return results.map((result) => {
    if (!isUnpriced(result)) return result;
    const profile = { ...result.arrival.profile, input_price: 0, output_price: 0 };
    return { ...result, arrival: { ...result.arrival, profile } };
  });
}

export function totalsOf(results: readonly RequestResult[]): RunTotals {
  let [input, output, reused, forInput, forOutput, forPlainInput] = [0, 0, 0, 0, 0, 0];
  let billed: Bill = { read: 0, writes: {}, plain: 0 };
  const latencies: number[] = [];
  const unpriced = results.filter(isUnpriced).length;
  for (const { arrival, bill, inputTokens, outputTokens, reusedTokens, firstTokenMs } of inOneCurrency(results)) {
    const { profile } = arrival;
    input += inputTokens;
    output += outputTokens;
    reused += reusedTokens;
    billed = addBills(billed, bill);
    forInput += inputCost(bill, profile);
    forOutput += outputCost(outputTokens, profile);
    forPlainInput += uncachedCost(inputTokens, profile);
    if (firstTokenMs !== undefined) latencies.push(firstTokenMs);
  }
  const { read } = billed;
  return {
    requests: results.length,
    input_tokens: input,
    output_tokens: output,
    hit_tokens: reused,
    reuse_rate: reused / (input || 1),
    cached_tokens: read,
    hit_rate: read / (input || 1),
    ...writeFields(billed, (lifetime) => `write_${lifetime}_tokens` as const),
    currency: unpriced < results.length ? "usd" : "units",
    unpriced_requests: unpriced,
    input_cost: forInput,
    output_cost: forOutput,
    total_cost: forInput + forOutput,
    uncached_cost: forPlainInput + forOutput,
    ...(latencies.length > 0 && { ttft_ms: percentiles(latencies) }),
  };
}

export interface KeyTotals extends RunTotals {
  cache_key: string | null;
}

export function totalsByCacheKey(results: readonly RequestResult[]): KeyTotals[] {
  const keyOf = ({ arrival }: RequestResult): string | null => cacheKeyOf(arrival.source);
  const groups = groupsOf(results, (result) => [keyOf(result)]);
  const totals = groups.map((group) => ({ cache_key: keyOf(group[0]), ...totalsOf(group) }));
  return totals.sort(byCost(({ total_cost }) => total_cost));
}

export interface UsageCounts {
  input_tokens: number;
  cached_tokens: number;
  cache_write_tokens: number;
  input_cost: number;
}

export interface Gap {
  line: number;
  predicted: UsageCounts;
  logged: UsageCounts;
}

/** How the prediction compares with the requests whose `usage` is in the log. */
export interface Reconciliation {
  requests: number;
  /** Their reads and writes are predicted to the token. */
  exact: number;
  /** They are within `CLOSE` of the input's length, which allows for another framing of the messages. */
  close: number;
  predicted: UsageCounts;
  logged: UsageCounts;
  largest_gaps: Gap[];
}

export const CLOSE = 0.02;
const LISTED_GAPS = 10;

export type Billed = Pick<RequestResult, "arrival" | "bill">;

/** A usage does not always say how long its writes last. Those count as the shortest that the profile has. */
export function loggedBillOf({ source, profile }: Arrival): Bill {
  const { read, writes, plain } = source.logged!.bill;
  const names = lifetimesOf(profile).map(({ name }) => name);
  if (Object.keys(writes).every((name) => names.includes(name))) return { read, writes, plain };
  const written = writtenTokens({ writes });
  return names.length > 0
    ? { read, writes: { [names[0]]: written }, plain }
    : { read, writes: {}, plain: plain + written };
}

export function gapsOf(results: readonly Billed[]): Gap[] {
  return results.flatMap(({ bill, arrival }) => {
    const { source, profile } = arrival;
    const countsOf = (of: Bill): UsageCounts => ({
      input_tokens: inputTokensOf(of),
      cached_tokens: of.read,
      cache_write_tokens: writtenTokens(of),
      input_cost: inputCost(of, profile),
    });
    const { line, logged } = source;
    if (!logged || logged.lacks === "cached_tokens" || isUsageOnly(source)) return [];
    return { line, predicted: countsOf(bill), logged: countsOf(loggedBillOf(arrival)) };
  });
}

export function reconcile(results: readonly Billed[]): Reconciliation | null {
  const gaps = gapsOf(inOneCurrency(results));
  if (gaps.length === 0) return null;
  const wrong = gaps.filter((gap) => sizeOf(gap) > 0).sort((a, b) => sizeOf(b) - sizeOf(a));
  return {
    requests: gaps.length,
    exact: gaps.length - wrong.length,
    close: gaps.filter((gap) => sizeOf(gap) <= CLOSE * gap.logged.input_tokens).length,
    predicted: gaps.map(({ predicted }) => predicted).reduce(add),
    logged: gaps.map(({ logged }) => logged).reduce(add),
    largest_gaps: wrong.slice(0, LISTED_GAPS),
  };
}

function sizeOf({ predicted, logged }: Gap): number {
  const reads = Math.abs(predicted.cached_tokens - logged.cached_tokens);
  return Math.max(reads, Math.abs(predicted.cache_write_tokens - logged.cache_write_tokens));
}

function add(a: UsageCounts, b: UsageCounts): UsageCounts {
  return {
    input_tokens: a.input_tokens + b.input_tokens,
    cached_tokens: a.cached_tokens + b.cached_tokens,
    cache_write_tokens: a.cache_write_tokens + b.cache_write_tokens,
    input_cost: a.input_cost + b.input_cost,
  };
}

/** Edge effects: how far a finite log overstates the steady-state cost of lifetimes that reads do not renew. */
export interface Edges {
  /** Writes so near the start that traffic before the log may have cached them, and what reading instead would save. */
  start: { tokens: number; most_saved: number };
  /** Writes that outlast the log, and the part of their surcharge that pays for time after its end. */
  end: { tokens: number; unused_cost: number };
}

/** Null where nothing is written with such a lifetime. `startedAt` is when the log begins, warm-up included. */
export function edgesOf(results: readonly RequestResult[], startedAt: number): Edges | null {
  const writers = inOneCurrency(results).filter(({ bill }) => writtenTokens(bill) > 0);
  const writes = writers.flatMap(({ bill, arrival }) =>
    lifetimesOf(arrival.profile)
      .filter(({ name, idleMs, totalMs }) => totalMs <= idleMs && bill.writes[name] > 0)
      .map((lifetime) => ({ ...arrival, ...lifetime, tokens: bill.writes[lifetime.name] })),
  );
  if (writes.length === 0) return null;

  const endedAt = results.at(-1)!.arrival.source.at;
  const edges = { start: { tokens: 0, most_saved: 0 }, end: { tokens: 0, unused_cost: 0 } };
  for (const { profile, source, tokens, totalMs, writeMultiplier } of writes) {
    const costAt = (multiplier: number): number => uncachedCost(tokens * multiplier, profile);
    if (source.at - startedAt < totalMs) {
      edges.start.tokens += tokens;
      edges.start.most_saved += costAt(writeMultiplier) - costAt(profile.read_multiplier);
    }
    const unused = 1 - (endedAt - source.at) / totalMs;
    if (unused > 0) {
      edges.end.tokens += tokens;
      edges.end.unused_cost += unused * (costAt(writeMultiplier) - costAt(1));
    }
  }
  return edges;
}

/** Names the requests that the costs leave out, if any. */
export function unpricedWarning(results: readonly Billed[]): string[] {
  const unpriced = results.filter(isUnpriced);
  if (unpriced.length === 0 || unpriced.length === results.length) return [];
  const names = [...new Set(unpriced.map(({ arrival }) => arrival.profile.name))].join(", ");
  return [
    `The costs in dollars leave out ${count(unpriced.length)} of the ${count(results.length)} requests, since there is no price for ${names}. Set prices with --config.`,
  ];
}

const SNAPSHOT_DATE = /-\d{4}-\d\d-\d\d$/;

/** What a run assumed in pricing its requests, and in comparing them with their logged usage. */
export function assumptionsIn(results: readonly RequestResult[], isOwnProfile: boolean): Remark[] {
  const assumed = new Remarks();
  for (const { bill, arrival } of results) {
    const { source, profile } = arrival;
    const { model } = source.request ?? source;
    // The configuration's price for a family reaches its variants, which are seldom sold at that price.
    const variant = model?.replace(SNAPSHOT_DATE, "");
    if (
      isOwnProfile &&
      profile.fixed.input_price !== undefined &&
      variant &&
      ![model, variant].includes(profile.name)
    ) {
      assumed.add(`${variant} is priced as ${profile.name}. Give it prices of its own with --config.`, source.line);
    }
    const factors = priceFactorsOf(source);
    if (!isTierPriced(profile, factors)) {
      assumed.add(`Its tier, "${factors.tier}", was not priced, so it has the standard price.`, source.line);
    }
    if (source.logged?.lacks === "cached_tokens" && !isUsageOnly(source)) {
      assumed.add("Its usage has no cached_tokens, so the prediction is not checked against it.", source.line);
    } else if (source.logged?.lacks === "cache_write_tokens" && writtenTokens(bill) > 0) {
      assumed.add("Its usage has no cache_write_tokens, so its logged cost has no writes in it.", source.line);
    }
  }
  return assumed.list();
}
