// A Responses request: its schema, and the rules between its fields.
import { z } from "zod";
import { runAtOnce, type Steps } from "../../clock.js";
import { inputItem, isToolCall, isToolResult, type InputItem, type ResolvedItem } from "./items.js";
import { cacheOptions, reasoning, retention, text, type Effort } from "./settings.js";
import { activeTools, functionsOf, requestTools, toolChoice, type Tool } from "./tools.js";
import { invalidField, jsonObject, orNull, unsupported, validateInSteps, withDefault } from "./validate.js";

export const MAX_TOP_LOGPROBS = 20;
/** The value of `include` that asks for log-probabilities. */
export const INCLUDE_LOGPROBS = "message.output_text.logprobs";

const input = z
  .union([z.string(), z.array(inputItem)])
  .transform((items): InputItem[] =>
    typeof items === "string"
      ? [{ type: "message", role: "user", content: [{ type: "input_text", text: items }] }]
      : items,
  );

const stopText = z.string().min(1).max(1024);
const stop = z.union([stopText, z.array(stopText).max(16)]).transform((texts) => [texts].flat());
const penalty = withDefault(z.number().min(-2).max(2), 0);

const logitBias = jsonObject
  .refine((biases) => Object.keys(biases).length <= 1024, "It may hold at most 1024 tokens.")
  .refine((biases) => Object.keys(biases).every((key) => /^\d+$/.test(key)), "Each key must be a token id.")
  .pipe(z.record(z.string(), z.number().min(-100).max(100)));

const metadata = jsonObject
  .refine((pairs) => Object.keys(pairs).length <= 16, "It may hold at most 16 keys.")
  .pipe(z.record(z.string(), z.string().max(512)))
  .refine((pairs) => Object.keys(pairs).every((key) => key.length <= 64), "A key may have at most 64 characters.");

const contextManagement = z.strictObject({
  type: z.literal("compaction"),
  compact_threshold: orNull(z.int().positive()),
});

/** "fast" is another name for "priority", so both share a cache. */
const serviceTier = z
  .enum(["auto", "default", "flex", "scale", "priority", "fast", "ultrafast"])
  .transform((tier) => (tier === "fast" ? "priority" : tier));

/** A field that shapes neither prompt, answer nor bill. Any other unknown field is refused, as it may be a typo. */
export const ignored = z.unknown().optional();
/** A field of another API that this schema checks after translation, so that its rules are written once. */
export const passedOn = z.unknown().optional();

const requestSchema = z.strictObject({
  model: z.string().min(1).max(256).optional(),
  input: withDefault(input, []),
  instructions: orNull(z.string()),
  previous_response_id: orNull(z.string()),
  context_management: withDefault(z.array(contextManagement).max(1), []),
  tools: withDefault(requestTools, []),
  tool_choice: withDefault(toolChoice, "auto"),
  parallel_tool_calls: withDefault(z.boolean(), true),
  max_tool_calls: orNull(z.int().positive()),
  reasoning: withDefault(reasoning, {}),
  text: withDefault(text, {}),
  service_tier: withDefault(serviceTier, "auto"),

  prompt_cache_key: orNull(z.string().max(64)),
  // These two stay null when unset: whether they may be set, and their defaults, depend on the profile.
  prompt_cache_options: orNull(cacheOptions),
  prompt_cache_retention: orNull(retention),

  max_output_tokens: orNull(z.int().positive()),
  temperature: withDefault(z.number().min(0).max(2), 1),
  top_p: withDefault(z.number().min(0).max(1), 1),
  presence_penalty: penalty,
  frequency_penalty: penalty,
  seed: orNull(z.int()),
  stop: withDefault(stop, []),
  ignore_eos: withDefault(z.boolean(), false),
  min_tokens: z.int().nonnegative().nullish(),
  top_k: z.int().min(-1).nullish(),
  min_p: z.number().min(0).max(1).nullish(),
  repetition_penalty: z.number().min(0.01).max(100).nullish(),
  logit_bias: logitBias.nullish(),
  include: withDefault(z.array(z.string()), []),
  top_logprobs: withDefault(z.int().min(0).max(MAX_TOP_LOGPROBS), 0),

  store: withDefault(z.boolean(), true),
  stream: withDefault(z.boolean(), false),
  metadata: withDefault(metadata, {}),
  user: orNull(z.string().max(256)),
  safety_identifier: orNull(z.string().max(128)),

  stream_options: ignored,
  client_metadata: ignored,
  access_programs: ignored,
  storage_routing: ignored,
  background_options: ignored,
  image: ignored,

  background: withDefault(z.literal(false, "Background mode is not supported. Allowed values: false."), false),
  truncation: withDefault(z.literal("disabled", 'Input is never truncated. Allowed values: "disabled".'), "disabled"),
  conversation: unsupported("Conversations are not supported. Use 'previous_response_id'."),
  prompt: unsupported("Stored prompts are not supported. Send the text in 'instructions' or 'input'."),
  moderation: unsupported("Moderation is not supported. Leave it unset."),
});

