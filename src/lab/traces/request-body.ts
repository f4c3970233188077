// Reads the body of a logged Responses, Chat or Messages request, and finds the fields in it that are not understood.
import { chatSchema } from "../../api/chat/schema.js";
import { inChatTerms, toResponseRequest } from "../../api/chat/translate.js";
import { promptSchema } from "../../api/messages/schema.js";
import { asMessagesError, fromMessages } from "../../api/messages/translate.js";
import { parseRequest, type ParsedRequest } from "../../api/request/request.js";
import type { Ttl } from "../../api/request/settings.js";
import { validate } from "../../api/request/validate.js";
import { fieldsOf, isFields, objectsIn, type Fields } from "./fields.js";
import { readableChatBody, readableResponsesBody, standIn, withoutBlobs } from "./opaque.js";
import type { Api } from "./trace.js";

const SHARED_FIELDS = [
  "model",
  "tools",
  "parallel_tool_calls",
  "service_tier",
  "prompt_cache_key",
  "prompt_cache_options",
  "prompt_cache_retention",
];

/** Only these shape a prompt or its bill. A log may hold any others, even ones that warmkv would refuse. */
export const PROMPT_FIELDS: Record<Api, string[]> = {
  responses: [...SHARED_FIELDS, "input", "instructions", "previous_response_id", "reasoning", "text", "prompt"],
  chat: [...SHARED_FIELDS, "messages", "response_format", "reasoning_effort", "verbosity", "functions"],
  messages: Object.keys(promptSchema.shape),
};

export function isBody(fields: Fields): boolean {
  // A response repeats the instructions and the tools, but not the input.
  if (fields.object === "response" && fields.input == null) return false;
  const areCounts = typeof fields.input === "number" && typeof fields.output === "number";
  return (
    !areCounts && ["input", "messages", "instructions", "previous_response_id"].some((name) => fields[name] != null)
  );
}

/** Where a log does not name the endpoint. Routers also serve Claude through Chat Completions. */
export function apiOf({ model, system, tools, messages }: Fields): Api {
  if (messages == null) return "responses";
  const [allTools, allMessages] = [objectsIn(tools), objectsIn(messages)];
  const isChat =
    allTools.some((tool) => tool.function) ||
    allMessages.some(({ role, tool_calls }) => tool_calls ?? (role === "developer" || role === "tool"));
  const hasOwnParts =
    allTools.some((tool) => tool.input_schema) ||
    allMessages.some(({ content }) => objectsIn(content).some(({ type }) => type === "tool_use"));
  return !isChat && (system != null || hasOwnParts || isClaude(model)) ? "messages" : "chat";
}

function isClaude(model: unknown): boolean {
  return /claude/i.test(String(model));
}

/** The body as the server would read it. Throws a `RequestError` where the server would refuse. */
export function requestOf(body: Fields, api: Api = apiOf(body)): ParsedRequest {
  const names = PROMPT_FIELDS[api].filter((name) => body[name] != null);
  const prompt = withoutBlobs(Object.fromEntries(names.map((name) => [name, body[name]])));
  if (api === "responses") return parseRequest(readableResponsesBody(prompt));
  if (api === "messages") return messagesRequestOf(prompt);
  return isClaude(body.model) ? routedRequestOf(prompt, body.cache_control) : chatRequestOf(prompt);
}

function chatRequestOf(body: Fields): ParsedRequest {
  const chat = validate(chatSchema, readableChatBody(body));
  try {
    return parseRequest(toResponseRequest(chat, 0));
  } catch (error) {
    throw inChatTerms(error, chat);
  }
}

function messagesRequestOf(body: Fields): ParsedRequest {
  const request = validate(promptSchema, body);
  // A deferred tool is no part of the prefix.
  const tools = request.tools.filter((tool) => tool.type === "opaque" || !tool.defer_loading);
  const translated = fromMessages({ ...request, tools }, standIn);
  try {
    return parseRequest(translated);
  } catch (error) {
    throw asMessagesError(error, translated);
  }
}

