// The report of `warmkv advise`.
import { pricesLine } from "../report/prices.js";
import {
  count,
  CURRENCY_LABELS,
  duration,
  money,
  percent,
  threeDigits,
  type LabReport,
  type ReportSection,
} from "../report/report.js";
import { remarkSections } from "../simulate/report.js";
import type { Advice, Billed, Proposal } from "./advise.js";
import type { LogFinding } from "./findings.js";

const LISTED_APPLICATIONS = 20;
const STATUS = { saved: "saved by the changes", remains: "not changed", at_risk: "at risk, at most" };

export function adviceReport(advice: Advice): LabReport {
  const { before, findings, applications } = advice;
  const changed = applications.filter(({ changes }) => changes.length > 0);
  return {
    title: `Advice for ${advice.trace}`,
    warnings: advice.warnings,
    summary: summaryOf(advice, changed.length > 0),
    facts: {
      Log: `${count(before.requests)} requests with ${count(before.input_tokens)} input tokens`,
      "A month": monthlyLine(advice),
      Tokenizer: advice.tokenizer!,
      Prices: pricesLine(advice.prices),
    },
    sections: [
      ...(findings.length > 0 ? [findingsSection(advice)] : []),
      ...changed.slice(0, LISTED_APPLICATIONS).map(changesSection),
      applicationsSection(advice),
      ...remarkSections("Skipped", advice.skipped),
      ...remarkSections("Assumed", advice.assumed),
    ],
  };
}

function summaryOf({ before, after, saving, monthly, currency }: Advice, hasChanges: boolean): string {
  const amount = (inLog: number, inMonth?: number): string =>
    money(inLog, currency) +
    (inMonth === undefined
      ? ""
      : ` on this log, or about ${roughly(inMonth, currency)} a month (${threeDigits(monthly!.factor)} times the log)`);
  if (!hasChanges) {
    return `No change is proposed. The input costs ${amount(before.input_cost, monthly?.before)}, and the simulation reads ${percent(before.hit_rate)} of it from the cache.`;
  }
  return (
    `The changes save ${percent(saving / before.input_cost)} of the input cost: ${amount(saving, monthly?.saving)}. Simulated, it ` +
    `falls from ${money(before.input_cost, currency)} to ${money(after.input_cost, currency)}, and the share that is read goes from ` +
    `${percent(before.hit_rate)} to ${percent(after.hit_rate)}.`
  );
}

/** An extrapolation has no more than three good digits. */
function roughly(amount: number, currency: Advice["currency"]): string {
  return money(Number(amount.toPrecision(3)), currency).replace(/\.00\b/, "");
}

function monthlyLine({ monthly, currency }: Advice): string {
  if (!monthly) return "not known, since the log's times give no rate of requests";
  const { before, after, log_ms, factor } = monthly;
  const how =
    factor > 1
      ? `${duration(log_ms)} of traffic extrapolated ${threeDigits(factor)} times, as if it went on at that rate for 30 days and nights`
      : `the mean for 30 days of the log's ${duration(log_ms)}`;
  return `${roughly(before, currency)}${after < before ? ` before and ${roughly(after, currency)} after` : ""}. That is ${how}`;
}

function findingsSection({ findings, currency }: Advice): ReportSection {
  const rows = findings.map((finding) => [
    finding.cause,
    count(finding.requests),
    money(finding.dollars, finding.currency),
    STATUS[finding.status],
    `lines ${finding.example_lines.join(", ")}`,
  ]);
  const charted = findings.filter((finding) => finding.currency === currency);
  const points = charted.map((finding) => ({ x: finding.cause, y: finding.dollars, series: STATUS[finding.status] }));
  return {
    heading: "Why the log misses",
    notes: [...new Set(findings.map(noteOn))],
    charts: [{ kind: "bar", title: "What each cause costs", y: { label: CURRENCY_LABELS[currency] }, points }],
    table: { columns: ["Cause", "Requests", "Cost", "Status", "For example"], rows },
  };
}

/** One step alone would not give the saving, so a finding that is mended points to them all. */
function noteOn({ cause, message, cure, status, applications }: LogFinding): string {
  const listed = applications.slice(0, LISTED_APPLICATIONS).join(", ");
  return `${cause}: ${message} ${status === "saved" ? `See the changes to application ${listed}.` : cure}`;
}

function changesSection({ number, name, changes, example }: Proposal): ReportSection {
  return {
    heading: `Changes to application ${number}, "${name}"`,
    notes: [
      "The saving needs every step. Paths are those of the request as you send it now.",
      ...changes.map((change, index) => `${index + 1}. ${change}`),
      `The request on line ${example!.line}, before and after:`,
    ],
    diff: example!.diff,
  };
}

function applicationsSection({ applications: all, currency }: Advice): ReportSection {
  const shown = all.slice(0, LISTED_APPLICATIONS);
  const figures = (billed: Billed): string[] => [percent(billed.hit_rate), money(billed.input_cost, billed.currency)];
  const rows = shown.map(({ number, name, model, before, after }) => [
    `${number}: ${name}`,
    model,
    count(before.requests),
    ...figures(before),
    ...figures(after),
  ]);
  const charted = shown.filter(({ before }) => before.currency === currency);
  const points = charted.flatMap(({ number, name, before, after }) => [
    { x: `${number}: ${name}`, y: after.input_cost, series: "After the changes" },
    { x: `${number}: ${name}`, y: before.input_cost - after.input_cost, series: "Saved" },
  ]);
  const notes = shown
    .filter(({ too_short_to_pad }) => too_short_to_pad)
    .map(({ number }) => `The prompts of ${number} share less than the minimum, and padding them would not pay.`);
  if (all.length > shown.length)
    notes.push(`The ${shown.length} most expensive of ${count(all.length)}. --json has all.`);
  return {
    heading: "By application",
    notes,
    charts: [{ kind: "bar", title: "Input cost", y: { label: CURRENCY_LABELS[currency] }, points }],
    table: { columns: ["Application", "Model", "Requests", "Read", "Cost", "Read after", "Cost after"], rows },
  };
}
