// Keeps what a vendor accepted and warmkv cannot run, such as an image or a hosted tool's call, as a part of the prefix.
import { createHash } from "node:crypto";
import { inputItem } from "../../api/request/items.js";
import { toolList } from "../../api/request/tools.js";
import { checkLimits, MAX_DEPTH } from "../../api/request/validate.js";
import { isFields, type Fields } from "./fields.js";

export const STAND_IN = /\[opaque \d{15}\]/g;

/** Short text that is equal for equal values. Its length says nothing of theirs. */
export function standIn(value: unknown): string {
  return `[opaque ${digestOf(value)}]`;
}

/** In digits, which take the same few tokens whatever they are. */
function digestOf(value: unknown): string {
  const digest = createHash("sha256").update(JSON.stringify(value)).digest();
  return String(digest.readUIntBE(0, 6)).padStart(15, "0");
}

const BLOB_FIELDS = ["data", "file_data", "image_url", "url", "result"];
const LONGEST_BLOB = 4096;

/** The body with stand-ins for its images and files, which are no part of the limit on text. Checks its size. */
export function withoutBlobs(body: Fields): Fields {
  function visit(value: unknown, name: string, depth: number): unknown {
    const isBlob = typeof value === "string" && value.length > LONGEST_BLOB && BLOB_FIELDS.includes(name);
    if (isBlob && /^(data:|[\w+/]{1000})/.test(value)) return standIn(value);
    if (typeof value !== "object" || value === null || depth > MAX_DEPTH) return value;
    // Only what holds a blob is copied.
    let copy: Fields | undefined;
    for (const [key, inner] of Object.entries(value)) {
      const changed = visit(inner, key, depth + 1);
      if (changed !== inner) (copy ??= (Array.isArray(value) ? [...value] : { ...value }) as Fields)[key] = changed;
    }
    return copy ?? value;
  }
  const small = visit(body, "", 0) as Fields;
  checkLimits(small);
  return small;
}

/** Changes the objects in a list. Anything else is left for the request's schema to refuse. */
function mapped(list: unknown, change: (each: Fields) => unknown): unknown {
  return Array.isArray(list) ? list.map((each) => (isFields(each) ? change(each) : each)) : list;
}

function withTextOnly(content: unknown, textType: string): unknown {
  return mapped(content, (part) => {
    if (typeof part.type !== "string" || [textType, "output_text", "refusal"].includes(part.type)) return part;
    const { prompt_cache_breakpoint, ...value } = part;
    return { type: textType, text: standIn(value), prompt_cache_breakpoint };
  });
}

function readableTools(tools: unknown): unknown {
  return mapped(tools, (tool) => {
    if (toolList.safeParse([tool]).success || typeof tool.type !== "string") return tool;
    const { type, name, description, parameters, defer_loading } = tool;
    if (type === "function") return { type, name, description, parameters, defer_loading };
    return { type: "function", name: `tool_${digestOf(tool)}`, description: standIn(tool) };
  });
}

/** The items of a Responses `input` or `output`. */
export function readableItems(items: unknown): unknown {
  return mapped(items, (item) => {
    const readable: Fields = { ...item };
    for (const field of item.type === "reasoning" ? [] : ["content", "output"]) {
      if (field in item) readable[field] = withTextOnly(item[field], "input_text");
    }
    if ("tools" in item) readable.tools = readableTools(item.tools);
    if (typeof item.type !== "string" || item.type === "message" || inputItem.safeParse(readable).success)
      return readable;
    const [isResult, id] = [/_(output|response)$/.test(item.type), item.id];
    if (isResult) return { type: "function_call_output", id, output: standIn(item) };
    return { role: "assistant", id, content: standIn(item) };
  });
}

export function readableResponsesBody({ prompt, ...body }: Fields): Fields {
  const { reasoning, instructions } = body;
  return {
    ...body,
    input: readableItems(body.input),
    tools: readableTools(body.tools),
    // A stored prompt stands where the instructions do.
    instructions: isFields(prompt) ? `${standIn(prompt)}${instructions ?? ""}` : instructions,
    reasoning: isFields(reasoning) ? { effort: reasoning.effort, context: reasoning.context } : reasoning,
  };
}

/** `functions`, `function_call` and the role `function` are the older form of tools. */
export function readableChatBody({ functions, ...body }: Fields): Fields {
  const messages = mapped(body.messages, ({ audio, function_call, ...message }) => ({
    ...message,
    content: audio ? standIn(audio) : withTextOnly(message.content, "text"),
    ...(isFields(function_call) && { tool_calls: [{ id: "call", type: "function", function: function_call }] }),
    ...(message.role === "function" && { role: "tool", tool_call_id: "call" }),
  }));
  const tools = body.tools ?? mapped(functions, (each) => ({ type: "function", function: each }));
  return { ...body, messages, tools: mapped(tools, unmarked) };
}

function unmarked({ cache_control: _marker, ...tool }: Fields): Fields {
  return isFields(tool.function) ? { ...tool, function: unmarked(tool.function) } : tool;
}
