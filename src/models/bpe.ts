// Byte-pair encoding: a word starts as a token for each byte or character, and neighbouring tokens are merged.
import { isUtf8 } from "node:buffer";
import FlatQueue from "flatqueue";
import { STRIDE, type Steps } from "../clock.js";

/** Iterations of an inner loop between two yields: a fraction of a millisecond. */
const STEP = 1024;
/** A word of up to this many bytes is merged without yielding. */
const SHORT_WORD_BYTES = 24;
const SLICES = new RegExp(`.{1,${STEP}}`, "gsu");

/** The `model` of a `tokenizer.json`. */
export interface BpeModel {
  vocab: Map<string, number>;
  merges: (string | string[])[];
  /** A word that is in the vocabulary is one token, even if no merges lead to it. */
  ignore_merges?: boolean;
  unk_token?: string | null;
  /** A run of unknown characters is one unknown token. */
  fuse_unk?: boolean;
  /** A character that has no token becomes the tokens of its bytes, such as `<0x0A>`. */
  byte_fallback?: boolean;
}

/** How a vocabulary spells text. */
interface Alphabet {
  bytesOf(spelling: string): Buffer;
  /** Undefined if the bytes are not whole characters. */
  textOf(spelling: string): string | undefined;
  /** A word's tokens before any merge. */
  split(word: string): number[];
}

/** `tokens` are those that text may yield, by spelling. */
export type AlphabetOf = (tokens: Map<string, number>, model: BpeModel) => Alphabet;

/** A byte-level vocabulary writes each visible Latin-1 byte as itself, and the others as U+0100 and up. */
const LETTER_OF_BYTE: string[] = [];
for (let byte = 0, next = 0x100; byte < 256; byte++) {
  const isVisible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
  LETTER_OF_BYTE.push(String.fromCharCode(isVisible ? byte : next++));
}
const BYTE_OF_LETTER = new Map(LETTER_OF_BYTE.map((letter, byte) => [letter.charCodeAt(0), byte]));

// Nearly every token is ASCII. A Buffer for each would double the time to load a vocabulary. Ġ spells a space.
const ASCII_WORD = /^Ġ?[!-~]*$/;
const NOT_ASCII = /[\u0080-\uffff]/;

function decode(bytes: Buffer): string | undefined {
  return isUtf8(bytes) ? bytes.toString() : undefined;
}

/** As in GPT-2, SmolLM2, Llama 3 and Qwen. */
export const byteLevel: AlphabetOf = (tokens, { unk_token }) => {
  const tokenOfByte = LETTER_OF_BYTE.map((letter) => tokens.get(letter) ?? tokens.get(unk_token!));
  function bytesOf(spelling: string): Buffer {
    const bytes = Buffer.allocUnsafe(spelling.length);
    for (let at = 0; at < spelling.length; at++) bytes[at] = BYTE_OF_LETTER.get(spelling.charCodeAt(at)) ?? 0;
    return bytes;
  }
  return {
    bytesOf,
    textOf: (spelling) => (ASCII_WORD.test(spelling) ? spelling.replace("Ġ", " ") : decode(bytesOf(spelling))),
    split(word) {
      const found: number[] = [];
      const bytes = NOT_ASCII.test(word) ? Buffer.from(word).toString("latin1") : word;
      for (let at = 0; at < bytes.length; at++) {
        const token = tokenOfByte[bytes.charCodeAt(at)];
        // A byte that has no token is skipped, as Python's `tokenizers` does.
        if (token !== undefined) found.push(token);
      }
      return found;
    },
  };
};

/** How SentencePiece writes a space. */
export const METASPACE = "▁";
const BYTE_TOKEN = /^<0x([0-9A-F]{2})>$/;

