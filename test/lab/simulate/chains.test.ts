import fc from "fast-check";
import { expect, test } from "vitest";
import { isInTrials } from "../../../src/lab/advise/changed-log.js";
import { loadPolicies } from "../../../src/lab/simulate/policies.js";
import { loadCounter, prepare } from "../../../src/lab/simulate/prepare.js";
import { simulate } from "../../../src/lab/simulate/simulate.js";
import { readTrace } from "../../../src/lab/traces/read-trace.js";
import type { TextRequest, Trace } from "../../../src/lab/traces/trace.js";
import { sweepOf } from "./support.js";

const turn = fc.record({
  asks: fc.boolean(),
  thinks: fc.boolean(),
  calls: fc.nat(2),
  marks: fc.nat(9).map((chance) => chance === 0),
  /** How many turns back it continues. */
  back: fc.oneof({ arbitrary: fc.constant(1), weight: 9 }, fc.integer({ min: 1, max: 5 })),
  waitS: fc.oneof({ arbitrary: fc.constant(20), weight: 6 }, fc.constantFrom(400, 2000, 30_000)),
  newRules: fc.nat(29).map((chance) => chance === 0),
});
const chain = fc.record({
  model: fc.constantFrom("gpt-5.6", "gpt-4.1"),
  context: fc.constantFrom("current_turn", "all_turns"),
  hasUsage: fc.boolean(),
  turns: fc.array(turn, { minLength: 35, maxLength: 45 }),
});
type Chain = typeof chain extends fc.Arbitrary<infer Value> ? Value : never;

function logOf({ model, context, hasUsage, turns }: Chain) {
  const callsOf = (at: number) => Array.from({ length: turns[at]?.calls ?? 0 }, (_, index) => `call_${at}_${index}`);
  const totals: number[] = [];
  let timestamp = 1.9e9;
  return turns.map(({ asks, thinks, marks, back, waitS, newRules }, at) => {
    const marker = marks && model === "gpt-5.6" ? { prompt_cache_breakpoint: { mode: "explicit" } } : {};
    const results = callsOf(at - back).map((call_id) => ({
      type: "function_call_output",
      call_id,
      output: `in ${at}`,
    }));
    const question = { role: "user", content: [{ type: "input_text", text: `why ${at}? `.repeat(9), ...marker }] };
    const output = [
      ...(thinks ? [{ type: "reasoning", id: `rs_${at}`, summary: [{ type: "summary_text", text: "hm" }] }] : []),
      { type: "message", role: "assistant", content: at % 3 ? `so ${at}` : "" },
      ...callsOf(at).map((call_id) => ({ type: "function_call", call_id, name: "look", arguments: "{}" })),
    ];
    totals.push((totals[at - back] ?? 1200) + 150);
    return {
      timestamp: (timestamp += waitS),
      request: {
        model,
        reasoning: { context },
        instructions: (newRules ? "other " : "rule ").repeat(1100),
        input: asks || results.length === 0 ? [...results, question] : results,
        previous_response_id: at < back ? null : `r${at - back}`,
      },
      response: { id: `r${at}`, output, usage: hasUsage ? { input_tokens: totals[at] } : null },
    };
  });
}

test("a chain's prompts are those of the same requests sent whole", async () => {
  const counters = await Promise.all(["bytes", "o200k_base"].map((name) => loadCounter(name)));
  const rules = fc.record({
    counter: fc.constantFrom(0, 1, 1).map((index) => counters[index]),
    profile: fc.constantFrom(undefined, undefined, undefined, "blocks", "claude-sonnet-5-5", "gpt-4o"),
  });
  await fc.assert(
    fc.asyncProperty(chain, rules, async (generated, options) => {
      const trace = await readTrace(logOf(generated));
      const promptsOf = async (of: Trace) =>
        (await prepare(of, options)).arrivals.map(({ prompt }) =>
          JSON.stringify({ ...prompt, at: 0 }, Object.keys({ ...prompt, ...prompt.parts[0] }).sort()),
        );
      // Copies share no items, so each is rendered from its start.
      const whole = { ...trace, requests: trace.requests.map((request) => structuredClone(request)) };
      expect(await promptsOf(trace)).toEqual(await promptsOf(whole));
    }),
    { seed: 19, numRuns: 12, endOnFailure: true },
  );
});

const PLAIN_TURN = { asks: true, thinks: false, calls: 0, marks: false, back: 1, waitS: 1, newRules: false };

test("each turn of a long chain tokenizes only its own text, and holds no copy of the rest", async () => {
  const turns = Array.from({ length: 300 }, () => PLAIN_TURN);
  const trace = await readTrace(logOf({ model: "gpt-5.6", context: "all_turns", hasUsage: true, turns }));
  const { arrivals } = await prepare(trace);
  expect(arrivals.at(-1)!.prompt.parts).toHaveLength(600);
  expect(new Set(arrivals.flatMap(({ prompt }) => prompt.parts)).size).toBeLessThan(10 * turns.length);
});

test("for another vendor, markers that are chosen on a chain's start are put on all of it", async () => {
  const turns = Array.from({ length: 210 }, () => ({ ...PLAIN_TURN, waitS: 20 }));
  const chained = logOf({ model: "gpt-5.6", context: "all_turns", hasUsage: false, turns });
  // Single questions share only the instructions, so a marker pays there.
  const singles = chained.map(({ timestamp, request }, at) => ({
    timestamp: timestamp + 1,
    request: { ...request, input: `and ${at}?`, previous_response_id: null },
  }));
  const trace = await readTrace([...chained, ...singles]);
  const requests = trace.requests as TextRequest[];
  expect(requests.filter((source, at) => !isInTrials(source, at))).toHaveLength(10);

  const { results } = await sweepOf(trace, { profileNames: ["claude-sonnet-4-5"] });
  const marked = results.map(({ arrival }) =>
    arrival.prompt.parts.filter(({ marker }) => marker).map(({ path }) => path),
  );
  expect(marked).toEqual(requests.map(() => ["instructions"]));
  expect(results.at(-2)!.bill.read).toBe(results.at(-4)!.inputTokens - 4);
});

test("an unbounded cache reuses and stores what the real store does", async () => {
  const [[policy], counter] = await Promise.all([loadPolicies(["lru"]), loadCounter("bytes")]);
  await fc.assert(
    fc.asyncProperty(chain, fc.constantFrom(undefined, 12 * 3_600_000), async (generated, lifetimeMs) => {
      const prepared = await prepare(await readTrace(logOf(generated)), { counter, lifetimeMs });
      const [quick, real] = await Promise.all(
        [undefined, (tokens: number) => tokens].map(async (sizeOf) =>
          (await simulate(prepared, { capacity: { gpu: Infinity }, policy, sizeOf })).map((result) => ({
            ...result,
            arrival: 0,
          })),
        ),
      );
      expect(quick).toEqual(real);
    }),
    { seed: 19, numRuns: 5, endOnFailure: true },
  );
});
