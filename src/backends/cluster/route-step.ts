// The proxy beside HAProxy that adds each request's routing key as a header.
import { once } from "node:events";
import { createServer, request, type IncomingMessage, type ServerResponse } from "node:http";
import { pipeline } from "node:stream/promises";
import { parseChatInSteps } from "../../api/chat/schema.js";
import { toResponseRequest } from "../../api/chat/translate.js";
import { parseCompletions, settingsOf } from "../../api/completions/schema.js";
import { parseMessagesInSteps } from "../../api/messages/schema.js";
import { fromMessages } from "../../api/messages/translate.js";
import type { ResolvedItem } from "../../api/request/items.js";
import { parseRequestInSteps, type ParsedRequest, type ResponseRequest } from "../../api/request/request.js";
import { nodeTagIn } from "../../api/responses/nodes.js";
import { Callers, refuseOtherSites } from "../../api/server/access.js";
import { discardBody, errorBody, isMessagesApi, statusOf } from "../../api/server/errors.js";
import {
  parseBody,
  MAX_BODY_BYTES_WITH_IMAGES,
  readBody,
  releaseOnClose,
  transportBudget,
  UPLOAD_TIMEOUT_MS,
  watchConnection,
} from "../../api/server/transport.js";
import { runInSlices, type Steps } from "../../clock.js";
import type { Config } from "../../config.js";
import type { Reservation } from "../../core/admission.js";
import { messageOf, RequestError, WarmkvError } from "../../errors.js";
import type { Organization } from "../../organization.js";
import { LOOPBACK, ROUTE_HEADER, type InnerPorts } from "./haproxy.js";
import { routeOf } from "./route.js";

/**
 * HAProxy sees only the first 16 kB of a body, and cannot tell which text starts the prompt. So it passes each prompt
 * through this step, which adds one header and hands it back. The step is stateless.
 * Returns the function that stops it.
 */
export async function startRouteStep(
  organizations: Config["organizations"],
  { stepPort, routedPort }: InnerPorts,
): Promise<() => void> {
  const callers = new Callers(organizations);
  const budget = transportBudget(MAX_BODY_BYTES_WITH_IMAGES);
  async function handle(incoming: IncomingMessage, reply: ServerResponse): Promise<void> {
    await watchConnection(reply);
    // A route needs an organization, so the step refuses whom a node would refuse.
    if (callers.keyless) refuseOtherSites(incoming.headers);
    const { organization } = callers.identify(incoming.headers);
    const memory = budget.reserve(organization.id);
    await forward(reply, organization, memory, routedPort).finally(() => releaseOnClose(reply, memory));
  }
  const server = createServer({ requestTimeout: UPLOAD_TIMEOUT_MS }, (incoming, reply) => {
    handle(incoming, reply)
      .catch((error) => refuse(reply, error))
      .catch(() => reply.destroy());
  });
  await once(server.listen(stepPort, LOOPBACK), "listening").catch((error) => {
    throw new WarmkvError(`The route step cannot listen (${messageOf(error)}). Free that port, or choose another.`);
  });
  return () => server.close().closeAllConnections();
}

async function forward(
  reply: ServerResponse,
  organization: Organization,
  memory: Reservation,
  port: number,
): Promise<void> {
  // A node with a text model refuses sooner.
  const body = await readBody(reply.req, memory, MAX_BODY_BYTES_WITH_IMAGES);
  // Host and Origin go on as they came, since the nodes check them.
  const { [ROUTE_HEADER]: _callers, expect: _answered, ...headers } = reply.req.headers;
  const { method, url: path = "" } = reply.req;
  try {
    const json = await runInSlices(organization.id, parseBody(body, memory));
    headers[ROUTE_HEADER] = await runInSlices(organization.id, routeHeaderOf(json, path, organization));
  } catch {
    // Any node will say what is wrong with it.
  }
  if (reply.destroyed) return;

  const outgoing = request({ host: LOOPBACK, port, method, path, headers, setHost: false, agent: false });
  outgoing.on("error", () => {}).end(body); // a failure shows below, unless the answer came first
  reply.once("close", () => outgoing.destroy());

  const [answer] = (await once(outgoing, "response")) as [IncomingMessage];
  reply.writeHead(answer.statusCode!, answer.headers).flushHeaders();
  await pipeline(answer, reply);
}

async function refuse(reply: ServerResponse, error: unknown): Promise<void> {
  if (!(error instanceof RequestError)) throw error;
  await discardBody(reply);
  if (error.status === 401) reply.setHeader("www-authenticate", "Bearer");
  if (error.retryAfterMs) reply.setHeader("retry-after", Math.ceil(error.retryAfterMs / 1000));
  reply
    .writeHead(statusOf(error, reply.req.url), { "content-type": "application/json" })
    .end(JSON.stringify(errorBody(error, reply.req)));
}

/**
 * The header for a body that was posted to `path`: `PREFIX.CONVERSATION`, and then `.TAG` if it refers to what some node
 * answered. That node has its history and its tensors. All three are hex digits. Throws for an invalid body.
 */
export function* routeHeaderOf(body: unknown, path: string, organization: Organization): Steps<string> {
  if (isMessagesApi(path)) body = fromMessages(yield* parseMessagesInSteps(body));
  else if (path.includes("/chat/")) body = toResponseRequest(yield* parseChatInSteps(body), 0);
  else if (path.includes("/completions")) body = withPromptAsInput(body);
  const request = yield* parseRequestInSteps(body);
  yield;
  const { prefix, conversation } = routeOf(
    { ...request, model: request.model ?? "", input: request.input.flatMap(withoutLookup) },
    organization,
  );
  const references = request.input.flatMap((item) => (item.type === "item_reference" ? [item.id] : []));
  const earlier =
    request.previous_response_id ?? references.at(-1) ?? request.prompt_cache_options?.comparison_response_id;
  const tag = earlier && nodeTagIn(earlier);
  return [prefix, conversation, ...(tag ? [tag] : [])].join(".");
}

/** A list of prompts goes where its first does. */
function withPromptAsInput(body: unknown): ResponseRequest {
  const request = parseCompletions(body);
  const [{ content }] = request.prompts;
  return { ...settingsOf(request, 0), input: typeof content === "string" ? content : content.join(" ") };
}

/** Only a node can look up a reference or decrypt a summary. */
function withoutLookup(item: ParsedRequest["input"][number]): ResolvedItem[] {
  if (item.type === "item_reference" || item.type === "compaction_trigger") return [];
  return [item.type === "compaction" ? { type: "compaction", summary: item.encrypted_content } : item];
}
