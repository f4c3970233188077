// Fixes that move, split or pad the text of a prompt.
import { newMessageInWords, stepInWords } from "../../billing/explain/advice.js";
import { shortestCached, visible } from "../../billing/explain/digest.js";
import { DATE, sentencesOf, splitAt, withoutChanges } from "../../billing/explain/edits.js";
import { proseOfTokens } from "../random.js";
import {
  FIELD_NAMES,
  isChained,
  isDeveloper,
  itemsOf,
  messageOf,
  named,
  textIn,
  withFields,
  withItems,
  withParts,
  type Editable,
  type Item,
  type Part,
} from "./editable.js";
import type { Fix, FixContext, Rewrite } from "./fixes.js";
import { hasMarker, TOP_LEVEL, unmarked } from "./markers.js";
import { partsByPath } from "./sent-paths.js";
import { contentIn, digest, historyKeys, isUniform, openingsOf } from "./text.js";

/** More than this cannot be moved without changing the prompt's meaning. */
const MAX_MOVED_CHARACTERS = 400;
/** Two versions of a text are an edit, and not a field that is filled in. */
const MIN_VERSIONS = 3;
const QUOTED_CHARACTERS = 60;

/** Moves what changes in the opening, such as a date, to the very end, so that the history can be reused too. */
export const moveChangingLines: Fix = (requests, context) => {
  const openings = openingsOf(requests);
  const keys = openings.map((items) => digest(items.map(contentIn)));
  const versions = new Map(keys.flatMap((key, index) => (openings[index].length > 0 ? [[key, openings[index]]] : [])));
  const fixed = versions.size > 1 ? sentencesInAll([...versions.values()]) : new Set<string>();
  if (fixed.size === 0) return undefined;

  const split = new Map([...versions].map(([key, items]) => [key, splitOpening(items, fixed)]));
  const moved = [...new Set([...split.values()].map((opening) => opening.moved))].filter(Boolean);
  const dated = moved.find((text) => DATE.test(text));
  if (!dated && moved.length < MIN_VERSIONS) return undefined;

  const places = new Set<string>();
  const roles = new Set<string>();
  function rewrite(request: Editable, index: number): Editable {
    const { kept, moved: text } = split.get(keys[index]) ?? {};
    if (!kept || !text) return request;
    const left = new Map(partsIn(openings[index]).map((part, at) => [part, kept[at]]));
    const shorten = (part: Part): Part[] => {
      if (left.get(part) === textIn(part)) return [part];
      places.add(part.place);
      return left.get(part) ? [withFields(part, { text: left.get(part) })] : [];
    };
    const edited = withItems(request, (item) => {
      if (!openings[index].includes(item)) return item;
      const parts = item.parts.flatMap(shorten);
      return parts.length > 0 ? { ...item, parts } : [];
    });
    // It must not become the user's words, nor the user's become the developer's.
    const role = isDeveloper(openings[index][0]) ? String(openings[index][0].fields.role) : "user";
    roles.add(role);
    return { ...edited, moved: { role, text } };
  }
  const rewritten = requests.map(rewrite);
  const [{ api }] = requests;
  const example = JSON.stringify((dated ?? moved[0]).slice(0, QUOTED_CHARACTERS));
  const destination =
    api === "messages"
      ? "in a new text block at the end of the last user message"
      : `in a new ${[...roles].join(" or ")} message at the end of ${named(FIELD_NAMES[api].list)}`;
  const step = stepInWords({ action: "move", path: named(...places) }, context.terms);
  return withinMarkerLimit(context, {
    cause: dated ? "date_at_top" : "input_changed",
    path: [...places][0],
    change: `${step} Cut out the sentences that change, such as ${example}, and send them ${destination}.`,
    requests: rewritten,
  });
};

/** An automatic breakpoint that fell on a marker moves on to a new last part. Where it is then one too many, it goes. */
async function withinMarkerLimit({ terms, render }: FixContext, rewrite: Rewrite): Promise<Rewrite> {
  const { change, requests } = rewrite;
  if (!requests.some(({ fields }) => hasMarker(fields)) || (await render(requests))) return rewrite;
  return {
    ...rewrite,
    change: `${change} ${stepInWords({ action: "unmark", path: TOP_LEVEL }, terms)}`,
    requests: requests.map((request) => ({ ...request, fields: unmarked(request.fields) })),
  };
}

function partsIn(items: Item[]): Part[] {
  return items.flatMap(({ parts }) => parts);
}

function sentencesIn(items: Item[]): string[] {
  return partsIn(items).flatMap((part) => sentencesOf(textIn(part) ?? ""));
}

