// Applies the fix of an explanation to the draft that it was found for.
import { sentencesOf, splitAt, withoutChanges } from "../../../billing/explain/edits.js";
import type { FixStep } from "../../../billing/explain/explanation.js";
import { indicesOf, toolIndexOf } from "../../page-terms.js";
import { newMessage, type Draft, type DraftPart } from "./draft.js";
import { toolsOf } from "./request.js";

interface FixInputs {
  /** The draft of the request that it was compared with, if that came from this page. */
  earlier?: Draft;
  padding?: string;
}

/** Undefined if there is nothing to edit, or if a step needs the user's judgement. */
export function applyFix(draft: Draft, fix: FixStep[], context: FixInputs): Draft | undefined {
  const fixed = fix.reduce<Draft | undefined>((last, step) => last && applyStep(last, step, context), draft);
  return fixed === draft ? undefined : fixed;
}

const SETTINGS: Record<string, keyof Draft> = { model: "profile", "reasoning.effort": "effort", tools: "tools" };

function applyStep(draft: Draft, step: FixStep, { earlier, padding = "" }: FixInputs): Draft | undefined {
  const { messages } = draft;
  switch (step.action) {
    case "resend":
      return draft;
    case "mark":
      return withMarker(draft, step.path, step.ttl ?? "default");
    case "unmark":
      return withMarker(draft, step.path, undefined);
    case "mark_after": {
      const [item] = indicesOf(step.path) ?? [-1];
      return {
        ...draft,
        messages: messages.toSpliced(item + 1, 0, newMessage("developer", padding, step.ttl ?? "default")),
      };
    }
    case "set_lifetime": {
      if (step.path !== null) return withMarker(draft, step.path, step.ttl);
      const follow = (part: DraftPart): DraftPart => ({ ...part, marker: part.marker && "default" });
      const all = {
        ...draft,
        ttl: step.ttl,
        messages: messages.map((each) => ({ ...each, parts: each.parts.map(follow) })),
      };
      const marked = (toolsOf(draft) ?? []).flatMap((tool, at) => (tool.prompt_cache_breakpoint ? `tools[${at}]` : []));
      return marked.reduce((last, path) => withMarker(last, path, "default")!, all);
    }
    case "pad":
      if (step.path === null) return { ...draft, messages: [newMessage("developer", padding), ...messages] };
      return withPart(draft, step.path, (part) => ({ ...part, text: `${part.text}\n${padding}` }));
    case "restore": {
      const setting = SETTINGS[step.path];
      return earlier && setting && { ...draft, [setting]: earlier[setting] };
    }
    case "split":
      return split(draft, indicesOf(step.path)![0], step.characters);
    case "move":
      return earlier && moveChange(draft, earlier, step.path);
  }
}

function withPart(draft: Draft, path: string, change: (part: DraftPart) => DraftPart): Draft | undefined {
  const [item, at] = indicesOf(path) ?? [-1, 0];
  const message = draft.messages[item];
  if (!message) return undefined;
  const parts = message.parts.with(at, change(message.parts[at]));
  return { ...draft, messages: draft.messages.with(item, { ...message, parts }) };
}

function withMarker(draft: Draft, path: string, marker: string | undefined): Draft | undefined {
  const tool = toolIndexOf(path);
  if (tool === undefined) return withPart(draft, path, (part) => ({ ...part, marker }));
  const tools = toolsOf(draft)!;
  tools[tool].prompt_cache_breakpoint = marker && { mode: "explicit", ttl: marker === "default" ? undefined : marker };
  return { ...draft, tools: JSON.stringify(tools, null, 2) };
}

/** Ends a message after so many characters, and makes the rest a message of its own. */
function split(draft: Draft, item: number, characters: number): Draft | undefined {
  const message = draft.messages[item];
  // `characters` counts an image by its digest, which the page does not have.
  if (message.parts.some(({ image }) => image)) return undefined;
  const texts = message.parts.map(({ text }) => text);
  const [kept, added] = splitAt(texts, [characters]).map((pieces) =>
    pieces.map(({ part, text, keepsMarker }) => (keepsMarker ? { ...message.parts[part], text } : { text })),
  );
  const halves = [
    { ...message, parts: kept },
    { ...newMessage("user"), parts: added },
  ];
  return { ...draft, messages: draft.messages.toSpliced(item, 1, ...halves) };
}

/** Sends last the sentences of a part that it did not have before. Only where that part was edited in place. */
function moveChange(draft: Draft, earlier: Draft, path: string): Draft | undefined {
  const [item, at] = indicesOf(path) ?? [-1, 0];
  const [now, before] = [draft.messages[item], earlier.messages[item]];
  const isSameMessage =
    now && before?.id === now.id && before.role === now.role && before.parts.length === now.parts.length;
  if (!isSameMessage || item === draft.messages.length - 1) return undefined;
  const old = new Set(sentencesOf(before.parts[at].text));
  const { kept, moved } = withoutChanges([now.parts[at].text], (sentence) => !old.has(sentence));
  if (!kept[0] || !moved) return undefined;
  const { messages } = withPart(draft, path, (part) => ({ ...part, text: kept[0]! }))!;
  return { ...draft, messages: [...messages, newMessage("user", moved)] };
}
