// The report of `warmkv simulate`.
import { basename } from "node:path";
import { pricesLine } from "../report/prices.js";
import {
  count,
  CURRENCY_LABELS,
  duration,
  milliseconds,
  money,
  percent,
  threeDigits,
  signed,
  type Chart,
  type LabReport,
  type Point,
  type ReportSection,
} from "../report/report.js";
import { groupsOf } from "../statistics.js";
import type { Remark } from "../traces/trace.js";
import {
  figuresOf,
  LOGGED,
  type Comparison,
  type Forecast,
  type ForecastChange,
  type SimulatedRun,
  type SweepResult,
} from "./sweep.js";
import { CLOSE, gapsOf, type RunTotals, type UsageCounts } from "./totals.js";

export function forecastReport(swept: SweepResult): LabReport {
  const { forecast } = swept;
  const { runs, tokenizer, warmup_requests: warmup } = forecast;
  const skipped = forecast.skipped.reduce((sum, { lines }) => sum + lines.length, 0);
  return {
    title: `Simulation of ${basename(forecast.trace)}`,
    warnings: forecast.warnings,
    summary:
      forecast.usage_only?.requests === forecast.requests
        ? usageOnlySummary(forecast)
        : `${runs.length > 1 ? `In the first run (${labelOf(forecast, variedIn(runs))}), ` : ""}${percent(forecast.hit_rate)} of the ` +
          `input is billed as read, and ${percent(forecast.reuse_rate)} reuses tensors. The total cost is ` +
          `${money(forecast.total_cost, forecast.currency)}, against ${money(forecast.uncached_cost, forecast.currency)} with no cache.`,
    facts: {
      Trace: `${count(forecast.requests + warmup)} requests over ${duration(forecast.span_ms)}; ${count(skipped)} skipped`,
      Counted:
        `${count(forecast.requests)} requests${warmup > 0 ? ` after ${count(warmup)} of warm-up` : ""}, with ` +
        `${count(forecast.input_tokens)} input and ${count(forecast.output_tokens)} output tokens`,
      Tokenizer:
        tokenizer ??
        `none: the trace has ${forecast.usage_only ? "no prompts" : `hashes of ${forecast.block_tokens}-token blocks`}`,
      ...fixedSettings(runs),
      Prices: pricesLine(forecast.prices),
    },
    sections: sectionsOf(swept),
  };
}

/** The report of the log before a change, with the one after it added. */
export function comparisonReport(before: SweepResult, after: SweepResult, { change }: Comparison): LabReport {
  const report = forecastReport(before);
  const { facts, sections } = forecastReport(after);
  const [old, now] = [figuresOf(before.forecast), figuresOf(after.forecast)];
  const { currency } = after.forecast;
  const costs = [money(old.cost_per_request, before.forecast.currency), money(now.cost_per_request, currency)];
  const rise =
    currency === before.forecast.currency ? signed(change.cost_per_request, (by) => money(by, currency)) : "";
  const rowOf = (label: string, figure: keyof ForecastChange, format: (value: number) => string): string[] => [
    label,
    format(old[figure]),
    format(now[figure]),
    signed(change[figure], format),
  ];
  const rows = [
    rowOf("Billed as read", "hit_rate", percent),
    rowOf("Reused", "reuse_rate", percent),
    rowOf("Input tokens per request", "input_tokens_per_request", count),
    ["Cost per request", ...costs, rise],
  ];
  const under = (label: string, all: ReportSection[]): ReportSection[] =>
    all.map((section) => ({
      ...section,
      heading: `${label}: ${section.heading}`,
      charts: section.charts?.map((chart) => ({ ...chart, title: `${label}: ${chart.title}` })),
    }));
  const paths = [before, after].map(({ forecast }) => forecast.trace);
  const names = basename(paths[0]) === basename(paths[1]) ? paths : paths.map((path) => basename(path));
  const table = { columns: ["", "Before", "After", "Difference"], rows };
  return {
    title: `${names[0]} before, ${names[1]} after`,
    warnings: [before, after].flatMap(({ forecast }, at) => forecast.warnings.map((text) => `${names[at]}: ${text}`)),
    summary: `A request costs ${costs[0]} before and ${costs[1]} after.`,
    facts: { ...report.facts, "Trace after": facts.Trace, "Counted after": facts.Counted },
    sections: [
      ofFirstRun(before.forecast.runs, { heading: "The change", table }),
      ...under("Before", report.sections),
      ...under("After", sections),
    ],
  };
}

