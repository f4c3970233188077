// `warmkv simulate`.
import { availableParallelism } from "node:os";
import { Command, InvalidArgumentError, Option } from "commander";
import { DEFAULT_OVERFLOW_RPM } from "../backends/cluster/route.js";
import { Profiles, writeFields } from "../billing/profiles.js";
import { HOUR_MS, MINUTE_MS } from "../clock.js";
import { WarmkvError } from "../errors.js";
import type { GateLimits } from "../lab/advise/gate.js";
import type { Fit } from "../lab/fit/model.js";
import { checkOutputPath } from "../lab/report/files.js";
import { percent, printable } from "../lab/report/report.js";
import { fleetsOf, ROUTINGS, type Fleet } from "../lab/simulate/fleet.js";
import type { RequestResult } from "../lab/simulate/scenario.js";
import type { LifetimeSetting, Sweep } from "../lab/simulate/sweep.js";
import { cacheKeyOf, type Trace } from "../lab/traces/trace.js";
import { configFrom } from "./options.js";
import { present, showProgress } from "./output.js";
import { atMost, listOf, oneOf, positiveDecimal, positiveNumber, share, wholeNumber } from "./parsers.js";
import { openTrace, profileName, withTraceOptions, type TraceFlags } from "./trace-options.js";

const MAX_NODES = 10_000;

interface SimulateFlags extends TraceFlags, GateLimits {
  profile?: string[];
  lifetime?: LifetimeSetting[];
  eviction?: string[];
  capacityBlocks?: number[];
  hostBlocks?: number;
  diskBlocks?: number;
  capacityGb?: number[];
  hostGb?: number;
  diskGb?: number;
  nodes?: number[];
  routing?: Fleet["routing"][];
  overflowRpm: number;
  warmup: number;
  tokenizer?: string;
  config?: string;
  compare?: string;
  fit?: string;
  threads?: number;
  csv?: string;
  perRequest?: boolean;
}

export function simulateCommand(): Command {
  return withTraceOptions(new Command("simulate"))
    .description("play a trace through the ledger and the eviction code, on a virtual clock")
    .option(
      "--profile <list>",
      "model names, blocks, or logged (default: logged, or blocks if no line has a model)",
      listOf(profileName),
    )
    .option("--lifetime <list>", "such as 5m,30m,12h, or logged (the default)", listOf(lifetime))
    .option(
      "--eviction <list>",
      "default, lru, fifo, lfu, s3-fifo, arc, gdsf, belady, all, or ./your-own.ts",
      listOf(String),
    )
    .option("--capacity-blocks <list>", "sizes of the fastest tier, or unbounded (the default)", listOf(capacity))
    .option("--host-blocks <count>", "add a host tier of this size", wholeNumber)
    .option("--disk-blocks <count>", "add a disk tier of this size", wholeNumber)
    .addOption(inGigabytes("capacity", "list", listOf(positiveDecimal)))
    .addOption(inGigabytes("host", "size", positiveDecimal))
    .addOption(inGigabytes("disk", "size", positiveDecimal))
    .option("--nodes <list>", "how many nodes, which share nothing (default: 1)", listOf(atMost(MAX_NODES)))
    .option("--routing <list>", "prefix (the default) or round-robin", listOf(oneOf(ROUTINGS)))
    .option("--overflow-rpm <rate>", "the rate above which a route spreads", positiveNumber, DEFAULT_OVERFLOW_RPM)
    .option("--warmup <share>", "the share of requests that only warm the cache", share, 0)
    .option("--tokenizer <name>", "o200k_base (the default for a log), bytes, or a model's id or folder")
    .option("--config <file>", "a configuration with your own prices and profiles")
    .option("--compare <trace>", "a second trace, from after a change")
    .option("--min-hit-rate <share>", "exit with 1 if less of the input is billed as read, such as 0.8", limit)
    .option(
      "--max-cost-increase <share>",
      "with --compare: exit with 1 if a request costs more by over this, such as 0.05",
      limit,
    )
    .option("--fit <file>", "from warmkv fit --json or estimate --json: adds the time to first token, with queueing")
    .option("--threads <count>", "how many runs to play at once (default: one for each core)", positiveNumber)
    .option("--csv <file.csv>", "also write a row for each run, as it finishes")
    .addOption(new Option("--per-request", "add each request of the first run to the JSON").implies({ json: true }))
    .addHelpText("after", "\nA list has commas between its values, and every combination is run.")
    .action(runSimulate);
}

function inGigabytes(tier: string, value: string, parse: (text: string) => unknown): Option {
  const option = new Option(`--${tier}-gb <${value}>`, `as --${tier}-blocks, in gigabytes of the KV of --fit's model`);
  return option.argParser(parse).conflicts(`${tier}Blocks`);
}