/** As in Llama 2, TinyLlama and Mistral: tokens are whole characters, with single bytes for the rare ones. */
export const sentencePiece: AlphabetOf = (tokens, { vocab, unk_token, fuse_unk, byte_fallback }) => {
  const tokenOfByte = Array.from({ length: 256 }, (_, byte) =>
    byte_fallback ? tokens.get(`<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`) : undefined,
  );
  const unknown = unk_token ? vocab.get(unk_token) : undefined;
  function bytesOf(spelling: string): Buffer {
    const hex = BYTE_TOKEN.exec(spelling)?.[1];
    return hex ? Buffer.from(hex, "hex") : Buffer.from(spelling.replaceAll(METASPACE, " "));
  }
  return {
    bytesOf,
    textOf: (spelling) => decode(bytesOf(spelling)),
    split(word) {
      const found: number[] = [];
      for (const character of word) {
        const token = tokens.get(character === " " ? METASPACE : character);
        const spelled = token === undefined ? Array.from(Buffer.from(character), (byte) => tokenOfByte[byte]) : [token];
        if (spelled.every((each) => each !== undefined)) found.push(...spelled);
        else if (unknown !== undefined && !(fuse_unk && found.at(-1) === unknown)) found.push(unknown);
      }
      return found;
    },
  };
};

/** The text tokens. It has no cache of words, which would retain users' text and leak it through timing. */
export class Vocabulary {
  private readonly spellings: (string | undefined)[] = [];
  private readonly alphabet: Alphabet;
  private readonly merges: Merges;
  /** With `ignore_merges`, the words that are one token however they would merge. */
  private readonly wholeWords = new Map<string, number>();

  /** `controls` are left out, so that no text can yield one. */
  constructor(model: BpeModel, controls: Iterable<string>, alphabetOf = byteLevel) {
    const { vocab, merges, ignore_merges } = model;
    const tokens = new Map(vocab);
    for (const name of controls) tokens.delete(name);
    tokens.forEach((token, spelling) => (this.spellings[token] = spelling));
    this.alphabet = alphabetOf(tokens, model);
    this.merges = new Merges(merges, tokens);

    if (!ignore_merges) return;
    tokens.forEach((token, spelling) => {
      const word = this.alphabet.textOf(spelling);
      if (word !== undefined && this.alphabet.split(word).length > 1) this.wholeWords.set(word, token);
    });
  }

  /** A number is a token already. It remembers the words that it merged, for this one text only. */
  *encode(words: Iterable<string | number>): Steps<number[]> {
    const tokens: number[] = [];
    const merged = new Map<string, number[]>();
    let count = 0;
    for (const word of words) {
      if (++count % STRIDE === 0) yield;
      const whole = typeof word === "number" ? word : (this.wholeWords.get(word) ?? word);
      if (typeof whole === "number") {
        tokens.push(whole);
        continue;
      }
      let ofWord = merged.get(whole);
      if (!ofWord) {
        const isShort = Buffer.byteLength(whole) <= SHORT_WORD_BYTES;
        ofWord = isShort ? this.merges.applyToFew(this.alphabet.split(whole)) : yield* this.mergeLong(whole);
        merged.set(whole, ofWord);
      }
      for (const token of ofWord) if (tokens.push(token) % STEP === 0) yield;
    }
    return tokens;
  }

  /** Many models pad their vocabulary with ids that spell nothing. */
  bytesOf(token: number): Buffer {
    return this.alphabet.bytesOf(this.spellings[token] ?? "");
  }

  private *mergeLong(word: string): Steps<number[]> {
    yield;
    if (word.length <= STEP) return yield* this.merges.apply(this.alphabet.split(word));
    const parts: number[] = [];
    for (const [slice] of word.matchAll(SLICES)) {
      parts.push(...this.alphabet.split(slice));
      yield;
    }
    return yield* this.merges.apply(parts);
  }
}

const MERGED = -1;

/** Neighbouring tokens are joined, the earliest merge in the list first, until none applies. */
export class Merges {
  private readonly ranks: PairRanks;
  /** By rank, which is a merge's place in the list: the token that its pair becomes. */
  private readonly joined: Int32Array;

  /** A merge is left out unless `tokens` has its two parts and their join. */
  constructor(merges: BpeModel["merges"], tokens: Map<string, number>) {
    this.ranks = new PairRanks(merges.length);
    this.joined = new Int32Array(merges.length);
    merges.forEach((merge, rank) => {
      const pair = typeof merge === "string" ? splitPair(merge) : merge;
      const left = tokens.get(pair[0]);
      const right = tokens.get(pair[1]);
      const joined = tokens.get(pair[0] + pair[1]);
      if (left === undefined || right === undefined || joined === undefined) return;
      this.ranks.set(left, right, rank);
      this.joined[rank] = joined;
    });
  }

