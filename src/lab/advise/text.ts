// Helpers for reading and rewriting a request's text.
import { hash } from "node:crypto";
import { isChained, isDeveloper, itemsOf, textIn, type Editable, type Item } from "./editable.js";
import { unmarked } from "./markers.js";

/** A short key for a `Map`, which is slow with long strings. */
export function digest(...parts: unknown[]): string {
  return hash("sha1", JSON.stringify(parts), "base64");
}

/** For each request, its first developer messages or, where there is none, its first message. */
export function openingsOf(requests: Editable[]): Item[][] {
  // The later turns of a chain send nothing of the opening again but their instructions.
  const isHeadOnly = requests.some((request) => isChained(request) && request.head);
  return requests.map((request) => {
    if (isHeadOnly || isChained(request)) return request.head ? [request.head] : [];
    const items = itemsOf(request);
    const firstOther = items.findIndex((item) => !isDeveloper(item));
    return firstOther < 0 ? items : items.slice(0, firstOther || 1);
  });
}

/** What the model reads in an item. Markers and ids do not count. */
export function contentIn({ fields, parts }: Item): unknown[] {
  return [
    fields.name,
    fields.arguments,
    fields.tool_calls,
    ...parts.map((part) => textIn(part) ?? unmarked(part.fields)),
  ];
}

/** A key to all the text before the first item, and then to all up to the end of each. */
export function historyKeys({ fields, head, items }: Editable): string[] {
  let key = digest(fields.prompt_cache_key, fields.previous_response_id, head && contentIn(head));
  return [key, ...items.map((item) => (key = digest(key, contentIn(item))))];
}

export function isUniform<T>(items: T[], keyOf: (item: T) => unknown): boolean {
  const first = keyOf(items[0]);
  return items.every((item) => keyOf(item) === first);
}
