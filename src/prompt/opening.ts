import type { Span } from "./layout.js";
import type { Cut } from "./prompt.js";
import type { SpanEncoder } from "./span-encoder.js";

/** What can be said of a prompt before it is tokenized. */
export interface Opening {
  /** Its leading cuts, as far as the memo knows them. */
  knownCuts: Cut[];
  /** Nothing, if the prompt looks shorter than twice `count`. */
  guess(count: number): Guess | undefined;
}

export interface Guess {
  /** The first tokens. The text was cut to get them, so the last few can be wrong. */
  tokens: Int32Array;
  /** The prompt's length, if the rest has as many tokens to a character. */
  likelyTotal: number;
}

const SAMPLE_CHARACTERS = 512;
/** Reading a little too far is cheaper than reading again. */
const OVERSHOOT = 1.1;

/** Tokenizes a sample, and then as much as the sample says will make `count` tokens. */
export function guessOpening(spans: Span[], encoder: SpanEncoder, count: number): Guess | undefined {
  const total = spans.reduce((sum, { frame, text }) => sum + frame.length + text.length, 0);
  for (let characters = SAMPLE_CHARACTERS; characters < total;) {
    const pieces = headOf(spans, characters).map((span) => encoder.encode(span));
    const found = pieces.reduce((sum, { length }) => sum + length, 0);
    const likelyTotal = (found * total) / characters;
    if (likelyTotal < 2 * count) break;
    if (found > count) return { tokens: joined(pieces, found).subarray(0, count), likelyTotal };
    characters = Math.ceil((OVERSHOOT * count * characters) / found);
  }
  return undefined;
}

function headOf(spans: Span[], characters: number): Span[] {
  const head: Span[] = [];
  let left = characters;
  for (const { frame, text } of spans) {
    if (left <= 0) break;
    head.push({ frame, text: text.slice(0, Math.max(0, left - frame.length)) });
    left -= frame.length + text.length;
  }
  return head;
}

function joined(pieces: Int32Array[], length: number): Int32Array {
  const tokens = new Int32Array(length);
  let at = 0;
  for (const piece of pieces) {
    tokens.set(piece, at);
    at += piece.length;
  }
  return tokens;
}
