// Validation with OpenAI's error shape, and the limits on a request's size.
import { z } from "zod";
import { STRIDE, type Steps } from "../../clock.js";
import { RequestError } from "../../errors.js";

type Path = readonly PropertyKey[];
type Issue = z.core.$ZodIssue;

/** A 400 that names the field at `path`. */
export function invalidField(path: Path, problem: string, code = "invalid_value"): RequestError {
  if (path.length === 0) return new RequestError(`Invalid request body. ${problem}`, { code });
  const param = z.core.toDotPath(path);
  return new RequestError(`Invalid '${param}'. ${problem}`, { code, param });
}

// Only the first fault is reported, and collecting 200,000 of them takes half a second. A check stops the
// parse only if it says `abort`.
export const PARSE_OPTIONS = { error: describe, reportInput: true, abortEarly: true };

/** Parses `value`, or throws its first fault as OpenAI would report it. */
export function validate<Schema extends z.ZodType>(schema: Schema, value: unknown, path: Path = []): z.output<Schema> {
  const result = schema.safeParse(value, PARSE_OPTIONS);
  if (result.success) return result.data;
  throw errorFor(result.error.issues, path);
}

/** Checks a body's size and parses it. The list under `key` may be long, so it is parsed in steps. */
export function* validateInSteps<Key extends string, Element, Body extends Record<Key, Element[]>>(
  body: unknown,
  schema: z.ZodType<Body>,
  key: Key,
  element: z.ZodType<Element>,
): Steps<Body> {
  checkLimits(body);
  yield;
  const list = (body as Record<string, unknown> | null)?.[key];
  if (!Array.isArray(list) || list.length < 2) return validate(schema, body);
  const parsed = validate(schema, { ...(body as object), [key]: [list[0]] });
  for (let index = 1; index < list.length; index++) {
    if (index % STRIDE === 0) yield;
    parsed[key].push(validate(element, list[index], [key, index]));
  }
  return parsed;
}

function errorFor(issues: Issue[], parent: Path): RequestError {
  const [issue] = issues;
  const path = [...parent, ...issue.path];
  if (issue.code === "unrecognized_keys") {
    return invalidField([...path, issue.keys[0]], issue.message, "unknown_parameter");
  }
  if (issue.input === undefined) {
    return invalidField(path, `It is required. ${issue.message}`, "missing_required_parameter");
  }
  if (issue.code === "invalid_union" && issue.errors.length > 0) {
    // Of "a string or an array", report the alternative that the caller was attempting.
    const attempted = issue.errors.find(([first]) => first.code !== "invalid_type" || first.path.length > 0);
    return attempted ? errorFor(attempted, path) : invalidField(path, issue.message, "invalid_type");
  }
  return invalidField(path, issue.message, codeOf(issue));
}

function codeOf(issue: Issue): string {
  if (issue.code === "invalid_type" && issue.expected === "never") return "unknown_parameter";
  if (issue.code === "invalid_type") return issue.expected === "null" ? "unsupported_parameter" : "invalid_type";
  if (issue.code === "too_big" && (issue.origin === "string" || issue.origin === "array")) {
    return `${issue.origin}_above_max_length`;
  }
  return "invalid_value";
}

export function allowedValues(values: readonly unknown[]): string {
  const shown = values.filter((value) => value != null).map((value) => JSON.stringify(value));
  return `Allowed values: ${shown.join(", ")}.`;
}

/** The message for a fault whose schema gives none. It never quotes a value, which may be private. */
function describe(issue: z.core.$ZodRawIssue): string | undefined {
  switch (issue.code) {
    case "invalid_type":
      return `Expected ${typeName(issue.expected)}.`;
    case "invalid_value":
      return allowedValues(issue.values);
    case "invalid_union":
      return Array.isArray(issue.options) ? allowedValues(issue.options) : expectedTypes(issue.errors);
    case "unrecognized_keys":
      return `Unknown parameter. ${fieldsOf(issue.inst)}`;
    case "too_big":
      return `The ${measureOf(issue.origin)} must be at most ${issue.maximum}.`;
    case "too_small":
      return `The ${measureOf(issue.origin)} must be ${issue.inclusive ? "at least" : "above"} ${issue.minimum}.`;
    default:
      return undefined;
  }
}

function expectedTypes(alternatives: Issue[][]): string {
  const types = alternatives.flatMap(([first]) => (first.code === "invalid_type" ? [typeName(first.expected)] : []));
  return `Expected ${[...new Set(types)].join(" or ")}.`;
}

function typeName(type: string): string {
  const name = { record: "object", int: "integer" }[type] ?? type;
  return `${/^[aeiou]/.test(name) ? "an" : "a"} ${name}`;
}

function measureOf(origin: string): string {
  return origin === "string" || origin === "array" ? "length" : "value";
}

function fieldsOf(schema: unknown): string {
  return schema instanceof z.ZodObject ? `Allowed here: ${Object.keys(schema.shape).join(", ")}.` : "Remove it.";
}

type WithDefault<Schema extends z.ZodType> = z.ZodPipe<
  z.ZodOptional<z.ZodNullable<Schema>>,
  z.ZodTransform<z.output<Schema>, z.output<Schema> | null | undefined>
>;