function sectionsOf(swept: SweepResult): ReportSection[] {
  const { forecast } = swept;
  return [
    runsSection(forecast),
    ...usageOnlySections(forecast),
    ...cacheKeySections(forecast),
    ...latencySections(forecast),
    ...reconciliationSections(swept).map((section) => ofFirstRun(forecast.runs, section)),
    ...edgeSections(forecast),
    ...remarkSections("Skipped", forecast.skipped),
    ...remarkSections("Assumed", forecast.assumed),
  ];
}

const LISTED_KEYS = 20;

const SETTINGS: Record<string, (run: SimulatedRun) => string> = {
  Profile: (run) => run.profile,
  Lifetime: (run) => run.lifetime ?? "none",
  Eviction: (run) => run.eviction,
  Blocks: (run) => (run.capacity_blocks === null ? "unbounded" : count(run.capacity_blocks)),
  Nodes: ({ nodes, routing }) => (nodes === 1 ? "one node" : `${count(nodes)} nodes by ${routing}`),
};

const FIGURES: Record<string, (totals: RunTotals) => string> = {
  "Hit tokens": (totals) => count(totals.hit_tokens),
  Reused: (totals) => percent(totals.reuse_rate),
  "Billed as read": (totals) => percent(totals.hit_rate),
  "Total cost": (totals) => money(totals.total_cost, totals.currency),
  Saving: (totals) => percent(1 - totals.total_cost / totals.uncached_cost || 0),
};
const cellsOf = (totals: RunTotals): string[] => Object.values(FIGURES).map((figure) => figure(totals));

/** The settings that are the same in every run. */
function fixedSettings(runs: SimulatedRun[]): Record<string, string> {
  const fixed = Object.keys(SETTINGS).filter((name) => !variedIn(runs).includes(name));
  return Object.fromEntries(fixed.map((name) => [name, SETTINGS[name](runs[0])]));
}

/** What tells a run from the others. */
export function labelOf(run: SimulatedRun, settings = Object.keys(SETTINGS)): string {
  const named = (name: string, value: string): string => {
    if (value === LOGGED) return `${name.toLowerCase()} as logged`;
    if (name === "Lifetime" && run.lifetime === null) return "no expiry";
    return name === "Blocks" && run.capacity_blocks !== null ? `${value} blocks` : value;
  };
  return settings.map((name) => named(name, SETTINGS[name](run))).join(", ");
}

function variedIn(runs: SimulatedRun[]): string[] {
  return Object.keys(SETTINGS).filter((name) => new Set(runs.map(SETTINGS[name])).size > 1);
}

function runsSection({ runs, block_tokens }: Forecast): ReportSection {
  const varied = variedIn(runs);
  const hasGigabytes = runs.some(({ capacity_gb }) => capacity_gb !== undefined);
  const isFleet = runs.some(({ nodes }) => nodes > 1);
  const rows = runs.map((run) => [
    ...varied.map((name) => SETTINGS[name](run)),
    ...(hasGigabytes ? [run.capacity_gb === undefined ? "–" : threeDigits(run.capacity_gb)] : []),
    ...cellsOf(run),
    ...(isFleet ? [percent(run.busiest_node)] : []),
  ]);
  return {
    heading: "Hits and cost",
    charts: [...reuseCharts(runs, block_tokens), ...billCharts(runs)],
    table: {
      columns: [
        ...varied,
        ...(hasGigabytes ? ["GB"] : []),
        ...Object.keys(FIGURES),
        ...(isFleet ? ["Busiest node"] : []),
      ],
      rows,
    },
  };
}

function reuseCharts(runs: SimulatedRun[], blockTokens: number): Chart[] {
  const varied = variedIn(runs);
  const y = { label: "Input tokens whose tensors were reused", format: wholePercent };
  const bounded = runs.filter((run) => run.capacity_blocks);
  if (new Set(bounded.map((run) => run.capacity_blocks)).size < 2) {
    const points = runs.map((run) => ({ x: labelOf(run, varied), y: run.reuse_rate }));
    return runs.length > 1 ? [{ kind: "bar", title: "Reuse", y, points }] : [];
  }
  const others = varied.filter((name) => name !== "Blocks");
  const points = bounded.map((run) => ({ x: run.capacity_blocks!, y: run.reuse_rate, series: labelOf(run, others) }));
  const x = { label: `Capacity in blocks of ${blockTokens} tokens`, scale: "log", format: count } as const;
  return [{ kind: "line", title: "Reuse by capacity", x, y, points }];
}

