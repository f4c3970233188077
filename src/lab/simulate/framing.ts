// Frames a logged prompt as its vendor does, so that it has about as many tokens as were billed.
import type { SectionKind } from "../../api/render/section-styles.js";
import { toolText, type Layout } from "../../api/render/layout.js";
import { isMessage, isToolCall, isToolResult, itemIndexOf } from "../../api/request/items.js";
import { activeTools, type ResolvedRequest } from "../../api/request/request.js";
import type { Profile } from "../../billing/profiles.js";
import { isFields, type Fields } from "../traces/fields.js";
import { standIn } from "../traces/opaque.js";
import type { TextRequest } from "../traces/trace.js";

/** The tokens that a vendor adds. Neither publishes them: these come from billed usage, by `bench/recorded.ts`. */
interface Overheads {
  /** After the last message. */
  answer: number;
  /** Before the list of tools, and before one that comes later. */
  tools: number;
  laterTools: number;
  /** The first developer message after the tools. */
  instructions: number;
  call: number;
  /** A further call in the same turn. */
  parallelCall: number;
  result: number;
}

const MESSAGE = 4;
/** The instructions for a tool search that the server runs, while a tool is left to find. */
const TOOL_SEARCH = 380;

const GPT_5: Overheads = {
  answer: 3,
  tools: 16,
  laterTools: 96,
  instructions: 4,
  call: 13,
  parallelCall: 13,
  result: 12,
};
const GPT_5_CHAT: Overheads = { ...GPT_5, tools: 97, call: 9, parallelCall: 9, result: 9 };
const GPT_4: Overheads = { ...GPT_5, answer: 4, tools: 10, call: 7, parallelCall: 20, result: 7 };
const GPT_4_CHAT: Overheads = { ...GPT_4, tools: 16, instructions: 0, result: 5 };
const CLAUDE: Overheads = { ...GPT_5, answer: 4, tools: 500, call: 30, parallelCall: 20, result: 20 };

function overheadsOf({ api }: TextRequest, { name, listing, ruleSet }: Profile): Overheads {
  if (ruleSet.vendor === "Anthropic") return CLAUDE;
  if (/gpt-[34]/.test(listing?.id ?? name)) return api === "chat" ? GPT_4_CHAT : GPT_4;
  return api === "chat" ? GPT_5_CHAT : GPT_5;
}

/** Rewrites the frames and texts of a layout. */
export function frameAsVendor(layout: Layout, source: TextRequest, profile: Profile): void {
  const { request } = source;
  const overheads = overheadsOf(source, profile);
  const isOpenAi = overheads !== CLAUDE;
  const { search, deferred } = activeTools(request);
  const serverSearch = search?.execution === "server" ? toolText(search) : undefined;
  const toolOf = (text: string): string => (text === serverSearch ? "search" : declarationOf(JSON.parse(text)));
  const calls = new Map(request.input.filter(isToolCall).map((call) => [call.call_id, call.name]));
  const lastQuestion = request.input.findLastIndex((item) => isMessage(item, "user"));
  let previous: SectionKind | undefined;

  for (const part of layout.parts) {
    const index = itemIndexOf(part.path);
    const item = request.input[index];
    let tokens = part.frame ? MESSAGE : 0;
    if (part.kind === "tools") {
      tokens = previous === "tools" ? 0 : item ? overheads.laterTools : overheads.tools;
      if (isOpenAi) part.text = toolOf(part.text);
    } else if (part.path === "text.format") {
      [tokens, part.text] = schemaOf(request);
    } else if (part.kind === "developer" && previous === "tools" && part.frame) {
      tokens = overheads.instructions;
    } else if (part.kind === "call") {
      tokens = previous === "call" ? overheads.parallelCall : overheads.call;
      if (isToolCall(item)) part.text = item.name + (item.type === "function_call" ? item.arguments : item.input);
    } else if (item?.type === "tool_search_output") {
      [tokens, part.text] = [overheads.laterTools, JSON.parse(part.text).map(declarationOf).join("")];
    } else if (part.kind === "result" && part.frame && isToolResult(item)) {
      // A result names the function that gave it.
      [tokens, part.text] = [overheads.result, `${calls.get(item.call_id!) ?? ""}\n${part.text}`];
    } else if (item?.type === "reasoning" && (item.encrypted_content || item.id?.startsWith("rs_"))) {
      // The model reads the encrypted reasoning and not its summary, and by default only that of the current turn.
      const isKept = index > lastQuestion || request.reasoning.context === "all_turns";
      [tokens, part.text] = isKept ? [MESSAGE, standIn(item.id ?? item.encrypted_content)] : [0, ""];
    } else if (part.kind === "summary") {
      part.text = standIn(part.text);
    }
    // A message's last token is counted with what follows it, so the first has one fewer.
    part.frame = frameOf(previous ? tokens : tokens - 1, part.kind!);
    if (part.path !== "text.format" && (part.frame || part.text)) previous = part.kind;
  }

  // These stand at the end, since loading the last tool does not lose the prefix.
  const isSearching = serverSearch !== undefined && deferred.length > 0;
  layout.generationPrompt.frame = frameOf(overheads.answer + (isSearching ? TOOL_SEARCH : 0), "assistant");
}

