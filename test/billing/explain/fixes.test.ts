import fc from "fast-check";
import { expect, test } from "vitest";
import { adviceFor, apiTerms } from "../../../src/billing/explain/advice.js";
import type { FixStep } from "../../../src/billing/explain/explanation.js";
import { HOUR_MS, MINUTE_MS } from "../../../src/clock.js";
import { RequestError } from "../../../src/errors.js";
import { developer, filler, marked, markedPrefix, prefix, tool, user } from "../../support/prompts.js";
import { newSession } from "./session.js";

const SHORT_AND_LONG = {
  "gpt-6": ["30m", "12h"],
  "gpt-5.6": ["30m", "12h"],
  "claude-sonnet-5-5": ["5m", "1h"],
  "claude-haiku-4-5": ["5m", "1h"],
  "gpt-5.5": ["24h", "24h"],
  "gpt-4.1": ["in_memory", "24h"],
  "gpt-4o": ["in_memory", "in_memory"],
  automatic: ["24h", "24h"],
};
const takesMarkers = (model: string) => /^claude|gpt-6|gpt-5\.6/.test(model);

const parts = fc.array(
  fc.record({
    tokens: fc.constantFrom(20, 300, 1100, 2100),
    marker: fc.constantFrom(undefined, undefined, undefined, "default", 0, 1),
  }),
  { minLength: 1, maxLength: 3 },
);

/** A program that sends one request after another. */
const clients = fc.record({
  model: fc.constantFrom(...Object.keys(SHORT_AND_LONG)),
  api: fc.constantFrom("responses", "responses", "chat"),
  mode: fc.constantFrom("implicit", "explicit"),
  lifetime: fc.constantFrom(0, 0, 1),
  instructions: fc.constantFrom(0, 0, 0, 1200),
  fixed: fc.array(fc.record({ role: fc.constantFrom("developer", "developer", "user"), parts }), { maxLength: 2 }),
  /** What differs from each request to the next. */
  varies: fc.constantFrom("nothing", "question", "question", "turn", "many turns", "grows", "effort", "tools", "date"),
  marksQuestion: fc.boolean(),
  /** How the first request differed, before the program was changed. */
  was: fc.constantFrom(
    {},
    {},
    {},
    { mode: "implicit" },
    { mode: "explicit" },
    { lifetime: 0 },
    { marksQuestion: true },
    { marksQuestion: false },
  ),
  gap: fc.constantFrom(1, 1, 1, 6, 31, 61, 12.5 * 60).map((minutes) => minutes * MINUTE_MS),
});

/** It has all four of Anthropic's markers, with the last on its question, where the automatic breakpoint falls too. */
const fullClients = fc
  .tuple(clients, fc.array(fc.constantFrom(20, 1100), { minLength: 3, maxLength: 3 }))
  .map(([client, lengths]) => ({
    ...client,
    model: "claude-sonnet-5-5",
    fixed: [{ role: "developer", parts: lengths.map((tokens) => ({ tokens, marker: "default" })) }],
    marksQuestion: true,
  }));

function requestOf(
  { model, api, mode, lifetime, instructions, fixed, varies, marksQuestion, isMoved, isRestored },
  count: number,
) {
  const turn = isMoved || isRestored ? 2 : count;
  const lifetimes = SHORT_AND_LONG[model].map((name) => (api === "chat" && name === "12h" ? "30m" : name));
  const partOf = (text: string, marker?) =>
    marker === undefined || !takesMarkers(model) ? text : marked(text, lifetimes[marker]);
  const input = fixed.map(({ role, parts }, item) => ({
    ...user(...parts.map(({ tokens, marker }, at) => partOf(filler(tokens, `Topic ${item} ${at}`), marker))),
    role,
  }));
  if (varies === "date") input.unshift(developer(`Day ${turn}.`));
  const turns = turn * ({ turn: 1, "many turns": 22 }[varies] ?? 0);
  for (let each = 0; each < turns; each++) input.push(user("And?"), { ...user("Yes."), role: "assistant" });
  const question = { question: `Why ${turn}?`, grows: "Why".padEnd(4 + turn, "?") }[varies] ?? "And?";
  input.push(user(partOf(question, marksQuestion ? "default" : undefined)));
  if (isMoved) input.push(user(`What changes: ${count}.`));
  const ttl = lifetimes[lifetime];
  return {
    model,
    input,
    instructions: filler(instructions) || undefined,
    tools: varies === "tools" ? [tool(`tool_${turn}`)] : [],
    reasoning: { effort: varies === "effort" && turn % 2 ? "high" : "medium" },
    ...(takesMarkers(model) ? { prompt_cache_options: { mode, ttl } } : { prompt_cache_retention: ttl }),
  };
}

