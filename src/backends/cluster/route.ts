// The routing key of a request, for prefix-aware routing.
import { hash } from "node:crypto";
import type { Organization } from "../../organization.js";
import { itemSections, preambleSections, type Section } from "../../api/render/layout.js";
import { isMessage, type InputImage } from "../../api/request/items.js";
import type { ResolvedRequest } from "../../api/request/request.js";

/** Above this many requests a minute a route is busy, and its conversations spread over the nodes. */
export const DEFAULT_OVERFLOW_RPM = 15;
/** Fewer than the shortest prefix that the guide caches, so requests that share such a prefix share a route. */
const START_CHARACTERS = 256;
export const ROUTE_DIGITS = 24;

/** Where a request belongs. Both parts are hashes, and neither changes as a conversation grows. */
export interface Route {
  /** Of the scope and the prompt's start. */
  prefix: string;
  /** Of that, and the prompt up to the end of its first user message. */
  conversation: string;
}

export function routeFrom(scope: (string | null)[], start: string, firstTurn: string): Route {
  const digest = (...fields: unknown[]): string => hash("sha256", JSON.stringify(fields)).slice(0, ROUTE_DIGITS);
  const prefix = digest(scope, start);
  return { prefix, conversation: digest(prefix, firstTurn) };
}

/** Goes by the text that the model will see, tools included, so it needs neither a tokenizer nor a key. */
export function routeOf(request: ResolvedRequest, { id, region }: Pick<Organization, "id" | "region">): Route {
  const { input, instructions, model, prompt_cache_key, tools } = request;
  const head = textOf(preambleSections(request)) + (instructions ?? "");
  const items = itemSections(input, tools);
  const firstQuestion = input.findIndex((item) => isMessage(item, "user"));
  const firstTurn = head + textOf(items.slice(0, firstQuestion < 0 ? undefined : firstQuestion + 1).flat());
  const start = (firstTurn.length < START_CHARACTERS ? head + textOf(items.flat()) : firstTurn).slice(
    0,
    START_CHARACTERS,
  );
  return routeFrom([id, region, model, prompt_cache_key], start, firstTurn);
}

function textOf(sections: Section[]): string {
  return sections
    .flatMap(({ passages }) => passages.map(({ text, image }) => (image ? textFor(image) : text)))
    .join("");
}

/** An image is worth many tokens, so it fills the rest of the start. Each API puts its own text before the comma. */
function textFor({ image_url: url }: InputImage): string {
  return hash("sha256", url?.slice(url.indexOf(",")) ?? "").padEnd(START_CHARACTERS);
}
