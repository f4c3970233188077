// Runs every combination of a simulation's settings, and compares two traces.
import { Profiles, type Profile, type ProfileOverrides } from "../../billing/profiles.js";
import { WarmkvError } from "../../errors.js";
import { nameOf, type Fit } from "../fit/model.js";
import { pricesOf, type Prices } from "../report/prices.js";
import { groupsOf } from "../statistics.js";
import { Remarks, vendorOf, type Remark, type Trace } from "../traces/trace.js";
import { usageOnlyOf, type UsageOnly } from "./expiry.js";
import { busiestShare, fleetsOf, type Fleet } from "./fleet.js";
import type { NamedPolicy } from "./policies.js";
import { loadCounter, prepare, type Prepared, type PrepareOptions, type TokenCounter } from "./prepare.js";
import { BLOCKS, type RequestResult } from "./scenario.js";
import { simulate, withLatency, type TextArrival } from "./simulate.js";
import { shareRuns } from "./threads.js";
import {
  assumptionsIn,
  edgesOf,
  inOneCurrency,
  reconcile,
  totalsByCacheKey,
  totalsOf,
  unpricedWarning,
  type Edges,
  type KeyTotals,
  type Reconciliation,
  type RunTotals,
} from "./totals.js";
import { warningsOf } from "./warnings.js";

/** As a profile or a lifetime: whatever each request asked for. */
export const LOGGED = "logged";

/** Each request's own rules, or the block rule for hashes that name no model. */
export function defaultProfile(requests: Trace["requests"]): string {
  return requests.some((each) => each.request ?? each.model ?? each.usageOnly) ? LOGGED : BLOCKS;
}

export interface LifetimeSetting {
  name: string;
  ms?: number;
}

/** Every combination of the first five is run. Capacities are in blocks. */
export interface Sweep extends Pick<PrepareOptions, "profiles" | "organizations" | "estimateOnly" | "onProgress"> {
  profileNames: string[];
  lifetimes: LifetimeSetting[];
  policies: NamedPolicy[];
  capacities: number[];
  fleets?: Fleet[];
  hostBlocks?: number;
  diskBlocks?: number;
  /** The share of the requests that only warms the cache. */
  warmup: number;
  tokenizer?: string;
  /** Adds the time to first token, queueing included. */
  fit?: Fit;
  /** Plays runs side by side. Each thread makes its own policies from their names, and its profiles from these settings. */
  threads?: { count: number; profiles: ProfileOverrides };
  /** Called as each run finishes, in any order. */
  onRun?: (finished: FinishedRun) => void;
}

export interface SimulatedRun extends RunTotals {
  profile: string;
  /** Null under the block rule, where nothing expires. */
  lifetime: string | null;
  eviction: string;
  /** Null for no bound. */
  capacity_blocks: number | null;
  /** With a fit that gives the size of a token's KV. */
  capacity_gb?: number;
  nodes: number;
  routing: Fleet["routing"];
  /** The share of the requests that the busiest node got. */
  busiest_node: number;
  edges_12h: Edges | null;
  /** With a fit: its name, the busiest node's utilization, and where the fit extrapolates. */
  latency?: { fit: string; load: number; extrapolation: string[] };
}

/** The figures of the first run, and in `runs` the totals of them all. */
export interface Forecast extends SimulatedRun {
  trace: string;
  /** What a reader must know before trusting the rest. With `estimateOnly` the log is not checked. */
  warnings: string[];
  /** Null where the trace has no text. */
  tokenizer: string | null;
  block_tokens: number;
  span_ms: number;
  warmup_requests: number;
  prices: Prices[];
  skipped: Remark[];
  assumed: Remark[];
  by_cache_key: KeyTotals[];
  reconciliation: Reconciliation | null;
  usage_only: UsageOnly | null;
  runs: SimulatedRun[];
}

export interface SweepResult {
  forecast: Forecast;
  /** Of the first run, without its warm-up. */
  results: RequestResult[];
}

/** What `onRun` is told. */
export interface FinishedRun {
  trace: Trace;
  run: SimulatedRun;
  /** Its place in `Forecast.runs`, and their number. */
  index: number;
  of: number;
}

/** All of a run that the forecast needs, as plain data. */
export interface RunOutcome {
  run: SimulatedRun;
  prices: Prices[];
  /** How the requests were carried over to another vendor. */
  assumed: Remark[];
}

/** What a worker thread is sent. */
export interface SweepTask {
  trace: Trace;
  settings: Omit<Sweep, "policies" | "profiles" | "onProgress" | "onRun">;
  policyNames: string[];
}

interface RulesToTry {
  profile: string;
  lifetime?: LifetimeSetting;
}

type PreparedRules = Omit<RunOutcome, "run"> & { rules: RulesToTry; prepared: Prepared };

