import fc from "fast-check";
import { expect, test } from "vitest";
import { readTokenizer } from "../../src/model/tokenizer.js";
import { prose } from "../../src/lab/prose.js";
import type { Guess } from "../../src/prompt/opening.js";
import { fixture } from "../model/fixtures.js";
import { newRenderer } from "./helpers.js";

const tokenizer = await readTokenizer(fixture("qwen3-tied/tokenizer.json"));
const COUNT = 1000;

function guessed(texts: string[]) {
  const guesses: (Guess | undefined)[] = [];
  const input = texts.map((content) => ({ role: "user", content }));
  const prompt = newRenderer({ tokenizer })({ input }, { onOpening: ({ guess }) => guesses.push(guess(COUNT)) });
  expect(guesses).toHaveLength(1);
  return { guess: guesses[0], tokens: prompt.tokensFrom(0) };
}

test("the guess is the prompt's first tokens and about its length, however the text is divided", () => {
  fc.assert(
    fc.property(fc.string(), fc.integer({ min: 1, max: 100 }), (seed, turns) => {
      const { guess, tokens } = guessed(Array.from({ length: turns }, (_, i) => prose(seed + i, (6000 / turns) >> 0)));
      // The cut can change only the word that it falls in.
      expect(guess!.tokens.subarray(0, COUNT - 16)).toEqual(tokens.subarray(0, COUNT - 16));
      expect(guess!.tokens).toHaveLength(COUNT);
      expect(Math.abs(guess!.likelyTotal / tokens.length - 1)).toBeLessThan(0.1);
    }),
    { seed: 1, numRuns: 30 },
  );
});

test("a dense start does not leave the guess short", () => {
  const { guess, tokens } = guessed(["缓".repeat(200) + prose("sparse", 9000)]);
  expect(guess!.tokens.subarray(0, COUNT - 16)).toEqual(tokens.subarray(0, COUNT - 16));
});

test.each([0, 100, 2000])("a prompt of %i characters is too short for one", (characters) => {
  expect(guessed([prose("short", characters)]).guess).toBeUndefined();
});
