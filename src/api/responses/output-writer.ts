// Builds a response: its first snapshot, its output items with their events, and their ids.
import { randomUUID } from "node:crypto";
import type { Logprob } from "../output/logprobs.js";
import type { OutputDelta } from "../output/parser.js";
import { serviceTierOf } from "../render/renderer.js";
import { isToolCall } from "../request/items.js";
import type { Ttl } from "../request/settings.js";
import { splitName, type FunctionTool } from "../request/tools.js";
import type { Job } from "./generation.js";
import { ECHOED_FIELDS, type Echoed, type Emit, type ItemStatus, type OutputItem } from "./response.js";
import type { InContent, InItem, InSummary, OutputTextPart, ResponseSnapshot, SummaryPart } from "./response.js";

type WithoutId<Item> = Item extends OutputItem ? Omit<Item, "id"> : never;

/** The start of `{"input": "`, and then as much of the string as can be decoded: no half of an escape or of a pair. */
const INPUT_SO_FAR = /^([^:]*:\s*")((?:[^"\\]|\\[^u]|\\u(?!d[89ab]).{4}|\\u.{4}(?=[^\\]|\\[^u]|\\u.{4}))+)/i;

/** Gathers the deltas of an answer into output items, and announces each step as an event. */
export class OutputWriter {
  readonly items: OutputItem[] = [];
  private open?: OutputItem;
  private text = "";
  private logprobs: Logprob[] = [];
  /** Of a custom tool's arguments, all but the part of the string that has been written out. */
  private json = "";

  constructor(
    private readonly responseId: string,
    private readonly emit: Emit,
  ) {}

  /** `tools` are those that the model may call. */
  write(output: OutputDelta, tools: FunctionTool[]): void {
    switch (output.type) {
      case "text": {
        const { delta, logprobs = [] } = output;
        if (this.open?.type !== "message") this.beginMessage();
        this.text += delta;
        for (const each of logprobs) this.logprobs.push(each);
        return this.emit({ type: "response.output_text.delta", ...this.inContent, delta, logprobs });
      }
      case "reasoning":
        if (this.open?.type !== "reasoning") this.beginReasoning();
        this.text += output.delta;
        return this.emit({ type: "response.reasoning_summary_text.delta", ...this.inSummary, delta: output.delta });
      case "call":
        return this.beginCall(tools.find(({ name }) => name === output.name)!);
      case "arguments":
        if (this.open?.type === "custom_tool_call") return this.writeCustomInput(output.delta);
        this.text += output.delta;
        return this.emit({ type: "response.function_call_arguments.delta", ...this.inItem, delta: output.delta });
      case "call_end":
        return this.close("completed");
    }
  }

  /** Adds an item that is not streamed. */
  add(fields: WithoutId<OutputItem>): void {
    this.begin(fields);
    this.finish(this.open!);
  }

  /** Ends the answer. An empty one is still a message, as clients expect one. */
  end(status: ItemStatus): void {
    const hasAnswer = this.open || this.items.some((item) => item.type === "message" || isToolCall(item));
    if (!hasAnswer) this.beginMessage();
    this.close(status);
  }

  /** Ends the item that is being streamed, if there is one. */
  private close(status: ItemStatus): void {
    const { open, text, logprobs } = this;
    if (open?.type === "message") {
      this.emit({ type: "response.output_text.done", ...this.inContent, text, logprobs });
      this.emit({ type: "response.content_part.done", ...this.inContent, part: textPart(text, logprobs) });
      this.finish({ ...open, status, content: [textPart(text, logprobs)] });
    } else if (open?.type === "reasoning") {
      this.emit({ type: "response.reasoning_summary_text.done", ...this.inSummary, text });
      this.emit({ type: "response.reasoning_summary_part.done", ...this.inSummary, part: summaryPart(text) });
      this.finish({ ...open, summary: [summaryPart(text)] });
    } else if (open?.type === "custom_tool_call") {
      this.emit({ type: "response.custom_tool_call_input.done", ...this.inItem, input: text });
      this.finish({ ...open, status, input: text });
    } else if (open?.type === "function_call") {
      this.emit({ type: "response.function_call_arguments.done", ...this.inItem, name: open.name, arguments: text });
      this.finish({ ...open, status, arguments: text });
    }
  }

  private beginMessage(): void {
    this.begin({ type: "message", role: "assistant", status: "in_progress", content: [] });
    this.emit({ type: "response.content_part.added", ...this.inContent, part: textPart("", []) });
  }