/** That many tokens, of which the label is one. Only the number matters, and that different roles differ. */
function frameOf(tokens: number, label: string): string {
  return tokens > 1 ? `<|im_start|>${label}${"<|im_end|>".repeat(tokens - 2)}` : "";
}

function schemaOf({ text: { format } }: ResolvedRequest): [tokens: number, text: string] {
  if (format.type !== "json_schema") return [0, "json"];
  const { required: _, additionalProperties: __, ...shown } = format.schema;
  return [9, `${format.name}\n\n${commentOf(format.description)}${JSON.stringify(shown)}`];
}

/** A tool in TypeScript, as OpenAI's open `harmony` format describes it. `tool` is as the layout shows it. */
function declarationOf(tool: Fields): string {
  if (Array.isArray(tool.tools)) {
    return `${commentOf(tool.description)}namespace ${tool.name} {\n\n${tool.tools.map(declarationOf).join("")}}\n\n`;
  }
  if (!isFields(tool.function)) return standIn(tool);
  const { name, description, parameters } = tool.function;
  const schema = isFields(parameters) ? parameters : {};
  const hasFields = isFields(schema.properties) && Object.keys(schema.properties).length > 0;
  const argument = hasFields ? `_: ${commentOf(schema.description)}${typeOf(schema, schema, new Set())}` : "";
  return `${commentOf(description)}type ${name} = (${argument}) => any;\n\n`;
}

function commentOf(description: unknown): string {
  return description ? `// ${description}\n` : "";
}

/** A definition is written out where it is first used, so the text grows no faster than the schema. */
function typeOf(schema: unknown, root: Fields, written: Set<string>): string {
  if (!isFields(schema)) return "any";
  const { $ref, type, properties, required } = schema;
  const of = (inner: unknown): string => typeOf(inner, root, written);
  if (typeof $ref === "string") {
    if (written.has($ref) || written.size >= MAX_DEFINITIONS) return "object";
    written.add($ref);
    return of(
      $ref
        .split("/")
        .slice(1)
        .reduce<unknown>((outer, key) => (isFields(outer) ? outer[key] : undefined), root),
    );
  }
  const [values, choices] = [
    schema.enum ?? ("const" in schema && [schema.const]),
    schema.anyOf ?? schema.oneOf ?? schema.allOf,
  ];
  if (Array.isArray(values)) return values.map((value) => JSON.stringify(value)).join(" | ");
  if (Array.isArray(choices)) return choices.map(of).join(" | ");
  const others = [type ?? []]
    .flat()
    .filter((name) => name === "null")
    .map(() => " | null")
    .join("");
  if (schema.items) return `${of(schema.items)}[]${others}`;
  if (!isFields(properties)) return [type ?? "any"].flat().join(" | ").replace("integer", "number");
  const needed = new Set(Array.isArray(required) ? required : []);
  const fields = Object.entries(properties).map(([name, field]) => {
    const { description, default: byDefault }: Fields = isFields(field) ? field : {};
    const note = byDefault === undefined ? "" : ` // default: ${JSON.stringify(byDefault)}`;
    return `${commentOf(description)}${name}${needed.has(name) ? "" : "?"}: ${of(field)},${note}\n`;
  });
  const lines = fields.join("");
  // Fields with no comments share one line.
  return (lines.includes("//") ? `{\n${lines}}` : `{ ${lines.slice(0, -2).replaceAll("\n", " ")} }`) + others;
}

/** Bounds the depth of a chain of references. */
const MAX_DEFINITIONS = 50;
