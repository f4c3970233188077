// Translates a response and its events to Anthropic's message and stream events.
import type { Usage } from "../../billing/cost.js";
import { OverloadedError, WarmkvError } from "../../errors.js";
import type { BilledInput, OutputItem, Response, ResponseEvent, ResponseSnapshot } from "../responses/response.js";
import type { MessagesRequest } from "./schema.js";

/** Restates a path or a sentence about the translated request. */
type Restate = (text: string) => string;

export function messageOf(request: MessagesRequest, response: Response, restate: Restate): object {
  const { output, usage, prompt_cache_diagnostics: diagnostics, warmkv } = response;
  return {
    ...startOf(response, { usage, diagnostics, explanation: warmkv.explanation }, restate),
    content: output.flatMap((item) => (item.type === "message" && !item.content[0].text ? [] : blockOf(item))),
    ...endOf(request, response),
    warmkv: reportOf(response, restate),
  };
}

function startOf({ id, model }: ResponseSnapshot, billed: BilledInput, restate: Restate): object {
  const reason = missReasonOf(billed, restate);
  return {
    id: id.replace("resp_", "msg_"),
    type: "message",
    role: "assistant",
    model,
    content: [],
    stop_reason: null,
    stop_sequence: null,
    stop_details: null,
    container: null,
    diagnostics: reason ? { cache_miss_reason: reason } : null,
    usage: usageOf(billed.usage),
  };
}

function endOf({ max_tokens }: MessagesRequest, { status, output, usage, warmkv }: Response): object {
  const reasons = {
    max_tokens: max_tokens === 0 || (status === "incomplete" && usage.output_tokens === max_tokens),
    model_context_window_exceeded: status === "incomplete",
    tool_use: output.some(({ type }) => type === "function_call"),
    stop_sequence: warmkv.stop_string !== undefined,
  };
  const [stop_reason = "end_turn"] = Object.entries(reasons).find(([, applies]) => applies) ?? [];
  return { stop_reason, stop_sequence: warmkv.stop_string ?? null, stop_details: null, container: null };
}

function usageOf({ input_tokens, input_tokens_details: details, output_tokens, output_tokens_details }: Usage): object {
  const { cached_tokens: read, cache_write_tokens: written, cache_write_tokens_details: byLifetime } = details;
  return {
    input_tokens: input_tokens - read - written,
    cache_read_input_tokens: read,
    cache_creation_input_tokens: written,
    cache_creation: {
      ephemeral_5m_input_tokens: byLifetime!.ttl_5m_tokens,
      ephemeral_1h_input_tokens: byLifetime!.ttl_1h_tokens,
    },
    output_tokens,
    output_tokens_details: { thinking_tokens: output_tokens_details.reasoning_tokens },
    server_tool_use: null,
    service_tier: "standard",
    inference_geo: null,
    speed: null,
  };
}

const CHANGED_FIELDS: Record<string, string> = {
  model: "model_changed",
  speed: "model_changed",
  tools: "tools_changed",
  system: "system_changed",
  messages: "messages_changed",
};

/** Undefined if the request did not diverge from the earlier one, even if that one's entries have expired. */
function missReasonOf({ diagnostics, explanation }: BilledInput, restate: Restate): object | undefined {
  if (diagnostics?.type === "comparison_response_not_found") return { type: "previous_message_not_found" };
  if (diagnostics?.type !== "cache_miss") return undefined;
  const type = CHANGED_FIELDS[restate(explanation!.compared_with!.first_difference!).split("[")[0]];
  return type ? { type, cache_missed_input_tokens: diagnostics.cache_missed_tokens } : { type: "unavailable" };
}

/** An explanation holds none of the caller's text, so every string in it can be restated. */
function reportOf({ warmkv }: Response, restate: Restate): object {
  if (!warmkv.explanation) return warmkv;
  const explanation = JSON.parse(JSON.stringify(warmkv.explanation), (key, value) =>
    typeof value === "string" && key !== "cause" ? restate(value).replace("resp_", "msg_") : value,
  );
  return { ...warmkv, explanation };
}

/** A Messages request has no custom tool, tool search or compaction, so its items are of three types. */
function blockOf(item: OutputItem): object {
  if (item.type === "reasoning") return { type: "thinking", thinking: item.summary[0]?.text ?? "", signature: "" };
  if (item.type === "message") return { type: "text", text: item.content[0]?.text ?? "", citations: null };
  const { call_id: id, name, status, arguments: json } = item as OutputItem & { type: "function_call" };
  // Arguments that were cut off are not JSON.
  return {
    type: "tool_use",
    id,
    name,
    input: status === "completed" ? JSON.parse(json) : {},
    caller: { type: "direct" },
  };
}

const DELTAS = {
  "response.output_text.delta": ["text_delta", "text"],
  "response.reasoning_summary_text.delta": ["thinking_delta", "thinking"],
  "response.function_call_arguments.delta": ["input_json_delta", "partial_json"],
};

export async function* eventsOf(
  request: MessagesRequest,
  events: AsyncIterable<ResponseEvent>,
  restate: Restate,
): AsyncGenerator<{ type: string; [field: string]: unknown }, void, void> {
  let snapshot!: ResponseSnapshot;
  // `message_start` has the input's bill, which is settled just after the first token. That token waits for it.
  let isStarted = false;
  const pending: { type: string; [field: string]: unknown }[] = [];
  // A block starts with its first delta, since the API refuses an empty text block that a client sends back.
  let unstarted: OutputItem | undefined;

  for await (const event of events) {
    switch (event.type) {
      case "response.created":
        snapshot = event.response;
        break;
      case "warmkv.input_billed":
        pending.unshift({ type: "message_start", message: startOf(snapshot, event, restate) });
        isStarted = true;
        break;
      case "response.output_item.added":
        unstarted = event.item;
        break;
      case "response.output_text.delta":
      case "response.reasoning_summary_text.delta":
      case "response.function_call_arguments.delta": {
        const { output_index: index, delta } = event;
        const [type, field] = DELTAS[event.type];
        if (unstarted) pending.push({ type: "content_block_start", index, content_block: blockOf(unstarted) });
        pending.push({ type: "content_block_delta", index, delta: { type, [field]: delta } });
        unstarted = undefined;
        break;
      }
      case "response.output_item.done":
        if (!unstarted) pending.push({ type: "content_block_stop", index: event.output_index });
        break;
      case "response.completed":
      case "response.incomplete": {
        const { response } = event;
        const ending = { delta: endOf(request, response), usage: usageOf(response.usage) };
        pending.push(
          { type: "message_delta", ...ending, warmkv: reportOf(response, restate) },
          { type: "message_stop" },
        );
        break;
      }
      case "error":
        throw new (event.error.type === "service_unavailable_error" ? OverloadedError : WarmkvError)(event.message);
    }
    if (isStarted) yield* pending.splice(0);
  }
}
