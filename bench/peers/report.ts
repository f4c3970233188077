import { SUFFIX, type Contender, type Job } from "./contender.js";
import { TRIAL, type Trial } from "./llama-bench.js";
import { nameOf } from "./llama-cpp.js";
import type { Row } from "./race.js";
import { JOB_NAMES, type Verdict } from "./targets.js";

export interface Result {
  model: string;
  device: string;
  hardware: string;
  precision: string;
  threads: number;
  /** What every contender answered. */
  checked_answer: string;
  contenders: Omit<Contender, "ask" | symbol>[];
  /** The peers that did not run, and why. */
  left_out: string[];
  llama_bench: Trial[];
  rows: Row[];
  targets: Verdict[];
}

export function formatResult(result: Result): string {
  const { model, hardware, precision, threads, contenders, llama_bench, rows, targets } = result;
  const jobs = Object.keys(JOB_NAMES) as Job[];
  const sections = [
    [
      `${model} in ${precision}, ${threads} threads: ${hardware}. Medians in ms, ${SUFFIX} new tokens.`,
      `All answered ${JSON.stringify(result.checked_answer)}.`,
      ...contenders.map(({ name, about, startMs, handicap }) =>
        [`${name}: ${about}`, startMs && `up in ${cell(startMs)} ms`, handicap?.toUpperCase()]
          .filter(Boolean)
          .join("; "),
      ),
      ...result.left_out,
    ],
    table(
      [`llama-bench after ${TRIAL.prefix}`, `${SUFFIX} tokens`, `${TRIAL.chunk} tokens`, JOB_NAMES.decode],
      llama_bench.map((trial) => [nameOf(trial), trial.hit_ms, trial.chunk_ms, trial.decode_ms]),
    ),
    ...[...new Set(rows.map((row) => row.prefix_tokens))].map((prefix) =>
      table(
        [`Prefix of ${prefix}`, ...Object.values(JOB_NAMES)],
        rows
          .filter((row) => row.prefix_tokens === prefix)
          .map((row) => [row.contender, ...jobs.map((job) => row.p50_ms[job])]),
      ),
    ),
    table(
      ["Target", "ours", "at most", ""],
      targets.map(({ target, ours_ms, limit_ms, outcome }) => [target, ours_ms, limit_ms, outcome]),
    ),
  ];
  return sections
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.join("\n"))
    .join("\n\n");
}

type Cell = string | number | undefined;

function table(header: string[], body: Cell[][]): string[] {
  if (body.length === 0) return [];
  const lines = [header, ...body.map((cells) => cells.map(cell))];
  const widths = header.map((_, column) => Math.max(...lines.map((cells) => cells[column].length)));
  return lines.map((cells) =>
    cells
      .map((text, i) => (i ? text.padStart(widths[i] + 2) : text.padEnd(widths[i])))
      .join("")
      .trimEnd(),
  );
}

function cell(value: Cell = ""): string {
  return typeof value === "string" ? value : value.toFixed(value >= 100 ? 0 : value >= 10 ? 1 : 2);
}