function sentencesInAll([first, ...others]: Item[][]): Set<string> {
  let common = new Set(sentencesIn(first));
  for (const items of others) {
    if (common.size > 0) common = new Set(sentencesIn(items).filter((sentence) => common.has(sentence)));
  }
  return common;
}

/** Changing text after the last fixed sentence stays where it is, unless it is a short note of the developer's. */
function splitOpening(items: Item[], fixed: Set<string>): ReturnType<typeof withoutChanges> {
  const sentences = sentencesIn(items);
  const tailStart = sentences.findLastIndex((sentence) => fixed.has(sentence)) + 1;
  const tail = sentences.slice(tailStart).join("");
  const movesTail = isDeveloper(items[0]) && tail.length <= MAX_MOVED_CHARACTERS / 2;

  const changes = (sentence: string, at: number): boolean => (at < tailStart || movesTail) && !fixed.has(sentence);
  const { kept, moved } = withoutChanges(partsIn(items).map(textIn), changes);
  return { kept, moved: moved.length <= MAX_MOVED_CHARACTERS ? moved : "" };
}

/** An earlier version of a message is looked for under its first so many characters, the surest match first. */
const HEADS = [4096, 512, 64, 0];

/** Where a user message grew since an earlier request, sends the addition as a message of its own. */
export const appendInsteadOfExtending: Fix = (requests, context) => {
  /** The places at which each known text has grown, its end included. */
  const endsOf = new Map<string, number[]>();
  const newest = new Map<string, string>();
  let path: string | undefined;
  let isMarked = false;

  function learn(history: string, text: string): number[] {
    const keys = HEADS.map((length) => digest(history, text.slice(0, length)));
    const shorter = keys.map((key) => newest.get(key)).find((earlier) => earlier && text.startsWith(earlier));
    for (const key of keys) newest.set(key, text);
    return [...(shorter ? endsOf.get(digest(history, shorter))! : []), text.length];
  }

  function rewrite(request: Editable): Editable {
    const histories = historyKeys(request);
    const items = request.items.flatMap((item, index) => {
      const texts = item.parts.map(textIn);
      if (item.fields.role !== "user" || texts.includes(undefined)) return item;
      const text = texts.join("");
      const key = digest(histories[index], text);
      if (!endsOf.has(key)) endsOf.set(key, learn(histories[index], text));
      const ends = endsOf.get(key)!;
      if (ends.length === 1) return item;
      path ??= item.place;
      isMarked ||= item.parts.some(({ fields }) => hasMarker(fields));
      return splitAt(texts as string[], ends.slice(0, -1)).map((pieces, at): Item => {
        const place = at === 0 ? `the first version of ${named(item.place)}` : `addition ${at} to ${named(item.place)}`;
        const parts = pieces.map(({ part, text, keepsMarker }, index): Part => {
          const whole = item.parts[part];
          const fields = { ...(keepsMarker ? whole.fields : unmarked(whole.fields)), text };
          return { ...whole, fields, place: index === pieces.length - 1 ? place : whole.place };
        });
        return { ...item, fields: at === 0 ? item.fields : { role: "user" }, place, parts };
      });
    });
    return { ...request, items };
  }

  const rewritten = requests.map(rewrite);
  if (path === undefined) return undefined;
  const step = stepInWords({ action: "split", path: named(path), characters: 0 }, context.terms);
  const change = isMarked ? `${step} A marker stays on the earlier text.` : step;
  return withinMarkerLimit(context, { cause: "message_extended", path, change, requests: rewritten });
};

const SHORTEST_SPLIT = 100;
const QUOTED_END = 30;
const AFTER_TOOLS = "Use these tools where they help.";
const PLACEHOLDER = "\n\n[Put useful fixed text in place of this.] ";

