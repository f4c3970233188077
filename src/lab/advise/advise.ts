// `warmkv advise`: finds why a log misses, rewrites it, and simulates the saving.
import { sum } from "simple-statistics";
import { byCost } from "../../billing/cost.js";
import { Profiles } from "../../billing/profiles.js";
import { HOUR_MS } from "../../clock.js";
import { lru } from "../../core/cache/eviction/policy.js";
import { WarmkvError } from "../../errors.js";
import { count, percent } from "../report/report.js";
import { loadCounter, prepare, type PrepareOptions } from "../simulate/prepare.js";
import type { RequestResult } from "../simulate/scenario.js";
import type { TextArrival } from "../simulate/simulate.js";
import { LOGGED, sweep, type Forecast, type SweepResult } from "../simulate/sweep.js";
import { totalsOf, type RunTotals } from "../simulate/totals.js";
import { warningsOf } from "../simulate/warnings.js";
import { UNTIMED } from "../traces/times.js";
import {
  checkMemory,
  isUsageOnly,
  Remarks,
  sentTo,
  type TextRequest,
  type Trace,
  type TraceRequest,
} from "../traces/trace.js";
import { applicationsOf, type Application } from "./applications.js";
import { editableFor, isInTrials, readBack, turnsBefore, withBody } from "./changed-log.js";
import { requestDiff } from "./diff.js";
import { bodyOf, type Editable } from "./editable.js";
import { examine, NO_ADVICE, type Examination } from "./examine.js";
import { busyKeys, exampleLines, findingsOf, type AttributedLoss, type LogFinding, type Loss } from "./findings.js";
import { termsFor, type Marking } from "./markers.js";

export interface AdviseOptions extends Pick<PrepareOptions, "profile" | "profiles" | "organizations" | "onProgress"> {
  tokenizer?: string;
}

const PROGRESS_BAR_REQUESTS = 500;
const LARGE_COUNT_GAP = 0.1;
const MONTH_MS = 30 * 24 * HOUR_MS;
const HASHED =
  "The log was recorded with --hash, so the advice can place markers but cannot see what changes in a text, such as a date. " +
  "For that saving, record without --hash.";
const BILLS_ONLY = {
  profileNames: [LOGGED],
  lifetimes: [{ name: LOGGED }],
  policies: [{ name: "lru", create: lru }],
  capacities: [Infinity],
  warmup: 0,
};

/** Finds what a log loses, changes it, and simulates the whole of the changed log for the saving. */
export async function advise(trace: Trace, options: AdviseOptions = {}): Promise<{ advice: Advice; changed: Trace }> {
  const { profiles = new Profiles(), organizations, onProgress } = options;
  const log = textOnly(trace, options.profile, profiles);
  const bill = (played: Trace): Promise<SweepResult> =>
    sweep(played, { ...options, profiles, ...BILLS_ONLY, estimateOnly: true });
  const before = await bill(log);
  const counter = await loadCounter(before.forecast.tokenizer!);
  const rules = { profiles, organizations, counter };
  const warnings = [
    ...(await warningsOf(trace, rules, {
      skipped: before.forecast.skipped.slice(trace.skipped.length),
      assumed: before.forecast.assumed.slice(log.assumed.length),
    })),
    ...before.forecast.warnings,
    ...countWarning(before.forecast),
    ...(log.requests.some((source) => source.request && source.isHashed) ? [HASHED] : []),
  ];
  const asLogged = new Map(trace.requests.map((source) => [source.line, source as TextRequest]));
  const earlierTurns = turnsBefore(log.requests as TextRequest[]);

  async function arrivalsOf(requests: TextRequest[] | undefined): Promise<TextArrival[] | undefined> {
    checkMemory();
    const prepared =
      requests && (await prepare({ ...log, requests }, { ...rules, estimateOnly: true }).catch(unlessAllRefused));
    return prepared?.skipped.length === 0 ? (prepared.arrivals as TextArrival[]) : undefined;
  }

  const cases: Case[] = [];
  let done = 0;
  for (const application of applicationsIn(before.results, trace, profiles)) {
    const { sources, profile } = application;
    const sent = sources.map((source) => {
      checkMemory(); // for another vendor, each turn of a chain gets a copy of its history
      return editableFor(source, asLogged.get(source.line)!, profiles);
    });
    const isPlayed = sources.map(isInTrials);
    const played = <T>(all: T[]): T[] => all.filter((_, at) => isPlayed[at]);
    const tried = played(sources);
    const earlier = earlierTurns(tried);
    const examination = await examine(application, sent, {
      profile,
      terms: termsFor(sent[0], profile),
      tokenizer: counter.tokenizer,
      played,
      render: (edited) =>
        arrivalsOf(
          readBack(
            edited.map((request, at) => withBody(tried[at], request)),
            earlier,
          ),
        ),
      renderParsed: (requests) => arrivalsOf(requests.map((request, at) => ({ ...tried[at], request }))),
    });
    cases.push({ application, sent, ...examination });
    const progress = { message: "Trying changes", done: (done += sources.length), total: before.results.length };
    if (progress.total > PROGRESS_BAR_REQUESTS) onProgress?.({ ...progress, unit: "requests" });
  }

  // Applications can share a prefix or a chain, so a change that pays alone may not pay in the whole log.
  for (;;) {
    const changed = changedLog(log, cases);
    const after = await bill(changed);
    const [billedBefore, billedAfter] = [billedBy(before.results), billedBy(after.results)];
    const failed = cases.filter(({ application, changes }) => {
      const [old, now] = [billedBefore(application), billedAfter(application)];
      return changes.length > 0 && (now.input_cost >= old.input_cost || now.requests < old.requests);
    });
    const isTimed = !trace.assumed.some(({ text }) => text === UNTIMED);
    if (failed.length === 0) return { advice: adviceOf(cases, { before, after, isTimed, warnings }), changed };
    for (const each of failed) Object.assign(each, NO_ADVICE, { requests: each.sent, remaining: each.remaining });
  }
}

