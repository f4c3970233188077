// Logs of Anthropic's API, and one log under the rules of both vendors.
import { join } from "node:path";
import { expect, test } from "vitest";
import { Profiles } from "../../../src/billing/profiles.js";
import { readUsage } from "../../../src/billing/read-usage.js";
import { usageCost } from "../../../src/billing/usage-cost.js";
import { HOUR_MS, MINUTE_MS } from "../../../src/clock.js";
import { advise } from "../../../src/lab/advise/advise.js";
import { writeLog } from "../../../src/lab/advise/changed-log.js";
import { readTrace } from "../../../src/lab/traces/read-trace.js";
import { filler } from "../../support/prompts.js";
import { fileOf, sweepOf, traceOf } from "./support.js";

const CLAUDE = "claude-sonnet-5-5";
const GPT = "gpt-6-sol";
const BYTES = { tokenizer: "bytes" };
const cache_control = { type: "ephemeral" };
const SYSTEM = filler(3000);

/** Unrelated questions. */
function logOf(minutesApart: number, requestOf: (question: string, index: number) => object, length = 10) {
  return traceOf(
    Array.from({ length }, (_, index) => ({
      timestamp: 1.8e12 + index * minutesApart * MINUTE_MS,
      request: requestOf(`Question ${index}?`, index),
    })),
  );
}

const asClaude = (content: unknown, more = {}) => ({
  model: CLAUDE,
  max_tokens: 100,
  system: SYSTEM,
  messages: [{ role: "user", content }],
  ...more,
});
const asGpt = (input: string) => ({ model: GPT, instructions: SYSTEM, input, prompt_cache_key: input });

test("a Messages log is billed by its own markers, with images and server tools as part of the prefix", async () => {
  const tools = [{ type: "web_search_20250305", name: "web_search" }];
  const image = (data: string) => ({ type: "image", source: { type: "base64", data }, cache_control });
  const log = await logOf(1, (text, index) =>
    asClaude([image(index < 9 ? "A" : "B"), { type: "text", text }], { tools }),
  );
  const { forecast, results } = await sweepOf(log, BYTES);
  expect(forecast.skipped).toEqual([]);
  expect(results.map(({ bill }) => bill.read > 3000)).toEqual([false, ...Array(8).fill(true), false]);
});

test.each([
  ["OpenAI", (question: string) => ({ ...asGpt(question), prompt_cache_key: null })],
  ["Anthropic", asClaude],
])("a log of %s's with no markers is compared with the markers that suit each vendor", async (_, requestOf) => {
  const log = await logOf(20, (question) => requestOf(question));
  const { forecast } = await sweepOf(log, { ...BYTES, profileNames: [GPT, CLAUDE, "logged"] });
  expect(forecast.runs).toMatchObject([
    { profile: GPT, cached_tokens: 9 * 3008, write_30m_tokens: 3008 },
    { profile: CLAUDE, cached_tokens: 9 * 3008, write_1h_tokens: 3008 },
    { profile: "logged", cached_tokens: 0 },
  ]);
  const assumed = forecast.assumed.map(({ text }) => text).join("\n");
  expect(assumed).toMatch(/tokenizer/);
  expect(assumed).toMatch(/gpt-6-sol: Use mode "explicit", with a prompt_cache_breakpoint only on .* \(ttl "30m"\)/);
  expect(assumed).toMatch(/sonnet-5-5: Use no top-level cache_control, with a cache_control only on .* \(ttl "1h"\)/);
});

test("a lifetime that is asked for holds, and OpenAI's cache keys do not divide Anthropic's cache", async () => {
  const lifetimes = [
    { name: "5m", ms: 5 * MINUTE_MS },
    { name: "1h", ms: HOUR_MS },
  ];
  const { forecast } = await sweepOf(await logOf(20, asGpt), { ...BYTES, profileNames: [CLAUDE], lifetimes });
  expect(forecast.runs.map(({ cached_tokens }) => cached_tokens)).toEqual([0, 9 * 3008]);
});

test("one vendor's own models are compared on the log's own markers", async () => {
  const log = await logOf(1, (question) => asClaude(question));
  const { forecast } = await sweepOf(log, { ...BYTES, profileNames: [CLAUDE, "claude-opus-5-5"] });
  expect(forecast.runs.map(({ cached_tokens }) => cached_tokens)).toEqual([0, 0]);
});

test("advice is in Anthropic's terms, and the changed log costs what it says", async () => {
  const { advice, changed } = await advise(await logOf(1, (question) => asClaude(question, { cache_control })), BYTES);
  expect(advice.applications[0].changes).toEqual([
    expect.stringContaining('Put `"cache_control":{"type":"ephemeral","ttl":"5m"}` on `system`,'),
    "Take the `cache_control` off the request itself.",
  ]);
  expect(advice.findings[0]).toMatchObject({ path: "system", cure: expect.stringContaining("cache_control") });
  expect(advice.after.cached_tokens).toBe(9 * 3008);

  const path = join(fileOf(""), "../changed.jsonl");
  await writeLog(path, changed);
  expect((await sweepOf(await readTrace(path), BYTES)).forecast.input_cost).toBe(advice.after.input_cost);
});

test("advice marks a tool where nothing fixed follows it", async () => {
  const tools = [{ name: "look", description: filler(2000), input_schema: { type: "object" } }];
  const { advice } = await advise(await logOf(1, (text) => asClaude(text, { system: undefined, tools }), 12), BYTES);
  expect(advice.applications[0].changes).toEqual([expect.stringContaining('on the tool "look"')]);
  expect(advice.after.cached_tokens).toBeGreaterThan(11 * 2000);
});

test("advice never has more markers than the vendor takes", async () => {
  const parts = (question: string) => [..."abcdef"].map((name) => filler(600, name)).concat(question);
  const log = await logOf(1, (question) => asClaude(parts(question).map((text) => ({ type: "text", text }))));
  const { advice } = await advise(log, BYTES);
  expect(advice.applications[0].marking!.markers).toEqual([{ place: "messages[0].content[5]", ttl: "5m" }]);
  expect(advice.after.requests).toBe(10);
});

test("Anthropic's usage is read and priced", () => {
  const usage = {
    input_tokens: 10,
    cache_read_input_tokens: 1000,
    cache_creation_input_tokens: 300,
    cache_creation: { ephemeral_5m_input_tokens: 100, ephemeral_1h_input_tokens: 200 },
    output_tokens: 5,
    service_tier: "standard",
  };
  expect(readUsage(usage)).toEqual({
    bill: { read: 1000, writes: { "5m": 100, "1h": 200 }, plain: 10 },
    outputTokens: 5,
  });
  expect(readUsage({ ...usage, cache_creation: null }).bill.writes).toEqual({ "5m": 300 });
  const profiles = new Profiles({ [CLAUDE]: { input_price: 1 } });
  expect(usageCost(usage, profiles.get(CLAUDE)).input_cost).toBeCloseTo((10 + 50 + 125 + 400) / 1e6, 12);
  expect(() => usageCost(usage, profiles.get(GPT))).toThrow(/is Anthropic's/);
});
