// The items of `input`, each brought to one form.
import { z } from "zod";
import { breakpoint, effort, textFormat } from "./settings.js";
import { execution, toolList, toolUpdate } from "./tools.js";
import { allowedValues, nonEmpty, openObject, withDefault } from "./validate.js";

const id = z.string().nullish();
const status = z.enum(["in_progress", "completed", "incomplete"]).nullish();
const caller = z.strictObject({ type: z.literal("direct") }).nullish();

const inputText = openObject({
  type: z.literal("input_text"),
  text: z.string(),
  prompt_cache_breakpoint: breakpoint.nullish(),
});

export const imageDetail = withDefault(z.enum(["auto", "low", "high", "original"]), "auto");

/** A link or a `file_id` passes here, so that a model which takes no image at all can say that first. */
const inputImage = openObject({
  type: z.literal("input_image"),
  image_url: z.string().nullish(),
  file_id: z.string().nullish(),
  detail: imageDetail,
  prompt_cache_breakpoint: breakpoint.nullish(),
}).transform(({ type, image_url, detail, prompt_cache_breakpoint }): InputImage => {
  return { type, text: "", image_url: image_url ?? "", detail, prompt_cache_breakpoint };
});

const outputText = openObject({
  type: z.literal("output_text"),
  text: z.string(),
  annotations: z.array(z.unknown()).nullish(),
  logprobs: z.array(z.unknown()).nullish(),
});

const refusal = openObject({ type: z.literal("refusal"), refusal: z.string() }).transform((part): OutputText => ({
  type: "output_text",
  text: part.refusal,
}));

export const unknownPart = {
  error(issue: z.core.$ZodRawIssue): string | undefined {
    if (!Array.isArray(issue.options) || !(issue.input as { type?: unknown }).type) return undefined;
    return `Audio, video and files are not supported. ${allowedValues(issue.options)}`;
  },
};

const messagePart = z.discriminatedUnion("type", [inputText, inputImage, outputText, refusal], unknownPart);
const resultPart = z.discriminatedUnion("type", [inputText, inputImage], unknownPart);

const message = openObject({
  type: z.literal("message").optional(),
  role: z.enum(["user", "assistant", "developer", "system"]),
  content: z.union([z.string(), z.array(messagePart)]),
  id,
  status,
  phase: z.enum(["commentary", "final_answer"]).nullish(),
}).transform(({ role, content, ...rest }): Message => {
  const type = role === "assistant" ? "output_text" : "input_text";
  return {
    ...rest,
    type: "message",
    role: role === "system" ? "developer" : role,
    content: typeof content === "string" ? [{ type, text: content }] : content,
  };
});

const commonFields = { id, status, caller, namespace: z.string().nullish() };
const callFields = {
  call_id: nonEmpty,
  name: nonEmpty,
  ...commonFields,
  async: z.literal(false).nullish(),
  async_: z.literal(false).nullish(), // as the Python SDK's `model_dump()` writes it
};
const functionCall = openObject({
  type: z.literal("function_call"),
  ...callFields,
  arguments: z.string(),
  prompt_cache_breakpoint: breakpoint.nullish(),
});
const customToolCall = openObject({ type: z.literal("custom_tool_call"), ...callFields, input: z.string() });

const toolResult = openObject({
  type: z.enum(["function_call_output", "custom_tool_call_output"]),
  call_id: nonEmpty.nullish(),
  output: z
    .union([z.string(), z.array(resultPart)])
    .transform((output): InputPart[] => (typeof output === "string" ? [{ type: "input_text", text: output }] : output)),
  name: z.string().nullish(),
  ...commonFields,
});

const reasoning = openObject({
  type: z.literal("reasoning"),
  summary: withDefault(z.array(openObject({ type: z.literal("summary_text"), text: z.string() })), []),
  content: z.array(openObject({ type: z.literal("reasoning_text"), text: z.string() })).nullish(),
  encrypted_content: z.string().nullish(),
  id,
  status,
});

const configurationUpdate = z.strictObject({
  type: z.literal("configuration_update"),
  reasoning: z.strictObject({ effort: effort.nullish() }).nullish(),
  text: z.strictObject({ format: textFormat }).nullish(),
  tools: toolUpdate.nullish(),
  id,
});

const additionalTools = openObject({
  type: z.literal("additional_tools"),
  role: z.literal("developer"),
  tools: toolList,
  id,
});

const searchFields = { execution, call_id: id, id, status };
const toolSearchCall = openObject({ type: z.literal("tool_search_call"), arguments: z.unknown(), ...searchFields });
const toolSearchOutput = openObject({ type: z.literal("tool_search_output"), tools: toolList, ...searchFields });

const compaction = openObject({ type: z.literal("compaction"), encrypted_content: z.string(), id });
const compactionTrigger = openObject({ type: z.literal("compaction_trigger"), id });
const itemReference = openObject({ type: z.literal("item_reference"), id: z.string() });

