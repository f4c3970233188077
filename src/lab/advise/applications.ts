// Groups a log's requests by the program that seems to have sent them.
import { contentPartsOf, initialDeveloperMessages, isMessage, textOf } from "../../api/request/items.js";
import { DATE, sentencesOf } from "../../billing/explain/edits.js";
import type { Profile } from "../../billing/profiles.js";
import type { ResolvedRequest } from "../../api/request/request.js";
import { nameOf } from "../../api/request/tools.js";
import { groupsOf } from "../statistics.js";
import type { TextRequest } from "../traces/trace.js";
import { Spellings } from "./serialization.js";
import { isUniform } from "./text.js";

export interface Logged {
  source: TextRequest;
  profile: Profile;
  /** It was sent to a model that caches at intervals, whatever rules it is judged by now. */
  wasOnIntervals: boolean;
}

/** The requests that one program seems to have sent to one model. They are advised on together. */
export interface Application {
  /** How its prompts begin. */
  name: string;
  sources: TextRequest[];
  profile: Profile;
  hasLeftIntervals: boolean;
}

const HEAD_CHARACTERS = 1500;
const SIGNATURE_CHARACTERS = 700;
const NAME_CHARACTERS = 48;
/** More lone conversations than this are taken to come from one program with no fixed text. */
const MAX_LONE_CONVERSATIONS = 10;

/** Groups by the fixed part of the leading text, across cache keys. Each group keeps the order of arrival. */
export function applicationsOf(log: Logged[]): Application[] {
  const spellings = new Spellings();
  const heads = log.map(({ source }) => headOf(source.request, spellings));
  const signatures = signaturesOf(heads);
  const signed = log.map((logged, index) => ({ ...logged, index, head: heads[index], signature: signatures[index] }));
  const groups = groupsOf(signed, ({ source, signature }) => [source.organization, signature]);

  // Advice for a single conversation would be hindsight: "do not cache this one, since nobody will answer".
  const pools = groupsOf(groups.filter(isLoneConversation), ([{ source }]) => [
    source.organization,
    source.request.tools.map(nameOf).sort(),
  ]).filter(
    (pool) => pool.length > (pool.every(([{ source }]) => opensWithTools(source.request)) ? 1 : MAX_LONE_CONVERSATIONS),
  );
  const pooled = new Set(pools.flat());
  const programs = [
    ...groups
      .filter((group) => !pooled.has(group))
      .map((group) => ({ group, name: group[0].signature.replace(/\s+/g, " ").slice(0, NAME_CHARACTERS).trim() })),
    ...pools.map((pool) => ({ group: pool.flat().sort((a, b) => a.index - b.index), name: "" })),
  ];

  return programs.flatMap(({ group, name }) => {
    const firstOnIntervals = group.find(({ wasOnIntervals }) => wasOnIntervals)?.index ?? Infinity;
    return groupsOf(group, ({ source }) => [source.request.model]).map((members) => ({
      name: name || "(no fixed opening)",
      sources: members.map(({ source }) => source),
      profile: members[0].profile,
      hasLeftIntervals: members[0].profile.ruleSet.takesMarkers && firstOnIntervals <= members[0].index,
    }));
  });
}

/** The start of the first developer messages or, where there is none, of the first message. */
function headOf({ instructions, input }: ResolvedRequest, spellings: Spellings): string {
  const opening = initialDeveloperMessages(input);
  const items = instructions || opening.length > 0 ? opening : input.slice(0, 1);
  const texts = items.map((item) =>
    contentPartsOf(item)
      .map(({ text }) => text)
      .join(""),
  );
  return [...(instructions ? [instructions] : []), ...texts]
    .map((text) => spellings.ofText(text, true).slice(0, HEAD_CHARACTERS))
    .join("\n")
    .slice(0, HEAD_CHARACTERS);
}

/** An opening that changes from turn to turn is a program's own, and needs advice of its own. */
function isLoneConversation(group: (Logged & { head: string })[]): boolean {
  return isUniform(group, ({ source }) => firstQuestionOf(source.request)) && isUniform(group, ({ head }) => head);
}

/** Its tools are all the fixed text that it has, so they alone tell its program. */
function opensWithTools({ tools, instructions, input }: ResolvedRequest): boolean {
  return tools.length > 0 && !instructions && !isMessage(input[0], "developer");
}

function firstQuestionOf({ input }: ResolvedRequest): string | undefined {
  const question = input.find((item) => isMessage(item, "user"));
  return question && textOf(question);
}

/** Each head without its dates, and without sentences that are rarer than most of its text, such as a user's name. */
function signaturesOf(heads: string[]): string[] {
  const undated = (head: string): string[] => sentencesOf(head).filter((sentence) => !DATE.test(sentence));
  const distinct = new Map([...new Set(heads)].map((head) => [head, undated(head)]));
  const uses = new Map<string, number>();
  for (const sentences of distinct.values()) {
    for (const sentence of new Set(sentences)) uses.set(sentence, (uses.get(sentence) ?? 0) + 1);
  }

  function signatureOf(sentences: string[]): string {
    let half = sentences.join("").length / 2;
    const median = sentences
      .toSorted((a, b) => uses.get(b)! - uses.get(a)!)
      .find(({ length }) => (half -= length) <= 0);
    const fixed = sentences.filter((sentence) => uses.get(sentence)! >= uses.get(median!)!);
    return fixed.join("").slice(0, SIGNATURE_CHARACTERS);
  }
  const signatures = new Map([...distinct].map(([head, sentences]) => [head, signatureOf(sentences)]));
  return heads.map((head) => signatures.get(head)!);
}
