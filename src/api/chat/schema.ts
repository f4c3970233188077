// The shape of a Chat Completions request.
import { z } from "zod";
import type { Steps } from "../../clock.js";
import { imageDetail, unknownPart } from "../request/items.js";
import { ignored, passedOn } from "../request/request.js";
import { nonEmpty, openObject, unsupported, validateInSteps, withDefault } from "../request/validate.js";

const MAX_CHOICES = 128;

const TTLS = `Allowed values: "30m", or "5m" and "1h" for Anthropic's models. For "12h", use the Responses API.`;
/** The profile then refuses the other vendor's. */
const ttl = z.enum(["30m", "5m", "1h"], TTLS).nullish();

const prompt_cache_breakpoint = z.strictObject({ mode: passedOn, ttl }).nullish();

const textPart = openObject({ type: z.literal("text"), text: z.string(), prompt_cache_breakpoint });
const imagePart = openObject({
  type: z.literal("image_url"),
  image_url: z.object({ url: z.string(), detail: imageDetail }),
  prompt_cache_breakpoint,
});
const refusalPart = openObject({ type: z.literal("refusal"), refusal: z.string() });
const content = z.union([z.string(), z.array(z.discriminatedUnion("type", [textPart, imagePart], unknownPart))]);
const name = z.string().nullish();

const NO_FUNCTIONS = "This older form of tools is not supported. Use 'tools', 'tool_choice' and 'tool_calls'.";
const NO_AUDIO = "This model writes text only.";

const toolCall = z.discriminatedUnion("type", [
  openObject({
    id: nonEmpty,
    type: z.literal("function"),
    function: z.object({ name: nonEmpty, arguments: z.string() }),
  }),
  openObject({ id: nonEmpty, type: z.literal("custom"), custom: z.object({ name: nonEmpty, input: z.string() }) }),
]);

const assistantMessage = openObject({
  role: z.literal("assistant"),
  content: z.union([z.string(), z.array(z.discriminatedUnion("type", [textPart, refusalPart], unknownPart))]).nullish(),
  name,
  refusal: z.string().nullish(),
  reasoning_content: z.string().nullish(),
  tool_calls: withDefault(z.array(toolCall), []),
  audio: unsupported(NO_AUDIO),
  function_call: unsupported(NO_FUNCTIONS),
});

const message = z.discriminatedUnion("role", [
  openObject({ role: z.enum(["developer", "system", "user"]), content, name }),
  assistantMessage,
  openObject({ role: z.literal("tool"), content, tool_call_id: z.string(), name }),
]);

const customFormat = z.strictObject({ type: passedOn, grammar: z.looseObject({}).optional() });
const tool = z.discriminatedUnion("type", [
  z.strictObject({
    type: z.literal("function"),
    function: z.strictObject({ name: z.string(), description: passedOn, parameters: passedOn, strict: passedOn }),
  }),
  z.strictObject({
    type: z.literal("custom"),
    custom: z.strictObject({ name: z.string(), description: passedOn, format: customFormat.nullish() }),
  }),
]);
const namedTool = z.discriminatedUnion("type", [
  z.strictObject({ type: z.literal("function"), function: z.strictObject({ name: z.string() }) }),
  z.strictObject({ type: z.literal("custom"), custom: z.strictObject({ name: z.string() }) }),
]);
const allowedTools = z.strictObject({
  type: z.literal("allowed_tools"),
  allowed_tools: z.strictObject({ mode: passedOn, tools: z.array(namedTool) }),
});

const responseFormat = z.discriminatedUnion("type", [
  z.strictObject({ type: z.enum(["text", "json_object"]) }),
  z.strictObject({
    type: z.literal("json_schema"),
    json_schema: z.strictObject({ name: passedOn, description: passedOn, schema: passedOn, strict: passedOn }),
  }),
]);

/** The fields that Responses, Chat and Completions all spell alike. */
export const samplingFields = z.object({
  model: passedOn,
  temperature: passedOn,
  top_p: passedOn,
  top_k: passedOn,
  min_p: passedOn,
  presence_penalty: passedOn,
  frequency_penalty: passedOn,
  repetition_penalty: passedOn,
  logit_bias: passedOn,
  stop: passedOn,
  ignore_eos: passedOn,
  min_tokens: passedOn,
  prompt_cache_key: passedOn,
  user: passedOn,
});

/** How many answers there are and how they are sent, in Chat and Completions. */
export const choiceFields = {
  seed: z.int().nullish(),
  n: withDefault(z.int().min(1).max(MAX_CHOICES), 1),
  stream: withDefault(z.boolean(), false),
  // Usage comes once, whatever else a load generator asks for here, so that adding it up is safe.
  stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
};

/** The fields that Responses and Chat spell alike. */
export const commonFields = samplingFields.extend({
  parallel_tool_calls: passedOn,
  service_tier: passedOn,
  prompt_cache_options: z.strictObject({ mode: passedOn, ttl }).nullish(),
  prompt_cache_retention: passedOn,
  metadata: passedOn,
  safety_identifier: passedOn,
  top_logprobs: passedOn,
  moderation: passedOn,
});

export const chatSchema = z.strictObject({
  messages: z.array(message).min(1),
  ...commonFields.shape,
  tools: withDefault(z.array(tool), []),
  tool_choice: z.union([z.string(), z.discriminatedUnion("type", [...namedTool.options, allowedTools])]).nullish(),
  response_format: responseFormat.nullish(),
  reasoning_effort: passedOn,
  verbosity: passedOn,
  max_completion_tokens: passedOn,
  max_tokens: passedOn,
  logprobs: z.boolean().nullish(),
  ...choiceFields,
  store: ignored,
  // It only speeds an answer up.
  prediction: ignored,

  modalities: z.array(z.literal("text", NO_AUDIO)).nullish(),
  audio: unsupported(NO_AUDIO),
  functions: unsupported(NO_FUNCTIONS),
  function_call: unsupported(NO_FUNCTIONS),
  web_search_options: unsupported("Web search is not supported."),
});

export type ChatRequest = z.output<typeof chatSchema>;
export type ChatTool = z.output<typeof tool>;
export type ChatMessage = z.output<typeof message>;
export type AssistantMessage = z.output<typeof assistantMessage>;

let compiled: { chat: typeof chatSchema; message: typeof message } | undefined;

/** Compiled on first use, since most readers of this file parse no Chat request. A server calls it as it starts. */
export function compiledChatSchemas(): NonNullable<typeof compiled> {
  return (compiled ??= { chat: z.compile(chatSchema), message: z.compile(message) });
}

export function parseChatInSteps(body: unknown): Steps<ChatRequest> {
  const schemas = compiledChatSchemas();
  return validateInSteps(body, schemas.chat, "messages", schemas.message);
}
