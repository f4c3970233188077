// Reads one line of a plain log as one record. Every other format is first turned into such lines.
import type { ParsedRequest } from "../../api/request/request.js";
import { readUsage, type ReadUsage } from "../../billing/read-usage.js";
import { WarmkvError } from "../../errors.js";
import { countOf, fieldsOf, isFields, labelOf, objectsIn, organizationOf, parseOrKeep, type Fields } from "./fields.js";
import { apiOf, isBody, looksLikePrompt, requestOf, unknownFieldsIn } from "./request-body.js";
import { foldEvents, foldStream } from "./streams.js";
import { timestampsOf, type Timestamp } from "./times.js";
import type { Api, OpaqueTokens } from "./trace.js";

/** One call to a model: its request, its response, or both. */
export interface LogRecord {
  line: number;
  organization: string;
  timestamps: Timestamp[];
  /** Joins a request to a response on another line. */
  callId?: string;
  isBatch: boolean;
  /** The conversation that the log puts it in. */
  session?: string;
  model?: string;
  cacheKey?: string;
  /** Left out if the line has no prompt, or none that can be read. */
  request?: LoggedRequest;
  /** Why its prompt cannot be read. */
  unreadable?: string;
  reply: LoggedResponse;
  /** Where the line gives it without a whole `usage`. */
  outputTokens?: number;
  /** What on the line was not understood. */
  warnings: string[];
}

export interface LoggedRequest {
  api: Api;
  /** As it was sent. */
  body: Fields;
  parsed: ParsedRequest;
  /** The id of a conversation that the vendor stores. */
  conversation?: string;
  /** Its text was replaced by hashes. */
  isHashed: boolean;
  /** From `advise --out`, whose changed requests have no usage to measure them by. */
  opaqueTokens?: OpaqueTokens;
}

export interface LoggedResponse {
  id?: string;
  model?: string;
  failed: boolean;
  tier?: string;
  ranTools: boolean;
  usage?: ReadUsage;
  output?: unknown[];
  /** From a warmkv server: the weights that answered, and the profile that billed. */
  served?: { model?: string; profile?: string };
}

const ENDPOINTS: [RegExp, Api][] = [
  [/(^|\/)responses\/?(\?|$)/, "responses"],
  [/chat\/completions\/?(\?|$)/, "chat"],
  [/v1\/messages\/?(\?|$)/, "messages"],
];

function apiAt(url: string): Api | undefined {
  return ENDPOINTS.find(([path]) => path.test(url))?.[1];
}

/** Whether calls to this URL are billed by the token. That takes in `/v1/completions`, whose prompts are not read. */
export function isModelEndpoint(url: string): boolean {
  return apiAt(url) !== undefined || /(^|\/)completions\/?(\?|$)/.test(url);
}

export class OtherEndpointError extends WarmkvError {}

const REQUEST_FIELDS = ["request", "body", "request_body"];
const RESPONSE_FIELDS = ["response", "response_body"];

