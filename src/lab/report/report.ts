// A report as plain data, the formats of its figures, and its rendering for a terminal.
import type { Currency } from "../../billing/cost.js";

/** What a lab command found, as plain data. Every string is shown as text, so it may come from a user. */
export interface LabReport {
  title: string;
  /** What a reader must know before trusting the result. They come before it. */
  warnings?: string[];
  /** The result, in a sentence or two. */
  summary?: string;
  /** What is needed to judge or repeat the run, as label and value. */
  facts: Record<string, string>;
  sections: ReportSection[];
}

export interface ReportSection {
  heading: string;
  /** Paragraphs. */
  notes?: string[];
  /** The lines of a unified diff. */
  diff?: string[];
  charts?: Chart[];
  table?: Table;
}

export interface Table {
  columns: string[];
  /** Already formatted. A column of figures is aligned to the right. */
  rows: string[][];
}

export interface Axis {
  label: string;
  /** A log axis leaves out the points at or below zero. */
  scale?: "linear" | "log";
  /** For the ticks. */
  format?: (value: number) => string;
}

export interface Point<X> {
  x: X;
  y: number;
  /** Gives the point its colour, and its name in the legend. */
  series?: string;
  /** An interval around `y`, drawn as a whisker. */
  low?: number;
  high?: number;
}

interface ChartText {
  title: string;
  /** What the points' intervals are. It completes "A whisker spans". */
  whiskers?: string;
  /** Whatever else a reader needs. Log axes and the diagonal are explained without it. */
  caption?: string;
}

/** Numbers against numbers: a line through each series, or the points alone. */
export interface XyChart extends ChartText {
  kind: "line" | "scatter";
  x: Axis;
  y: Axis;
  points: Point<number>[];
  /** Also draws y = x, for predicted against measured. */
  diagonal?: boolean;
}

/** A horizontal bar for each `x`, in the order given, with its series stacked. */
export interface BarChart extends ChartText {
  kind: "bar";
  y: Omit<Axis, "scale">;
  points: Point<string>[];
}

export type Chart = XyChart | BarChart;

/** Whether each column holds only figures. */
export function figureColumns({ columns, rows }: Table): boolean[] {
  return columns.map((_, index) => rows.every((row) => /^([+-]?\$?[\d.,]+ ?\S{0,5}|–|unbounded|)$/.test(row[index])));
}

// Figures are formatted the same in every locale.

export function count(value: number): string {
  return value.toLocaleString("en-US", { maximumFractionDigits: 0 });
}

/** About three significant digits, with no unit. */
export function milliseconds(value: number): string {
  return value >= 100 ? count(value) : value.toFixed(value >= 10 ? 1 : 2);
}

export function percent(share: number): string {
  return `${(share * 100).toFixed(1)}%`;
}

/** Cents, or four significant digits where that is finer. */
export function money(amount: number, currency: Currency): string {
  const digits =
    Math.abs(amount) >= 10 ? { minimumFractionDigits: 2, maximumFractionDigits: 2 } : { maximumSignificantDigits: 4 };
  if (currency === "units") return `${amount.toLocaleString("en-US", digits)} units`;
  return amount.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

export const CURRENCY_LABELS = { usd: "Dollars", units: "Units" };

/** A difference, with its plus sign. */
export function signed(value: number, format: (value: number) => string): string {
  return `${value > 0 ? "+" : ""}${format(value)}`;
}

const UNITS: [string, number][] = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
  ["ms", 1],
  ["µs", 1e-3],
  ["ns", 1e-6],
];

export function duration(ms: number): string {
  if (ms === 0) return "0";
  const [unit, size] = UNITS.find(([, each]) => ms >= each) ?? UNITS.at(-1)!;
  return `${threeDigits(ms / size)} ${unit}`;
}

export function threeDigits(value: number): string {
  return value.toLocaleString("en-US", { maximumSignificantDigits: 3 });
}

/** The report for a terminal, without its charts. */
export function reportText({ title, warnings = [], summary, facts, sections }: LabReport): string {
  const paragraphs = [
    [title, ...warnings.map((text) => `Warning: ${text}`), ...(summary ? [summary] : [])],
    Object.entries(facts).map(([label, value]) => `${label}: ${value}`),
    ...sections
      .filter(({ notes, table }) => notes?.length || table)
      .map(({ heading, notes = [], diff = [], table }) => [
        `## ${heading}`,
        ...notes,
        ...diff,
        ...(table ? tableLines(table) : []),
      ]),
  ];
  return paragraphs
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.map(printable).join("\n"))
    .join("\n\n");
}

/**
 * Escapes what would move a terminal's cursor or reorder its text, and what XML forbids. The escapes are JSON's, so
 * a line of JSON still holds the same value.
 */
export function printable(text: string): string {
  const escape = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\p{Cc}\p{Bidi_Control}\p{Surrogate}\uFFFE\uFFFF]/gu, escape);
}

export function tableLines(table: Table): string[] {
  const rows = [table.columns, ...table.rows].map((row) => row.map(printable));
  const isFigure = figureColumns(table);
  const widths = table.columns.map((_, index) => rows.reduce((width, row) => Math.max(width, row[index].length), 0));
  const pad = (cell: string, index: number): string => cell[isFigure[index] ? "padStart" : "padEnd"](widths[index]);
  return rows.map((row) => row.map(pad).join("  ").trimEnd());
}