/** A router passes `cache_control` on to Claude: from the request, a tool, a content part or a whole message. */
function routedRequestOf(body: Fields, automatic: unknown): ParsedRequest {
  const ttlOf = (control: unknown): Ttl => (fieldsOf(control).ttl === "1h" ? "1h" : "5m");
  const breakpointOf = (control: unknown): { mode: "explicit"; ttl: Ttl } => ({
    mode: "explicit",
    ttl: ttlOf(control),
  });
  const mark = ({ cache_control, ...part }: Fields): Fields =>
    cache_control ? { ...part, prompt_cache_breakpoint: breakpointOf(cache_control) } : part;
  const messages = objectsIn(body.messages).map(({ cache_control, content, ...message }) => {
    const parts = typeof content === "string" && content ? [{ type: "text", text: content }] : objectsIn(content);
    if (cache_control && parts.length > 0) parts.push({ cache_control, ...parts.pop() });
    return { ...message, content: parts.length > 0 ? parts.map(mark) : content };
  });

  const prompt_cache_options = { mode: automatic ? "implicit" : "explicit", ttl: ttlOf(automatic) };
  const parsed = chatRequestOf({ ...body, messages, prompt_cache_options });
  // Chat's tools take no breakpoint.
  const controls = objectsIn(body.tools).map((tool) => tool.cache_control ?? fieldsOf(tool.function).cache_control);
  const tools = parsed.tools.map((tool, index) =>
    controls[index] && tool.type === "function"
      ? { ...tool, prompt_cache_breakpoint: breakpointOf(controls[index]) }
      : tool,
  );
  return { ...parsed, tools };
}

/** Fields of the three APIs, and of SDKs, routers and open-source engines, that leave the prompt as it is. */
const HARMLESS = new RegExp(
  "^(max_.*|min_.*|top_.*|stop.*|stream.*|.*_penalty|.*metadata|.*headers|.*timeout|.*retries|.*logprobs|api_.*|" +
    "temperature|seed|n|user|store|include|background|background_options|logit_bias|modalities|audio|prediction|" +
    "tool_choice|function_call|safety_identifier|service_tier|ignore_eos|conversation|truncation|context_management|" +
    "moderation|diagnostics|inference_geo|container|betas|anthropic_version|anthropic_beta|cache_control|usage|" +
    "access_programs|storage_routing|image|session_id|provider|extra_query|timestamp|created_at|created)$",
);
/** Fields of other APIs and engines that are known to shape a prompt or to divide the cache. */
const SHAPING = /^(system.*|.*prompt|.*template.*|cache_salt|documents|contents|thinking|mcp_servers|tool_?config)$/i;
const ANY_PROMPT_FIELD = new Set(Object.values(PROMPT_FIELDS).flat());
const PROMPT_CONTENT = ["tools", "functions", "system", "instructions", "messages", "response_format"];
/** Text of this length is some hundreds of tokens, unless its name says that it is an answer or an error. */
const LONG_TEXT = 1000;
const ANSWER_LIKE =
  /output|completion|answer|result|reply|response|choices|content$|error|exception|stack|trace|header/i;

/** The fields of a body that are not read, and could shape its prompt. */
export function unknownFieldsIn(body: Fields, api: Api): string[] {
  const isRead = (name: string): boolean => PROMPT_FIELDS[api].includes(name) || HARMLESS.test(name);
  return Object.keys(body).filter((name) => !isEmpty(body[name]) && !isRead(name));
}

/** Among a log's own fields, most of which mean nothing here, those that look like a part of a prompt. */
export function looksLikePrompt(name: string, value: unknown): boolean {
  if (isEmpty(value) || name === "model" || name === "service_tier") return false;
  const holdsOne = isFields(value) && PROMPT_CONTENT.some((inner) => !isEmpty(value[inner]));
  const isLongText = !ANSWER_LIKE.test(name) && holdsLongText(value);
  return holdsOne || isLongText || ANY_PROMPT_FIELD.has(name) || (SHAPING.test(name) && name !== "system_fingerprint");
}

function holdsLongText(value: unknown, depth = 0): boolean {
  if (typeof value === "string") return value.length > LONG_TEXT;
  return (
    typeof value === "object" &&
    value !== null &&
    depth < 3 &&
    Object.values(value).some((inner) => holdsLongText(inner, depth + 1))
  );
}

function isEmpty(value: unknown): boolean {
  return !value || (typeof value === "object" && Object.keys(value).length === 0);
}
