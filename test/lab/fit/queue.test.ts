import fc from "fast-check";
import { mean } from "simple-statistics";
import { expect, test } from "vitest";
import { predictAlone } from "../../../src/lab/fit/model.js";
import { predictQueue, type QueuedWork } from "../../../src/lab/fit/queue.js";
import { predictionsAt } from "../../../src/lab/fit/study.js";
import { poissonArrivals } from "../../../src/lab/random.js";
import { ROUND } from "./support.js";

/** Alone: 10 ms to restore, and one step of 30. */
const hit = (atMs: number, more = {}): QueuedWork => ({
  atMs,
  reusedTokens: 1000,
  newTokens: 20,
  outputTokens: 1,
  ...more,
});
/** Alone: 266 ms for each chunk. */
const miss = (atMs: number, chunks: number, more = {}) =>
  hit(atMs, { reusedTokens: 0, newTokens: 256 * chunks, ...more });

test.each([
  { rule: "a hit waits for one chunk of a long prefill", arrivals: [miss(0, 4), hit(100)], times: [1104, 206] },
  { rule: "the order given does not matter", arrivals: [hit(100), miss(0, 4)], times: [206, 1104] },
  { rule: "every fourth chunk is the oldest's", arrivals: [miss(0, 6), miss(1, 3)], times: [2394, 1329] },
  {
    rule: "a decode step comes before each chunk",
    arrivals: [hit(0, { outputTokens: 9 }), miss(40, 2)],
    times: [40, 542],
  },
  {
    rule: "a reader waits until its prefix is sealed",
    arrivals: [miss(0, 4, { writtenTokens: 1000 }), hit(100, { after: 0 })],
    times: [1064, 1024],
  },
])("$rule", async ({ arrivals, times }) => {
  expect((await predictQueue(ROUND, arrivals)).first_token_ms).toEqual(times);
});

test("answers decode as a batch, and with one slot they take turns", async () => {
  const arrivals = [hit(0, { outputTokens: 101 }), hit(0, { outputTokens: 101 })];
  expect((await predictQueue(ROUND, arrivals)).span_ms).toBe(80 + 5 + 99 * 6 + 5);
  const oneSlot = { ...ROUND, setup: { ...ROUND.setup, context: 2560, arena_tokens: 2560 } };
  expect((await predictQueue(oneSlot, arrivals)).first_token_ms).toEqual([40, 580]);
});

test.each([0.3, 0.7])("at load %d, one-step requests wait as queueing theory says", async (load) => {
  const arrivals = poissonArrivals((1000 * load) / 30, 20_000, 1).map((atMs) => hit(atMs, { reusedTokens: 0 }));
  const prediction = await predictQueue(ROUND, arrivals);
  // Pollaczek and Khinchine, for a constant service time.
  expect(mean(prediction.first_token_ms) / (30 + (30 * load) / (2 * (1 - load)))).toBeCloseTo(1, 1);
  expect(prediction.load).toBeCloseTo(load, 3);
  expect(prediction.extrapolation).not.toEqual([]);
});

test("no request is sooner than it would be alone, and alone it takes just that long", async () => {
  const fit = { ...ROUND, terms_ms: { ...ROUND.terms_ms, pair: 1e-4, context: 1e-3, wipe: 1e-3 } };
  const arrival = fc.record({
    atMs: fc.nat(5000),
    reusedTokens: fc.nat(9000),
    newTokens: fc.integer({ min: 1, max: 900 }),
    outputTokens: fc.nat(20),
    tier: fc.constantFrom("host", "disk"),
  });
  const property = fc.asyncProperty(fc.array(arrival, { minLength: 1, maxLength: 40 }), async (arrivals) => {
    const alone = arrivals.map((each) => predictAlone(fit, each));
    const { first_token_ms } = await predictQueue(fit, arrivals);
    expect(first_token_ms.filter((ms, i) => ms < alone[i].first_token_ms - 1e-6)).toEqual([]);
    expect((await predictQueue(fit, [arrivals[0]])).span_ms).toBeCloseTo(alone[0].total_ms, 6);
  });
  await fc.assert(property, { seed: 1 });
});

test("a rate past what the device can carry has no p95, but batching carries a load above 1", async () => {
  const [uncached, host] = await predictionsAt(ROUND, 1000, { suffix: 20, output: 101, rate: 3 });
  expect(uncached.queue!.ttft_ms).toBeNull();
  expect(host.queue).toMatchObject({ load: expect.closeTo(1.62, 2), ttft_ms: { p95: expect.any(Number) } });
});

const withSlots = (context: number, arena_tokens: number) => ({
  ...ROUND,
  setup: { ...ROUND.setup, context, arena_tokens },
});

test("as in the runtime, a long answer starts in a small slot and moves when that is full", async () => {
  const long = hit(0, { outputTokens: 2000 });
  // Two small slots, or one large: both start at once, and they finish their answers one after the other.
  const { first_token_ms, span_ms } = await predictQueue(withSlots(5120, 5120), [long, long]);
  expect(first_token_ms).toEqual([50, 85]);
  expect(span_ms).toBeGreaterThan((await predictQueue(withSlots(5120, 10_240), [long, long])).span_ms + 1000);
});

test("as in the runtime, a small request passes one that waits for a large slot", async () => {
  const large = (atMs: number) => hit(atMs, { reusedTokens: 4000, outputTokens: 200 });
  const { first_token_ms } = await predictQueue(withSlots(5120, 7680), [large(0), large(1), hit(2)]);
  expect(first_token_ms[1]).toBeGreaterThan(1000);
  expect(first_token_ms[2]).toBeLessThan(200);
});