/** Edits a request as the step says, if the request has that place. */
function apply(request, step: FixStep) {
  const [, item = -1, at] = (/^input\[(\d+)\]\.content\[(\d+)\]/.exec(step["path"] ?? "") ?? []).map(Number);
  const part = (step["path"] === "tools[0]" ? request.tools[0] : request.input[item]?.content[at]) ?? {};
  const marker = marked("", step["ttl"]).prompt_cache_breakpoint;
  if (step.action === "mark") part.prompt_cache_breakpoint = marker;
  if (step.action === "unmark") delete part.prompt_cache_breakpoint;
  if (step.action === "mark_after") request.input.unshift(developer(marked(filler(step.tokens), step.ttl as never)));
  if (step.action === "pad" && step.path) part.text = filler(step.tokens) + part.text;
  if (step.action === "pad" && !step.path) request.instructions = filler(step.tokens) + (request.instructions ?? "");
  if (step.action !== "set_lifetime") return;
  if (!request.prompt_cache_options) request.prompt_cache_retention = step.ttl;
  else if (!step.path) request.prompt_cache_options.ttl = step.ttl;
  for (const each of step.path ? [part] : [...request.tools, ...request.input.flatMap(({ content }) => content)]) {
    if (each.prompt_cache_breakpoint) each.prompt_cache_breakpoint = marker;
  }
}

test("a fix is allowed, is not in force already, and removes its cause, until the request hits", async () => {
  const [causes, actions] = [new Set<string>(), new Set<string>()];
  const property = fc.asyncProperty(fc.oneof({ arbitrary: clients, weight: 3 }, fullClients), async (original) => {
    const [client, steps, seen] = [{ ...original, isMoved: false, isRestored: false }, [] as FixStep[], [] as string[]];
    const build = (turn: number) => {
      const request = requestOf({ ...client, ...(turn === 1 && client.was) }, turn);
      for (const step of steps) apply(request, step);
      return request;
    };
    async function secondRequest() {
      const { send, clock } = newSession();
      await send(build(1));
      await clock.advance(client.gap);
      return send(build(2), { api: client.api });
    }
    // Only the program as it was may be refused.
    let result = await secondRequest().catch((error) => (error instanceof RequestError ? fc.pre(false) : error));

    while (result.miss) {
      const { cause, path, fix, cure, lost_tokens } = result.miss;
      expect(result.loss).toMatchObject({ cause, lostTokens: lost_tokens });
      expect(lost_tokens).toBeLessThanOrEqual(result.input_tokens - result.bill.read);
      expect(takesMarkers(client.model) ? "" : cure).not.toMatch(/marker|breakpoint|cache_control/);
      expect(client.api === "chat" ? cure : "").not.toMatch(/12h|configuration_update|additional_tools/);
      expect(seen).not.toContain(`${cause} ${path}`);
      expect(fix).not.toEqual([]);
      seen.push(`${cause} ${path}`);
      causes.add(cause);
      for (const step of fix) {
        const before = JSON.stringify([client, build(2)]);
        actions.add(step.action);
        if (step.action === "resend") Object.assign(client, { gap: Math.min(client.gap, step.within_ms), was: {} });
        else if (step.action === "restore") client.isRestored = true;
        else if (step.action === "move" || step.action === "split") client.isMoved = true;
        else steps.push(step);
        expect(JSON.stringify([client, build(2)]), `${cause}: ${cure}`).not.toBe(before);
      }
      // A fix is for this request and those that follow it, so the first is now sent as this one was.
      client.was = {};
      result = await secondRequest();
    }
    expect(result.bill.read).toBeGreaterThan(0);
  });
  await fc.assert(property, { seed: 1, numRuns: 600 });
  expect([...actions].sort().join()).toBe("mark,mark_after,move,pad,resend,restore,set_lifetime,split,unmark");
  expect(causes.size).toBeGreaterThanOrEqual(10);
});

