// The record of one billed request, the totals that reports show, and the interface of the log that keeps them.
import { HOUR_MS, MINUTE_MS } from "../../clock.js";
import type { Timings } from "../../core/generate.js";
import { RequestError } from "../../errors.js";
import { addBills } from "../cost.js";
import type { MissCause } from "../explain/explanation.js";
import type { Bill } from "../rules/rules.js";

/** What was really reused and computed, which may differ from the bill. A response's `warmkv` field fits this. */
interface WorkDone {
  reused_tokens: number;
  computed_tokens: number;
  tier: string | null;
  timings_ms: Timings;
}

/** One request that reached its first token, even if it was then cancelled. It holds no prompt text. */
export interface BilledRequest {
  /** The response's id. */
  id: string;
  /** By the runtime's clock, in milliseconds since the Unix epoch. */
  at: number;
  /** The organization's id. */
  organization: string;
  /** The name that the request gave. */
  model: string;
  /** The name of the rules and prices that it picked. */
  profile: string;
  bill: Bill;
  outputTokens: number;
  /** A `BilledPrice` as JSON. It has the currency of the costs. */
  price: string;
  inputCost: number;
  outputCost: number;
  user: string | null;
  cacheKey: string | null;
  /** Names the caller's API key without revealing it. */
  apiKeyId: string | null;
  serviceTier: string;
  /** A further answer to the input of an earlier record, as with Chat's `n`. Only its output is charged. */
  extraChoice?: boolean;
  /** Why it missed, as its explanation says, with that explanation's `lost_tokens` and what they cost. */
  cause?: MissCause;
  lostTokens?: number;
  lostCost?: number;
  /** The earlier response that the explanation compares it with. */
  comparedWith?: string;
  report: WorkDone;
}

/** Sums over requests. Every field adds up, so totals can be merged in any order. */
export interface Totals extends Bill {
  requests: number;
  outputTokens: number;
  reusedTokens: number;
  inputCost: number;
  outputCost: number;
  firstTokenMs: number;
  lostTokens: number;
  lostCost: number;
}

export const NO_TOTALS: Readonly<Totals> = {
  requests: 0,
  read: 0,
  writes: {},
  plain: 0,
  outputTokens: 0,
  reusedTokens: 0,
  inputCost: 0,
  outputCost: 0,
  firstTokenMs: 0,
  lostTokens: 0,
  lostCost: 0,
};

/** The fields of `Totals` that are numbers: all but `writes`. */
export const SUMS = Object.keys(NO_TOTALS).filter((field) => field !== "writes") as Exclude<keyof Totals, "writes">[];

export function totalsOf(request: BilledRequest): Totals {
  const { bill, outputTokens, inputCost, outputCost, report, lostTokens = 0, lostCost = 0 } = request;
  if (request.extraChoice) return { ...NO_TOTALS, outputTokens, outputCost };
  return {
    requests: 1,
    ...bill,
    outputTokens,
    reusedTokens: report.reused_tokens,
    inputCost,
    outputCost,
    firstTokenMs: report.timings_ms.first_token,
    lostTokens,
    lostCost,
  };
}

export function addTotals(sum: Totals, more: Totals): void {
  sum.writes = addBills(sum, more).writes;
  for (const field of SUMS) sum[field] += more[field];
}

/** The labels of a request that totals can be grouped or filtered by. */
export const DIMENSIONS = [
  "model",
  "profile",
  "user",
  "cacheKey",
  "apiKeyId",
  "serviceTier",
  "price",
  "cause",
] as const;
export type Dimension = (typeof DIMENSIONS)[number];
type Labels = Partial<Record<Dimension, string | null>>;

export interface UsageQuery {
  organization: string;
  /** Inclusive, on a whole minute. */
  startMs: number;
  /** Exclusive, on a whole minute. */
  endMs: number;
  /** A whole number of minutes. Buckets start at its multiples, so days are those of UTC. */
  bucketMs: number;
  groupBy: readonly Dimension[];
  /** Counts only the requests whose label is among those listed. */
  only?: Partial<Record<Dimension, readonly string[]>>;
}

export interface UsageRow {
  /** A multiple of `bucketMs`, also where the query covers only the later part of the bucket. */
  bucketStartMs: number;
  /** One label for each dimension of `groupBy`. */
  labels: Labels;
  /** The log has merged all users and cache keys in this bucket, so those labels are null. */
  merged: boolean;
  totals: Totals;
}

/** What each organization was billed, over time. */
export interface UsageLog {
  /** Once this resolves, the request counts in all totals. */
  append(request: BilledRequest): Promise<void>;
  /**
   * A row for each bucket and group that saw a request, earliest bucket first. Every figure is exact: a log that no
   * longer has the detail asked for throws a `RequestError` rather than count short.
   */
  totals(query: UsageQuery): Promise<UsageRow[]>;
}

const RECENT_REQUESTS = 10_000;

/** Each organization's latest records, oldest first. A usage log keeps only their sums. */
export class RecentRequests {
  private readonly byOrganization = new Map<string, BilledRequest[]>();

  readonly add = (record: BilledRequest): void => {
    if (record.extraChoice) return;
    const records = this.byOrganization.get(record.organization) ?? [];
    this.byOrganization.set(record.organization, records);
    if (records.push(record) > RECENT_REQUESTS) records.shift();
  };

  of(organization: string): readonly BilledRequest[] {
    return this.byOrganization.get(organization) ?? [];
  }
}

/** Widest first. A request is added to its day, its hour and its minute, so a long span is summed from few rows. */
export const WIDTHS_MS = [24 * HOUR_MS, HOUR_MS, MINUTE_MS];
/** In memory and in Valkey. Under constant traffic: 7 days by the minute, 420 by the hour, 27 years by the day. */
export const KEPT_PERIODS = 10_080;

/** Covers a query with the widest periods in the middle and narrower ones at either end, as `[width, start, end]`. */
export function spansOf({ startMs, endMs, bucketMs }: UsageQuery): number[][] {
  const widths = WIDTHS_MS.filter((widthMs) => bucketMs % widthMs === 0);
  return spansCovering(startMs, endMs, widths);
}

function spansCovering(startMs: number, endMs: number, [widthMs, ...narrower]: number[]): number[][] {
  if (startMs >= endMs) return [];
  if (narrower.length === 0) return [[widthMs, startMs, endMs]];
  const [from, to] = [Math.ceil(startMs / widthMs) * widthMs, Math.floor(endMs / widthMs) * widthMs];
  if (from >= to) return spansCovering(startMs, endMs, narrower);
  return [...spansCovering(startMs, from, narrower), [widthMs, from, to], ...spansCovering(to, endMs, narrower)];
}

export function tooOld(keptFromMs: number): RequestError {
  const message =
    `Usage before ${new Date(keptFromMs).toISOString()} is no longer kept in such detail. ` +
    "Start later, or ask for wider buckets that start and end on whole hours or days (UTC).";
  return new RequestError(message, { code: "invalid_value", param: "start_time" });
}
