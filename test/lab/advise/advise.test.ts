import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { advise } from "../../../src/lab/advise/advise.js";
import { prose } from "../../../src/lab/random.js";
import { loadPolicies } from "../../../src/lab/simulate/policies.js";
import { prepare } from "../../../src/lab/simulate/prepare.js";
import { simulate } from "../../../src/lab/simulate/simulate.js";
import { totalsOf } from "../../../src/lab/simulate/totals.js";
import { readTrace } from "../../../src/lab/traces/read-trace.js";
import { writeLog } from "../../../src/lab/advise/changed-log.js";
import { traceOf as readLines } from "../simulate/support.js";
import { developer, EXPLICIT, marked, tool, user } from "../../support/prompts.js";
import { BAD, calls, GOOD, traceOf } from "./logs.js";

const bad = Object.entries(BAD).map(([name, [cause, status, log]]) => ({ name, cause, status, log }));
const good = Object.entries(GOOD).map(([name, log]) => ({ name, log }));
const adviceFor = async (...args: Parameters<typeof advise>) => (await advise(...args)).advice;

test.each(bad)("finds $cause in a log with $name", async ({ cause, status, log }) => {
  const { advice, changed } = await advise(traceOf(log("a")));
  expect(advice.findings[0]).toMatchObject({ cause, status });
  expect(advice.findings[0].dollars).toBeGreaterThan(0);
  const saved = advice.findings.filter((finding) => finding.status === "saved");
  expect(saved.reduce((sum, { dollars }) => sum + dollars, 0)).toBeCloseTo(advice.saving, 12);

  const again = await adviceFor(changed);
  expect(again.applications.flatMap(({ changes }) => changes)).toEqual([]);
});

test.each(good)("leaves a good log alone: $name", async ({ log }) => {
  const trace = traceOf(log("a"));
  const { advice, changed } = await advise(trace);
  expect(advice).toMatchObject({ findings: [], saving: 0 });
  expect(advice.applications.flatMap(({ changes }) => changes)).toEqual([]);
  expect(changed.requests).toMatchObject(trace.requests);
});

test("leaves the judge workload alone, and names the gaps in retrieval that no lifetime repays", async () => {
  expect(await adviceFor(await readTrace("workload:judge"))).toMatchObject({ findings: [], saving: 0 });
  const findings = [{ cause: "expired", status: "remains" }];
  expect(await adviceFor(await readTrace("workload:retrieval"))).toMatchObject({ findings, saving: 0 });
});

test("changes no cache options that are in force already", async () => {
  const { advice, changed } = await advise(await readTrace("workload:chat"));
  expect(advice.applications[0].marking).toMatchObject({ mode: "implicit", ttl: "30m" });
  expect(changed.requests.filter(({ request }) => request.prompt_cache_options)).toEqual([]);
});

test("counts the requests and the dollars of a missing marker", async () => {
  const { findings, applications } = await adviceFor(traceOf(BAD["fixed instructions"][2]("a")));
  expect(applications[0].marking).toEqual({
    mode: "explicit",
    ttl: "30m",
    markers: [{ place: "instructions", ttl: "30m" }],
  });
  // 19 requests read 2,008 tokens that they wrote, and all 20 stop writing their 308-token question.
  const saving = (19 * 2008 * (1.25 - 0.1) + 20 * 308 * 0.25) / 1e6;
  expect(findings).toMatchObject([
    { requests: 19, example_lines: [2, 3, 4, 5, 6], dollars: expect.closeTo(saving, 12) },
  ]);
});

test("finds mistakes that hide each other", async () => {
  const tools = ["a", "b", "c"].map((name) => tool(name));
  const log = calls(
    10,
    (call) => ({
      tools: call % 2 ? tools : tools.toReversed(),
      instructions: `Today is 2030-01-${10 + call}. ${prose("rules", 2000)}`,
      input: prose(`${call}`, 100),
    }),
    60,
  );
  const { findings } = await adviceFor(traceOf(log));
  expect(findings.map(({ cause }) => cause)).toEqual(
    expect.arrayContaining(["date_at_top", "tools_reordered", "expired"]),
  );
});