/** Each profile's bills beside its own cost with no cache. Dollars and units do not share a chart. */
function billCharts(runs: SimulatedRun[]): Chart[] {
  const varied = variedIn(runs);
  const barOf = (x: string, input: number, output: number): Point<string>[] => [
    { x, y: input, series: "Input" },
    { x, y: output, series: "Output" },
  ];
  function barsOf(ofProfile: SimulatedRun[]): Point<string>[] {
    const [first] = ofProfile;
    // Only the block rule's bill depends on what the cache holds.
    const settings = varied.filter((name) => first.lifetime === null || !["Eviction", "Blocks"].includes(name));
    const bills = groupsOf(ofProfile, (run) => [labelOf(run, settings)]).flatMap(([run]) =>
      barOf(labelOf(run, settings) || "Cached", run.input_cost, run.output_cost),
    );
    const baseline = varied.includes("Profile") ? `${labelOf(first, ["Profile"])}, no cache` : "No cache";
    return [...bills, ...barOf(baseline, first.uncached_cost - first.output_cost, first.output_cost)];
  }
  return groupsOf(runs, ({ currency }) => [currency]).map((group) => ({
    kind: "bar",
    title: "Total cost",
    y: { label: CURRENCY_LABELS[group[0].currency] },
    points: groupsOf(group, ({ profile }) => [profile]).flatMap(barsOf),
  }));
}

/** Says which run a section is about, if it shows only the first of a sweep. */
function ofFirstRun(runs: SimulatedRun[], section: ReportSection): ReportSection {
  if (runs.length === 1) return section;
  const caption = `Only the first run: ${labelOf(runs[0], variedIn(runs))}.`;
  const { notes = [], charts } = section;
  return { ...section, notes: [caption, ...notes], charts: charts?.map((chart) => ({ ...chart, caption })) };
}

function cacheKeySections({ runs, by_cache_key: keys }: Forecast): ReportSection[] {
  if (keys.length < 2) return [];
  const rows = keys
    .slice(0, LISTED_KEYS)
    .map((totals) => [totals.cache_key ?? "(none)", count(totals.requests), ...cellsOf(totals)]);
  const notes =
    keys.length > LISTED_KEYS ? [`The ${LISTED_KEYS} most expensive of ${count(keys.length)}. --json has all.`] : [];
  const table = { columns: ["Key", "Requests", ...Object.keys(FIGURES)], rows };
  return [ofFirstRun(runs, { heading: "By cache key", notes, table })];
}

function wholePercent(share: number): string {
  return `${Number((share * 100).toFixed(2))}%`;
}

/** For each run, and for the first run's cache keys. There is none without a fit. */
function latencySections({ latency, runs, by_cache_key: keys }: Forecast): ReportSection[] {
  if (!latency) return [];
  const byRun = runs.map((run): [string, RunTotals] => [labelOf(run, variedIn(runs)) || "All requests", run]);
  const byKey = keys.slice(0, LISTED_KEYS).map((totals): [string, RunTotals] => [totals.cache_key ?? "(none)", totals]);
  const rows = byRun.map((named, index) => [...rowOf(named), percent(runs[index].latency!.load)]);

  const notes = [`Predicted for ${latency.fit}, with queueing, at the trace's own arrival times.`];
  if (runs.some((run) => run.latency!.load >= 1)) {
    notes.push("At a load over 100% the queue never drains, so the times grow with the trace's length.");
  }
  const reasons = [...new Set(runs.flatMap((run) => run.latency!.extrapolation))];
  if (reasons.length > 0) notes.push(`The fit extrapolates for some requests: ${reasons.join("; ")}.`);

  const heading = "Time to first token";
  const overall = { heading, notes, charts: [chartOf(byRun)], table: { columns: ["Run", ...COLUMNS, "Load"], rows } };
  if (keys.length < 2) return [overall];
  const table = { columns: ["Key", ...COLUMNS], rows: byKey.map(rowOf) };
  return [overall, ofFirstRun(runs, { heading: `${heading} by cache key`, charts: [chartOf(byKey)], table })];
}

const COLUMNS = ["p50 ms", "p95 ms"];

function rowOf([name, { ttft_ms }]: [string, RunTotals]): string[] {
  return [name, milliseconds(ttft_ms!.p50), milliseconds(ttft_ms!.p95)];
}

function chartOf(named: [string, RunTotals][]): Chart {
  const points = named.map(([x, { ttft_ms }]) => ({ x, y: ttft_ms!.p50, low: ttft_ms!.p50, high: ttft_ms!.p95 }));
  const whiskers = "the median to the 95th percentile";
  return { kind: "bar", title: "Median time to first token", y: { label: "Milliseconds" }, points, whiskers };
}

const MAX_DOTS = 2000;
const LISTED_REMARKS = 20;
const LISTED_LINES = 5;