const asking = (head, more = {}) => ({ input: [head, user("Why?")], ...more });
const rules = prefix().content[0].text;
const resend = (within_ms: number) => [{ action: "resend", within_ms }];

// prettier-ignore
test.each([
  { what: "a marker is placed mid-text", cause: "parts_changed", fix: resend(30 * MINUTE_MS),
    first: asking(markedPrefix()), second: asking(developer(marked(rules.slice(0, 1500)), marked(rules.slice(1500)))) },
  { what: "a 12-hour entry expires", cause: "expired", gap: 12.5 * HOUR_MS, fix: resend(12 * HOUR_MS),
    first: asking(markedPrefix(2000, "12h")), second: { input: [markedPrefix(2000, "12h"), user("How?")] } },
  { what: "gpt-4.1 idles with 24h retention", cause: "expired", gap: 31 * MINUTE_MS, fix: resend(30 * MINUTE_MS),
    first: asking(prefix(), { model: "gpt-4.1" }) },
  { what: "the lifetime was raised after it expired", cause: "expired", gap: HOUR_MS, fix: resend(12 * HOUR_MS),
    first: { input: [markedPrefix()] }, second: { input: [markedPrefix(2000, "12h")] } },
  { what: "30m becomes 12h", cause: "lifetime_upgraded", fix: resend(12 * HOUR_MS),
    first: { input: [markedPrefix()] }, second: { input: [markedPrefix(2000, "12h")] } },
  { what: "gpt-5.5 gets a short prompt", cause: "below_minimum", fix: [{ action: "pad", tokens: 948 }],
    first: asking(prefix(1100), { model: "gpt-5.5" }) },
])("when $what, the cause is $cause and its fix gives a hit", async ({ first, second = first, gap = 0, cause, fix }) => {
  const { send, clock } = newSession();
  await send(first);
  await clock.advance(gap);
  const { miss } = await send(second);
  expect(miss).toMatchObject({ cause, fix });

  const [step] = miss.fix;
  const fixed = structuredClone(second);
  apply(fixed, step);
  if (step.action === "resend") await clock.advance(step.within_ms);
  else await send(fixed);
  expect((await send(fixed)).bill.read).toBeGreaterThan(1000);
});

test("a conversation is compared with its own last turn, however many others came between", async () => {
  const { send } = newSession();
  const { id } = await send({ input: [markedPrefix(), user("Mine")] });
  for (let other = 0; other < 50; other++) await send({ input: [markedPrefix(), user(`Other ${other}`)] });
  const next = await send({ input: [markedPrefix(), user("Mine"), user("More")] });
  expect(next.compared_with.response_id).toBe(id);
});

test("the cure for a whole log does not put a marker where none is allowed", async () => {
  const { plan } = await newSession().send({ input: "Why?" });
  const cureAt = (path: string) =>
    adviceFor({ cause: "missing_breakpoint", path }, plan.rules, apiTerms(plan.rules.profile)).cure;
  expect(cureAt("instructions")).toContain("instructions, which cannot carry");
  expect(cureAt("input[0].content[0]")).toContain("Put a prompt_cache_breakpoint on input[0].content[0]");
});
