// Finds when each request arrived, among the fields and units that logs have for it.
import { WarmkvError } from "../../errors.js";
import { fieldsOf, isFields, type Fields } from "./fields.js";
import type { Remarks } from "./trace.js";

export const MS_PER_UNIT = { s: 1000, ms: 1, us: 1e-3, ns: 1e-6 };
export type TimeUnit = keyof typeof MS_PER_UNIT;

export interface TimeOptions {
  /** Of times that are numbers. By default an offset is in milliseconds, and an epoch time goes by its size. */
  timeUnit?: TimeUnit;
  /** The field that holds the time, with dots for a nested one. By default it is found. */
  timeField?: string;
}

/** A field that may be a line's time. A number's unit is settled only once all the lines are in. */
export interface Timestamp {
  field: string;
  value: Date | number;
  /** Its name is not a usual one for the time of a request. */
  isGuess?: boolean;
}

// prettier-ignore
const TIME_FIELDS = [
  "timestamp", "@timestamp", "startTime", "start_time", "started_at", "time", "ts", "created_at", "createdAt", "created",
  "asctime",
];
const TIME_LIKE = /time|date|stamp|when|epoch|start|(_a|A)t(_?[mun]?s)?$|^t$/;
const ISO_TIME = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?$/i;
const HTTP_TIME = /^\w{3}, \d\d? \w{3} \d{4} [\d:]{8} (GMT|[+-]\d{4})$/;
/** In seconds this is 2001, and in milliseconds twelve days, so it separates dates from offsets. */
const EARLIEST_EPOCH = 1e9;
const EARLIEST_DATE_MS = 1000 * EARLIEST_EPOCH;
const LATEST_DATE_MS = Date.UTC(2200, 0);

/** The possible times of a line, in order of precedence. `inner` has its request and response, by name. */
export function timestampsOf(fields: Fields, inner: Record<string, Fields> = {}, timeField?: string): Timestamp[] {
  const named: [string, unknown][] =
    timeField === undefined
      ? Object.entries({ "": fields, ...inner }).flatMap(([prefix, scope]) =>
          TIME_FIELDS.map((name): [string, unknown] => [prefix ? `${prefix}.${name}` : name, scope[name]]),
        )
      : [
          [
            timeField,
            fields[timeField] ?? timeField.split(".").reduce<unknown>((at, key) => fieldsOf(at)[key], fields),
          ],
        ];
  const present = named.filter(([, value]) => value != null);
  const found = present.flatMap(([field, raw]): Timestamp[] => {
    const value = parseTime(raw);
    return value === undefined ? [] : [{ field, value }];
  });
  if (timeField === undefined && !found.some(({ value }) => isDate(value))) found.push(...guessesIn(fields));
  if (found.length > 0 || present.length === 0) return found;
  throw new WarmkvError(
    `"${present[0][0]}" is not a time. Write a number from 0 up, or an ISO 8601 time such as 2030-01-31T09:00:00Z.`,
  );
}

function guessesIn(fields: Fields, prefix = ""): Timestamp[] {
  return Object.entries(fields).flatMap(([name, raw]): Timestamp[] => {
    if (isFields(raw)) return prefix ? [] : guessesIn(raw, `${name}.`);
    const value = ["input", "instructions", "system"].includes(name) ? undefined : parseTime(raw);
    const isTime = value instanceof Date || TIME_LIKE.test(name) || TIME_FIELDS.includes(name);
    return value !== undefined && isTime && isDate(value) ? [{ field: prefix + name, value, isGuess: true }] : [];
  });
}

const LONGEST_TIME = 50;

function parseTime(raw: unknown): Date | number | undefined {
  const value = typeof raw === "string" && raw.length < LONGEST_TIME ? parseText(raw.trim()) : raw;
  return (typeof value === "number" || value instanceof Date) && +value >= 0 && +value < Infinity ? value : undefined;
}

function parseText(text: string): Date | number | undefined {
  if (/^\d+(\.\d+)?$/.test(text)) return Number(text);
  if (HTTP_TIME.test(text)) return new Date(text);
  const [, date, time, zone = "Z"] = ISO_TIME.exec(text) ?? [];
  if (!date) return undefined;
  // With no zone it is UTC, since local time would make the result depend on who runs it.
  const offset = /^[+-]/.test(zone) ? zone.replace(":", "").padEnd(5, "0") : "Z";
  return new Date(`${date}T${time.replace(",", ".")}${offset}`);
}

/** An epoch time shows its unit by its size. */
export function millisecondsOf(value: Date | number, unit?: TimeUnit): number {
  if (value instanceof Date) return value.getTime();
  const bySize = value < EARLIEST_EPOCH ? "ms" : value < 1e11 ? "s" : value < 1e14 ? "ms" : value < 1e17 ? "us" : "ns";
  return Math.round(value * MS_PER_UNIT[unit ?? bySize]);
}

function isDate(value: Date | number, unit?: TimeUnit): boolean {
  const ms = millisecondsOf(value, unit);
  return ms >= EARLIEST_DATE_MS && ms < LATEST_DATE_MS;
}