test("gives a long lifetime only to the part that repays it", async () => {
  const log = calls(40, (call) => {
    const document = marked(prose(`document ${Math.floor(call / 4)}`, 3000));
    return { ...EXPLICIT, input: [developer(marked(prose("rules", 5000))), user(document, prose(`${call}`, 100))] };
  }).map((line, call) => ({ ...line, minute: 60 * Math.floor(call / 4) + (call % 4) }));
  const { after } = await adviceFor(traceOf(log));
  expect(after).toMatchObject({ write_12h_tokens: 5008, write_30m_tokens: 10 * 3008 });
});

test("with a profile, shows what a move from intervals would need", async () => {
  const { findings } = await adviceFor(traceOf(GOOD.intervals("a")), { profile: "gpt-6" });
  expect(findings.map(({ cause }) => cause)).toEqual(["interval_move"]);
});

test("says so where padding would not pay", async () => {
  const { applications } = await adviceFor(traceOf(GOOD["too short to matter"]("a")));
  expect(applications).toMatchObject([{ too_short_to_pad: true }]);
});

test("does not use hindsight to tell lone conversations apart", async () => {
  const opening = (id: number) => user(prose(`${id}`, 2000));
  const log = calls(
    60,
    (call) => {
      const [id, turn] = call < 20 ? [call, 0] : [call % 10, Math.floor(call / 10) - 1];
      return { input: [opening(id), ...Array.from({ length: turn }, (_, at) => user(prose(`${id} ${at}`, 200)))] };
    },
    0.2,
  );
  expect(await adviceFor(traceOf(log))).toMatchObject({ saving: 0, applications: [{ name: "(no fixed opening)" }] });
});

test("a mix of applications gets the advice that each gets alone, and its changed log simulates to the figure", async () => {
  const folder = await mkdtemp(join(tmpdir(), "warmkv-advise-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  const [policy] = await loadPolicies(["default"]);
  let runs = 0;

  await fc.assert(
    fc.asyncProperty(fc.shuffledSubarray([...good, ...bad], { minLength: 5, maxLength: 7 }), async (mix) => {
      const logs = mix.map(({ log }, index) => log(`app${index}`));
      const { advice, changed } = await advise(traceOf(logs.flat()));
      const alone = await Promise.all(logs.map((log) => adviceFor(traceOf(log))));
      const causes = (all: typeof alone) => new Set(all.flatMap(({ findings }) => findings.map(({ cause }) => cause)));
      expect(causes([advice])).toEqual(causes(alone));
      expect(advice.saving).toBeCloseTo(
        alone.reduce((sum, { saving, currency }) => sum + (currency === advice.currency ? saving : 0), 0),
        12,
      );

      const path = join(folder, `${runs++}.jsonl`);
      await writeLog(path, changed);
      const results = await simulate(await prepare(await readTrace(path)), { capacity: { gpu: Infinity }, policy });
      expect(totalsOf(results)).toMatchObject(advice.after);
    }),
    { seed: 7, numRuns: 16, endOnFailure: true },
  );
});

test("refuses a trace with no text, and does not take a log with no times for a busy one", async () => {
  const hashes = await readLines([{ input_length: 600, hash_ids: [1, 2] }]);
  await expect(advise(hashes)).rejects.toThrow("hashes and no text");
  const untimed = await readLines(BAD["a busy key"][2]("a").map(({ request }) => request));
  expect((await adviceFor(untimed, { tokenizer: "bytes" })).findings).toEqual([]);
});

test.each<[string, object, object, RegExp]>([
  ["text", {}, { input: "Hi" }, /^$/],
  ["hashed text", { hashed: true }, { input: "Hi" }, /record without --hash/],
  [
    "less text than was billed",
    { response: { usage: { input_tokens: 3000, input_tokens_details: { cached_tokens: 0 } } } },
    { input: "Hi" },
    /usage has 3,000.*may also miss a saving/,
  ],
])("says what it cannot see in a log of %s", async (_, fields, request, warning) => {
  const line = { timestamp: 1_900_000_000, request: { model: "gpt-6", ...request }, ...fields };
  expect((await adviceFor(await readTrace([line]))).warnings.join("\n")).toMatch(warning);
});
