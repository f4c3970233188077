import { CHATML } from "../../../src/models/chat-format.js";
import { ManualClock } from "../../../src/clock.js";
import { cacheRulesOf, Profiles } from "../../../src/billing/profiles.js";
import type { Organization } from "../../../src/organization.js";
import { PromptRenderer } from "../../../src/api/render/renderer.js";
import type { TextGenerator, Job } from "../../../src/api/responses/generation.js";
import { MemoryBlobStore } from "../../../src/api/responses/response-store.js";
import { Responses, type ResponseEvent } from "../../../src/api/responses/responses.js";
import type { BilledRequest } from "../../../src/billing/usage/usage-log.js";
import { decode, tagged, type LogitsAt } from "../output/speak.js";

export const organization = (id: string, fields: Partial<Organization> = {}) => ({
  organization: { id, region: "eu", zero_data_retention: false, ...fields },
});

export const MARKER = { prompt_cache_breakpoint: { mode: "explicit" as const } };

/** A developer message that is long enough to be cached, with a breakpoint at its end. */
export const RULES = {
  role: "developer" as const,
  content: [{ type: "input_text" as const, text: "Be brief. ".repeat(110), ...MARKER }],
};

export const user = (content: string) => ({ role: "user" as const, content });

export async function eventsOf(stream: Promise<AsyncIterable<ResponseEvent>>) {
  const events: ResponseEvent[] = [];
  for await (const event of await stream) events.push(event);
  return events;
}

/** `Responses` on a model that says what it is told to, one script for each generation. Nothing is cached. */
export function scriptedResponses(scripts: LogitsAt[], blobs = new MemoryBlobStore()) {
  const masterKey = Buffer.alloc(32, 1);
  const context = 10_000;
  const renderer = new PromptRenderer({ ...tagged, chatFormat: CHATML, context, masterKey, weights: "scripted" });
  const profiles = new Profiles({}, tagged.name);
  const jobs: Job[] = [];
  const generator: TextGenerator = {
    context,
    prepare: async (request, organization, receivedAt) => {
      const profile = profiles.get(request.model);
      const rules = cacheRulesOf(request, profile, organization);
      return { request, organization, profile, rules, receivedAt, prompt: renderer.render(request, { organization }) };
    },
    async generate(job, sink, { onCommitted, onBilled }) {
      const { tokens, done } = await decode(sink, scripts[jobs.push(job) - 1] ?? scripts[0]);
      const plain = job.prompt.totalTokens;
      const bill = { read: 0, writes: {}, plain };
      const timings_ms = { queue: 0, prepare: 0, restore: 0, prefill: 0, first_token: 0 };
      const work = {
        reused_tokens: 0,
        computed_tokens: plain,
        tier: null,
        timings_ms,
        input_cost: 0,
        currency: "usd" as const,
      };
      const outcome = {
        plan: {
          rules: job.rules,
          bill,
          charges: [],
          lookedUp: [],
          reusableEnd: 0,
          retained: [],
          boundaries: [],
          lookedUpAt: 0,
          found: new Map(),
        },
        report: { model: tagged.name, profile: job.profile.name, ...work },
        outputTokens: tokens,
        finish: done ? ("done" as const) : ("length" as const),
      };
      onCommitted?.(outcome.plan);
      await onBilled?.(outcome);
      return outcome;
    },
  };
  const billed: BilledRequest[] = [];
  const clock = new ManualClock();
  const onBilled = async (record: BilledRequest) => void billed.push(record);
  return {
    responses: new Responses({ generator, model: tagged, masterKey, clock, onBilled, blobs }),
    jobs,
    billed,
    clock,
  };
}
