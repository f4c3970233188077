// The routes behind the playground: what a profile offers, sending a request, and timing it without the cache.
import { setTimeout as sleep } from "node:timers/promises";
import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { parseRequest, type ResolvedRequest, type ResponseRequest } from "../api/request/request.js";
import { effort } from "../api/request/settings.js";
import { validate } from "../api/request/validate.js";
import { callOptionsFor, type RateLimits } from "../api/server/access.js";
import { allowedUnder } from "../billing/explain/allowed.js";
import { shortestCached } from "../billing/explain/digest.js";
import { cacheRulesOf } from "../billing/profiles.js";
import type { Organization } from "../organization.js";
import type { Runtime } from "../runtime/runtime.js";
import type { JobQueue } from "./job-queue.js";
import { filler } from "./lesson-request.js";
import { send, sendUncached, type Sent } from "./send.js";

/** What the editor offers under one profile. */
export interface ProfileChoices {
  name: string;
  /** The API that its vendor's clients call. */
  api: "responses" | "messages";
  takes_markers: boolean;
  /** Or retentions, where there are no markers. */
  lifetimes: string[];
  default_lifetime: string;
}

export function profileChoices({ profiles }: Runtime, organization: Organization): ProfileChoices[] {
  return profiles.names().map((name) => {
    const profile = profiles.get(name);
    const { takesMarkers, vendor } = profile.ruleSet;
    const { ttl } = cacheRulesOf(sampleRequest({ model: name }), profile, organization);
    return {
      name,
      api: vendor === "Anthropic" ? "messages" : "responses",
      takes_markers: takesMarkers,
      lifetimes: allowedUnder(profile).lifetimes,
      default_lifetime: ttl,
    };
  });
}

function sampleRequest(fields: ResponseRequest): ResolvedRequest {
  return parseRequest({ ...fields, input: "." }) as ResolvedRequest;
}

export interface PlaygroundSent extends Sent {
  /** Text for a fix that pads the prompt. */
  padding?: string;
}

/** Where the padding meets the text before it, a tokenizer may join a few tokens. */
const SPARE_TOKENS = 4;
/** A page cancels its timing as it sends, and either can arrive first. */
const DISCONNECT_MS = 200;
const minimumQuery = z.strictObject({ model: z.string(), effort, has_tools: z.boolean() });

export function playgroundRoutes(app: FastifyInstance, runtime: Runtime, limits: RateLimits, queue: JobQueue): void {
  const {
    responses,
    model: { tokenizer },
  } = runtime;

  /** The queue runs one at a time. */
  let timing: { run: Promise<unknown>; signal?: AbortSignal } | undefined;

  // Settings add hidden tokens and can raise the minimum, so only a rendered prompt tells.
  app.post("/warmkv/dashboard/minimum", { config: { unmetered: true } }, async ({ body, caller }) => {
    const { model, effort, has_tools } = validate(minimumQuery, body);
    const tools = has_tools ? [{ type: "function" as const, name: "any" }] : [];
    const request = sampleRequest({ model, reasoning: { effort }, tools });
    const { rules, prompt } = await runtime.generator.prepare(request, caller.organization, performance.now());
    return { tokens: shortestCached(rules, prompt.hiddenTokens) };
  });

  app.post<{ Body: ResponseRequest }>("/warmkv/dashboard/send", async ({ body }, reply): Promise<PlaygroundSent> => {
    const options = callOptionsFor(reply, limits);
    // A cancelled timing holds the model until its chunk ends, which must not count in this request's time.
    if (timing) await sleep(DISCONNECT_MS);
    if (timing?.signal?.aborted) await Promise.allSettled([timing.run]);
    const sent = await send({ responses, tokenizer }, body, options);
    const tokens = sent.response.warmkv.explanation.miss?.fix.find((step) => "tokens" in step)?.tokens;
    return {
      ...sent,
      padding: tokens ? filler("Notes", Math.min(tokens, runtime.context) + SPARE_TOKENS, tokenizer) : undefined,
    };
  });

  app.post<{ Body: ResponseRequest }>("/warmkv/dashboard/uncached", async ({ body }, reply) => {
    const options = callOptionsFor(reply, limits);
    return queue.add(() => {
      const run = sendUncached(runtime, body, options);
      timing = { run, signal: options.signal };
      return run.finally(() => (timing = undefined));
    }, options);
  });
}