/** Throws a `WarmkvError` that says why, if the line is no call to a model. */
export function recordOf(fields: Fields, line: number, timeField?: string): LogRecord {
  const wrapper = fieldsOf(parseOrKeep(REQUEST_FIELDS.map((name) => fields[name]).find(Boolean)));
  const url = labelOf(fields, "url") ?? labelOf(wrapper, "url");
  const sent = [fieldsOf(parseOrKeep(wrapper.body)), wrapper, fields].find(isBody);
  // Clouds have paths of their own for messages. An `input` elsewhere is for embeddings or the like.
  if (url !== undefined && !isModelEndpoint(url) && (!sent?.messages || /token|thread/i.test(url))) {
    throw new OtherEndpointError("It is for an endpoint other than Responses, Chat Completions and Messages.");
  }
  const { response, isError } = responseOf(fields, sent === fields);
  const warnings: string[] = [];
  const reply = replyOf(response, fields, { body: sent ?? {}, isError, warnings });
  const callId = labelOf(fields, "custom_id") ?? labelOf(fields, "request_id");
  const hasOtherBody = !sent && Object.keys(wrapper).some((name) => looksLikePrompt(name, wrapper[name]));
  if (!sent && !hasOtherBody && !reply.usage && !reply.failed && !(callId !== undefined && "response" in fields)) {
    throw new WarmkvError(
      warnings[0] ?? `It has no request and no usage. Expected "input" or "messages", alone or under "request".`,
    );
  }

  const stated = { ...wrapper, ...sent };
  const record: LogRecord = {
    line,
    organization: organizationOf(fields),
    timestamps: timestampsOf(fields, { request: wrapper, response }, timeField),
    callId,
    isBatch: "custom_id" in fields,
    session: JSON.stringify(fields.session_id ?? fields.conversation_id ?? undefined),
    model: labelOf(stated, "model") ?? labelOf(fields, "model"),
    cacheKey: labelOf(stated, "prompt_cache_key") ?? labelOf(fields, "prompt_cache_key"),
    unreadable: hasOtherBody
      ? "Its request is of an API other than Responses, Chat Completions and Messages."
      : undefined,
    reply,
    outputTokens: reply.usage?.outputTokens ?? countOf(fields, "output_tokens"),
    warnings,
  };
  if (!sent) return record;

  const body = asSent(sent, record.model ?? reply.model);
  const named = url === undefined ? undefined : apiAt(url);
  const api = named ?? (Array.isArray(response.choices) && body.messages ? "chat" : apiOf(body));
  for (const name of unreadFieldsOf(fields, { body, api, isBare: sent === fields })) {
    warnings.push(`"${name}" is not understood. If it shapes the prompt, the prediction is wrong.`);
  }
  try {
    const { conversation } = body;
    record.request = {
      api,
      body,
      parsed: requestOf(body, api),
      conversation: isFields(conversation) ? labelOf(conversation, "id") : labelOf(body, "conversation"),
      isHashed: fields.hashed === true,
      opaqueTokens: opaqueTokensOf(fields),
    };
  } catch (error) {
    if (!(error instanceof WarmkvError)) throw error;
    record.unreadable = error.message;
  }
  return record;
}

function opaqueTokensOf({ opaque_tokens: given }: Fields): OpaqueTokens | undefined {
  if (!isFields(given)) return undefined;
  return Object.fromEntries(Object.keys(given).map((standIn) => [standIn, countOf(given, standIn) ?? 0]));
}

/** An SDK sends what is in `extra_body` as fields of the request, and loggers may keep settings apart from the messages. */
function asSent(logged: Fields, model?: string): Fields {
  const { extra_body, model_parameters, ...rest } = logged;
  const body = { ...fieldsOf(model_parameters), ...rest, ...fieldsOf(extra_body) };
  return body.model == null && model !== undefined ? { ...body, model } : body;
}

/** In a body of its own any unknown field counts. Among the log's fields, only one that looks like prompt does. */
function unreadFieldsOf(fields: Fields, { body, api, isBare }: { body: Fields; api: Api; isBare: boolean }): string[] {
  const isSuspect = (name: string): boolean =>
    ![...REQUEST_FIELDS, ...RESPONSE_FIELDS].includes(name) &&
    looksLikePrompt(name, isBare ? body[name] : fields[name]);
  if (isBare) return unknownFieldsIn(body, api).filter(isSuspect);
  return [...unknownFieldsIn(body, api), ...Object.keys(fields).filter((name) => !(name in body) && isSuspect(name))];
}