async function runSimulate(source: string, flags: SimulateFlags): Promise<void> {
  const { compare, sweep } = await import("../lab/simulate/sweep.js");
  const { comparisonReport, forecastReport } = await import("../lab/simulate/report.js");

  const { gateOf } = await import("../lab/advise/gate.js");
  if (flags.maxCostIncrease !== undefined && flags.compare === undefined) {
    throw new WarmkvError("--max-cost-increase needs a second log. Name it with --compare.");
  }

  const trace = await openTrace(source, flags);
  const changed = flags.compare === undefined ? undefined : await openTrace(flags.compare, flags);
  const settings = await sweepOf(flags, trace);
  const before = await sweep(trace, settings);
  const after = changed && (await sweep(changed, settings));
  const comparison = after && compare(before.forecast, after.forecast);
  const report = comparison ? comparisonReport(before, after, comparison) : forecastReport(before);
  const per_request = flags.perRequest ? before.results.map(requestJson) : undefined;
  const gate = await gateOf(flags, before, after);
  await present({ ...before.forecast, ...comparison, gate, per_request }, report, flags);
  if (gate?.passed === false) {
    console.error(`\nFailed: ${gate.failures.map(printable).join("\n")}`);
    process.exitCode = 1;
  }
}

async function sweepOf(flags: SimulateFlags, { requests, blockTokens }: Trace): Promise<Sweep> {
  const { defaultProfile } = await import("../lab/simulate/sweep.js");
  const { loadPolicies } = await import("../lab/simulate/policies.js");
  const config = await configFrom(flags);
  const fit = flags.fit === undefined ? undefined : await (await import("../lab/fit/fitting.js")).readFit(flags.fit);
  const toBlocks = (gigabytes: number): number => blocksIn(gigabytes, blockTokens, fit);
  return {
    ...flags,
    profileNames: flags.profile ?? [defaultProfile(requests)],
    lifetimes: flags.lifetime ?? [{ name: "logged" }],
    policies: await loadPolicies(flags.eviction ?? ["default"]),
    capacities: flags.capacityGb?.map(toBlocks) ?? flags.capacityBlocks ?? [Infinity],
    hostBlocks: flags.hostGb ? toBlocks(flags.hostGb) : flags.hostBlocks,
    diskBlocks: flags.diskGb ? toBlocks(flags.diskGb) : flags.diskBlocks,
    fleets: fleetsOf(flags.nodes, flags.routing, flags.overflowRpm),
    fit,
    profiles: new Profiles(config.profiles),
    organizations: config.organizations,
    threads: { count: flags.threads ?? availableParallelism(), profiles: config.profiles },
    onProgress: showProgress,
    onRun: await runWriter(flags.csv),
  };
}

function blocksIn(gigabytes: number, blockTokens: number, fit?: Fit): number {
  const tokenBytes = fit?.setup.kv_bytes_per_token;
  if (tokenBytes) return Math.floor((gigabytes * 1e9) / (tokenBytes * blockTokens));
  throw new WarmkvError("A size in gigabytes needs --fit with a kv_bytes_per_token, as from warmkv estimate --json.");
}

/** Writes each run of a sweep to standard error, and to the CSV file. */
async function runWriter(csv?: string): Promise<Sweep["onRun"]> {
  await checkOutputPath(csv, ".csv");
  const { labelOf } = await import("../lab/simulate/report.js");
  const addRow = csv === undefined ? undefined : (await import("../lab/simulate/csv.js")).csvWriter(csv);
  return (finished) => {
    const { run, index, of } = finished;
    addRow?.(finished);
    const message = `Run ${index + 1} of ${of} (${labelOf(run)}) reused ${percent(run.reuse_rate)} of the input.`;
    if (of > 1) showProgress({ message });
  };
}

function requestJson({ arrival: { source }, bill, ...result }: RequestResult): object {
  return {
    line: source.line,
    at_ms: source.at,
    node: result.node,
    cache_key: cacheKeyOf(source),
    input_tokens: result.inputTokens,
    output_tokens: result.outputTokens,
    hit_tokens: result.reusedTokens,
    tier: result.tier,
    first_token_ms: result.firstTokenMs,
    cached_tokens: bill.read,
    ...writeFields(bill, (lifetime) => `write_${lifetime}_tokens`),
  };
}

/** A share, or a percentage with its sign. A bare 5 could mean either, so it is refused. */
function limit(text: string): number {
  const [, amount, sign] = /^\s*(\d*\.?\d+) ?(%?)\s*$/.exec(text) ?? [];
  if (sign) return Number(amount) / 100;
  if (Number(amount) <= 1) return Number(amount);
  throw new InvalidArgumentError("Give a share up to 1, such as 0.8, or a percentage, such as 80%.");
}

function capacity(text: string): number {
  if (/^0\d/.test(text)) throw new InvalidArgumentError("A comma separates two capacities, so write 1000, not 1,000.");
  return text.toLowerCase() === "unbounded" ? Infinity : wholeNumber(text);
}

function lifetime(text: string): LifetimeSetting {
  const name = text.toLowerCase();
  if (name === "logged") return { name };
  const [, amount, unit] = /^(\d{1,6}(?:\.\d+)?) ?([smh])$/.exec(name) ?? [];
  const ms = Number(amount) * { s: 1000, m: MINUTE_MS, h: HOUR_MS }[unit as "s" | "m" | "h"];
  if (ms > 0) return { name, ms };
  throw new InvalidArgumentError("Give a time such as 90s, 30m or 12h, or the word logged.");
}
