// The limits that make `warmkv simulate` fail in CI, and the field that is most to blame when it does.
import { sum } from "simple-statistics";
import type { MissCause } from "../../billing/explain/explanation.js";
import { WarmkvError } from "../../errors.js";
import { count, money, percent, signed } from "../report/report.js";
import type { TextArrival } from "../simulate/simulate.js";
import { figuresOf, type SweepResult } from "../simulate/sweep.js";
import { groupsOf } from "../statistics.js";
import { missesOf } from "./misses.js";
import { adviceAsSent, inSentTerms } from "./sent-paths.js";

/** Both are shares, so 0.05 is 5%. */
export interface GateLimits {
  minHitRate?: number;
  /** Of the cost of a request, from the first log to the second. */
  maxCostIncrease?: number;
}

export interface Gate {
  passed: boolean;
  /** A sentence for each limit that is broken, and then for the cause. Empty if it passed. */
  failures: string[];
  /** Null if it passed, or if no request misses. */
  cause: BrokenPrefix | null;
}

export interface BrokenPrefix {
  /** The first field that differs from an earlier request, as it was sent. Null if none does. */
  field: string | null;
  cause: MissCause;
  /** The first request that misses so, and how many do. */
  line: number;
  requests: number;
  message: string;
}

/** Judges the second log, or the only one. Gives undefined if no limit is set. */
export async function gateOf(limits: GateLimits, first: SweepResult, second?: SweepResult): Promise<Gate | undefined> {
  const { minHitRate, maxCostIncrease } = limits;
  if (minHitRate === undefined && maxCostIncrease === undefined) return undefined;
  const judged = second ?? first;
  const { forecast } = judged;
  if (forecast.runs.length > 1) throw new WarmkvError("A limit judges one run. Give each setting a single value.");
  const both = [first.forecast, forecast];
  const isMixed = both.some((each) => each.currency === "usd") && both.some((each) => each.unpriced_requests > 0);
  if (maxCostIncrease !== undefined && isMixed) {
    throw new WarmkvError(
      "A limit on cost cannot weigh models that have a price against those with none. Set prices with --config.",
    );
  }

  const failures: string[] = [];
  const isTooLow = minHitRate !== undefined && forecast.hit_rate < minHitRate;
  if (isTooLow) {
    failures.push(
      `The hit rate of ${forecast.trace} is ${percent(forecast.hit_rate)}, below the minimum of ${percent(minHitRate)}.`,
    );
  }
  const [old, now] = [figuresOf(first.forecast), figuresOf(forecast)];
  const increase = now.cost_per_request / old.cost_per_request - 1;
  if (maxCostIncrease !== undefined && increase > maxCostIncrease + ROUNDING) {
    const [from, to] = [old, now].map(({ cost_per_request }) => money(cost_per_request, forecast.currency));
    failures.push(
      `The cost of a request goes from ${from} to ${to}: ${signed(increase, percent)}, above the limit of ${percent(maxCostIncrease)}. ` +
        `Its input goes from ${count(old.input_tokens_per_request)} to ${count(now.input_tokens_per_request)} tokens, ` +
        `and the hit rate from ${percent(old.hit_rate)} to ${percent(now.hit_rate)}.`,
    );
  }
  if (failures.length === 0) return { passed: true, failures, cause: null };

  const cause = await worstBreak(judged, isTooLow, second && first);
  return { passed: false, failures: [...failures, cause ? sentenceOn(cause) : whyNoCause(judged)], cause };
}

/** Equal costs can differ in their last bits, when they are summed in another order. */
const ROUNDING = 1e-9;
const NOTABLE_GROWTH = 0.01;

/** The kind of miss that leaves most of the input unread, beyond what it did in `baseline`. */
async function worstBreak(
  judged: SweepResult,
  mayBeOld: boolean,
  baseline?: SweepResult,
): Promise<BrokenPrefix | null> {
  const [now, before] = [await breaksIn(judged), baseline ? await breaksIn(baseline) : new Map<string, Break>()];
  const growth = (kind: string): number => now.get(kind)!.unread - (before.get(kind)?.unread ?? 0);
  // A hit rate can be too low in both logs, for the same cause.
  const grown = [...now.keys()].filter((kind) => growth(kind) > NOTABLE_GROWTH).sort((a, b) => growth(b) - growth(a));
  const [kind] = [
    ...grown,
    ...(mayBeOld ? [...now.keys()].sort((a, b) => now.get(b)!.unread - now.get(a)!.unread) : []),
  ];
  if (kind === undefined) return null;

  const { arrival, cause, path, differsAt, requests } = now.get(kind)!;
  const { source } = arrival;
  const { message } = adviceAsSent({ cause, path: path && inSentTerms(path, source) }, arrival);
  const field = differsAt === undefined ? null : inSentTerms(differsAt, source);
  return { field, cause, line: source.line, requests, message };
}

interface Break {
  arrival: TextArrival;
  cause: MissCause;
  path: string | null;
  differsAt?: string;
  requests: number;
  /** What these requests do not read, as a share of the log's input. */
  unread: number;
}

/** By cause and field, whatever the indexes. Each has its first request. */
async function breaksIn({ results: all, forecast }: SweepResult): Promise<Map<string, Break>> {
  const results = all.filter(({ arrival }) => arrival.source.request && arrival.rules);
  const misses = await missesOf(results.map(({ arrival }) => arrival as TextArrival));
  const breaks = results.flatMap(({ arrival, inputTokens, bill }, index) => {
    const miss = misses[index];
    const blamed = miss?.cause === "first_request" ? miss.difference : miss;
    if (!blamed) return [];
    const differsAt = miss!.difference?.path;
    const kind = `${blamed.cause} ${differsAt?.replace(/\d+/g, "")}`;
    return { ...blamed, kind, differsAt, arrival: arrival as TextArrival, unread: inputTokens - bill.read };
  });
  return new Map(
    groupsOf(breaks, ({ kind }) => [kind]).map((group) => [
      group[0].kind,
      { ...group[0], requests: group.length, unread: sum(group.map(({ unread }) => unread)) / forecast.input_tokens },
    ]),
  );
}

function sentenceOn({ field, cause, line, requests, message }: BrokenPrefix): string {
  const where = field
    ? `The prefix first breaks at \`${field}\`, on line ${line}`
    : `The request on line ${line} misses`;
  const others = requests > 1 ? `, and ${count(requests - 1)} more miss in the same way` : "";
  return `${where} (${cause})${others}. ${message} warmkv advise proposes changes.`;
}

function whyNoCause({ results }: SweepResult): string {
  return results.some(({ arrival }) => arrival.source.request && arrival.rules)
    ? "No field is to blame: what is not read is new text, or went unread before too."
    : "Only a log with prompts, under a vendor's rules, shows which field breaks the prefix.";
}
