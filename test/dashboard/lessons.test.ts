import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { lifetimesOf } from "../../src/billing/cost.js";
import { LESSON_PROFILES } from "../../src/dashboard/lesson-request.js";
import { count, lifetimeWords } from "../../src/dashboard/page/format.js";
import { loadLessons } from "../../src/dashboard/lessons.js";
import { checkLessons } from "../../src/dashboard/lesson-run.js";
import { JobQueue, MAX_QUEUED_JOBS } from "../../src/dashboard/job-queue.js";
import { startServer, type Runtime } from "../../src/index.js";
import { tinyRuntime } from "../support/runtime.js";
import { eventsIn, tinyServer } from "../support/server.js";
import { ask, resultsIn } from "./api.js";
import { expectLessonHolds, LESSONS } from "./course.js";

const OWN = `title: Twice
introduction: One prompt, twice.
question: Is it read?
choices: [Yes, No]
answer: 1
steps:
  - say: Send it.
    times: 2
    send: { input: [{ role: user, content: "{{Notes 80}}{{ Mark 12H }}" }] }
    expect: { billed: [read] }
explanation: It is.
`;

async function folderWith(files: Record<string, string>) {
  const folder = await mkdtemp(join(tmpdir(), "warmkv-lessons-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  for (const [name, text] of Object.entries(files)) await writeFile(join(folder, name), text);
  return folder;
}

/** Counts the device's allocations from now on that have not been released. */
function watchMemory({ core: { device } }: Runtime) {
  const [allocate, release] = [vi.spyOn(device, "allocate"), vi.spyOn(device, "release")];
  return { made: () => allocate.mock.calls.length, held: () => allocate.mock.calls.length - release.mock.calls.length };
}

test.each(LESSONS)("$id holds", async (lesson) => expectLessonHolds((await tinyRuntime()).runtime, lesson));

test("30 students at once all get the same bills, and leave nothing behind", async () => {
  const { url, runtime, clock } = await tinyServer();
  const [memory, before] = [watchMemory(runtime), clock.now()];
  const onBilled = vi.fn<() => void>();
  runtime.events.on("billed", onBilled);
  const runs = await Promise.all(Array.from({ length: 30 }, () => ask(url, "run", { lesson: "12-lifetimes" })));

  for (const { text } of runs) {
    const reads = resultsIn(text).map(
      ({ exchange }) => exchange?.last.response.usage.input_tokens_details.cached_tokens,
    );
    expect(reads).toEqual([0, undefined, 88, undefined, 0]);
  }
  // The count of those ahead falls as they finish.
  const counts = runs.map(({ text }) => eventsIn(text).flatMap(({ ahead }) => ahead ?? []));
  expect(counts.some(([first]) => first > 2)).toBe(true);
  for (const each of counts) expect(each).toEqual(each.map((_, index) => each[0] - index));
  expect(Math.max(...counts.map((each) => each.at(-1)))).toBeLessThanOrEqual(1);
  expect(memory.made()).toBeGreaterThan(30);
  expect([memory.held(), clock.now(), onBilled.mock.calls.length]).toEqual([0, before, 0]);
  expect(await runtime.stats()).toMatchObject({ entries: 0, cache: { extents: 0 } });
});

test("a student who leaves in the middle frees the run", async () => {
  const { url, runtime } = await tinyServer();
  const memory = watchMemory(runtime);
  const init = { method: "POST", headers: { "content-type": "application/json" }, body: '{"lesson":"02-prefill"}' };
  for await (const chunk of (await fetch(`${url}/warmkv/dashboard/run`, init)).body!) {
    if (Buffer.from(chunk).includes("event: step")) break;
  }
  expect(resultsIn((await ask(url, "run", { lesson: "15-isolation" })).text)).toHaveLength(4);
  expect(memory.held()).toBe(0);
});

test("the queue is bounded, and skips those who have left", async () => {
  const [queue, job, left] = [new JobQueue(), vi.fn<() => Promise<void>>(async () => {}), AbortSignal.abort()];
  const turns = Array.from({ length: MAX_QUEUED_JOBS }, (_, index) =>
    queue.add(job, { signal: index > 0 ? left : undefined }),
  );
  expect(() => queue.add(job, {})).toThrow("Try again");
  await Promise.allSettled(turns);
  expect([job.mock.calls.length, queue.length]).toEqual([1, 0]);
});

test("an organization that fills the queue neither shuts out another nor runs all its jobs first", async () => {
  const [queue, order] = [new JobQueue(), [] as string[]];
  const add = (id: string) => queue.add(async () => order.push(id), { organization: { id } as never });
  await Promise.all([...Array.from({ length: MAX_QUEUED_JOBS }, () => add("a")), add("b"), add("b")]);
  expect(order.lastIndexOf("b")).toBeLessThan(5);
});

test("a lesson counts against the organization's rate limit, and says so when it runs out", async () => {
  const { url } = await tinyServer({
    config: { organizations: [{ id: "a", api_keys: ["sk-a"], tokens_per_minute: 500 }] },
  });
  const { text } = await ask(url, "run", { lesson: "02-prefill" }, "sk-a");
  expect(resultsIn(text)).toHaveLength(2);
  expect(eventsIn(text).at(-1)).toMatchObject({ type: "failed", error: { code: "rate_limit_exceeded" } });
});

test("a teacher's lessons follow the built-in ones, however the file was saved", async () => {
  const lessons = await folderWith({ "Week 2.YML": `\uFEFF${OWN.replaceAll("\n", "\r\n")}`, "notes.txt": "" });
  const server = await startServer((await tinyRuntime()).runtime, { lessons });
  onTestFinished(() => server.close(0));
  const listed = (await ask(server.url, "lessons")).json.lessons;
  expect(listed).toHaveLength(LESSONS.length + 1);
  expect(listed.at(-1)).toMatchObject({ id: "Week 2", choices: ["Yes", "No"] });

  const [{ exchange }] = resultsIn((await ask(server.url, "run", { lesson: "Week 2" })).text);
  expect(exchange).toMatchObject({ billed: { write_12h: 86, read: 86 }, surprises: [] });
  expect((await ask(server.url, "run", { lesson: "Week 3" })).status).toBe(404);
});

test.each([
  ["answer: 1", "answer: 3", "no such choice"],
  ["times: 2", "wait_minutes: 2", "exactly one of"],
  ["role: user", "role: pupil", "input[0].role"],
  ["{{Notes 80}}", "{{Notes}}", "{{Notes}} is not like"],
  ["[Yes, No]", "[Yes, No", "line 5"],
  ["[Yes, No]", "[Yes: it is, No]", "Choice 1: Expected text"],
  ["times: 2", "times: 21", "Step 1, times:"],
  ["times: 2", "against: 1", 'Step 1: "against" must be'],
  ["{{ Mark 12H }}", "{{mark 12}}", "Step 1: {{mark 12}} is not like"],
  ["{{ Mark 12H }}", "{{Mark 30}}", "{{Mark 30}} is not like"],
  ["{{ Mark 12H }}", "{{mark}", "{{mark} is not like"],
  ["{{ Mark 12H }}", "{mark 12h}}", "{mark 12h}} is not like"],
  ["{{Notes 80}}", "{{Notes 80}", "{{Notes 80} is not like"],
  ["{{ Mark 12H }}", "{{mark 5m}}", 'Allowed values: "30m", "12h"'],
  ["send: {", 'send: { instructions: "{{Rules 9}}",', "{{Rules 9}} works only in"],
  ["send: {", "send: { model: llama,", 'Step 1: The model "llama" is unknown'],
  ["send: {", "send: { model: gpt-66,", 'The model "gpt-66" is unknown'],
  ["send: {", "send: { model: gpt-4.1,", "gpt-4.1 caches at fixed intervals"],
  ["send: { input", "send: { model: gpt-6, messages", 'gpt-6 takes "input"'],
])("a lesson with %s turned into %s is refused by name", async (good, bad, told) => {
  const loading = loadLessons(await folderWith({ "own.yaml": OWN.replace(good, bad) }));
  await expect(loading).rejects.toThrow("own.yaml is not a valid lesson");
  await expect(loading).rejects.toThrow(told);
});

test.each([
  ["{{Notes 80}}", "{{Mark 80}}"],
  ["{{Notes 80}}", "{ a: { b: 1 }} and {mark}"],
  ["send: {", "send: { model: gpt-6-mini-2026-01-31,"],
])("a lesson with %s turned into %s is still valid", async (from, to) => {
  expect(await loadLessons(await folderWith({ "own.yaml": OWN.replace(from, to) }))).toHaveLength(LESSONS.length + 1);
});

test("all lessons are in the order of their files' names, and one can replace a built-in", async () => {
  const names = ["03b-more.yaml", "02-prefill.yml", "week 10.yaml", "week 9.yaml"];
  const lessons = await loadLessons(await folderWith(Object.fromEntries(names.map((name) => [name, OWN]))));
  const own = lessons.flatMap(({ id, title }, index) => (title === "Twice" ? [[index, id]] : []));
  const last = LESSONS.length + 2;
  expect(own).toEqual([
    [1, "02-prefill"],
    [3, "03b-more"],
    [last - 1, "week 9"],
    [last, "week 10"],
  ]);
});

test("an edit needs no restart, and a mistake in it leaves the last good lesson in use", async () => {
  const lessons = await folderWith({ "own.yaml": OWN });
  const server = await startServer((await tinyRuntime()).runtime, { lessons });
  onTestFinished(() => server.close(0));
  async function after(text: string) {
    await writeFile(join(lessons, "own.yaml"), text);
    const { json } = await ask(server.url, "lessons");
    return { ...json.lessons.at(-1), fault: json.fault };
  }
  const { revision } = await after(OWN);
  expect(await after(OWN.replace("Twice", "Again"))).toMatchObject({ title: "Again", fault: undefined });
  expect((await ask(server.url, "run", { lesson: "own", revision })).status).toBe(409);
  expect(await after("title: [")).toMatchObject({ title: "Again", fault: expect.stringMatching(/^own.yaml is not/) });
});

test("the table of the two vendors has their profiles' figures", () => {
  const { table } = LESSONS.find(({ id }) => id === "16-two-vendors")!;
  for (const column of [1, 2]) {
    const cell = (rule: string) => table!.find(([name]) => name === rule)![column];
    const profile = LESSON_PROFILES.get(cell("Rule").split(": ")[1]);
    const writes = lifetimesOf(profile).map(
      ({ name, writeMultiplier }) => `${writeMultiplier} for ${lifetimeWords(name).noun}`,
    );
    expect(["Minimum", "Write", "Read"].map(cell)).toEqual([
      `${count(profile.minimum_tokens)} tokens`,
      writes.join(", "),
      `${profile.read_multiplier}`,
    ]);
  }
});

test("checking the lessons stops at a lesson whose expectation is false", async () => {
  const lessons = await loadLessons(await folderWith({ "own.yaml": OWN.replace("times: 2", "times: 1") }));
  await expect(checkLessons({ model: "synthetic:tiny", device: "cpu" }, lessons.slice(-1), () => {})).rejects.toThrow(
    'Step 1 of the lesson own failed. The lesson expects billed to be ["read"], and it is ["write_12h"].',
  );
});

test("the lesson in the manual holds", async () => {
  const [, yaml] = /```yaml\n([^]*?)```/.exec(await readFile("docs/lessons.md", "utf8"))!;
  const lessons = await loadLessons(await folderWith({ "own.yaml": yaml }));
  await expectLessonHolds((await tinyRuntime()).runtime, lessons.at(-1)!);
});
