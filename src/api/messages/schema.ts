// The shape of a request to Anthropic's Messages API.
import { z } from "zod";
import type { Steps } from "../../clock.js";
import { ignored, passedOn } from "../request/request.js";
import { jsonObject, nonEmpty, openObject, PARSE_OPTIONS, unsupported } from "../request/validate.js";
import { validateInSteps, withDefault } from "../request/validate.js";

const cache_control = z
  .strictObject({ type: z.literal("ephemeral"), ttl: withDefault(z.enum(["5m", "1h"]), "5m"), scope: ignored })
  .nullish();

/** One of `known`, or else an image, a server tool or the like, which is kept whole under the type `opaque`. */
function orOpaque<Known extends z.ZodType>(
  known: Known,
  types: unknown[],
): z.ZodType<z.output<Known> | Opaque, z.input<Known>> {
  const opaque = z
    .looseObject({ type: z.string(), cache_control })
    .transform(({ cache_control, ...value }): Opaque => ({ type: "opaque", value, cache_control }));
  return z.unknown().transform((value, { issues }) => {
    const schema = types.includes((value as { type?: unknown } | null)?.type) ? known : opaque;
    const { data, error } = schema.safeParse(value, PARSE_OPTIONS);
    issues.push(...((error?.issues ?? []) as z.core.$ZodRawIssue[]));
    return data!;
  }) as never;
}

export interface Opaque {
  type: "opaque";
  value: { type: string; [field: string]: unknown };
  cache_control?: CacheControl;
}

const text = openObject({ type: z.literal("text"), text: z.string(), cache_control }).refine(
  (block) => block.text !== "" || !block.cache_control,
  { path: ["cache_control"], error: "An empty text block cannot be cached." },
);

/** A string is short for one text block. */
function contentOf<Block, Input>(block: z.ZodType<Block, Input>): z.ZodType<(Block | TextBlock)[], string | Input[]> {
  return z
    .union([z.string(), z.array(block)])
    .transform((content) => (typeof content === "string" ? [{ type: "text" as const, text: content }] : content));
}

const knownBlock = z.discriminatedUnion("type", [
  text,
  openObject({ type: z.literal(["thinking", "redacted_thinking"]), thinking: withDefault(z.string(), "") }),
  openObject({ type: z.literal("tool_use"), id: nonEmpty, name: nonEmpty, input: jsonObject, cache_control }),
  openObject({
    type: z.literal("tool_result"),
    tool_use_id: nonEmpty,
    content: withDefault(contentOf(orOpaque(text, ["text"])), ""),
    is_error: z.boolean().nullish(),
    cache_control,
  }),
]);
const block = orOpaque(knownBlock, [undefined, "text", "thinking", "redacted_thinking", "tool_use", "tool_result"]);
const message = openObject({ role: z.enum(["user", "assistant", "system"]), content: contentOf(block) });

const customTool = z.strictObject({
  type: z.literal("custom").nullish(),
  name: z.string(),
  description: z.string().nullish(),
  input_schema: jsonObject,
  input_examples: z.array(jsonObject).nullish(),
  strict: passedOn,
  defer_loading: z.boolean().nullish(),
  allowed_callers: ignored,
  eager_input_streaming: ignored,
  cache_control,
});

const oneAtATime = { disable_parallel_tool_use: z.boolean().nullish() };
const toolChoice = z.discriminatedUnion("type", [
  z.strictObject({ type: z.literal(["auto", "any", "none"]), ...oneAtATime }),
  z.strictObject({ type: z.literal("tool"), name: z.string(), ...oneAtATime }),
]);

const thinking = z.discriminatedUnion("type", [
  z.strictObject({ type: z.literal("enabled"), budget_tokens: z.int().positive(), display: ignored }),
  z.strictObject({ type: z.literal(["adaptive", "disabled", "between_tools"]), display: ignored }),
]);

const outputConfig = z.strictObject({
  effort: withDefault(z.enum(["low", "medium", "high", "xhigh", "max"]), "high"),
  format: z.strictObject({ type: z.literal("json_schema"), schema: jsonObject }).nullish(),
  task_budget: ignored,
});

/** The fields that shape the prompt. They are all that `count_tokens` takes, and all that is read from a log. */
export const promptSchema = z.strictObject({
  model: z.string(),
  messages: z.array(message).min(1),
  system: withDefault(contentOf(text), []),
  tools: withDefault(z.array(orOpaque(customTool, [undefined, null, "custom"])), []),
  tool_choice: withDefault(toolChoice, { type: "auto" }),
  thinking: withDefault(thinking, { type: "disabled" }),
  output_config: withDefault(outputConfig, {}),
  speed: z.enum(["standard", "fast"]).nullish(),
  cache_control,
  max_tokens: z.int().nonnegative().optional(),
  context_management: ignored,
  user_profile_id: ignored,
  workspace_id: ignored,
});

export const messagesSchema = promptSchema.extend({
  max_tokens: z.int().nonnegative(),
  stream: withDefault(z.boolean(), false),
  stop_sequences: passedOn,
  temperature: passedOn,
  top_p: passedOn,
  top_k: passedOn,
  diagnostics: z.strictObject({ previous_message_id: z.string().nullish() }).nullish(),
  metadata: z.strictObject({ user_id: z.string().max(512).nullish() }).nullish(),
  service_tier: z.enum(["auto", "standard_only"]).nullish(),
  inference_geo: ignored,
  thread: unsupported("Threads are not supported. Send the whole conversation."),
  container: unsupported("Containers are not supported."),
  mcp_servers: unsupported("MCP servers are not supported."),
});

export type MessagesRequest = z.output<typeof promptSchema> & Partial<z.output<typeof messagesSchema>>;
export type Block = z.output<typeof block>;
export type TextBlock = z.output<typeof text>;
export type CacheControl = z.output<typeof cache_control>;

export function parseMessagesInSteps(
  body: unknown,
  schema: z.ZodType<MessagesRequest> = messagesSchema,
): Steps<MessagesRequest> {
  return validateInSteps(body, schema, "messages", message);
}