/** A response is an object, its JSON, or a stream's text or events. Any of these may be wrapped with an HTTP status. */
function responseOf(fields: Fields, isBody: boolean): { response: Fields; isError: boolean } {
  const fold = (logged: unknown): Fields => {
    const value = parseOrKeep(logged);
    if (typeof value === "string") return foldStream(value) ?? {};
    if (!Array.isArray(value)) return fieldsOf(value);
    const events = value.map(parseOrKeep);
    return foldEvents(events) ?? foldStream(events.join("\n\n")) ?? {};
  };
  const logged = RESPONSE_FIELDS.map((name) => fields[name]).find((value) => value != null);
  // A line with neither a request nor a response may be a response itself, or its last event.
  const outer = logged === undefined && !isBody ? fields : fold(logged);
  const inner = outer === fields ? undefined : (outer.body ?? (outer.usage ? undefined : outer.response));
  const statuses = [outer, fields].flatMap(({ status_code, statusCode, status }) => [status_code, statusCode, status]);
  const isError = statuses.some((status) => Number(status) >= 400 || /^(error|fail)/i.test(String(status)));
  return { response: inner == null ? outer : fold(inner), isError };
}

const USAGE_FIELDS = ["usage", "usageMetadata", "usage_metadata", "token_usage"];
const INPUT_COUNTS = ["input_tokens", "prompt_tokens", "inputTokens", "promptTokens"];

function replyOf(
  response: Fields,
  fields: Fields,
  { body, isError, warnings }: { body: Fields; isError: boolean; warnings: string[] },
): LoggedResponse {
  const stated = [response, fields].flatMap((scope) => USAGE_FIELDS.map((name) => scope[name])).find(isStated);
  // A flat log has the counts among its other fields.
  const logged = parseOrKeep(stated ?? (INPUT_COUNTS.some((name) => name in fields) ? countsAmong(fields) : undefined));
  let usage: ReadUsage | undefined;
  try {
    usage = logged === undefined ? undefined : readUsage(logged);
  } catch (error) {
    if (!(error instanceof WarmkvError)) throw error;
    warnings.push(`Its usage is left out. ${error.message}`);
  }
  // Some tools log a usage of zeros where they got none.
  if (usage && usage.bill.read + usage.bill.plain + Object.keys(usage.bill.writes).length === 0) usage = undefined;

  const served = isFields(response.warmkv) ? response.warmkv : undefined;
  return {
    id: labelOf(response, "id") ?? labelOf(fields, "response_id"),
    model: labelOf(response, "model") ?? labelOf(response, "modelVersion"),
    // A request that fails after its first token is billed, and then it has usage.
    failed: !usage && (isError || Boolean(response.error ?? fields.error)),
    tier: labelOf(response, "service_tier") ?? labelOf(fieldsOf(logged), "service_tier"),
    usage,
    ranTools: ranHostedTools(response, body),
    output: Array.isArray(response.output) ? response.output : undefined,
    served: served && { model: labelOf(served, "model"), profile: labelOf(served, "profile") },
  };
}

/** OpenRouter's requests have a `usage` too, which only asks for one. */
function isStated(usage: unknown): boolean {
  return usage != null && !(isFields(usage) && Object.keys(usage).every((name) => name === "include"));
}

function countsAmong(fields: Fields): Fields {
  return Object.fromEntries(
    Object.entries(fields).filter(([name]) => /tokens|cache(d|_?read|_?write|_?creation)/i.test(name)),
  );
}

/** Each such call makes the model read its input again, and all those passes are in the usage. */
function ranHostedTools({ output, content, usage }: Fields, body: Fields): boolean {
  const items = output ?? content;
  if (items)
    return objectsIn(items).some(({ type, execution }) => execution !== "client" && HOSTED_CALL.test(String(type)));
  const offersOne = "mcp_servers" in body || objectsIn(body.tools).some(({ type }) => /_\d{8}$/.test(String(type)));
  return offersOne && Boolean(fieldsOf(usage).server_tool_use);
}

const HOSTED_CALL =
  /^((web|file|tool)_search|code_interpreter|image_generation|mcp)_call$|^mcp_list_tools$|^(server|mcp)_tool_use$/;