  private beginReasoning(): void {
    this.begin({ type: "reasoning", summary: [] });
    this.emit({ type: "response.reasoning_summary_part.added", ...this.inSummary, part: summaryPart("") });
  }

  private beginCall({ name, isCustom }: FunctionTool): void {
    const fields = { status: "in_progress" as const, call_id: randomId("call"), ...splitName(name) };
    this.begin(
      isCustom
        ? { type: "custom_tool_call", ...fields, input: "" }
        : { type: "function_call", ...fields, arguments: "" },
    );
  }

  /** The model writes a custom tool's input as a JSON string, and the client gets it as plain text. */
  private writeCustomInput(json: string): void {
    this.json += json;
    const [matched, start, escaped] = INPUT_SO_FAR.exec(this.json) ?? [];
    if (!matched) return;
    this.json = start + this.json.slice(matched.length);
    const delta: string = JSON.parse(`"${escaped}"`);
    this.text += delta;
    this.emit({ type: "response.custom_tool_call_input.delta", ...this.inItem, delta });
  }

  private begin(fields: WithoutId<OutputItem>): void {
    this.close("completed");
    const index = this.items.length;
    const id = itemId(fields.type, { responseId: this.responseId, side: "output", index });
    this.open = { id, ...fields };
    this.emit({ type: "response.output_item.added", output_index: index, item: this.open });
  }

  private finish(item: OutputItem): void {
    this.emit({ type: "response.output_item.done", output_index: this.items.length, item });
    this.items.push(item);
    this.open = undefined;
    this.text = this.json = "";
    this.logprobs = [];
  }

  private get inItem(): InItem {
    return { item_id: this.open!.id, output_index: this.items.length };
  }

  private get inContent(): InContent {
    return { ...this.inItem, content_index: 0 };
  }

  private get inSummary(): InSummary {
    return { ...this.inItem, summary_index: 0 };
  }
}

function textPart(text: string, logprobs: Logprob[]): OutputTextPart {
  return { type: "output_text", text, annotations: [], logprobs };
}

function summaryPart(text: string): SummaryPart {
  return { type: "summary_text", text };
}

export function wholeSeconds(ms: number): number {
  return Math.floor(ms / 1000);
}

/** A response that has just begun: the request's settings, echoed with their defaults filled in. */
export function firstSnapshot(
  id: string,
  { request, profile, rules, organization }: Job,
  nowMs: number,
): ResponseSnapshot {
  const { mode, ttl } = rules as typeof rules & { ttl: Ttl };
  const { comparison_response_id } = request.prompt_cache_options ?? {};
  const { effort, summary, context } = request.reasoning;
  return {
    id,
    object: "response",
    created_at: wholeSeconds(nowMs),
    completed_at: null,
    status: "in_progress",
    model: request.model,
    output: [],
    error: null,
    incomplete_details: null,
    ...(Object.fromEntries(ECHOED_FIELDS.map((field) => [field, request[field]])) as Echoed),
    reasoning: { effort, summary, context: context === "current_turn" ? context : "all_turns" },
    store: request.store && !organization.zero_data_retention,
    service_tier: serviceTierOf(request),
    ...(profile.ruleSet.takesMarkers && {
      prompt_cache_options: { mode, ttl, ...(comparison_response_id && { comparison_response_id }) },
    }),
    usage: null,
  };
}

const PREFIXES: Record<string, string> = {
  message: "msg",
  reasoning: "rs",
  function_call: "fc",
  custom_tool_call: "ctc",
  compaction: "cmp",
};
const ITEM_ID = /^[a-z]+_([0-9a-f]{32})([io])(\d+)$/;

/** Where a stored item is. */
export interface ItemPlace {
  responseId: string;
  side: "input" | "output";
  index: number;
}

export function randomId(prefix: "resp" | "call"): string {
  return `${prefix}_${randomUUID().replaceAll("-", "")}`;
}

/** An item's id encodes its place, so a reference to it needs no index. */
export function itemId(type: string, { responseId, side, index }: ItemPlace): string {
  return `${PREFIXES[type] ?? "item"}_${responseId.slice("resp_".length)}${side[0]}${index}`;
}

/** Undefined for an id that a client made up. */
export function placeOf(id: string): ItemPlace | undefined {
  const match = ITEM_ID.exec(id);
  if (!match) return undefined;
  return { responseId: `resp_${match[1]}`, side: match[2] === "i" ? "input" : "output", index: Number(match[3]) };
}
