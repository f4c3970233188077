import { expect, test } from "vitest";
import { advise, simulate } from "../../../src/index.js";

/** A date at the top breaks each prefix. */
const logOf = (model: string) =>
  Array.from({ length: 12 }, (_, at) => ({
    timestamp: 1.8e9 + 60 * at,
    model,
    prompt_cache_key: model,
    prompt_cache_options: { ttl: "12h" },
    instructions: `It is 2027-01-15T08:${10 + at}:00Z.\n${"Follow the rules. ".repeat(400)}`,
    input: `Question ${at}`,
    usage: { input_tokens: 1630, output_tokens: 9, input_tokens_details: { cached_tokens: 0 } },
  }));
const [priced, unpriced] = [logOf("gpt-6-sol"), logOf("gpt-99")];

test("a model with no price adds tokens to a simulation, and no dollars", async () => {
  const [alone, other, both] = await Promise.all(
    [priced, unpriced, [...unpriced, ...priced]].map((log) => simulate(log)),
  );
  const { total_cost, uncached_cost } = alone;
  expect(both).toMatchObject({ currency: "usd", total_cost, uncached_cost, requests: 24, unpriced_requests: 12 });
  expect(both.reconciliation!.logged.input_cost).toBe(alone.reconciliation!.logged.input_cost);
  expect(both.edges_12h!.end.unused_cost).toBe(alone.edges_12h!.end.unused_cost);
  expect(both.by_cache_key).toMatchObject([{ total_cost }, { currency: "units", total_cost: other.total_cost }]);
  expect(both.warnings).toContainEqual(expect.stringContaining("leave out 12 of the 24 requests"));
  expect([...alone.warnings, ...other.warnings].join()).not.toContain("leave out");
});

test("it still gets advice, whose saving is not added to the dollars", async () => {
  const [alone, both] = await Promise.all([advise(priced), advise([...unpriced, ...priced])]);
  expect(both.saving).toBe(alone.saving);
  expect(both.findings.filter(({ currency }) => currency === "usd")).toMatchObject(
    alone.findings.map(({ dollars }) => ({ dollars })),
  );
  expect(both.applications.map(({ before }) => before.currency)).toEqual(["usd", "units"]);
  expect(both.applications[1].changes).not.toEqual([]);
});

test("units are not compared with dollars", async () => {
  expect((await simulate(unpriced, { compare: priced })).change!.cost_per_request).toBeNaN();
  await expect(simulate(unpriced, { compare: priced, maxCostIncrease: 0.1 })).rejects.toThrow("Set prices");
});
