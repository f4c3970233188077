// Lays a request out as text: first as sections, which no chat format has touched, and then as turns.
import { STRIDE, type Steps } from "../../clock.js";
import type { Boundary, Span } from "../../core/prompt/prompt.js";
import type { ChatFormat, Role } from "../../models/chat-format.js";
import { imageKeyOf, initialDeveloperMessages, isMessage, isToolResult } from "../request/items.js";
import type { ConfigurationUpdate, InputImage, TextPart, Reasoning, ResolvedItem } from "../request/items.js";
import { activeSettings, type ResolvedRequest } from "../request/request.js";
import { DEFAULT_EFFORT, DEFAULT_VERBOSITY, type Effort, type TextFormat } from "../request/settings.js";
import { functionsOf, isDeferred, isHosted, nameOf, qualifiedName, TOOL_SEARCH, ToolSet } from "../request/tools.js";
import type { FunctionTool, Tool } from "../request/tools.js";
import type { ContentPart, LayoutRules } from "./rendered-prompt.js";
import { STYLES, type SectionKind } from "./section-styles.js";

export type PartSpan = Span & Omit<ContentPart, keyof Boundary> & { image?: InputImage };

/** The whole prompt as text. */
export interface Layout {
  hidden: Span;
  parts: PartSpan[];
  /** The first part after the tools and the initial developer messages. */
  firstMessage: PartSpan | undefined;
  /** Ends the last turn and starts the assistant's. */
  generationPrompt: Span;
}

/** A message, a tool call, a list of tools or the like. */
export interface Section {
  kind: SectionKind;
  /** Their text comes from the caller, so it never becomes a control token. */
  passages: Pick<PartSpan, "path" | "marker" | "text" | "image">[];
}

export function* layOut(
  request: ResolvedRequest,
  format: ChatFormat,
  canThink: boolean,
  rules: LayoutRules = {},
): Steps<Layout> {
  const { input, instructions } = request;
  const writer = new TurnWriter(format);
  const hidden = writer.hiddenText(hiddenLines(request, rules));
  for (const section of preambleSections(request)) writer.write(section);
  if (instructions) writer.write(textSection("developer", "instructions", instructions));

  const initialRun = initialDeveloperMessages(input).length;
  if (instructions && initialRun === 0) writer.endEligibleMessage(true);
  const dropsReasoning = rules.dropsEarlierReasoning || request.reasoning.context === "current_turn";
  const turnStart = dropsReasoning ? input.findLastIndex((item) => isMessage(item, "user")) : 0;
  const tools = new ToolSet(request.tools);
  let firstMessage = -1;
  for (const [index, item] of input.entries()) {
    if (index % STRIDE === 0) yield;
    if (index === initialRun) firstMessage = writer.parts.length;
    if (item.type === "reasoning" && index < turnStart) continue;
    for (const section of sectionsOf(item, index, tools)) writer.write(section);
    if (index === initialRun - 1) writer.endEligibleMessage(true);
    else if (isMessage(item, "user") || (isResult(item) && !isResult(input[index + 1])))
      writer.endEligibleMessage(false);
  }

  // A model that finds its reasoning already closed goes straight to the answer.
  const skipsReasoning = canThink && activeSettings(request).effort === "none";
  const { open, close } = STYLES.reasoning;
  const answer = skipsReasoning ? writer.nextTurn("assistant") + open + close : writer.nextTurn("answer");
  return {
    hidden: { frame: hidden, text: "" },
    parts: writer.parts,
    firstMessage: writer.parts[firstMessage],
    generationPrompt: { frame: answer, text: "" },
  };
}

function isResult(item: ResolvedItem | undefined): boolean {
  return item !== undefined && (isToolResult(item) || item.type === "tool_search_output");
}

/**
 * Frames sections as turns. A section's closing tokens are written only with what follows it. So a part ends
 * where its text ends, and a message is a prefix of the same message with one more part.
 */
class TurnWriter {
  readonly parts: PartSpan[] = [];
  private unclosed: SectionKind | undefined;
  private role: Role | "none" = "none";

  constructor(private readonly format: ChatFormat) {}

