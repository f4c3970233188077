// All that the commands print. Users' text, such as a log's, never reaches the terminal unescaped.
import { Console } from "node:console";
import { Writable } from "node:stream";
import type { Command } from "commander";
import prettyBytes from "pretty-bytes";
import { writeReport } from "../lab/report/files.js";
import { printable, reportText, type LabReport } from "../lab/report/report.js";
import type { Progress } from "../progress.js";

function escaping(stream: NodeJS.WriteStream): Writable {
  return new Writable({
    write(chunk: Buffer, _encoding, done): void {
      stream.write(chunk.toString().split("\n").map(printable).join("\n"));
      done();
    },
  });
}

export const stderr = escaping(process.stderr);

/** Sends `console` and Commander's own messages through the escaping streams. */
export function escapeOutput(program: Command): void {
  globalThis.console = new Console(escaping(process.stdout), stderr);
  const configure = (command: Command): void =>
    command.configureOutput({ writeErr: (text) => stderr.write(text) }).commands.forEach(configure);
  configure(program);
}

const BAR_WIDTH = 24;
/** A log gets a line at each of this many steps, where a terminal gets one line that is redrawn. */
const LOGGED_STEPS = 5;
const REDRAWN_STEPS = 200;

const lastSteps = new Map<string, number>();

/** On standard error, so that standard output stays the result. */
export function showProgress({ message, done, total, unit }: Progress): void {
  const { isTTY } = process.stderr;
  if (done === undefined || !total) {
    // Another task's bar may be on this line.
    if (isTTY) process.stderr.write("\r\x1b[K");
    return void stderr.write(`${message}\n`);
  }

  const step = Math.floor((done / total) * (isTTY ? REDRAWN_STEPS : LOGGED_STEPS));
  if (lastSteps.get(message) === step) return;
  lastSteps.set(message, step);
  const bar = "█".repeat(Math.round((done / total) * BAR_WIDTH)).padEnd(BAR_WIDTH, "░");
  const amount = unit ? `${done} of ${total} ${unit}` : `${prettyBytes(done)} of ${prettyBytes(total)}`;
  const line = `${printable(message)} ${bar} ${amount}`;
  process.stderr.write(isTTY ? `\r\x1b[K${line}${done >= total ? "\n" : ""}` : `${line}\n`);
}

export function printJson(value: unknown): void {
  console.log(JSON.stringify(value, null, 2));
}

export interface OutputFlags {
  json?: boolean;
  report?: string;
}

/** Prints a result as JSON or as text, and writes its page if --report asks for one. */
export async function present(json: unknown, report: LabReport, flags: OutputFlags, text?: string): Promise<void> {
  // A script that reads only the totals would never learn of these.
  if (flags.json) for (const warning of report.warnings ?? []) console.error(`Warning: ${warning}`);
  if (flags.json) printJson(json);
  else console.log(text ?? reportText(report));
  if (flags.report === undefined) return;
  const command = ["warmkv", ...process.argv.slice(2)].join(" ");
  await writeReport(flags.report, { ...report, facts: { ...report.facts, Command: report.facts.Command ?? command } });
}
