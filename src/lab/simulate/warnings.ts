// What a reader must know before trusting a result: guesses, lines left out, and a prediction that the log contradicts.
import { Ledger, MemoryRecords } from "../../billing/ledger.js";
import { MINUTE_MS } from "../../clock.js";
import { WarmkvError } from "../../errors.js";
import { count, percent } from "../report/report.js";
import { isUsageOnly, type Remark, type Trace } from "../traces/trace.js";
import { prepare, type Prepared, type PrepareOptions } from "./prepare.js";
import { BLOCKS } from "./scenario.js";
import { reconcile, type Billed, type Reconciliation } from "./totals.js";
import { billAtOnce } from "./unbounded.js";

/** Two hit rates that differ by more than this lead to different conclusions. */
const LARGE_GAP = 0.1;
const LISTED_WARNINGS = 8;
const LISTED_LINES = 3;
/** Offsets that would put requests further apart than this, were they seconds, are not seconds. */
const LONGEST_LIKELY_GAP_S = 12 * 3600;
const SHORTEST_LIFETIME_MS = 5 * MINUTE_MS;

interface Run extends Pick<Prepared, "skipped" | "assumed"> {
  /** Only if each request had its own rules. */
  bills?: readonly Billed[];
  /** The one that replaced them. */
  profile?: string;
}

type Options = Pick<PrepareOptions, "profiles" | "organizations" | "counter">;

/**
 * Checks the log as it was sent, whatever else is simulated. The gravest comes first. Throws a `WarmkvError` if a
 * guessed unit of time decides the result. `run` adds a simulation's own remarks.
 */
export async function warningsOf(trace: Trace, options: Options = {}, run?: Run): Promise<string[]> {
  const isCheckable = trace.requests.some((each) => each.logged && !isUsageOnly(each));
  const asLogged = run?.bills || !isCheckable ? run : await played(trace, options);
  const checked = reconcile(asLogged?.bills ?? []);
  const gap = checked && gapWarning(checked);
  const unit =
    trace.isUnitGuessed && (await unitWarning(trace, { ...options, profile: run?.profile }, checked !== null && !gap));

  const remarks = {
    skipped: [...trace.skipped, ...(run?.skipped ?? [])],
    assumed: [...trace.assumed, ...((run ?? asLogged)?.assumed ?? [])],
  };
  return [...[gap, unit].filter((text) => typeof text === "string"), ...warningsAmong(remarks)];
}

/** Those remarks that could change the conclusion, as sentences. */
export function warningsAmong({ skipped, assumed }: Pick<Trace, "skipped" | "assumed">): string[] {
  const flagged = (remarks: Remark[], verb: string): string[] =>
    remarks.filter(({ warning }) => warning).map(({ text, lines }) => `${linesText(lines)}${verb}: ${text}`);
  const all = [...flagged(skipped, " skipped"), ...flagged(assumed, "")];
  const more = all.splice(LISTED_WARNINGS).length;
  return more > 0 ? [...all, `There are ${count(more)} more under "skipped" and "assumed".`] : all;
}

function linesText(lines: number[]): string {
  const listed = lines.slice(0, LISTED_LINES).join(", ") + (lines.length > LISTED_LINES ? ", …" : "");
  return lines.length === 1 ? `Line ${listed}` : `${count(lines.length)} lines (${listed})`;
}

/** Undefined if no request has rules of its own. */
async function played(
  trace: Trace,
  { profiles, organizations, counter }: Options,
  profile?: string,
): Promise<Run | undefined> {
  try {
    const prepared = await prepare(trace, { profiles, organizations, counter, profile });
    const bills: Billed[] = [];
    const ledger = new Ledger(new MemoryRecords());
    for (const arrival of prepared.arrivals) bills.push({ arrival, bill: (await billAtOnce(ledger, arrival)).bill });
    return { ...prepared, bills };
  } catch (error) {
    if (!(error instanceof WarmkvError)) throw error;
    return undefined;
  }
}

function gapWarning({ predicted, logged }: Reconciliation): string | undefined {
  if (Math.abs(predicted.input_tokens / logged.input_tokens - 1) > LARGE_GAP) {
    return `The log's usage has ${count(logged.input_tokens)} input tokens, and its prompts are counted as ${count(predicted.input_tokens)}, so the costs are out by as much. Name the model's tokenizer with --tokenizer.`;
  }
  const [ours, theirs] = [predicted, logged].map((counts) => counts.cached_tokens / counts.input_tokens);
  const writes = [predicted, logged].map((counts) => counts.cache_write_tokens / counts.input_tokens);
  const says = (verb: string, [one, other]: number[]): string =>
    `The log's usage says that ${percent(other)} of the input was ${verb} the cache, and the simulation predicts ` +
    `${percent(one)}. Do not rely on the prediction until that is explained.`;
  if (ours - theirs > LARGE_GAP) {
    return `${says("read from", [ours, theirs])} The log may lack a part of the prompt that varies, or its times may be wrong, or the vendor may have dropped entries early.`;
  }
  if (theirs - ours > LARGE_GAP) {
    return `${says("read from", [ours, theirs])} The log may lack its cache markers, or the other traffic that kept the cache warm, or a hosted tool may have read the prompt again.`;
  }
  // A usage with no count of writes shows none, so only more writes than predicted are a contradiction.
  return writes[1] - writes[0] > LARGE_GAP
    ? `${says("written to", writes)} The log may lack its cache markers.`
    : undefined;
}

const AS_MILLISECONDS = "The times are no dates, so they are read as milliseconds from the start.";

/** `isBorneOut` says that the log's usage agrees with milliseconds. */
async function unitWarning(
  trace: Trace,
  options: Options & { profile?: string },
  isBorneOut: boolean,
): Promise<string | undefined> {
  const { requests } = trace;
  const spanMs = requests.at(-1)!.at - requests[0].at;
  // The format of hashes has milliseconds, so it is doubted only where nothing would have time to expire.
  const isHashes = requests.every((each) => !each.request && !each.usageOnly);
  if (options.profile === BLOCKS || (isHashes && spanMs > SHORTEST_LIFETIME_MS)) return undefined;
  const stated = `${AS_MILLISECONDS} Give their unit with --time-unit.`;
  if (isBorneOut) return isHashes ? undefined : stated;

  const inSeconds = requests.map((request) => ({ ...request, at: 1000 * request.at }));
  const asMs = hitRateOf((await played(trace, options, options.profile))?.bills);
  const asSeconds = hitRateOf((await played({ ...trace, requests: inSeconds }, options, options.profile))?.bills);
  if (Math.abs(asMs - asSeconds) <= LARGE_GAP) return isHashes ? undefined : stated;
  const choice = `As milliseconds ${percent(asMs)} of the input is read from the cache, and as seconds ${percent(asSeconds)}. Say which with --time-unit ms or --time-unit s.`;
  if (isHashes || spanMs / (requests.length - 1) > LONGEST_LIKELY_GAP_S) return `${AS_MILLISECONDS} ${choice}`;
  throw new WarmkvError(`The times of ${trace.name} are no dates, and have no unit. ${choice}`);
}

function hitRateOf(bills: readonly Billed[] = []): number {
  let [read, input] = [0, 0];
  for (const { bill, arrival } of bills) {
    read += bill.read;
    input += arrival.prompt.totalTokens - arrival.prompt.hiddenTokens;
  }
  return read / (input || 1);
}
