// The settings for reasoning, text format and caching.
import { z } from "zod";
import { identifier, jsonObject, orNull, withDefault } from "./validate.js";

export const effort = z.enum(["none", "minimal", "low", "medium", "high", "xhigh", "max"]);
export const verbosity = z.enum(["low", "medium", "high"]);
const summary = z.enum(["auto", "concise", "detailed"]);
export type Ttl = "30m" | "12h" | "5m" | "1h";
/** The model's rules check it, since they know which lifetimes it has. */
const ttl = z.string() as z.ZodType<Ttl, Ttl>;
export const retention = z.enum(["in_memory", "24h"]);

export const DEFAULT_EFFORT = "medium";
export const DEFAULT_VERBOSITY = "medium";

export const reasoning = z.strictObject({
  effort: withDefault(effort, DEFAULT_EFFORT),
  /** The most tokens of reasoning. With 0 there is none, whatever the effort. */
  budget_tokens: z.int().nonnegative().nullish(),
  summary: orNull(summary),
  generate_summary: summary.nullish(),
  context: z.enum(["auto", "all_turns", "current_turn"]).nullish(),
  mode: z.literal("standard").nullish(),
});

export const textFormat = z.discriminatedUnion("type", [
  z.strictObject({ type: z.literal("text") }),
  z.strictObject({ type: z.literal("json_object") }),
  z.strictObject({
    type: z.literal("json_schema"),
    name: identifier,
    description: orNull(z.string()),
    schema: jsonObject,
    strict: withDefault(z.boolean(), false),
  }),
]);

export const text = z.strictObject({
  format: withDefault(textFormat, { type: "text" }),
  verbosity: withDefault(verbosity, DEFAULT_VERBOSITY),
});

export const cacheOptions = z.strictObject({
  mode: withDefault(z.enum(["implicit", "explicit"]), "implicit"),
  ttl: ttl.nullish(),
  prewarm: withDefault(z.boolean(), false),
  comparison_response_id: orNull(z.string()),
});

/** With no `ttl` of its own, a breakpoint takes that of whichever request it is sent in. */
export const breakpoint = z.strictObject({ mode: z.literal("explicit"), ttl: ttl.nullish() });

export type Effort = z.output<typeof effort>;
export type Verbosity = z.output<typeof verbosity>;
export type TextFormat = z.output<typeof textFormat>;
export type CacheOptions = z.output<typeof cacheOptions>;
/** The values of `prompt_cache_retention`. */
export type Retention = z.output<typeof retention>;