/** What a caller writes. */
export type ResponseRequest = z.input<typeof requestSchema>;

/** A valid request in one form: defaults filled in, every item typed, all content in parts. */
export type ParsedRequest = z.output<typeof requestSchema>;

/** A parsed request with its history, references and compactions expanded into `input`. */
export interface ResolvedRequest extends Omit<ParsedRequest, "model" | "input"> {
  model: string;
  input: ResolvedItem[];
  /** For Completions: the whole prompt, in place of `input` and the chat format. The answer is plain text. */
  rawPrompt?: Int32Array;
}

export { activeTools, type Tool } from "./tools.js";
export type { TextPart } from "./items.js";

let compiled: { request: typeof requestSchema; item: typeof inputItem } | undefined;

/** Every hit waits for the parse, so the schemas are compiled. That takes 50 ms or more, which most commands are spared. */
export function compiledSchemas(): NonNullable<typeof compiled> {
  return (compiled ??= { request: z.compile(requestSchema), item: z.compile(inputItem) });
}

/** Checks a Responses create request and brings it to one form. Throws a `RequestError` that names the field. */
export function parseRequest(body: unknown): ParsedRequest {
  return runAtOnce(parseRequestInSteps(body));
}

export function* parseRequestInSteps(body: unknown): Steps<ParsedRequest> {
  const schemas = compiledSchemas();
  const request = yield* validateInSteps(body, schemas.request, "input", schemas.item);
  yield;
  checkParsed(request);
  return request;
}

/** The rules between fields that can be judged from the request alone. */
function checkParsed(request: ParsedRequest): void {
  const { input, instructions, previous_response_id, tools, min_tokens, max_output_tokens } = request;
  if (min_tokens && min_tokens > (max_output_tokens ?? Infinity)) {
    throw invalidField(["min_tokens"], `It must be at most the limit on the output, ${max_output_tokens}.`);
  }
  if (input.length === 0 && !instructions && !previous_response_id && tools.length === 0) {
    throw invalidField(["input"], "It is required. Send a string or some items.", "missing_required_parameter");
  }
  checkDistinct(tools, ["tools"]);
  input.forEach((item, index) => {
    if (item.type === "additional_tools") checkDistinct(item.tools, ["input", index, "tools"]);
    if (item.type === "compaction_trigger" && index < input.length - 1) {
      throw invalidField(["input", index], "A compaction_trigger must be the last item.");
    }
    if (item.type === "configuration_update" && input[index - 1]?.type === item.type) {
      throw invalidField(["input", index], "Two configuration_update items may not be adjacent. Merge them.");
    }
  });
}

function checkDistinct(tools: Tool[], path: PropertyKey[]): void {
  const names = new Set<string>();
  tools.forEach((tool, index) => {
    for (const { name } of functionsOf(tool)) {
      if (names.has(name)) throw invalidField([...path, index], `Two tools are named '${name}'. Rename one.`);
      names.add(name);
    }
  });
}

/** The rules that need the history too. */
export function checkResolved(request: ResolvedRequest): void {
  const calls = new Set<string>();
  request.input.forEach((item, index) => {
    if (isToolCall(item)) calls.add(item.call_id);
    if (isToolResult(item) && item.call_id && !calls.has(item.call_id)) {
      throw invalidField(["input", index, "call_id"], "No earlier tool call has this id. Send the call too.");
    }
  });
  activeTools(request);
}

/** The settings at the end of the input, after every `configuration_update`. */
export function activeSettings(request: ResolvedRequest): ResolvedRequest["text"] & { effort: Effort } {
  const settings = { effort: request.reasoning.effort, ...request.text };
  for (const item of request.input) {
    if (item.type !== "configuration_update") continue;
    settings.effort = item.reasoning?.effort ?? settings.effort;
    settings.format = item.text?.format ?? settings.format;
  }
  if (request.reasoning.budget_tokens === 0) settings.effort = "none";
  return settings;
}