/** An application, its requests as they were sent, and the advice on them. */
interface Case extends Examination {
  application: Application;
  sent: Editable[];
}

function changedLog(log: Trace, cases: Case[]): Trace {
  const edited = new Map(
    cases.flatMap(({ application, requests }) =>
      application.sources.map((source, at) => [source.line, withBody(source, requests[at])]),
    ),
  );
  const requests = log.requests.map((source) => edited.get(source.line) ?? (source as TextRequest));
  return { ...log, requests: readBack(requests) ?? log.requests };
}

/** A changed request has no usage, so the advice counts all tokens itself. */
function countWarning({ reconciliation }: Forecast): string[] {
  const [ours = 0, theirs = 0] = [reconciliation?.predicted.input_tokens, reconciliation?.logged.input_tokens];
  if (Math.abs(ours - theirs) <= LARGE_COUNT_GAP * theirs) return [];
  return [
    `The advice counts ${count(ours)} input tokens where the log's usage has ${count(theirs)}, so its dollars are about ` +
      `${percent(ours / theirs)} of the true ones.` +
      (ours < theirs ? " It may also miss a saving, on a prefix that it takes to be too short to cache." : ""),
  ];
}

function unlessAllRefused(error: unknown): undefined {
  if (!(error instanceof WarmkvError)) throw error;
}

const lacking = (source: TraceRequest): string => (isUsageOnly(source) ? "usage and no prompt" : "hashes and no text");

function textOnly(trace: Trace, model: string | undefined, profiles: Profiles): Trace {
  const requests = trace.requests.filter((source) => source.request !== undefined);
  if (requests.length === 0) {
    throw new WarmkvError(
      `${trace.name} has ${lacking(trace.requests[0])}, so there is nothing to advise on. warmkv simulate gives its cost and hit rate.`,
    );
  }
  const skipped = new Remarks();
  for (const source of trace.requests) if (!source.request) skipped.warn(`It has ${lacking(source)}.`, source.line);
  return {
    ...trace,
    requests: model === undefined ? requests : requests.map((source) => sentTo(model, profiles, source)),
    skipped: [...trace.skipped, ...skipped.list()],
  };
}

/** The most expensive first. */
function applicationsIn(results: RequestResult[], logged: Trace, profiles: Profiles): Application[] {
  const models = new Map(logged.requests.map(({ line, request }) => [line, request?.model]));
  const log = results.map(({ arrival: { source, profile } }) => {
    const { request, line } = source as TextRequest;
    // Only the older models have a use for `prompt_cache_retention`.
    const wasOnIntervals =
      profiles.find(models.get(line)!)?.ruleSet.takesMarkers === false || request.prompt_cache_retention !== null;
    return { source: source as TextRequest, profile, wasOnIntervals };
  });
  const billed = billedBy(results);
  const ranked = applicationsOf(log).map((application) => ({ application, ...billed(application) }));
  return ranked.sort(byCost(({ input_cost }) => input_cost)).map(({ application }) => application);
}

/** Tensors play no part in advice, so their figures are left out. */
export type Billed = Omit<RunTotals, "hit_tokens" | "reuse_rate">;