function reconciliationSections({ forecast, results }: SweepResult): ReportSection[] {
  if (!forecast.reconciliation) return [];
  const { requests, exact, close, predicted, logged, largest_gaps } = forecast.reconciliation;
  const every = Math.ceil(requests / MAX_DOTS);
  const points = gapsOf(results)
    .filter((_, index) => index % every === 0)
    .flatMap((gap) => [
      { x: gap.logged.cached_tokens, y: gap.predicted.cached_tokens, series: "Read" },
      { x: gap.logged.cache_write_tokens, y: gap.predicted.cache_write_tokens, series: "Written" },
    ]);
  const parts = ["input_tokens", "cached_tokens", "cache_write_tokens"] as const;
  const rowOf = (name: string, ours: UsageCounts, theirs: UsageCounts): string[] => [
    name,
    ...parts.flatMap((part) => [count(ours[part]), count(theirs[part])]),
  ];
  const title = every > 1 ? `Tokens of one request in ${every}` : "Tokens of each request";
  const [x, y] = ["Logged", "Predicted"].map((label) => ({ label, format: count }));
  return [
    {
      heading: "Predicted against logged",
      notes: [
        `Of ${count(requests)} requests with usage, the reads and writes of ${count(exact)} are predicted exactly, ` +
          `and of ${count(close)} to within ${CLOSE * 100}% of their input. Their input costs ` +
          `${money(predicted.input_cost, forecast.currency)} as predicted and ${money(logged.input_cost, forecast.currency)} as logged.` +
          (largest_gaps.length > 0 ? " The largest gaps follow the total." : ""),
      ],
      charts: [{ kind: "scatter", title, x, y, points, diagonal: true }],
      table: {
        columns: ["Request", "Input", "(logged)", "Read", "(logged)", "Written", "(logged)"],
        rows: [
          rowOf("All", predicted, logged),
          ...largest_gaps.map((gap) => rowOf(`Line ${gap.line}`, gap.predicted, gap.logged)),
        ],
      },
    },
  ];
}

function usageOnlySummary({ hit_rate, total_cost, uncached_cost, currency, usage_only }: Forecast): string {
  const { lines, cost } = usage_only!.expired;
  return (
    `The log has usage and no prompts. ${percent(hit_rate)} of the input was billed as read. The total cost was ` +
    `${money(total_cost, currency)}, against ${money(uncached_cost, currency)} with no cache. Expiry explains ` +
    `${count(lines.length)} ${lines.length === 1 ? "miss" : "misses"}, at ${money(cost, currency)}.`
  );
}

function usageOnlySections({ usage_only: found, currency }: Forecast): ReportSection[] {
  if (!found) return [];
  const causes = { "The entry had expired": found.expired, "Another cause": found.unexplained };
  const rows = Object.entries(causes).map(([cause, { lines, tokens, cost }]) => [
    cause,
    count(lines.length),
    count(tokens),
    money(cost, currency),
    lines.slice(0, LISTED_LINES).join(", "),
  ]);
  const notes = [
    `${count(found.requests)} requests have usage and no prompt, and keep their logged bills. One misses if it reads under ` +
      "half of what the request before it in its session left cached. To learn another cause, log the prompts too.",
  ];
  const table = { columns: ["Cause", "Requests", "Tokens", "Extra cost", "First lines"], rows };
  return [{ heading: "Misses in the logged usage", notes, table }];
}

function edgeSections({ runs }: Forecast): ReportSection[] {
  const settings = variedIn(runs).filter((name) => name === "Profile" || name === "Lifetime");
  const notes = runs.flatMap((run) => {
    if (!run.edges_12h) return [];
    const { start, end } = run.edges_12h;
    const share = (cost: number): string =>
      `${money(cost, run.currency)} (${percent(cost / run.total_cost || 0)} of the total)`;
    return (
      (settings.length > 0 ? `With ${labelOf(run, settings)}: ` : "") +
      `${count(start.tokens)} tokens are written in the log's first 12 hours. Had earlier traffic cached them, ` +
      `they would cost up to ${share(start.most_saved)} less. ${count(end.tokens)} are still cached when it ends, ` +
      `and ${share(end.unused_cost)} pays for time after that.`
    );
  });
  return notes.length > 0 ? [{ heading: "Edge effects of 12-hour entries", notes: [...new Set(notes)] }] : [];
}

export function remarkSections(heading: string, remarks: Remark[]): ReportSection[] {
  if (remarks.length === 0) return [];
  const notes = remarks.slice(0, LISTED_REMARKS).map(({ text, lines }) => {
    const more = lines.length > LISTED_LINES ? ` and ${count(lines.length - LISTED_LINES)} more` : "";
    return `${lines.length > 1 ? "Lines" : "Line"} ${lines.slice(0, LISTED_LINES).join(", ")}${more}: ${text}`;
  });
  if (remarks.length > LISTED_REMARKS) notes.push(`--json has ${count(remarks.length - LISTED_REMARKS)} more causes.`);
  return [{ heading, notes }];
}
