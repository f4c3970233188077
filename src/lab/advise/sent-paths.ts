// Finds the way back from a path in warmkv's form of a request to the place where its user sent that part.
import { inMessagesTerms } from "../../api/messages/translate.js";
import type { ResolvedRequest } from "../../api/request/request.js";
import { nameOf } from "../../api/request/tools.js";
import { adviceFor, apiTerms } from "../../billing/explain/advice.js";
import type { MissAt } from "../../billing/explain/causes.js";
import { contentPartsOf, isMessage, type ResolvedItem } from "../../api/request/items.js";
import type { TextArrival } from "../simulate/simulate.js";
import { objectsIn } from "../traces/fields.js";
import type { TextRequest } from "../traces/trace.js";
import {
  editableOf,
  movesInstructions,
  toolName,
  writtenItems,
  type Editable,
  type Item,
  type Part,
} from "./editable.js";

/** By the paths of `request`, which was read from `sent`. History that the vendor stores has no entry. */
export function partsByPath(sent: Editable, { tools, input }: ResolvedRequest): Map<string, Part> {
  const parts = new Map<string, Part>();
  const byName = new Map(sent.tools.map((tool) => [toolName(tool), tool]));
  for (const [index, tool] of tools.entries()) {
    const own = byName.get(nameOf(tool)) ?? sent.tools[index];
    if (own) parts.set(`tools[${index}]`, own);
  }
  if (sent.api === "responses" && sent.head?.parts[0] && !movesInstructions(sent)) {
    parts.set("instructions", sent.head.parts[0]);
  }

  ORIGINS[sent.api](sent, input).forEach((origin, index) => {
    if (!origin) return;
    parts.set(`input[${index}]`, origin);
    const field = input[index].type === "message" ? "content" : "output";
    contentPartsOf(input[index]).forEach((_, at) =>
      parts.set(`input[${index}].${field}[${at}]`, origin.parts[at] ?? origin),
    );
  });
  return parts;
}

/** Where each item of the input came from. */
type Origins = (sent: Editable, input: ResolvedItem[]) => (Item | undefined)[];

const ORIGINS: Record<Editable["api"], Origins> = {
  responses(sent, input) {
    const items = writtenItems(sent).filter(({ fields }) => fields.type !== "compaction_trigger");
    // History is put before the request's own items, and a compaction drops some, so they are counted from the end.
    const compaction = input.findIndex(({ type }) => type === "compaction");
    const isOwnCompaction = items.some(({ fields }) => fields.type === "compaction");
    return input.map(
      (_, index) => items[isOwnCompaction && index < compaction ? index : index + items.length - input.length],
    );
  },

  chat(sent, input) {
    const origins: Item[] = [];
    for (const item of writtenItems(sent)) {
      const { role, tool_calls, function_call } = item.fields;
      if (input[origins.length]?.type === "reasoning")
        origins.push({ ...item, place: `${item.place}.reasoning_content` });
      if (role !== "assistant" || isMessage(input[origins.length], "assistant")) origins.push(item);
      for (const at of objectsIn(tool_calls ?? [function_call]).keys()) {
        origins.push({ ...item, place: `${item.place}.tool_calls[${at}]` });
      }
    }
    return origins.slice(0, input.length);
  },

  // The translation gives each item the path of its first block as its id.
  messages(sent, input) {
    const messages = writtenItems(sent);
    return input.map((item) => {
      const [, message, first] =
        /^(?:system|messages\[(\d+)\]\.content)\[(\d+)\]$/.exec(("id" in item && item.id) || "") ?? [];
      const blocks = (message === undefined ? sent.head : messages[Number(message)])?.parts.slice(Number(first));
      if (!blocks?.[0]) return undefined;
      const parts = item.type === "message" ? blocks : contentPartsOf(item).map(() => blocks[0]);
      return { ...blocks[0], parts };
    });
  },
};

const PATH = /\b(?:input\[\d+\](?:\.(?:content|output)\[\d+\])?|tools\[\d+\]|^instructions$)/g;
const CHAT_NAMES: Record<string, string> = {
  "reasoning.effort": "reasoning_effort",
  "text.verbosity": "verbosity",
  "text.format": "response_format",
  input_text: "text",
};
const CHAT_NAME = new RegExp(Object.keys(CHAT_NAMES).join("|").replaceAll(".", "\\."), "g");

/** Restates the paths and field names in a text about a request, as its user sent them. */
export function inSentTerms(text: string, { request, sent }: TextRequest, edited?: Editable): string {
  const editable = edited ?? (sent && editableOf(sent.body, sent.api));
  if (!editable) return text;
  const parts = partsByPath(editable, request);
  const stored = editable.fields.conversation ? "conversation" : "previous_response_id";
  const placeOf = (path: string): string =>
    parts.get(path)?.place ?? (path.startsWith("input") ? `the history behind ${stored}` : path);
  return withSentNames(text.replace(PATH, placeOf), { request, sent });
}

/** The words for a miss whose path is restated already, with the fields of the API that it was sent through. */
export function adviceAsSent(miss: MissAt, { source, rules }: TextArrival): ReturnType<typeof adviceFor> {
  const { message, cure } = adviceFor(miss, rules, apiTerms(rules.profile, source.sent?.api));
  return { message: withSentNames(message, source), cure: withSentNames(cure, source) };
}

/** Restates only the names of fields. */
function withSentNames(text: string, { request, sent }: Pick<TextRequest, "request" | "sent">): string {
  if (sent?.api === "chat") return text.replace(CHAT_NAME, (name) => CHAT_NAMES[name]);
  return sent?.api === "messages" ? inMessagesTerms(text, request.input) : text;
}