export interface Proposal {
  /** From 1, the most expensive first. */
  number: number;
  name: string;
  model: string;
  example_lines: number[];
  /** Every step that the saving needs, in order. Empty where the application is best left alone. */
  changes: string[];
  marking: Marking | null;
  /** One request before and after the changes, as the lines of a unified diff. Long texts are shortened. */
  example: { line: number; diff: string[] } | null;
  too_short_to_pad: boolean;
  before: Billed;
  after: Billed;
}

/** Input costs for 30 days at the log's rate of requests. */
export interface Monthly {
  before: number;
  after: number;
  saving: number;
  /** The time that the log stands for, and how many times that goes into 30 days. */
  log_ms: number;
  factor: number;
}

export interface Advice extends Pick<
  Forecast,
  "trace" | "warnings" | "reconciliation" | "tokenizer" | "currency" | "prices" | "skipped" | "assumed"
> {
  before: Billed;
  after: Billed;
  saving: number;
  /** Null where the log's times give no rate. */
  monthly: Monthly | null;
  findings: LogFinding[];
  applications: Proposal[];
}

/** Every dollar of saving comes from the two simulations of the whole log. The trials only apportion it. */
function adviceOf(
  cases: Case[],
  {
    before,
    after,
    isTimed,
    warnings,
  }: { before: SweepResult; after: SweepResult; isTimed: boolean; warnings: string[] },
): Advice {
  const [billedBefore, billedAfter] = [billedBy(before.results), billedBy(after.results)];
  const proposals = cases.map((each, index): Proposal => {
    const { application, changes, marking = null, isTooShortToPad } = each;
    const { name, sources } = application;
    return {
      number: index + 1,
      name,
      model: sources[0].request.model,
      example_lines: exampleLines(sources.map(({ line }) => line)),
      changes,
      marking,
      example: changes.length > 0 ? exampleOf(each) : null,
      too_short_to_pad: isTooShortToPad,
      before: billedBefore(application),
      after: billedAfter(application),
    };
  });

  const byLine = new Map(before.results.map(({ arrival }) => [arrival.source.line, arrival as TextArrival]));
  const numberByLine = new Map(
    cases.flatMap(({ application }, at) => application.sources.map(({ line }) => [line, at + 1])),
  );
  const charge = (status: AttributedLoss["status"], loss: Loss): AttributedLoss => ({
    ...loss,
    status,
    example: byLine.get(loss.lines[0])!,
    applications: loss.lines.map((line) => numberByLine.get(line)!),
  });
  const charges = cases.flatMap(({ fixed, remaining }, index) => {
    const saving = proposals[index].before.input_cost - proposals[index].after.input_cost;
    const weight = sum(fixed.map(({ dollars }) => dollars));
    return [
      ...fixed.map((loss) => charge("saved", { ...loss, dollars: (saving * loss.dollars) / weight })),
      ...remaining.map((loss) => charge("remains", loss)),
    ];
  });
  const risks = isTimed ? busyKeys(after.results).map((loss) => charge("at_risk", loss)) : [];

  const { trace, tokenizer, currency, prices, reconciliation, skipped, assumed } = before.forecast;
  return {
    trace,
    warnings,
    tokenizer,
    before: billed(before.results),
    after: billed(after.results),
    saving: before.forecast.input_cost - after.forecast.input_cost,
    monthly: isTimed ? monthlyOf(before.forecast, after.forecast) : null,
    findings: findingsOf([...charges, ...risks]),
    applications: proposals,
    currency,
    prices,
    reconciliation,
    skipped,
    assumed,
  };
}

function exampleOf({ application, sent, requests, example }: Case): Proposal["example"] {
  return {
    line: application.sources[example].line,
    diff: requestDiff(bodyOf(sent[example]), bodyOf(requests[example])),
  };
}

function monthlyOf({ span_ms, requests, input_cost }: Forecast, after: Forecast): Monthly | null {
  if (span_ms === 0 || requests < 2) return null;
  // The span has one gap fewer than it has requests.
  const log_ms = (span_ms * requests) / (requests - 1);
  const factor = MONTH_MS / log_ms;
  return {
    before: factor * input_cost,
    after: factor * after.input_cost,
    saving: factor * (input_cost - after.input_cost),
    log_ms,
    factor,
  };
}

function billedBy(results: RequestResult[]): (application: Application) => Billed {
  const byLine = new Map(results.map((result) => [result.arrival.source.line, result]));
  return ({ sources }) => billed(sources.flatMap(({ line }) => byLine.get(line) ?? []));
}

function billed(results: RequestResult[]): Billed {
  const { hit_tokens: _tokens, reuse_rate: _rate, ...rest } = totalsOf(results);
  return rest;
}
