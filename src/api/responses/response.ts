// The response object and its stream events.
import type { Usage } from "../../billing/cost.js";
import type { Diagnostics, Explanation } from "../../billing/explain/explanation.js";
import type { Logprob } from "../output/logprobs.js";
import type { ParsedRequest } from "../request/request.js";
import type { CacheOptions, Ttl } from "../request/settings.js";
import type { Tool } from "../request/tools.js";
import type { Report } from "./generation.js";

export type ItemStatus = "in_progress" | "completed" | "incomplete";

export interface OutputTextPart {
  type: "output_text";
  text: string;
  annotations: never[];
  logprobs: Logprob[];
}

export interface SummaryPart {
  type: "summary_text";
  text: string;
}

interface MessageItem {
  id: string;
  type: "message";
  role: "assistant";
  status: ItemStatus;
  content: OutputTextPart[];
}

/** A reasoning model's thinking, in full. */
interface ReasoningItem {
  id: string;
  type: "reasoning";
  summary: SummaryPart[];
}

interface CallFields {
  id: string;
  status: ItemStatus;
  call_id: string;
  name: string;
  namespace?: string;
}

export interface FunctionCallItem extends CallFields {
  type: "function_call";
  /** JSON text. */
  arguments: string;
}

export interface CustomToolCallItem extends CallFields {
  type: "custom_tool_call";
  input: string;
}

interface ToolSearchFields {
  id: string;
  status: ItemStatus;
  execution: "server" | "client";
  /** Null when the server ran the search. */
  call_id: string | null;
}

export interface ToolSearchCallItem extends ToolSearchFields {
  type: "tool_search_call";
  arguments: unknown;
}

export interface ToolSearchOutputItem extends ToolSearchFields {
  type: "tool_search_output";
  tools: Tool[];
}

export interface CompactionItem {
  id: string;
  type: "compaction";
  encrypted_content: string;
}

export type OutputItem =
  | MessageItem
  | ReasoningItem
  | FunctionCallItem
  | CustomToolCallItem
  | ToolSearchCallItem
  | ToolSearchOutputItem
  | CompactionItem;

/** What really happened, beside `usage`, which is the bill. */
export interface ResponseReport extends Report {
  /** In a cluster, the node that answered, such as `node-2`. */
  node?: string;
  /** The types of the hosted tools that were offered. warmkv has none of them, so the model could not call them. */
  unavailable_tools?: string[];
  /** The one of `stop` that ended the answer. */
  stop_string?: string;
  /** Present if the call asked for it. */
  explanation?: Explanation;
}

/** What is known of the input once it is billed. */
export interface BilledInput {
  usage: Usage;
  explanation?: Explanation;
  diagnostics?: Diagnostics;
}

/** The request's fields that a response repeats. */
// prettier-ignore
export const ECHOED_FIELDS = [
  "instructions", "previous_response_id", "tools", "tool_choice", "parallel_tool_calls", "max_tool_calls", "text",
  "max_output_tokens", "temperature", "top_p", "presence_penalty", "frequency_penalty", "top_logprobs", "truncation",
  "background", "store", "service_tier", "metadata", "user", "safety_identifier", "prompt_cache_key",
  "prompt_cache_retention",
] as const;

export type Echoed = Pick<ParsedRequest, (typeof ECHOED_FIELDS)[number]>;

/** A response as the events before the last one show it. */
export interface ResponseSnapshot extends Echoed {
  id: string;
  object: "response";
  /** Whole seconds since the Unix epoch, by the runtime's clock. */
  created_at: number;
  completed_at: number | null;
  status: ItemStatus | "failed";
  model: string;
  output: OutputItem[];
  error: { code: string; message: string } | null;
  incomplete_details: { reason: "max_output_tokens" } | null;
  reasoning: Pick<ParsedRequest["reasoning"], "effort" | "summary"> & { context: "all_turns" | "current_turn" };
  /** Left out under interval profiles, which take no options. */
  prompt_cache_options?: { mode: CacheOptions["mode"]; ttl: Ttl; comparison_response_id?: string };
  usage: Usage | null;
}

/** A finished response. */
export interface Response extends ResponseSnapshot {
  status: "completed" | "incomplete";
  /** The text of all its messages. */
  output_text: string;
  usage: Usage;
  /** Present if the request named a `comparison_response_id`. */
  prompt_cache_diagnostics?: Diagnostics;
  warmkv: ResponseReport;
}

export interface CompactedResponse extends Pick<Response, "id" | "created_at" | "output" | "usage" | "warmkv"> {
  object: "response.compaction";
}

export interface DeletedResponse {
  id: string;
  object: "response.deleted";
  deleted: true;
}

export interface TokenCount {
  object: "response.input_tokens";
  input_tokens: number;
}

export interface InItem {
  item_id: string;
  output_index: number;
}

export type InContent = InItem & { content_index: number };
export type InSummary = InItem & { summary_index: number };

interface Failure {
  code: string;
  message: string;
  param: string | null;
}

/** An event before it has its place in the stream. */
type EventBody =
  | { type: "response.created"; response: ResponseSnapshot }
  | { type: "response.in_progress"; response: ResponseSnapshot }
  | ({ type: "warmkv.input_billed" } & BilledInput)
  | { type: "response.output_item.added"; output_index: number; item: OutputItem }
  | { type: "response.output_item.done"; output_index: number; item: OutputItem }
  | ({ type: "response.content_part.added"; part: OutputTextPart } & InContent)
  | ({ type: "response.output_text.delta"; delta: string; logprobs: Logprob[] } & InContent)
  | ({ type: "response.output_text.done"; text: string; logprobs: Logprob[] } & InContent)
  | ({ type: "response.content_part.done"; part: OutputTextPart } & InContent)
  | ({ type: "response.function_call_arguments.delta"; delta: string } & InItem)
  | ({ type: "response.function_call_arguments.done"; name: string; arguments: string } & InItem)
  | ({ type: "response.custom_tool_call_input.delta"; delta: string } & InItem)
  | ({ type: "response.custom_tool_call_input.done"; input: string } & InItem)
  | ({ type: "response.reasoning_summary_part.added"; part: SummaryPart } & InSummary)
  | ({ type: "response.reasoning_summary_text.delta"; delta: string } & InSummary)
  | ({ type: "response.reasoning_summary_text.done"; text: string } & InSummary)
  | ({ type: "response.reasoning_summary_part.done"; part: SummaryPart } & InSummary)
  | { type: "response.completed"; response: Response; warmkv: ResponseReport }
  | { type: "response.incomplete"; response: Response; warmkv: ResponseReport }
  | { type: "response.failed"; response: ResponseSnapshot }
  // OpenAI's SDK reads the flat fields, and Open Responses the nested ones.
  | ({ type: "error"; error: Failure & { type: string } } & Failure);

export type ResponseEvent = EventBody & { sequence_number: number };

export type Emit = (event: EventBody) => void;
