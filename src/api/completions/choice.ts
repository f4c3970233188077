// One choice of a completion, whole or in chunks: its text, and its log-probabilities in Completions' own form.
import type { Logprob } from "../output/logprobs.js";
import type { Response } from "../responses/responses.js";

/** What `echo` puts before a choice. */
export interface Echo {
  text: string;
  /** The prompt's first token has no probability, as nothing comes before it. */
  logprobs: (Logprob | (Pick<Logprob, "token" | "bytes"> & { logprob: null }))[];
}

export interface Choice {
  index: number;
  text: string;
  logprobs: {
    tokens: string[];
    token_logprobs: (number | null)[];
    top_logprobs: (Record<string, number> | null)[];
    text_offset: number[];
  } | null;
  finish_reason: "stop" | "length" | null;
}

export class ChoiceWriter {
  /** Characters of the choice's text before the next token. They are code points, as a string's index is in Python. */
  private offset = 0;
  private decoder = new TextDecoder("utf-8", { ignoreBOM: true });

  constructor(
    private readonly index: number,
    private readonly withLogprobs: boolean,
    /** It is complete by the time of the first token. */
    private echo?: Echo,
  ) {}

  /** The next piece of the choice. The first one starts with the echo, and the last one has the response. */
  write(text: string, generated: Logprob[], response?: Response): Choice {
    const { index, echo } = this;
    this.echo = undefined;
    const all = [...(echo?.logprobs ?? []), ...generated];
    const logprobs = {
      tokens: all.map(({ token }) => token),
      token_logprobs: all.map(({ logprob }) => logprob),
      top_logprobs: all.map((each) => (each.logprob === null ? null : alternativesOf(each))),
      text_offset: [...(echo ? this.echoOffsets(echo) : []), ...generated.map((each) => this.advance(each.bytes))],
    };
    return {
      index,
      text: (echo?.text ?? "") + text,
      logprobs: this.withLogprobs ? logprobs : null,
      finish_reason: response ? finishReasonOf(response) : null,
    };
  }

  /** Counted from the end, since the tokenizer may have put a start token before the text. */
  private echoOffsets({ text, logprobs }: Echo): number[] {
    if (logprobs.length === 0) return [];
    const offsets = logprobs.map(({ bytes }) => this.advance(bytes));
    const length = [...text].length;
    const added = this.offset + this.decoder.decode().length - length;
    this.offset = length;
    return offsets.map((offset) => Math.max(0, offset - added));
  }

  private advance(bytes: number[]): number {
    const start = this.offset;
    this.offset += [...this.decoder.decode(Uint8Array.from(bytes), { stream: true })].length;
    return start;
  }
}

/** The top tokens, and the chosen one if it is not among them. Of two with one spelling, the more probable counts. */
function alternativesOf(chosen: Logprob): Record<string, number> {
  const alternatives: Record<string, number> = Object.create(null);
  for (const { token, logprob } of [...chosen.top_logprobs, chosen]) alternatives[token] ??= logprob;
  return alternatives;
}

function finishReasonOf({ status, usage }: Response): "stop" | "length" {
  return status === "incomplete" || usage.output_tokens === 0 ? "length" : "stop";
}