  /** What stands before every section: the start token, and a system turn if there are `lines` for one. */
  hiddenText(lines: string[]): string {
    const { bos, startTurn, endTurn } = this.format;
    if (lines.length === 0) return bos;
    this.role = "system";
    return bos + startTurn.none.system + lines.join("\n") + endTurn.system;
  }

  write({ kind, passages }: Section): void {
    // Clients send empty reasoning, or empty text beside a tool call, or leave it out. Either way it is no tokens.
    const isEmpty = STYLES[kind].role === "assistant" && passages.every(({ text, image }) => text === "" && !image);
    let frame = isEmpty ? "" : this.open(kind);
    for (const { path, marker, text, image } of passages) {
      const part = { frame, text, path, kind, marker, eligible: false, endsInitialDeveloperRun: false };
      this.parts.push(image ? withImage(part, image) : part);
      frame = STYLES[kind].between;
    }
  }

  endEligibleMessage(endsInitialDeveloperRun: boolean): void {
    const last = this.parts[this.parts.length - 1];
    last.eligible = true;
    last.endsInitialDeveloperRun = endsInitialDeveloperRun;
  }

  /** Ends the open turn, if there is one, and starts the next. */
  nextTurn(next: Role | "answer"): string {
    const style = this.unclosed && STYLES[this.unclosed];
    const ending = style ? style.close + this.format.endTurn[style.role] : "";
    return ending + this.format.startTurn[this.role][next];
  }

  private open(kind: SectionKind): string {
    const { role, continues, open } = STYLES[kind];
    const previous = this.unclosed;
    const transition =
      previous && previous in continues ? STYLES[previous].close + continues[previous] : this.nextTurn(role);
    this.role = role;
    this.unclosed = kind;
    return transition + open;
  }
}

/** The space that ends a header belongs to the word after it, so templates leave it out before an image. */
function withImage(part: PartSpan, image: InputImage): PartSpan {
  return { ...part, frame: part.frame.replace(/ $/, ""), image, imageKey: imageKeyOf(image) };
}

/** What the model is told of the settings that differ from their defaults. */
function hiddenLines({ reasoning, text, parallel_tool_calls }: ResolvedRequest, rules: LayoutRules): string[] {
  const lines: string[] = [];
  if (reasoning.effort !== DEFAULT_EFFORT) lines.push(effortLine(reasoning.effort));
  if (text.verbosity !== DEFAULT_VERBOSITY) lines.push(`Verbosity: ${text.verbosity}.`);
  if (!parallel_tool_calls && !rules.settingsKeyMessages) lines.push("Call at most one function at a time.");
  return lines;
}

/** What stands before the instructions: the tools, then the output schema. */
export function preambleSections({ tools, text }: ResolvedRequest): Section[] {
  const schema = text.format.type === "text" ? [] : [formatSection("text.format", text.format)];
  return [...toolSections("tools", tools), ...schema];
}

/** The sections of each item. They depend only on it and on earlier items, so rendering is append-only. */
export function itemSections(items: ResolvedItem[], declared: Tool[]): Section[][] {
  const tools = new ToolSet(declared);
  return items.map((item, index) => sectionsOf(item, index, tools));
}

function sectionsOf(item: ResolvedItem, index: number, tools: ToolSet): Section[] {
  const path = `input[${index}]`;
  const addedTools = tools.apply(item, index);
  switch (item.type) {
    case "message":
      return [contentSection(item.role, `${path}.content`, item.content)];
    case "function_call":
      return [{ kind: "call", passages: [passageOf(item, path, callText(qualifiedName(item), item.arguments))] }];
    case "custom_tool_call":
      return [textSection("call", path, callText(qualifiedName(item), `{"input": ${JSON.stringify(item.input)}}`))];
    case "function_call_output":
    case "custom_tool_call_output":
      return [contentSection("result", `${path}.output`, item.output)];
    case "reasoning":
      return [textSection("reasoning", path, reasoningText(item))];
    case "tool_search_call":
      return [textSection("call", path, callText(TOOL_SEARCH, JSON.stringify(item.arguments ?? {})))];
    case "tool_search_output":
      return [textSection("result", path, JSON.stringify(addedTools.map((tool) => shownTool(tool))))];
    case "additional_tools":
      return toolSections(`${path}.tools`, addedTools);
    case "configuration_update":
      return updateSections(item, path, addedTools);
    case "compaction":
      return [textSection("summary", path, item.summary)];
  }
}

