import { expect, onTestFinished, test } from "vitest";
import { LibraryTarget } from "../../dist/lab/bench/library-target.js";
import type { Contender, KernelBench } from "./contender.js";
import { winners, type Trial } from "./llama-bench.js";
import { checkAnswers, race, type Row } from "./race.js";
import { judge } from "./targets.js";
import { warmkvLibrary } from "./warmkv.js";

const row = (kind: Row["kind"], p50_ms: Row["p50_ms"]): Row => ({ kind, p50_ms, prefix_tokens: 2048 }) as Row;
const server = { name: "ours", about: "", kind: "server", startMs: 1001 } as const;
const ROWS = [
  row("library", { rotating: 40, uncached: 1500, decode: 10 }),
  row("server", { rotating: 41, uncached: 1, decode: 1 }),
  row("llama.cpp", { rotating: 149, resident: 100, uncached: 6000, decode: 20 }),
  row("llama.cpp", { rotating: 400, resident: 300, uncached: 3000, decode: 40 }),
];
const limits = (rows: Row[]): string[] =>
  judge("cpu", rows, [server]).map(({ limit_ms, outcome }) => `${limit_ms} ${outcome}`);

test("we are held against llama.cpp's best setting for each job, resident hits included", () => {
  expect(limits(ROWS)).toEqual(["40 met", "40 missed", "1500 met", `${20 / 1.5} met`, "1000 missed"]);
});

test("a faster peer, llama-bench or baseline lowers the limits", () => {
  const others = [
    row("in process", { rotating: 95, uncached: 2000, decode: 1 }),
    row("llama-bench", { resident: 90, decode: 12 }),
    row("baseline", { rotating: 80, uncached: 1 }),
  ];
  expect(limits([...ROWS, ...others])).toEqual([
    "36 missed",
    "40 missed",
    "50 met",
    "1000 missed",
    "8 missed",
    "1000 missed",
  ]);
});

test("a win over a slow build proves nothing, and a loss to it is still a loss", () => {
  const verdicts = judge("cpu", ROWS, [server, { ...server, kind: "llama.cpp", handicap: "no AVX2" }]);
  expect(verdicts.map(({ outcome }) => outcome)).toEqual(["unproved", "missed", "unproved", "unproved", "missed"]);
});

test("each job's best setting runs, once", () => {
  const trial = (kv: string, hit_ms: number, chunk_ms: number): Trial => ({
    kv,
    flash: true,
    hit_ms,
    chunk_ms,
    decode_ms: hit_ms,
  });
  expect(winners([trial("a", 2, 2), trial("b", 3, 1), trial("c", 1, 3)]).map(({ kv }) => kv)).toEqual(["c", "b"]);
});

async function entrants(change: object): Promise<{ target: LibraryTarget; ours: Contender; peer: Contender }> {
  const target = await LibraryTarget.open({ model: "synthetic:tiny", device: "cpu", threads: 1 });
  onTestFinished(() => target.runtime.close());
  const ours = warmkvLibrary(target);
  const peer: Contender = { ...ours, name: "peer", ask: async (probe) => ({ ...(await ours.ask(probe)), ...change }) };
  return { target, ours, peer };
}

test.each([{ text: "other" }, { promptTokens: 1 }])("a peer that replies %j is not timed", async (change) => {
  const { ours, peer } = await entrants(change);
  expect(await checkAnswers([ours], 8)).toHaveLength(8);
  await expect(checkAnswers([ours, peer], 8)).rejects.toThrow("peer answers");
});

test("a race gives a median of five samples and none of fewer, and stops at a hit that is none", async () => {
  const { target, ours, peer } = await entrants({ reusedTokens: 0 });
  const rows = await race([ours], target, { prefix: 100, runs: 5, timesUncached: true });
  expect(rows.map(({ p50_ms, reused_tokens }) => [Object.keys(p50_ms), reused_tokens])).toEqual([
    [["resident"], 100],
    [["uncached", "rotating", "decode"], 100],
  ]);
  const [, { p50_ms }] = await race([ours], target, { prefix: 90, runs: 1, timesUncached: false });
  expect(p50_ms).toEqual({});
  await expect(race([peer], target, { prefix: 101, runs: 1, timesUncached: false })).rejects.toThrow(
    "peer reused 0 of 101",
  );
});

test("a benchmark of kernels takes a turn in each round, and is then closed", async () => {
  const { target, ours } = await entrants({});
  const order: string[] = [];
  const bench: KernelBench = {
    name: "kernels",
    timeUncached: async () => [5, 1, 4, 2, 3],
    prepare: async (job) => ({
      takeTurn: async () => order.push(job),
      [Symbol.asyncDispose]: async () => void order.push("closed"),
    }),
  };
  const watched: Contender = { ...ours, ask: (probe) => (order.push("ours"), ours.ask(probe)) };
  const rows = await race([watched], target, { prefix: 100, runs: 5, timesUncached: true }, [bench]);
  expect(order.join(" ")).toBe(`${"ours ".repeat(5)}${"resident ours decode ours ".repeat(5)}closed closed`);
  expect(rows.at(-1)).toMatchObject({ kind: "llama-bench", p50_ms: { uncached: 3, resident: 14, decode: 16 } });
});

test("a race stops at an empty answer", async () => {
  const { target, peer } = await entrants({ text: "", outputTokens: 0 });
  await expect(race([peer], target, { prefix: 100, runs: 1, timesUncached: false })).rejects.toThrow(
    "peer gave 0 of 1 tokens",
  );
});
