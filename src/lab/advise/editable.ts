// A request as its user sent it, in one shape for all three APIs. Fixes edit this, and it is written back as a body.
import { fieldsOf, objectsIn, type Fields } from "../traces/fields.js";
import type { Api } from "../traces/trace.js";

/** A content part or a tool. */
export interface Part {
  fields: Fields;
  /** Its path in the request as it was sent. Edits do not change it. A part that an edit made has a description. */
  place: string;
  /** It was sent as a string, and is written as one again if it can be. */
  isString?: boolean;
}

/** A message, or another item of the input. */
export interface Item {
  fields: Fields;
  place: string;
  /** The field that holds its parts, if it has any. */
  key?: "content" | "output";
  parts: Part[];
}

export interface Editable {
  api: Api;
  /** The body, whose tools and text give way to those below. */
  fields: Fields;
  tools: Part[];
  /** `instructions` or `system`. */
  head?: Item;
  items: Item[];
  /** Text that was moved to the end of the input. */
  moved?: { role: string; text: string };
}

export const FIELD_NAMES = {
  responses: { head: "instructions", list: "input", text: "input_text" },
  chat: { head: undefined, list: "messages", text: "text" },
  messages: { head: "system", list: "messages", text: "text" },
};

export const MOVED = "the moved text";
export const OF_HISTORY = "of the history";

export function editableOf(body: Fields, api: Api): Editable {
  const { head, list } = FIELD_NAMES[api];
  function itemOf(fields: Fields, place: string, isBare = false): Item {
    const key = api === "responses" && "output" in fields ? "output" : "content";
    const [content, path] = [fields[key], isBare ? place : `${place}.${key}`];
    if (Array.isArray(content)) return { fields, place, key, parts: partsIn(content, path) };
    if (typeof content !== "string") return { fields, place, parts: [] };
    const type = api === "responses" && fields.role === "assistant" ? "output_text" : FIELD_NAMES[api].text;
    return { fields, place, key, parts: [{ fields: { type, text: content }, place: path, isString: true }] };
  }
  const input = body[list];
  return {
    api,
    fields: body,
    tools: partsIn(body.tools, "tools"),
    head: head && body[head] ? itemOf({ role: "developer", content: body[head] }, head, true) : undefined,
    items:
      typeof input === "string"
        ? [itemOf({ role: "user", content: input }, list, true)]
        : objectsIn(input).map((fields, index) => itemOf(fields, `${list}[${index}]`)),
  };
}

function partsIn(list: unknown, path: string): Part[] {
  return objectsIn(list).map((fields, index) => ({ fields, place: `${path}[${index}]` }));
}

/** What no edit touched stays as it was sent, in the same order. */
export function bodyOf(request: Editable): Fields {
  const { api, fields, tools, head } = request;
  const names = FIELD_NAMES[api];
  const body = { ...fields };
  if (tools.length > 0) body.tools = tools.map((tool) => tool.fields);

  const items = writtenItems(request);
  if (head && head.parts.length > 0 && !movesInstructions(request)) body[names.head!] = contentOf(head);
  else if (head) delete body[names.head!];

  const isString = items.length === 1 && items[0].place === names.list && staysString(items[0]);
  if (isString) body[names.list] = contentOf(items[0]);
  else if (items.length > 0) {
    body[names.list] = items.map((item) => (item.key ? { ...item.fields, [item.key]: contentOf(item) } : item.fields));
  }
  return body;
}

/** The elements of `input` or `messages` in the written body. */
export function writtenItems(request: Editable): Item[] {
  const { api, head, moved } = request;
  // A continued conversation has the message in its history already.
  const items = movesInstructions(request) && !isChained(request) ? [head!, ...request.items] : request.items;
  if (!moved) return items;
  const added = messageOf(api, moved.role, moved.text, MOVED);
  // The Messages API has no developer's role among its messages.
  const last = api === "messages" ? items.findLastIndex((item) => item.fields.role === "user") : -1;
  return last < 0
    ? [...items, added]
    : items.with(last, { ...items[last], parts: [...items[last].parts, ...added.parts] });
}

export function messageOf(api: Api, role: string, text: string, place: string): Item {
  const part = { fields: { type: FIELD_NAMES[api].text, text }, place, isString: true };
  return { fields: { role }, place, key: "content", parts: [part] };
}

/** `instructions` can only be a string, so once it is marked or split it becomes a developer message. */
export function movesInstructions({ api, head }: Editable): boolean {
  return api === "responses" && head !== undefined && head.parts.length > 0 && !staysString(head);
}

/** Its earlier turns are stored by the vendor, and cannot be edited from here. */
export function isChained({ fields }: Pick<Editable, "fields">): boolean {
  return Boolean(fields.previous_response_id ?? fields.conversation);
}

function staysString({ parts }: Item): boolean {
  return parts.length === 1 && parts[0].isString === true && Object.keys(parts[0].fields).length === 2;
}

function contentOf(item: Item): unknown {
  return staysString(item) ? item.parts[0].fields.text : item.parts.map(({ fields }) => fields);
}

/** The head, then the items. */
export function itemsOf({ head, items }: Editable): Item[] {
  return head ? [head, ...items] : items;
}

/** Replaces each item, the head included, by none or more. The head must not become several. */
export function withItems(request: Editable, change: (item: Item) => Item | Item[]): Editable {
  const head = request.head && ([change(request.head)].flat()[0] ?? { ...request.head, parts: [] });
  return { ...request, head, items: request.items.flatMap(change) };
}

export function withParts(request: Editable, change: (part: Part) => Part | Part[]): Editable {
  return withItems(request, (item) => ({ ...item, parts: item.parts.flatMap(change) }));
}

export function withFields<Edited extends { fields: Fields }>(edited: Edited, fields: Fields): Edited {
  return { ...edited, fields: { ...edited.fields, ...fields } };
}

/** Undefined for an image, a tool's result in the Messages API, or the like. */
export function textIn({ fields: { text } }: Part): string | undefined {
  return typeof text === "string" ? text : undefined;
}

export function isDeveloper(item: Item | undefined): boolean {
  return item?.fields.role === "developer" || item?.fields.role === "system";
}

export function toolName({ fields }: Part): string {
  return String(fields.name ?? fieldsOf(fields[String(fields.type)]).name ?? fields.type);
}

/** Places for a sentence. A path is set as code, and a description is left as it is. */
export function named(...places: string[]): string {
  return [...new Set(places)].map((place) => (place.includes(" ") ? place : `\`${place}\``)).join(" or ");
}
