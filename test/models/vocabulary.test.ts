import { BPE } from "@huggingface/tokenizers";
import fc from "fast-check";
import { expect, test } from "vitest";
import { runAtOnce } from "../../src/clock.js";
import { Vocabulary, type BpeModel } from "../../src/models/bpe.js";

type Model = Omit<BpeModel, "vocab"> & { vocab: Record<string, number> };

const vocabularyOf = (model: Model) => new Vocabulary({ ...model, vocab: new Map(Object.entries(model.vocab)) }, []);
const encode = (model: Model, word: string) => runAtOnce(vocabularyOf(model).encode([word]));

const numbered = (spellings: string[]) => Object.fromEntries([...new Set(spellings)].map((text, id) => [text, id]));

/** Each merge joins two tokens that exist by then. Three letters make overlaps and rival merges common. */
const models = fc.array(fc.tuple(fc.nat(), fc.nat()), { minLength: 1, maxLength: 30 }).map((picks) => {
  const spellings = ["a", "b", "c"];
  const merges = picks.map((pair) => {
    const merge = pair.map((pick) => spellings[pick % spellings.length]);
    spellings.push(merge.join(""));
    return merge;
  });
  return { vocab: numbered(spellings), merges };
});

test("any word, under any merges, gets the tokens that the library's BPE gives it", () => {
  const wordsFrom = (minLength: number) =>
    fc.string({ unit: fc.constantFrom("a", "b", "c"), minLength, maxLength: 40 });
  fc.assert(
    // Words of more than 24 bytes are merged by another algorithm.
    fc.property(models, fc.boolean(), wordsFrom(1), wordsFrom(25), ({ vocab, merges }, ignore_merges, short, long) => {
      const model = { vocab, merges, ignore_merges };
      const reference = new BPE({ ...model, type: "BPE" });
      for (const word of [short, long, ...Object.keys(vocab)]) {
        expect(encode(model, word)).toEqual(reference.encode([word]).map((token: string) => vocab[token]));
      }
    }),
    { seed: 1, numRuns: 200 },
  );
});

test("a word of the vocabulary that no merges lead to is one token only with ignore_merges", () => {
  const model = { vocab: numbered(["a", "b", "c", "ab", "bc", "abc"]), merges: ["a b", "b c", "a bc"] };
  expect(encode(model, "abc")).toEqual([3, 2]);
  expect(encode({ ...model, ignore_merges: true }, "abc")).toEqual([5]);
});

test("a byte with no token becomes the unknown token, or else lets its neighbours meet", () => {
  const model = { vocab: numbered(["a", "b", "ab", "<unk>"]), merges: ["a b"] };
  expect(encode({ ...model, unk_token: "<unk>" }, "a?b")).toEqual([0, 3, 1]);
  expect(encode(model, "a?b")).toEqual([2]);
});

test("one long word is merged in many steps", () => {
  const vocabulary = vocabularyOf({ vocab: numbered(["a", "aa"]), merges: ["a a"] });
  const word = "a".repeat(100_001);
  expect([...vocabulary.encode([word])].length).toBeGreaterThan(200);
  expect(runAtOnce(vocabulary.encode([word]))).toEqual([...Array.from({ length: 50_000 }, () => 1), 0]);
});
