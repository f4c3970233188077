// From a log's requests to bodies that can be edited, and from edited bodies back to a log.
import type { ResolvedItem } from "../../api/request/items.js";
import type { Profiles } from "../../billing/profiles.js";
import { RequestError } from "../../errors.js";
import { writeOutput } from "../report/files.js";
import type { Fields } from "../traces/fields.js";
import { Histories, type Turn } from "../traces/history.js";
import { recordOf } from "../traces/record.js";
import { PROMPT_FIELDS } from "../traces/request-body.js";
import { vendorOf, type Api, type TextRequest, type Trace } from "../traces/trace.js";
import { bodyOf, editableOf, isChained, OF_HISTORY, type Editable } from "./editable.js";
import { withoutMarkers } from "./markers.js";
import { partsByPath } from "./sent-paths.js";

/** The request to edit. `logged` is as the log has it, and `source` as it is to be billed, perhaps by another model. */
export function editableFor(source: TextRequest, logged: TextRequest, profiles: Profiles): Editable {
  const { request } = source;
  const sent = logged.sent && editableOf(logged.sent.body, logged.sent.api);
  if (!sent) return asResponses(source);
  if (request.model === logged.request.model) return sent;
  if (vendorOf(request, profiles) !== vendorOf(logged.request, profiles)) return asResponses(source);

  const fields: Fields = { ...sent.fields, model: request.model };
  for (const name of ["prompt_cache_options", "prompt_cache_retention"] as const)
    if (!request[name]) delete fields[name];
  return profiles.get(request.model).ruleSet.takesMarkers ? { ...sent, fields } : withoutMarkers({ ...sent, fields });
}

/** For a request that has no body, or none that its new vendor takes. It holds its whole history, and names parts as they were sent. */
export function asResponses({ request, sent }: TextRequest): Editable {
  const asSent = (item: ResolvedItem): object =>
    item.type === "compaction" ? { type: item.type, encrypted_content: item.summary } : item;
  const fields = Object.entries({ ...request, input: request.input.map(asSent) }).filter(
    ([name, value]) => value !== null && [...PROMPT_FIELDS.responses, "tool_choice"].includes(name),
  );
  const converted = editableOf(Object.fromEntries(fields), "responses");
  if (!sent) return converted;
  const sentParts = partsByPath(editableOf(sent.body, sent.api), request);
  for (const [path, part] of partsByPath(converted, request))
    part.place = sentParts.get(path)?.place ?? `${path} ${OF_HISTORY}`;
  return converted;
}

/** A trial takes time in the square of a chain's length, so it plays only the start. The proof plays all of it. */
const MAX_CHAINED_ITEMS = 400;

/** Whether trials play this request, which is at `index` among its application's. */
export function isInTrials({ sent, request }: TextRequest, index: number): boolean {
  return index === 0 || !sent || !isChained({ fields: sent.body }) || request.input.length <= MAX_CHAINED_ITEMS;
}

export function withBody(source: TextRequest, request: Editable): TextRequest {
  return { ...source, sent: { ...source.sent, api: request.api, body: bodyOf(request) } };
}

/**
 * Reads each request again from its body, as `simulate` would, so that an edit reaches the later turns of its chain.
 * `earlier` are turns that these continue. Gives undefined if a body is refused.
 */
export function readBack(sources: TextRequest[], earlier: TextRequest[] = []): TextRequest[] | undefined {
  const histories = new Histories();
  const turns = [...earlier, ...sources].map((source) => recordOf(lineOf(source), source.line) as Turn);
  if (turns.some(({ request }) => !request)) return undefined;
  for (const turn of turns) histories.add(turn);
  try {
    return sources.map((source, index) => {
      const { request } = histories.requestOf(turns[earlier.length + index], source.at);
      return { ...source, request };
    });
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    return undefined;
  }
}

/** Gives a function for the turns of the log that some of its requests continue, and that are not among them. */
export function turnsBefore(log: TextRequest[]): (sources: TextRequest[]) => TextRequest[] {
  const byId = new Map<unknown, TextRequest>(
    log.flatMap((source) => (source.sent?.reply?.id ? [[source.sent.reply.id, source]] : [])),
  );
  return (sources) => {
    const all = new Map(sources.map((source) => [source.line, source]));
    // A map's iterator also visits what is added on the way.
    for (const { sent } of all.values()) {
      const before = byId.get(sent?.body.previous_response_id);
      if (before && !all.has(before.line)) all.set(before.line, before);
    }
    return [...all.values()].slice(sources.length);
  };
}

const URLS: Record<Api, string> = {
  responses: "/v1/responses",
  chat: "/v1/chat/completions",
  messages: "/v1/messages",
};

function lineOf(source: TextRequest, tokenizer?: Trace["tokenizer"]): Fields {
  const { at, line, organization, outputTokens, tier, isHashed, opaqueTokens, request } = source;
  const { api, body, reply } = (source.sent ? source : withBody(source, asResponses(source))).sent!;
  return {
    timestamp: new Date(at).toISOString(),
    source_line: line,
    url: URLS[api],
    organization,
    output_tokens: outputTokens,
    hashed: isHashed || undefined,
    opaque_tokens: opaqueTokens,
    request: { ...body, model: request.model },
    // A synthetic model's name says that the text is counted in bytes.
    response: { ...reply, service_tier: tier, warmkv: tokenizer === "bytes" ? { model: "synthetic:tiny" } : undefined },
  };
}

/** The lines of a log that `simulate` reads as these requests, at these times. */
export function linesOf({ requests, tokenizer }: Trace): Fields[] {
  return requests.flatMap((source) => (source.request ? [lineOf(source, tokenizer)] : []));
}

export async function writeLog(path: string, trace: Trace): Promise<void> {
  function* text(): Generator<string> {
    for (const line of linesOf(trace)) yield `${JSON.stringify(line)}\n`;
  }
  // It holds users' prompts, so only its owner may read it.
  await writeOutput(path, text(), { flag: "wx", mode: 0o600 });
}
