import fc from "fast-check";
import { expect, test } from "vitest";
import { advise } from "../../../src/lab/advise/advise.js";
import { prose } from "../../../src/lab/random.js";
import { readTrace } from "../../../src/lab/traces/read-trace.js";
import { writeLog } from "../../../src/lab/advise/changed-log.js";
import { fileOf, sweepOf } from "../simulate/support.js";
import { assistant, developer, marked, tool, toolCall, toolResult, user, type Item } from "../../support/prompts.js";
import { traceOf } from "./logs.js";

const text = fc.constantFrom("", "😀".repeat(300), prose("a", 600), prose("a", 1500), prose("b", 1200));
const block = fc.oneof(
  text,
  text.map((each) => marked(each)),
  text.map((each) => marked(each, "12h")),
);
const items = fc.oneof<fc.Arbitrary<Item[]>[]>(
  fc.array(block, { maxLength: 2 }).map((blocks) => [user(...blocks)]),
  block.map((each) => [developer(each)]),
  text.map((each) => [assistant(each)]),
  block.map((each) => [toolCall("call"), toolResult("call", each)]),
  fc.constant([{ type: "additional_tools", role: "developer", tools: [tool("b")] }]),
);
const line = fc.record({
  minute: fc.nat(200),
  request: fc.record({
    model: fc.constantFrom("gpt-6", "gpt-6", "gpt-6", "gpt-4.1"),
    instructions: fc.constantFrom(null, prose("c", 800), ...[1, 2].map((day) => `2030-01-0${day}\n${prose("c", 800)}`)),
    tools: fc.shuffledSubarray([tool("a"), tool("b")]),
    reasoning: fc.record({ effort: fc.constantFrom("low", "low", "high") }),
    input: fc.array(items, { minLength: 1, maxLength: 3 }).map((all) => all.flat()),
  }),
});

test("on any log the advice never costs more, adds up, and is what its written log simulates to", async () => {
  const sound = { minute: 0, request: { input: "Hello." } };
  await fc.assert(
    fc.asyncProperty(fc.array(line, { minLength: 4, maxLength: 20, size: "max" }), async (lines) => {
      const { advice, changed } = await advise(traceOf([sound, ...lines]));
      expect(advice.saving).toBeGreaterThanOrEqual(-1e-12);
      expect(advice.after.requests).toBe(advice.before.requests);
      const saved = advice.findings.filter(
        ({ status, currency }) => status === "saved" && currency === advice.currency,
      );
      expect(saved.reduce((sum, { dollars }) => sum + dollars, 0)).toBeCloseTo(advice.saving, 12);
      for (const { dollars } of advice.findings) expect(dollars).toBeGreaterThan(0);

      const path = `${fileOf("")}.changed`;
      await writeLog(path, changed);
      expect((await sweepOf(await readTrace(path))).forecast).toMatchObject(advice.after);
    }),
    { seed: 5, numRuns: 40 },
  );
});
