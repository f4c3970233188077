// The JSON of `warmkv.explanation` and `prompt_cache_diagnostics`.
import type { BoundaryLookup } from "../rules/rules.js";

/** Why one request was billed as it was. Positions count visible tokens, as `usage` does. */
export interface Explanation {
  hidden_tokens: number;
  input_tokens: number;
  /** The content parts, then the tokens that start the answer, so that they add up to `input_tokens`. */
  blocks: ExplainedPart[];
  boundaries: ExplainedBoundary[];
  /** The earlier request that was asked for, or else the most similar one under the same `prompt_cache_key`. */
  compared_with: ComparedRequest | null;
  /** Null if the request reused all that it could. */
  miss: Miss | null;
}

export interface ExplainedPart {
  path: string;
  /** The part has the tokens after `start`, up to and including `end`. */
  start: number;
  end: number;
  billed: { read: number; [written: `write_${string}`]: number; plain: number };
}

export interface ExplainedBoundary {
  position: number;
  /** The content part that it ends or, under an interval profile, falls in. */
  path: string;
  lookup: BoundaryLookup["lookup"];
  written: string | null;
  /** Milliseconds since the Unix epoch, if this request wrote or renewed its entry. */
  expires_at_ms: number | null;
}

export interface ComparedRequest {
  response_id: string;
  shared_tokens: number;
  /** The first setting or content part that differs. Null if one prompt only appends to the other. */
  first_difference: string | null;
}

/** The ways in which a prompt can stop being a continuation of an earlier one. */
export type PromptChange =
  | "model_changed"
  | "prompt_cache_key_changed"
  | "service_tier_changed"
  | "reasoning_effort_changed"
  | "verbosity_changed"
  | "parallel_tool_calls_changed"
  | "tools_changed"
  | "tools_reordered"
  | "tool_choice_changed"
  | "text_format_changed"
  | "context_compacted"
  | "message_extended"
  | "parts_changed"
  | "input_changed";

export type MissCause =
  | PromptChange
  | "first_request"
  | "no_breakpoint"
  | "below_minimum"
  | "expired"
  | "missing_breakpoint"
  | "later_developer_message"
  | "explicit_mode"
  | "not_looked_up"
  | "lifetime_upgraded";

/** Each cause in a few words, for a table or a legend. */
export const CAUSE_TITLES: Record<MissCause, string> = {
  first_request: "New prefix",
  no_breakpoint: "No breakpoint",
  below_minimum: "Too short",
  expired: "Expired",
  missing_breakpoint: "Shared text not marked",
  later_developer_message: "Later developer message",
  explicit_mode: "No marker there",
  not_looked_up: "Not looked up",
  lifetime_upgraded: "Longer lifetime",
  message_extended: "Message grew",
  parts_changed: "Divided differently",
  input_changed: "Text changed",
  context_compacted: "History compacted",
  model_changed: "Model changed",
  prompt_cache_key_changed: "Cache key changed",
  service_tier_changed: "Service tier changed",
  reasoning_effort_changed: "Effort changed",
  verbosity_changed: "Verbosity changed",
  parallel_tool_calls_changed: "Parallel calls changed",
  tool_choice_changed: "Tool choice changed",
  tools_reordered: "Tools reordered",
  tools_changed: "Tools changed",
  text_format_changed: "Format changed",
};

export interface Miss {
  cause: MissCause;
  /** The field or content part to look at. */
  path: string | null;
  /** What an earlier request shows could have been billed as a read, and was not. After a change, the most it can be. */
  lost_tokens: number;
  message: string;
  /** The fix in words. */
  cure: string;
  /** To be applied together, to this request and to those that follow it. Empty if nothing would help. */
  fix: FixStep[];
}

/** A step that the profile allows, and that the request has not taken already. */
export type FixStep =
  /** Put a marker on a content part. Without a `ttl` it has the request's. */
  | { action: "mark"; path: string; ttl?: string }
  /** Add a developer message of fixed text, at least `tokens` long, after what cannot be marked or padded, and mark it. */
  | { action: "mark_after"; path: string; tokens: number; ttl?: string }
  | { action: "unmark"; path: string }
  /** That of the marker at `path`, or else that of the request and of all its markers. A live entry may keep its own. */
  | { action: "set_lifetime"; path: string | null; ttl: string; after_expiry: boolean }
  /** Add fixed text at the end of a content part, or before all the input. */
  | { action: "pad"; path: string | null; tokens: number }
  /** Send this as the earlier request did. */
  | { action: "restore"; path: string }
  /** Send the text of this message past its first `characters` as a new message. A marker stays before the cut. */
  | { action: "split"; path: string; characters: number }
  /** Move what changes in this part to a new, unmarked part at the end of the prompt. */
  | { action: "move"; path: string }
  /** Change nothing, and send the prefix again within this time of its last use. */
  | { action: "resend"; within_ms: number };

export type MissReason = Exclude<
  PromptChange,
  "parallel_tool_calls_changed" | "tools_reordered" | "tool_choice_changed" | "message_extended" | "parts_changed"
>;

/** A response's `prompt_cache_diagnostics`. */
export type Diagnostics =
  | { type: "cache_hit" | "comparison_response_not_found" | "unavailable" }
  | { type: "cache_miss"; reason: MissReason; cache_missed_tokens: number; comparison_reusable_tokens: number };
