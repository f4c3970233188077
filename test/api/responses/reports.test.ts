import { expect, test } from "vitest";
import { addReports, type Report } from "../../../src/api/responses/generation.js";

test.each([
  ["host", "disk", "disk"],
  ["shared", "gpu", "shared"],
  [null, "host", "host"],
  [null, null, null],
])("reports from %s and %s add up to one from %s", (first, next, tier) => {
  const from = (tier: string | null) => ({ tier, reused_tokens: 2, computed_tokens: 3, input_cost: 0.5 }) as Report;
  expect(addReports(from(first), from(next))).toEqual({ tier, reused_tokens: 4, computed_tokens: 6, input_cost: 1 });
});