/** A sweep's runs, any of which can be played alone. Those that share their rules are adjacent, and prepared once. */
export class Runs {
  counter?: TokenCounter;
  private readonly all: { rules: RulesToTry; policy: NamedPolicy; fleet: Fleet; blocks: number }[];
  private latest?: PreparedRules;

  constructor(
    private readonly trace: Trace,
    private readonly settings: Sweep,
  ) {
    const { policies, capacities, fleets = fleetsOf() } = settings;
    const sizes = fleets.flatMap((fleet) => capacities.map((blocks) => ({ fleet, blocks })));
    const caches = policies.flatMap((policy) => sizes.map((size) => ({ policy, ...size })));
    this.all = rulesToTry(settings).flatMap((rules) => caches.map((cache) => ({ rules, ...cache })));
  }

  get length(): number {
    return this.all.length;
  }

  async play(index: number): Promise<{ outcome: RunOutcome; prepared: Prepared; results: RequestResult[] }> {
    const { blockTokens, requests } = this.trace;
    const { warmup, fit, onProgress, hostBlocks = 0, diskBlocks = 0 } = this.settings;
    const { rules, policy, fleet, blocks } = this.all[index];
    if (this.latest?.rules !== rules) this.latest = await this.prepare(rules);
    const { prepared, prices, assumed } = this.latest;

    const capacity = { gpu: blocks * blockTokens, host: hostBlocks * blockTokens, disk: diskBlocks * blockTokens };
    const all = await simulate(prepared, { capacity, policy, fleet }, { message: `Run ${index + 1}`, onProgress });
    const timed = fit && (await withLatency(fit, all));
    const results = (timed?.results ?? all).slice(Math.floor(all.length * warmup));
    const tokenBytes = fit?.setup.kv_bytes_per_token;
    const run = {
      profile: rules.profile,
      lifetime: rules.lifetime?.name ?? null,
      eviction: policy.name,
      capacity_blocks: blocks === Infinity ? null : blocks,
      ...(tokenBytes && blocks < Infinity && { capacity_gb: (capacity.gpu * tokenBytes) / 1e9 }),
      nodes: fleet.nodes,
      routing: fleet.routing,
      busiest_node: busiestShare(results),
      ...totalsOf(results),
      edges_12h: edgesOf(results, requests[0].at),
      ...(timed && { latency: { fit: nameOf(fit.setup), load: timed.load, extrapolation: timed.extrapolation } }),
    };
    return { outcome: { run, prices, assumed }, prepared, results };
  }

  private async prepare(rules: RulesToTry): Promise<PreparedRules> {
    const { trace, settings } = this;
    const { profile, lifetime } = rules;
    if (trace.requests.some(({ request }) => request)) {
      this.counter ??= await loadCounter(settings.tokenizer ?? trace.tokenizer, settings.onProgress);
    }
    const asked = { profile: profile === LOGGED ? undefined : profile, lifetimeMs: lifetime?.ms };
    const prepared = await prepare(trace, { ...settings, ...asked, counter: this.counter });
    const assumed = new Remarks();
    if (profile !== LOGGED && profile !== BLOCKS && crossesVendors(trace, settings, assumed)) {
      const arrivals = prepared.arrivals as TextArrival[];
      const onlyTtl = lifetime?.ms ? arrivals[0].rules.ttl : undefined;
      const { withCheapestMarkers } = await import("../advise/marking.js");
      prepared.arrivals = await withCheapestMarkers(arrivals, { name: profile, assumed, onlyTtl });
    }
    const profiles = [...new Set(prepared.arrivals.map((arrival) => arrival.profile))];
    const prices = groupsOf(profiles, keyOfPrices).map(([first]) => pricesOf(first));
    return { rules, prepared, prices, assumed: assumed.list() };
  }
}