/** Clients leave a field out or send null. Both mean `fallback`. */
export function withDefault<Schema extends z.ZodType>(schema: Schema, fallback: z.input<Schema>): WithDefault<Schema> {
  // Kept as JSON, so that each request gets a copy of its own at less cost than a parse.
  let json: string | undefined;
  return schema.nullish().transform((value) => value ?? JSON.parse((json ??= JSON.stringify(schema.parse(fallback)))));
}

export function orNull<Schema extends z.ZodType>(schema: Schema): z.ZodDefault<z.ZodNullable<Schema>> {
  return schema.nullable().default(null);
}

/** A feature that warmkv lacks. Ignoring it would change the result, so the field must stay unset. */
export function unsupported(reason: string): z.ZodOptional<z.ZodNull> {
  return z.null(reason).optional();
}

/** Dropping one of these from an item would change the prompt or the bill. */
const NEVER_IGNORED = ["prompt_cache_breakpoint", "cache_control", "tool_calls", "images"];

/** An object that drops the keys it does not know: clients keep their own fields on messages, and SDKs add some. */
export function openObject<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape> {
  const misplaced = z.never(`Unknown parameter. Allowed here: ${Object.keys(shape).join(", ")}.`).nullish();
  return z.object({ ...Object.fromEntries(NEVER_IGNORED.map((key) => [key, misplaced])), ...shape }) as never;
}

/** Kept as it is, since `z.record` would copy every key. */
export const jsonObject = z.custom<Record<string, unknown>>().check(({ value: input, issues }) => {
  if (!z.core.util.isPlainObject(input)) issues.push({ code: "invalid_type", expected: "object", input });
});

export const nonEmpty = z.string().min(1, { abort: true });

export const identifier = z
  .string()
  .max(128, { abort: true })
  .regex(/^[\w-]+$/, { error: "Use letters, digits, underscores and dashes.", abort: true });

export const MAX_DEPTH = 100;
export const MAX_LIST_LENGTH = 20_000;
export const MAX_VALUES = 250_000;
export const MAX_CHARACTERS = 8 * 2 ** 20;
/** The base64 of images, which is counted apart from text. */
const MAX_IMAGE_CHARACTERS = 32 * 2 ** 20;
export const MAX_TOTAL_TOOLS = 10_000;

/** Refuses a body that is too deep or too large, before anything recursive reads it. */
export function checkLimits(body: unknown): void {
  new RequestSize("A request").add(body);
}

/** Counts the JSON that a request holds or refers to, and throws as soon as that passes a limit. */
export class RequestSize {
  private values = 0;
  private characters = 0;
  private imageCharacters = 0;
  private tools = 0;
  private readonly path: PropertyKey[] = [];
  private field?: Path;

  constructor(private readonly subject: string) {}

  /** An error names `field`, or else the place in `value`. */
  add(value: unknown, field?: Path): void {
    this.field = field;
    this.visit(value);
  }

  private visit(value: unknown): void {
    if (++this.values > MAX_VALUES) this.tooLarge(`${MAX_VALUES} JSON values`);
    if (typeof value === "string") this[this.isAtImage() ? "imageCharacters" : "characters"] += value.length;
    if (this.imageCharacters > MAX_IMAGE_CHARACTERS) this.tooLarge(`${MAX_IMAGE_CHARACTERS} characters of images`);
    // Agents compact their conversation when they see this code.
    if (this.characters > MAX_CHARACTERS) this.tooLarge(`${MAX_CHARACTERS} characters`, "context_length_exceeded");
    if (typeof value === "bigint") this.refuse("JSON has no BigInt. Use a number.", "invalid_type");
    if (typeof value !== "object" || value === null) return;
    if (this.path.length >= MAX_DEPTH)
      this.refuse(`JSON may nest at most ${MAX_DEPTH} levels deep.`, "nesting_too_deep");

    const keys = Array.isArray(value) ? undefined : Object.keys(value);
    const { length } = keys ?? (value as unknown[]);
    if (length > MAX_LIST_LENGTH) {
      this.refuse(`An array or object may hold at most ${MAX_LIST_LENGTH} elements.`, "array_above_max_length");
    }
    if (!keys && this.path.at(-1) === "tools") this.tools += length;
    if (this.tools > MAX_TOTAL_TOOLS) this.tooLarge(`${MAX_TOTAL_TOOLS} tools`);
    for (let index = 0; index < length; index++) {
      const key = keys ? keys[index] : index;
      if (typeof key === "string") this.characters += key.length;
      this.path.push(key);
      this.visit((value as Record<PropertyKey, unknown>)[key]);
      this.path.pop();
    }
  }

  /** Where each of the three APIs has an image's data. */
  private isAtImage(): boolean {
    const { path } = this;
    const [parent, key] = [path[path.length - 2], path[path.length - 1]];
    if (key === "image_url") return typeof parent === "number";
    return (key === "url" && parent === "image_url") || (key === "data" && parent === "source");
  }

  private tooLarge(limit: string, code = "request_too_large"): never {
    this.refuse(`${this.subject} may come to at most ${limit}.`, code);
  }

  private refuse(problem: string, code: string): never {
    // The whole path may be a hundred steps long.
    throw invalidField(this.field ?? this.path.slice(0, 4), problem, code);
  }
}
