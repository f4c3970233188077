// Gives an opaque part, such as an image, the tokens that the log's usage shows it to have.
import type { Tokenizer } from "../../models/tokenizer.js";
import { STAND_IN } from "../traces/opaque.js";
import type { OpaqueTokens } from "../traces/trace.js";

/** After a stand-in, each of these is one token. Unicode keeps it for a program's own use. */
const PAD = "\uffff";
const PADDING = new RegExp(`(?<=${STAND_IN.source})(${PAD}+)`);
/** Above the context of any model, so that a wrong usage cannot fill the memory. */
const MAX_PADDING = 2 ** 22;

export function withPadding(tokenizer: Tokenizer): Tokenizer {
  const tokensOf = (piece: string, index: number): number[] =>
    index % 2 === 0 ? tokenizer.encode(piece) : Array<number>(piece.length).fill(0);
  const encode = (text: string): number[] =>
    text.includes(PAD) ? text.split(PADDING).flatMap(tokensOf) : tokenizer.encode(text);
  return { ...tokenizer, encode, encodeInSteps: undefined };
}

/** A part keeps the length that it had when it was first seen, so that equal parts still match. */
export class OpaqueLengths {
  /** Null if that request had no usage. */
  private readonly tokens = new Map<string, number | null>();

  /** Takes lengths that were measured before. */
  adopt(given: OpaqueTokens = {}): void {
    for (const [standIn, tokens] of Object.entries(given))
      if (!this.tokens.has(standIn)) this.tokens.set(standIn, tokens);
  }

  /** Shares a prompt's `missing` tokens evenly among those of its parts that are new. Returns whether any has grown. */
  measure(standIns: string[], missing: number | undefined): boolean {
    const added = standIns.filter((standIn) => !this.tokens.has(standIn));
    const upTo = (count: number): number => Math.round((Math.max(0, missing!) * count) / added.length);
    for (const [index, standIn] of added.entries()) {
      this.tokens.set(standIn, missing === undefined ? null : upTo(index + 1) - upTo(index));
    }
    return added.some((standIn) => this.tokens.get(standIn));
  }

  isKnown(standIn: string): boolean {
    return typeof this.tokens.get(standIn) === "number";
  }

  of(standIns: string[]): OpaqueTokens {
    const known = standIns.filter((standIn) => this.isKnown(standIn));
    return Object.fromEntries(known.map((standIn) => [standIn, this.tokens.get(standIn)!]));
  }

  /** For a tokenizer from `withPadding`. */
  padded(text: string): string {
    return text.replace(
      STAND_IN,
      (standIn) => standIn + PAD.repeat(Math.min(this.tokens.get(standIn) ?? 0, MAX_PADDING)),
    );
  }
}