export async function sweep(trace: Trace, settings: Sweep): Promise<SweepResult> {
  const { blockTokens, requests } = trace;
  const { policies, profiles: _profiles, onProgress: _onProgress, onRun, ...plain } = settings;
  const all = new Runs(trace, settings);
  const outcomes: RunOutcome[] = [];
  let first: { prepared: Prepared; results: RequestResult[] } | undefined;
  await shareRuns({
    runs: all.length,
    threads: settings.threads?.count ?? 1,
    task: (): SweepTask => ({ trace, settings: plain, policyNames: policies.map(({ name }) => name) }),
    async play(index) {
      const played = await all.play(index);
      first ??= played;
      return played.outcome;
    },
    onOutcome(outcome, index) {
      outcomes[index] = outcome;
      onRun?.({ trace, run: outcome.run, index, of: all.length });
    },
  });

  const { prepared, results } = first!;
  const { counter } = all;
  const runs = outcomes.map(({ run }) => run);
  const isAsLogged = runs[0].profile === LOGGED && runs[0].lifetime === LOGGED && runs[0].nodes === 1;
  const checked = {
    ...prepared,
    bills: isAsLogged ? results : undefined,
    profile: runs[0].profile === LOGGED ? undefined : runs[0].profile,
  };
  const forecast = {
    trace: trace.name,
    warnings: [
      ...(settings.estimateOnly ? [] : await warningsOf(trace, { ...settings, counter }, checked)),
      ...unpricedWarning(results),
    ],
    ...runs[0],
    tokenizer: counter?.name ?? null,
    block_tokens: blockTokens,
    span_ms: requests.at(-1)!.at - requests[0].at,
    warmup_requests: prepared.arrivals.length - results.length,
    prices: distinct(outcomes.flatMap(({ prices }) => prices)),
    skipped: [...trace.skipped, ...prepared.skipped],
    assumed: [
      ...trace.assumed,
      ...prepared.assumed,
      ...distinct(outcomes.flatMap(({ assumed }) => assumed)),
      ...assumptionsIn(results, runs[0].profile === LOGGED),
    ],
    by_cache_key: totalsByCacheKey(results),
    reconciliation: reconcile(results),
    usage_only: usageOnlyOf(inOneCurrency(results)),
    runs,
  };
  return { forecast, results };
}

const SAME_TOKENS =
  "The vendors are taken to count the same tokens in each prompt and answer. Their tokenizers differ and Anthropic's " +
  "is not published, so scale its costs by the ratio that count_tokens gives on a few of your requests.";
const OWN_MARKERS =
  "Each named profile gets the markers that are cheapest under it, as advise finds them. Where none are listed, it " +
  "keeps its own vendor's from the log, or else caches up to the end of each request.";

/** Whether a log's text is to be billed by another vendor than it was sent to. If so, `assumed` says how. */
function crossesVendors(
  { requests }: Trace,
  { profileNames, profiles = new Profiles() }: Sweep,
  assumed: Remarks,
): boolean {
  if (!requests.every((source) => source.request !== undefined)) return false;
  const vendors = profileNames.flatMap((name) => profiles.find(name)?.ruleSet.vendor ?? []);
  const moved = requests.filter(({ request }) => vendors.some((vendor) => vendor !== vendorOf(request, profiles)));
  for (const { line } of moved) for (const text of [SAME_TOKENS, OWN_MARKERS]) assumed.add(text, line);
  return moved.length > 0;
}

function rulesToTry(settings: Sweep): RulesToTry[] {
  const { profileNames, lifetimes, hostBlocks, diskBlocks } = settings;
  const hint = "Name another, such as --profile gpt-6.";
  if (profileNames.includes(BLOCKS) && (hostBlocks || diskBlocks)) {
    throw new WarmkvError(`The profile "${BLOCKS}" has only one tier. ${hint}`);
  }
  if (profileNames.every((name) => name === BLOCKS) && lifetimes.some(({ ms }) => ms)) {
    throw new WarmkvError(`Under the profile "${BLOCKS}" nothing expires, so it takes no lifetime. ${hint}`);
  }
  // A misspelt name is refused before the first run, and not after it.
  for (const name of profileNames) if (name !== BLOCKS && name !== LOGGED) settings.profiles?.get(name);
  return profileNames.flatMap((profile) =>
    profile === BLOCKS ? [{ profile }] : lifetimes.map((lifetime) => ({ profile, lifetime })),
  );
}

function distinct<T>(items: T[]): T[] {
  return groupsOf(items, (item) => [item]).map(([first]) => first);
}

function keyOfPrices({ name, listing, input_price, output_price }: Profile): unknown[] {
  return [name, listing?.id, input_price, output_price];
}

const COMPARED = ["hit_rate", "reuse_rate", "input_tokens_per_request", "cost_per_request"] as const;
/** After minus before. Two logs seldom have the same number of requests, so the figures are per request. A cost in units has no difference from one in dollars, which gives NaN. */
export type ForecastChange = Record<(typeof COMPARED)[number], number>;

export interface Comparison {
  after: Forecast;
  change: ForecastChange;
}

export function figuresOf({ hit_rate, reuse_rate, input_tokens, total_cost, requests }: RunTotals): ForecastChange {
  return {
    hit_rate,
    reuse_rate,
    input_tokens_per_request: input_tokens / requests,
    cost_per_request: total_cost / requests,
  };
}

export function compare(before: RunTotals, after: Forecast): Comparison {
  const [old, now] = [figuresOf(before), figuresOf(after)];
  if (before.currency !== after.currency) now.cost_per_request = NaN;
  return { after, change: Object.fromEntries(COMPARED.map((name) => [name, now[name] - old[name]])) as ForecastChange };
}
