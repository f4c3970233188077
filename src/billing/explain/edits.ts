// The edits behind the steps `move` and `split`, for `advise` and the playground. It must not need Node.

const MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}";
/** A date, a time of day or an epoch time, as programs print them. */
export const DATE = new RegExp(
  String.raw`\b(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?:\d\d|1\d{9}|${MONTH}\.? \d\d?(?:\w\w)?(?:,? \d{4})?|\d\d? ${MONTH}(?: \d{4})?)`,
);
/** A sentence or a line. Where none ends soon, a run of text, which stops at a date so that the next is unmoved by it. */
const SENTENCE = new RegExp(
  String.raw`[^]{1,200}?(?:[.!?]\s+|\n+)|[^]{1,200}$|[^]{0,200}${DATE.source}\S{0,40}\s*|[^]{1,200}`,
  "gu",
);

export function sentencesOf(text: string): string[] {
  return text.match(SENTENCE) ?? [];
}

/** For `move`: takes the sentences that change out of the texts of some parts. One that is no text is undefined. */
export function withoutChanges(
  texts: (string | undefined)[],
  changes: (sentence: string, position: number) => boolean,
): { kept: (string | undefined)[]; moved: string } {
  const moved: string[] = [];
  let position = 0;
  const stays = (sentence: string): boolean => !(changes(sentence, position++) && moved.push(sentence.trim()));
  const kept = texts.map((text) => text && sentencesOf(text).filter(stays).join(""));
  return { kept, moved: moved.join("\n") };
}

/** A run of one part's text. */
export interface Piece {
  part: number;
  text: string;
  /** The part's marker stays on its first piece, since that is where the earlier request wrote. */
  keepsMarker: boolean;
}

/** For `split`: from the texts of a message's parts, the pieces of each message that it becomes. `cuts` ascend. */
export function splitAt(texts: string[], cuts: number[]): Piece[][] {
  const messages: Piece[][] = [[]];
  let offset = 0;
  for (const [part, text] of texts.entries()) {
    let from = 0;
    for (let to; (to = (cuts[messages.length - 1] ?? Infinity) - offset) < text.length; from = to) {
      if (to > from) messages.at(-1)!.push({ part, text: text.slice(from, to), keepsMarker: from === 0 });
      messages.push([]);
    }
    messages.at(-1)!.push({ part, text: text.slice(from), keepsMarker: from === 0 });
    offset += text.length;
  }
  return messages;
}
