// Reads a benchmark's samples from JSON or CSV.
import { readFile } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { z } from "zod";
import { messageOf, WarmkvError } from "../../errors.js";
import { csvRows, type LocatedRow } from "./csv.js";
import { nameOf, setupSchema, type Setup } from "./model.js";

/** Far past any model's context. */
export const MAX_TOKENS = 100_000_000;

const tokens = z.int().nonnegative().max(MAX_TOKENS);
const ms = z.number().nonnegative();
const word = z.string().trim().toLowerCase();
const absent = <T>(schema: z.ZodType<T>): z.ZodOptional<z.ZodType<T | undefined>> =>
  schema
    .nullable()
    .transform((value) => value ?? undefined)
    .optional();

/** The part of a benchmark's sample that a fit uses. */
const sampleSchema = z.object({
  case: word.pipe(z.enum(["uncached", "write", "hit"])),
  prefix_tokens: tokens,
  suffix_tokens: tokens.positive(),
  first_token_ms: ms.positive(),
  second_token_ms: absent(ms),
  total_ms: absent(ms),
  /** The same figure, as CSV and as JSON have it. */
  restore_ms: absent(ms),
  phases_ms: absent(z.object({ restore: ms })),
  reused_tokens: absent(tokens),
  output_tokens: tokens.positive().default(2),
  tier: absent(word),
  sweep: absent(word),
  rate: absent(z.number().positive()),
  arrival_ms: absent(ms),
  /** Tells apart the runs in a file that was joined from several. */
  date: absent(z.string()),
});

export type RawSample = z.output<typeof sampleSchema>;

export interface Measurements {
  setup: Setup;
  samples: RawSample[];
}

const NUMERIC_COLUMN = /_(ms|tokens)$|_per_|^(rate|context)$/;

/** A file's content as JSON, or else as text. A path of `-` is standard input. */
export async function readJsonOrText(path: string): Promise<unknown> {
  try {
    const bytes = await (path === "-" ? buffer(process.stdin) : readFile(path));
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    return /^\s*[[{]/.test(text) ? JSON.parse(text) : text;
  } catch (error) {
    throw new WarmkvError(`Cannot read ${path} as JSON or CSV in UTF-8: ${messageOf(error)}`);
  }
}

/** From the output of `bench --json`, a JSON array of samples, or the text of `bench --csv`. */
export function measurementsIn(content: unknown, path: string): Measurements {
  try {
    const rows = typeof content === "string" ? csvRows(content, "first_token_ms", isNumeric) : jsonRows(content);
    if (rows.length === 0) throw new WarmkvError("It holds no samples. Save some with bench --json or bench --csv.");
    const setup = parseRow(setupSchema, rows[0]);
    for (const row of rows) {
      const [first, other] = [setup, parseRow(setupSchema, row)].map(nameOf);
      if (first !== other) throw new WarmkvError(`${row.where} is of ${other}, not ${first}. Fit each by itself.`);
    }
    return { setup, samples: rows.map((row) => parseRow(sampleSchema, row)) };
  } catch (error) {
    throw error instanceof WarmkvError ? new WarmkvError(`${path}: ${error.message}`) : error;
  }
}

function isNumeric(column: string): boolean {
  return NUMERIC_COLUMN.test(column);
}

function jsonRows(json: unknown): LocatedRow[] {
  const { samples, ...shared } = (Array.isArray(json) ? { samples: json } : json) as Record<string, unknown>;
  if (!Array.isArray(samples)) return [];
  return samples.map((sample, index) => ({ where: `sample ${index + 1}`, fields: { ...shared, ...sample } }));
}

function parseRow<T>(schema: z.ZodType<T>, { where, fields }: LocatedRow): T {
  const { data, error } = schema.safeParse(fields, { reportInput: true });
  if (!error) return data;
  const [{ path, input, message, code }] = error.issues;
  const name = path.join(".");
  if (input === undefined) throw new WarmkvError(`${where} has no ${name}.`);
  const isNotNumber = code === "invalid_type" && isNumeric(name);
  const hint = isNotNumber ? "Write a plain number, with no quotes, unit or thousands separator" : message;
  throw new WarmkvError(`${where} has ${JSON.stringify(input).slice(0, 40)} for ${name}. ${hint}.`);
}
