// One request before and after the changes, as a unified diff that is short enough to read.
import { structuredPatch } from "diff";
import { sentencesOf } from "../../billing/explain/edits.js";
import type { Fields } from "../traces/fields.js";

const CONTEXT_LINES = 2;
const MAX_LINES = 80;
/** What is shown of a run of text that both requests have, and of one that only one has. */
const SHARED_CHARACTERS = 70;
const CHANGED_CHARACTERS = 240;
/** A diff takes time in the square of its length, so a longer one is shown as a removal and an addition. */
const MAX_EDITS = 2000;

export function requestDiff(before: Fields, after: Fields): string[] {
  const [old, now] = [shortJson(before, sentencesIn(after)), shortJson(after, sentencesIn(before))];
  const patch = structuredPatch("", "", old, now, "", "", { context: CONTEXT_LINES, maxEditLength: MAX_EDITS });
  const whole = (sign: string, text: string): string[] => text.split("\n", MAX_LINES / 2).map((line) => sign + line);
  const lines = patch?.hunks.flatMap(({ oldStart, oldLines, newStart, newLines, lines }) => [
    `@@ -${oldStart},${oldLines} +${newStart},${newLines} @@`,
    ...lines,
  ]) ?? [...whole("-", old), ...whole("+", now), "…"];
  const more = lines.length - MAX_LINES;
  return patch && more > 0 ? [...lines.slice(0, MAX_LINES), `… and ${more} more lines`] : lines;
}

function sentencesIn(body: Fields): Set<string> {
  const sentences = new Set<string>();
  JSON.stringify(body, (_, value: unknown) => {
    if (typeof value === "string") for (const sentence of sentencesOf(value)) sentences.add(sentence);
    return value;
  });
  return sentences;
}

/** Long strings lose their middles, but keep the sentences that the other request does not have in the same text. */
function shortJson(body: Fields, others: Set<string>): string {
  function shorten(text: string): string {
    const runs: { isShared: boolean; text: string }[] = [];
    for (const sentence of sentencesOf(text)) {
      const isShared = others.has(sentence);
      if (runs.at(-1)?.isShared === isShared) runs.at(-1)!.text += sentence;
      else runs.push({ isShared, text: sentence });
    }
    return runs.map((run) => elided(run.text, run.isShared ? SHARED_CHARACTERS : CHANGED_CHARACTERS)).join("");
  }
  return `${JSON.stringify(body, (_, value: unknown) => (typeof value === "string" ? shorten(value) : value), 2)}\n`;
}

function elided(text: string, most: number): string {
  return text.length <= most + 3 ? text : `${text.slice(0, most / 2)}[…]${text.slice(-most / 2)}`;
}