/** Splits a content part where the prompts diverge, since only the end of a part can be a breakpoint. */
export const splitSharedText: Fix = (requests, { profile }) => {
  const lists = requests.filter((request) => !isChained(request)).map((request) => partsIn(itemsOf(request)));
  if (lists.length === 0 || !profile.ruleSet.takesMarkers) return undefined;
  const at = firstChangeIn(lists);
  const parts = lists.map((list) => list[at]);
  if (!parts.every((part) => part?.fields.type === FIELD_NAMES[requests[0].api].text)) return undefined;
  // Split instructions become a message, which a chain's later turns could not change.
  if (requests.some(isChained) && parts[0].place === "instructions") return undefined;

  const shared = parts.map((part) => textIn(part)!).reduce(commonStart);
  // A line is a cleaner place than a word, and a word is never cut in the middle of a character.
  const line = shared.lastIndexOf("\n") + 1;
  const length = line > 0 && line > shared.length - SHORTEST_SPLIT ? line : shared.lastIndexOf(" ") + 1;
  if (length < SHORTEST_SPLIT) return undefined;

  const place = named(...parts.map((part) => part.place));
  const split = (part: Part): Part[] => {
    const [fixed, rest] = [shared.slice(0, length), textIn(part)!.slice(length)];
    if (!rest) return [{ ...part, place: `the fixed part of ${place}` }];
    return [
      { fields: { ...unmarked(part.fields), text: fixed }, place: `the fixed part of ${place}` },
      { fields: { ...part.fields, text: rest }, place: `the rest of ${place}` },
    ];
  };
  const characters = Array.from(shared.slice(0, length));
  const ending = JSON.stringify(characters.slice(-QUOTED_END).join(""));
  return {
    cause: "missing_breakpoint",
    path: parts[0].place,
    change:
      `Split ${place} into two \`${parts[0].fields.type}\` parts of one message. ` +
      `The fixed part is its first ${characters.length} characters, which end with ${ending}.`,
    requests: replaced(requests, parts, split),
  };
};

/** Where tools cannot carry a marker and nothing fixed follows them, something is put there. */
export const addTextAfterTools: Fix = (requests, { profile }) => {
  const isBare = (request: Editable): boolean => request.tools.length > 0 && !isDeveloper(itemsOf(request)[0]);
  const { takesMarkers, marksAnyPart } = profile.ruleSet;
  if (!takesMarkers || marksAnyPart || !requests.every(isBare)) return undefined;
  const [{ api }] = requests;
  const message = messageOf(api, "developer", AFTER_TOOLS, "that new developer message");
  const unless = requests.some(isChained) ? " A request that continues an earlier response has it already." : "";
  return {
    cause: "missing_breakpoint",
    path: "tools",
    change: `${newMessageInWords("`tools`")} It opens ${named(FIELD_NAMES[api].list)}, and may say "${AFTER_TOOLS}"${unless}`,
    requests: requests.map((request) =>
      isChained(request) ? request : { ...request, items: [message, ...request.items] },
    ),
  };
};

export const padToMinimum: Fix = async (requests, { terms, tokenizer, render }) => {
  const openings = openingsOf(requests);
  const lists = openings.filter(({ length }) => length > 0).map(partsIn);
  if (openings[0].length === 0) return undefined;
  // A user's last part is the question, even where the log has only one.
  const most = lists[0].length - Number(!isDeveloper(openings[0][0]));
  const at = Math.min(most, firstChangeIn(lists)) - 1;
  const fixed = at < 0 ? undefined : textIn(lists[0][at]);
  const [arrival] = (fixed !== undefined && (await render(requests.slice(0, 1)))) || [];
  if (!arrival || fixed === undefined) return undefined;

  const { prompt, rules, source } = arrival;
  const byPath = partsByPath(requests[0], source.request);
  const { end = Infinity } = prompt.parts.find(({ path }) => byPath.get(path) === lists[0][at]) ?? {};
  const missing = shortestCached(rules, prompt.hiddenTokens) - visible(end, prompt);
  if (missing <= 0) return undefined;

  const count = (text: string): number => tokenizer.encode(text).length;
  const label = missing > count(PLACEHOLDER) ? PLACEHOLDER : " ";
  const wanted = missing + count(fixed) - count(fixed + label);
  const text =
    fixed + label + proseOfTokens("padding", wanted, (prose) => count(fixed + label + prose) - count(fixed + label));
  const parts = lists.map((list) => list[at]);
  const step = stepInWords({ action: "pad", path: named(...parts.map(({ place }) => place)), tokens: missing }, terms);
  return {
    cause: "below_minimum",
    path: parts[0].place,
    change: `${step} The shared prefix ends at token ${visible(end, prompt)}, which is too short to be cached.`,
    requests: replaced(requests, parts, (part) => [withFields(part, { text })]),
  };
};

/** The index of the first part that is not the same in all. */
function firstChangeIn(lists: Part[][]): number {
  const contentOf = (part?: Part): unknown => part && (textIn(part) ?? digest(unmarked(part.fields)));
  const at = lists[0].findIndex((_, index) => !isUniform(lists, (list) => contentOf(list[index])));
  return at < 0 ? lists[0].length : at;
}

function replaced(requests: Editable[], parts: Part[], by: (part: Part) => Part[]): Editable[] {
  const old = new Set(parts);
  return requests.map((request) => withParts(request, (part) => (old.has(part) ? by(part) : part)));
}

function commonStart(one: string, other: string): string {
  if (other.startsWith(one)) return one;
  let length = 0;
  while (length < one.length && one[length] === other[length]) length++;
  return one.slice(0, length);
}