function textSection(kind: SectionKind, path: string, text: string): Section {
  return { kind, passages: [{ path, text }] };
}

function contentSection(kind: SectionKind, path: string, content: TextPart[]): Section {
  if (content.length === 0) return textSection(kind, path, "");
  return { kind, passages: content.map((part, index) => passageOf(part, `${path}[${index}]`, part.text)) };
}

function passageOf(source: TextPart | Tool | ResolvedItem, path: string, text: string): Section["passages"][number] {
  const marker = "prompt_cache_breakpoint" in source && source.prompt_cache_breakpoint;
  const passage = source.type === "input_image" ? { path, text, image: source as InputImage } : { path, text };
  return marker ? { ...passage, marker: marker.ttl ? { ttl: marker.ttl } : {} } : passage;
}

/** Some clients replay the summary alone and some the content too, so the summary wins. */
function reasoningText({ summary, content }: Reasoning): string {
  const parts = summary.length > 0 ? summary : (content ?? []);
  return parts.map((part) => part.text).join("\n\n");
}

function toolSections(path: string, tools: Tool[]): Section[] {
  const passages = tools.flatMap((tool, index) =>
    isDeferred(tool) ? [] : [passageOf(tool, `${path}[${index}]`, toolText(tool))],
  );
  return passages.length > 0 ? [{ kind: "tools", passages }] : [];
}

/** All that the model sees of a tool. A namespace shows its deferred members only once a search has found them. */
export function toolText(tool: Tool): string {
  return JSON.stringify(shownTool(tool, (member) => !isDeferred(member)));
}

function shownTool(tool: Tool, isLoaded: (member: FunctionTool) => boolean = () => true): object {
  if (isHosted(tool)) return { ...tool, available: false };
  const functions = functionsOf(tool);
  if (tool.type !== "namespace") return shownFunction(functions[0]);
  const { type, name, description } = tool;
  return { type, name, description: description || undefined, tools: functions.filter(isLoaded).map(shownFunction) };
}

/** Null and absent fields read the same. */
function shownFunction({ name, description, parameters, output_schema }: FunctionTool): object {
  const optional = { parameters: parameters ?? undefined, returns: output_schema ?? undefined };
  return { type: "function", function: { name, description: description || undefined, ...optional } };
}

/** What stands between the `TOOL_CALL` tags, on a line of its own. */
export function callText(name: string, argumentsJson: string): string {
  return `{"name": ${JSON.stringify(name)}, "arguments": ${argumentsJson}}`;
}

export function formatText(format: TextFormat): string {
  if (format.type === "text") return "Answer in plain text.";
  if (format.type === "json_object") return "Answer with a JSON object.";
  const purpose = format.description ? `${format.description}\n` : "";
  return `Answer with JSON that fits the schema "${format.name}".\n${purpose}${JSON.stringify(format.schema)}`;
}

function formatSection(path: string, format: TextFormat): Section {
  return textSection("developer", path, formatText(format));
}

function effortLine(effort: Effort): string {
  return `Reasoning effort: ${effort}.`;
}

function updateSections({ reasoning, text, tools }: ConfigurationUpdate, path: string, addedTools: Tool[]): Section[] {
  const lines: string[] = [];
  if (reasoning?.effort) lines.push(effortLine(reasoning.effort));
  if (text) lines.push(formatText(text.format));
  if (tools?.replace) lines.push("No function defined so far can be called any more.");
  if (tools?.remove?.length) lines.push(`These can no longer be called: ${tools.remove.map(nameOf).join(", ")}.`);
  const notice = lines.length > 0 ? [textSection("developer", path, lines.join("\n"))] : [];
  return [...notice, ...toolSections(`${path}.tools.${tools?.replace ? "replace" : "add"}`, addedTools)];
}