  /** Merges in place. On the few tokens of a usual word, a plain search is far quicker than `apply`. */
  applyToFew(tokens: number[]): number[] {
    while (tokens.length > 1) {
      let first = 0;
      let earliest = Infinity;
      for (let at = 0; at + 1 < tokens.length; at++) {
        const rank = this.ranks.get(tokens[at], tokens[at + 1]) ?? Infinity;
        if (rank >= earliest) continue;
        first = at;
        earliest = rank;
      }
      if (earliest === Infinity) break;
      for (let at = first + 1; at < tokens.length; at++) tokens[at - 1] = tokens[at];
      tokens[first] = this.joined[earliest];
      tokens.pop();
    }
    return tokens;
  }

  /** Uses `tokens` as scratch space. A priority queue keeps the time near linear, since one word can be a whole prompt. */
  *apply(tokens: number[]): Steps<number[]> {
    const { length } = tokens;
    const before: number[] = [];
    const after: number[] = [];
    const pairs = new FlatQueue();
    const rankAt = (at: number): number | undefined =>
      at < 0 || after[at] === length || tokens[at] === MERGED
        ? undefined
        : this.ranks.get(tokens[at], tokens[after[at]]);
    // Of equal pairs, the leftmost goes first.
    const priorityOf = (rank: number, at: number): number => rank * length + at;
    const enqueue = (at: number): void => {
      const rank = rankAt(at);
      if (rank !== undefined) pairs.push(at, priorityOf(rank, at));
    };

    for (let at = 0; at < length; at++) {
      before.push(at - 1);
      if (after.push(at + 1) % STEP === 0) yield;
      enqueue(at);
    }
    for (let count = 1; pairs.length > 0; count++) {
      if (count % STEP === 0) yield;
      const priority = pairs.peekValue();
      const at = pairs.pop()!;
      const rank = rankAt(at);
      if (rank === undefined || priorityOf(rank, at) !== priority) continue; // another merge took one of the two

      const right = after[at];
      tokens[at] = this.joined[rank];
      tokens[right] = MERGED;
      after[at] = after[right];
      if (after[at] < length) before[after[at]] = at;
      enqueue(before[at]);
      enqueue(at);
    }
    const result: number[] = [];
    for (let at = 0; at < length; at = after[at]) if (result.push(tokens[at]) % STEP === 0) yield;
    return result;
  }
}

/** Quicker than `split`, and a vocabulary has up to 300,000. */
function splitPair(merge: string): string[] {
  const space = merge.indexOf(" ");
  return space < 0 ? [merge] : [merge.slice(0, space), merge.slice(space + 1)];
}

const EMPTY = -1;

/** A hash table with linear probing. A word takes tens of look-ups, which nested `Map`s would slow. */
class PairRanks {
  /** Three numbers for each slot: the left token, the right one and the rank. */
  private readonly slots: Int32Array;
  private readonly bits: number;

  constructor(pairs: number) {
    this.bits = Math.ceil(Math.log2(2 * pairs + 2));
    this.slots = new Int32Array(3 << this.bits).fill(EMPTY);
  }

  get(left: number, right: number): number | undefined {
    const rank = this.slots[this.find(left, right) + 2];
    return rank === EMPTY ? undefined : rank;
  }

  set(left: number, right: number, rank: number): void {
    const at = this.find(left, right);
    this.slots[at] = left;
    this.slots[at + 1] = right;
    this.slots[at + 2] = rank;
  }

  /** Where the pair is, or would go. */
  private find(left: number, right: number): number {
    const { slots } = this;
    let at = 3 * ((Math.imul(left, 0x9e3779b1) + Math.imul(right, 0x85ebca6b)) >>> (32 - this.bits));
    while (slots[at] !== EMPTY && (slots[at] !== left || slots[at + 1] !== right)) at = (at + 3) % slots.length;
    return at;
  }
}
