import { writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Merges } from "../../src/models/bpe.js";
import { readTokenizer } from "../../src/models/tokenizer.js";
import { fixture, recorded, scratchFolder } from "./fixtures.js";
import { tokenizerCases } from "./tokenizer-cases.js";

describe.each(["llama-tied-llama3", "qwen3-tied"])("%s", (name) => {
  tokenizerCases(fixture(name), name);
});

const llama = await readTokenizer(fixture("llama-tied-llama3/tokenizer.json"));
const qwen = await readTokenizer(fixture("qwen3-tied/tokenizer.json"));
const roundTrip = (tokenizer: typeof llama, text: string) =>
  Buffer.concat(tokenizer.encode(text).map((token) => tokenizer.bytesOf(token))).toString();

test("tokens spell the text that they came from", () => {
  fc.assert(
    fc.property(fc.string({ unit: "binary" }), (text) => roundTrip(llama, text) === text),
    { seed: 1 },
  );
});

test("an id that only pads the vocabulary spells nothing", () => {
  expect(qwen.bytesOf(qwen.size)).toHaveLength(0);
});

test("a control token that is also an ordinary word cannot be typed", async () => {
  const file = recorded("llama-tied-llama3/tokenizer");
  const id = file.model.vocab.the;
  expect(llama.encode("the")).toEqual([id]);
  const path = join(scratchFolder(), "tokenizer.json");
  writeFileSync(path, JSON.stringify({ ...file, added_tokens: [{ id, content: "the", special: true }] }));
  const tokenizer = await readTokenizer(path);
  expect(tokenizer.encode("the")).not.toContain(id);
  expect(roundTrip(tokenizer, "the")).toBe("the");
});

test("no text is kept after a call", () => {
  const merging = vi.spyOn(Merges.prototype, "applyToFew");
  onTestFinished(() => merging.mockRestore());
  qwen.encode("confidential");
  qwen.encode("confidential");
  const lastMatched = RegExp.input;
  expect(lastMatched).toBe("");
  expect(merging).toHaveBeenCalledTimes(2);
});

test("an absurd token id is refused before any table is made for it", async () => {
  const file = recorded("qwen3-tied/tokenizer");
  const path = join(scratchFolder(), "tokenizer.json");
  writeFileSync(path, JSON.stringify({ ...file, model: { ...file.model, vocab: { ...file.model.vocab, a: 1e9 } } }));
  await expect(readTokenizer(path)).rejects.toThrow(/model\.vocab\.a/);
});

test("a tokenizer that marks the ends of words is refused", async () => {
  const file = recorded("qwen3-tied/tokenizer");
  const path = join(scratchFolder(), "tokenizer.json");
  writeFileSync(path, JSON.stringify({ ...file, model: { ...file.model, end_of_word_suffix: "</w>" } }));
  await expect(readTokenizer(path)).rejects.toThrow(/only BPE/);
});

test.each(["a", " ", " \n", "7"])("a run of 50,000 × %j survives", (unit) => {
  expect(roundTrip(qwen, unit.repeat(50_000)) === unit.repeat(50_000)).toBe(true);
});

test("a long run of accents is normalized in short pieces and loses nothing", () => {
  const normalizing = vi.spyOn(String.prototype, "normalize");
  onTestFinished(() => normalizing.mockRestore());
  const text = "\u0301\u0323".repeat(5000);
  expect([...roundTrip(qwen, text)].sort()).toEqual([...text].sort());
  expect(normalizing.mock.contexts.map((part) => String(part).length).sort((a, b) => b - a)[0]).toBe(1024);
});
