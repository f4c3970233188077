import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { blockHits, fileOf, jsonLines } from "../lab/simulate/support.js";
import { traffic } from "../lab/simulate/traffic.js";

/** Node refuses to load any addon, so each passing test also shows that the command needs none. */
function simulate(args: string[], input?: string | Buffer) {
  const command = ["--no-addons", "--import", "tsx", "src/cli/main.ts", "simulate", ...args];
  return spawnSync(process.execPath, command, { input, encoding: "utf8" });
}

const LINES = traffic("popular documents", 200);
const TRACE = jsonLines(LINES);

test("--json gives the input and hit tokens, from gzip on standard input too", async () => {
  const flags = ["--profile", "blocks", "--capacity-blocks", "200", "--eviction", "lru", "--json"];
  expect(JSON.parse(simulate(["-", ...flags], gzipSync(TRACE)).stdout)).toMatchObject({
    input_tokens: LINES.reduce((sum, line) => sum + line.input_length, 0),
    hit_tokens: await (await blockHits(LINES))("lru", 200),
  });
});

test("a user's TypeScript policy is swept and charted beside the built-in ones", () => {
  const report = fileOf("", "report.html");
  const mine = "./examples/eviction/bulky-first.ts";
  const flags = ["--eviction", `all, ${mine}`, "--capacity-blocks", "100,400", "--report", report, "--json"];
  const { runs } = JSON.parse(simulate([fileOf(TRACE), ...flags]).stdout);
  expect(runs).toHaveLength(18);
  expect(runs.at(-1)).toMatchObject({ eviction: mine, capacity_blocks: 400 });
  const chart = readFileSync(report, "utf8").split("</svg>")[0];
  for (const name of ["default", "lru", "fifo", "lfu", "s3-fifo", "belady", mine]) expect(chart).toContain(`>${name}<`);
});

test("a log's forecast names its tokenizer, its prices and what it skipped", () => {
  const usage = { input_tokens: 1509, input_tokens_details: { cached_tokens: 0 }, output_tokens: 5 };
  const request = { model: "gpt-6", input: "word ".repeat(1500), usage };
  const before = fileOf(jsonLines([request, { model: "gpt-6", input: 5 }]));
  const { stdout } = simulate([before, "--compare", fileOf(jsonLines([request, request]))]);
  for (const words of [
    "o200k_base",
    "Costs with no price are in units, not dollars",
    "1 skipped",
    "Line 2: Invalid 'input'",
    "The change",
    "Predicted against logged",
  ]) {
    expect(stdout).toContain(words);
  }
});

test("with --json, skipped lines are named on standard error", () => {
  const { stdout, stderr } = simulate(
    ["-", "--json", "--tokenizer", "bytes"],
    jsonLines([{ input: "hi" }, { input: 5 }]),
  );
  expect(JSON.parse(stdout).requests).toBe(1);
  expect(stderr).toContain("Line 2 skipped: Invalid 'input'");
});

const policy = (code: string) => ["--capacity-blocks", "50", "--eviction", fileOf(code, "mine.ts")];

test.each([
  ["write 1000, not 1,000", () => ["--capacity-blocks", "1,000"]],
  ["such as 0.5", () => ["--warmup", "1"]],
  ["is not an eviction policy", () => ["--eviction", "mru"]],
  ["does not exist", () => ["--profile", "gpt-6,llama"]],
  ["takes no lifetime", () => ["--lifetime", "5m"]],
  ["Cannot load ./none.ts", () => ["--eviction", "./none.ts"]],
  ["export default", () => policy("export const mine: number = 1;")],
  ["it has no victims method", () => policy("export default () => ({ touch() {}, remove() {} });")],
  [
    "mine.ts failed: oops",
    () => policy("export default () => ({ touch() { throw new Error('oops'); }, remove() {}, victims: () => [] });"),
  ],
  ["not an extent", () => policy("export default () => ({ touch() {}, remove() {}, victims: () => ['an id'] });")],
])("a mistake gets one message: %s", (message, flags) => {
  const { status, stdout, stderr } = simulate([fileOf(TRACE), ...flags()]);
  expect([status, stdout]).toEqual([1, ""]);
  expect(stderr).toContain(message);
  expect(stderr).not.toMatch(/^\s+at /m);
});