export const UNTIMED = `No line has a time, so they arrive a second apart. Give each a "timestamp", or name its field with --time-field.`;
const UNTIMED_GAP_MS = 1000;
/** Two fields that are nearer than this give the same bills, whichever is the time. */
const SAME_TIME_MS = 60_000;
/** Fewer requests may well arrive in the same second. */
const FEW_LINES = 5;

interface Timed {
  line: number;
  timestamps: Timestamp[];
}

export interface ArrivalTimes {
  /** In milliseconds. Undefined for a line that has no usable time. */
  times: (number | undefined)[];
  /** They are offsets, and nothing says that their unit is the millisecond. */
  isUnitGuessed: boolean;
}

/** Settles the times of a whole log. Throws where a guess could be far out. */
export function arrivalTimes(lines: Timed[], { timeUnit, timeField }: TimeOptions, assumed: Remarks): ArrivalTimes {
  const timed = lines.filter(({ timestamps }) => timestamps.length > 0);
  if (timed.length === 0) {
    if (timeField !== undefined) throw new WarmkvError(`No line has the field "${timeField}" of --time-field.`);
    for (const { line } of lines) assumed.warn(UNTIMED, line);
    return { times: lines.map((_, index) => index * UNTIMED_GAP_MS), isUnitGuessed: false };
  }
  if (timed.length < lines.length / 2) {
    const { line } = lines.find(({ timestamps }) => timestamps.length === 0)!;
    throw new WarmkvError(`Most lines, such as line ${line}, have no time, though others do. Give each a "timestamp".`);
  }

  if (areOffsets(timed, { timeUnit, timeField })) {
    const times = lines.map(({ timestamps: [first] }) => first && millisecondsOf(first.value, timeUnit ?? "ms"));
    const isUnitGuessed = !timeUnit && timed.some(({ timestamps: [{ value }] }) => typeof value === "number");
    return { times, isUnitGuessed };
  }

  // One date on every line is that of the export, or a placeholder.
  const constant = +timed[0].timestamps[0].value;
  const isConstant = timed.length >= FEW_LINES && timed.every(({ timestamps }) => +timestamps[0].value === constant);
  const times = lines.map(({ line, timestamps }) => {
    const dates = timestamps.filter(({ value }) => isDate(value, timeUnit));
    const [date, ...others] =
      isConstant && dates.length > 1 && dates[0] === timestamps[0] && !dates[0].isGuess ? dates.slice(1) : dates;
    if (!date) return undefined;
    const at = millisecondsOf(date.value, timeUnit);
    if (date.isGuess) {
      const conflicting = others.find(({ value }) => Math.abs(millisecondsOf(value, timeUnit) - at) > SAME_TIME_MS);
      if (conflicting) {
        throw new WarmkvError(
          `Line ${line} has different times in "${date.field}" and "${conflicting.field}". Name the request's with --time-field.`,
        );
      }
      assumed.warn(`Its time is taken from "${date.field}". Confirm that with --time-field ${date.field}.`, line);
    } else if (date !== timestamps[0]) {
      const [{ field }] = timestamps;
      const fault = isConstant ? "is the same on every line" : "is no date";
      assumed.warn(`Its "${field}" ${fault}, so its time is taken from "${date.field}".`, line);
    } else if (isConstant) {
      assumed.warn(`Its "${date.field}" is the same on every line, so nothing expires.`, line);
    }
    return at;
  });
  return { times, isUnitGuessed: false };
}

/** Whether the times count from the start of the log. If not, one that is no date is a placeholder or a duration. */
function areOffsets(timed: Timed[], { timeUnit, timeField }: TimeOptions): boolean {
  const firsts = timed.map(({ timestamps: [first] }) => first);
  const small = firsts.filter(({ value }) => !isDate(value, timeUnit));
  // Offsets that grow as large as epoch times pass through a tenth of that.
  const isLong = !timeUnit && small.some(({ value }) => +value > EARLIEST_EPOCH / 10 && +value < EARLIEST_EPOCH);
  if (isLong && firsts.every(({ value }) => typeof value === "number")) return true;
  if (small.length <= firsts.length / 2) return false;

  const [{ field, value: first }] = small;
  const isNamed = timeField !== undefined || timeUnit !== undefined || field.endsWith("timestamp");
  const hasDates = timed.every(({ timestamps }) => timestamps.some(({ value }) => isDate(value, timeUnit)));
  if (hasDates && (!isNamed || small.every(({ value }) => +value === +first))) return false;
  if (small.length < firsts.length) {
    throw new WarmkvError(
      `"${field}" is a date on some lines only. Name its unit with --time-unit, or use --time-field.`,
    );
  }
  if (
    (!isNamed && small.some(({ value }, index) => index > 0 && value < small[index - 1].value)) ||
    (!isNamed && small.length >= FEW_LINES && +small.at(-1)!.value === +first)
  ) {
    throw new WarmkvError(
      `"${field}" is no date and does not rise from line to line, so it may be a duration. Name the time with --time-field.`,
    );
  }
  return true;
}