const untypedReference = z
  .strictObject({ type: z.null().optional(), id: z.string() })
  .transform((reference): ItemReference => ({ type: "item_reference", id: reference.id }));

export const inputItem = z.union([
  z.discriminatedUnion("type", [
    message,
    functionCall,
    customToolCall,
    toolResult,
    reasoning,
    configurationUpdate,
    additionalTools,
    toolSearchCall,
    toolSearchOutput,
    compaction,
    compactionTrigger,
    itemReference,
  ]),
  untypedReference,
]);

export type InputText = z.output<typeof inputText>;
type OutputText = z.output<typeof outputText>;
type InputPart = InputText | InputImage;
export type TextPart = InputPart | OutputText;

export interface InputImage {
  type: "input_image";
  /** Empty, so that an image adds nothing where the text of parts is read. */
  text: string;
  /** Null in a compaction item, which keeps only `file`. */
  image_url: string | null;
  detail: z.output<typeof imageDetail>;
  prompt_cache_breakpoint?: InputText["prompt_cache_breakpoint"];
  /** Set when the prompt is rendered. A caller cannot set it. */
  file?: ImageFile;
}

/** All that a prompt's hashes and tokens need of an image: the SHA-256 of its file, and its size once upright. */
export interface ImageFile {
  digest: string;
  width: number;
  height: number;
}

export interface LocatedImage {
  image: InputImage;
  path: string;
}

export interface Message {
  type: "message";
  role: "user" | "assistant" | "developer";
  content: TextPart[];
  id?: string | null;
  status?: z.output<typeof status>;
  phase?: "commentary" | "final_answer" | null;
}

export type Reasoning = z.output<typeof reasoning>;
export type ToolCall = z.output<typeof functionCall | typeof customToolCall>;
export type ConfigurationUpdate = z.output<typeof configurationUpdate>;
type Compaction = z.output<typeof compaction>;
type CompactionTrigger = z.output<typeof compactionTrigger>;
export type ItemReference = z.output<typeof itemReference>;
export type InputItem = z.output<typeof inputItem>;

interface OpenedCompaction {
  type: "compaction";
  summary: string;
}

/** An item that can be rendered as it stands, with nothing left to fetch, open or run. */
export type ResolvedItem = Exclude<InputItem, ItemReference | Compaction | CompactionTrigger> | OpenedCompaction;

/** The index in `input` of the item that a content part came from, or -1. */
export function itemIndexOf(path: string): number {
  return Number(/^input\[(\d+)\]/.exec(path)?.[1] ?? -1);
}

export function isMessage(item: ResolvedItem | undefined, role: Message["role"]): item is Message {
  return item?.type === "message" && item.role === role;
}

/** An image stands in it by its digest, so that two messages with other images differ. */
export function textOf({ content }: Message): string {
  return content.map((part) => (part.type === "input_image" ? imageKeyOf(part) : part.text)).join("");
}

export function isToolCall(item: { type: string }): item is ToolCall {
  return item.type === "function_call" || item.type === "custom_tool_call";
}

export function isToolResult(item: { type: string }): item is z.output<typeof toolResult> {
  return item.type === "function_call_output" || item.type === "custom_tool_call_output";
}

/** The content parts of a message or a tool result. */
export function contentPartsOf(item: ResolvedItem): TextPart[] {
  if (item.type === "message") return item.content;
  return isToolResult(item) ? item.output : [];
}

export function withContentParts(item: ResolvedItem, parts: TextPart[]): ResolvedItem {
  if (item.type === "message") return { ...item, content: parts };
  return isToolResult(item) ? { ...item, output: parts.filter((part) => part.type !== "output_text") } : item;
}

/** What identifies an image in a prompt. Its `file` must have been set. */
export function imageKeyOf({ file, detail }: InputImage): string {
  return `${file?.digest} ${detail}`;
}

export function imagesIn(items: ResolvedItem[]): LocatedImage[] {
  const images: LocatedImage[] = [];
  items.forEach((item, index) => {
    const field = item.type === "message" ? "content" : "output";
    contentPartsOf(item).forEach((image, at) => {
      if (image.type === "input_image") images.push({ image, path: `input[${index}].${field}[${at}]` });
    });
  });
  return images;
}

/** Its images can still be found in the cache, but not be decoded again. */
export function withoutImageFiles(item: ResolvedItem): ResolvedItem {
  if (imagesIn([item]).length === 0) return item;
  const parts = contentPartsOf(item).map((part) => (part.type === "input_image" ? { ...part, image_url: null } : part));
  return withContentParts(item, parts);
}

/** The developer messages with which a conversation starts. */
export function initialDeveloperMessages(items: ResolvedItem[]): ResolvedItem[] {
  const end = items.findIndex((item) => !isMessage(item, "developer"));
  return end === -1 ? items : items.slice(0, end);
}
