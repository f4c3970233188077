// Stored responses, encrypted, for `retrieve`, `previous_response_id` and `item_reference`.
import { hash } from "node:crypto";
import { LRUCache } from "lru-cache";
import { z } from "zod";
import { HOUR_MS, oneAtATime, runAsStep, timeSlicer, type Clock } from "../../clock.js";
import type { Reservation } from "../../core/admission.js";
import { RequestError } from "../../errors.js";
import { Envelope } from "../../keys.js";
import type { Organization } from "../../organization.js";
import type { InputItem, ItemReference } from "../request/items.js";
import type { ParsedRequest } from "../request/request.js";
import { invalidField, RequestSize, validate } from "../request/validate.js";
import { itemId, placeOf, type ItemPlace } from "./output-writer.js";
import type { OutputItem, Response } from "./response.js";

export const STORED_FOR_MS = 30 * 24 * HOUR_MS;

/** An item that is here in full. */
export type Item = Exclude<InputItem, ItemReference>;
type StoredItem = Item & { id: string };

/** Each part is sealed alone, so following a long chain never opens the settings that every response repeats. */
interface Parts {
  response: Omit<Response, "output">;
  /** Only what this request added. The rest is found through `previous`, so a chain holds each item once. */
  input: { previous: string | null; items: StoredItem[] };
  output: { items: OutputItem[] };
  /** Stands alone, under an item id that a client chose. `digest` is null once two different items have had that id. */
  place: ItemPlace & { digest?: string | null };
}

/** One organization's stored responses, for one call. It has no way to name another's. */
export class ResponseStore {
  private readonly owner: string;
  private readonly envelope: Envelope;

  constructor(
    private readonly services: { blobs: BlobStore; clock: Clock; masterKey: Uint8Array },
    organization: Organization,
    /** Counts what is opened, since a request of a few bytes can refer to megabytes. */
    private readonly memory: Reservation,
  ) {
    this.owner = JSON.stringify([organization.id, organization.region]);
    this.envelope = new Envelope(services.masterKey, "stored responses", organization);
  }

  async save({ output, ...response }: Response, input: Item[]): Promise<void> {
    const placeAt = (index: number): ItemPlace => ({ responseId: response.id, side: "input", index });
    const items = input.map((item, index) => ({ ...item, id: item.id || itemId(item.type, placeAt(index)) }));
    const previous = response.previous_response_id;
    await this.write(response.id, { response, input: { previous, items }, output: { items: output } });
    for (const [index, item] of items.entries()) {
      if (!placeOf(item.id)) await this.indexItem(item, placeAt(index), response.prompt_cache_key);
    }
    await this.services.blobs.flush?.();
  }

  async response(id: string): Promise<Response> {
    const stored = await this.read(id, "response", "output");
    if (!stored) throw responseNotFound(id);
    return { ...stored.response, output: stored.output.items };
  }

  async delete(id: string): Promise<void> {
    await this.response(id);
    await this.services.blobs.delete(this.owner, id);
  }

  /** All that a response was given, its history included. */
  async inputOf(id: string): Promise<StoredItem[]> {
    const stored = await this.read(id, "input");
    if (!stored) throw responseNotFound(id);
    return [...(await this.history(stored.input.previous, new RequestSize("A history"))), ...stored.input.items];
  }

  /** A request's history, and its own input with each `item_reference` replaced. The size limits apply to the sum. */
  async expand(request: ParsedRequest): Promise<{ history: Item[]; items: Item[] }> {
    const { input, previous_response_id, prompt_cache_key } = request;
    if (!previous_response_id && input.every(isInline)) return { history: [], items: input };
    const size = new RequestSize("A request with its history and references");
    size.add(request);
    const history = await this.history(previous_response_id, size);

    // An id means the conversation's own item first.
    const byId = new Map(history.map((item) => [item.id, item]));
    const lists = { opened: new Map(), size: new RequestSize("The stored responses that a request refers to") };
    const items: Item[] = [];
    const pause = timeSlicer();
    for (const [index, given] of input.entries()) {
      const item = isInline(given)
        ? given
        : (byId.get(given.id) ?? (await this.item(given.id, prompt_cache_key, lists)));
      if (item !== given) size.add(item, ["input", index]);
      items.push(item);
      await pause();
    }
    return { history, items };
  }

  /** The conversation up to the end of a response, back to its latest compaction. It is whole, or it is an error. */
  private async history(lastId: string | null, size: RequestSize): Promise<StoredItem[]> {
    const turns: StoredItem[][] = [];
    for (let id = lastId; id !== null;) {
      const stored = await this.read(id, "input", "output");
      if (!stored) throw historyNotFound(id, lastId!);
      const compacted = stored.output.items[0]?.type === "compaction";
      const turn = [...(compacted ? [] : stored.input.items), ...stored.output.items.map(withoutLogprobs)];
      size.add(turn, ["previous_response_id"]);
      turns.push(turn);
      id = compacted ? null : stored.input.previous;
    }
    return turns.reverse().flat();
  }

  private async item(id: string, cacheKey: string | null, { opened, size }: OpenedLists): Promise<StoredItem> {
    const place = placeOf(id) ?? (await this.findClientId(id, cacheKey));
    if (!place) throw itemNotFound(id);
    const { responseId, side, index } = place;
    const list = responseId + side;
    if (!opened.has(list)) {
      opened.set(list, (await this.read(responseId, side))?.[side].items.map(withoutLogprobs));
      size.add(opened.get(list), ["input"]);
    }
    const item = opened.get(list)?.[index];
    if (item?.id !== id) throw itemNotFound(id);
    return item;
  }

  /** Records where an item with an id of the client's choosing is. */
  private indexItem(item: StoredItem, place: ItemPlace, cacheKey: string | null): Promise<void> {
    const key = clientIdKey(item.id, cacheKey);
    return oneAtATime(this.owner + key, async () => {
      const digest = await runAsStep(this.owner, () => hash("sha256", JSON.stringify(item)));
      // If the earlier record cannot be read, it may be of another item.
      const isUnique = await this.read(key, "place").then(
        (earlier) => !earlier || earlier.place.digest === digest,
        () => false,
      );
      await this.write(key, { place: { ...place, digest: isUnique ? digest : null } });
    });
  }

  private async findClientId(id: string, cacheKey: string | null): Promise<ItemPlace | undefined> {
    const found = (await this.read(clientIdKey(id, cacheKey), "place"))?.place;
    if (found?.digest === null) {
      const problem = `Different items were stored as '${id}'. Send the item itself, or its 'previous_response_id'.`;
      throw invalidField(["input"], problem, "ambiguous_item_reference");
    }
    if (found) return found;
    // Earlier releases stored one record for all cache keys.
    const shared = (await this.read(`item:${id}`, "place"))?.place;
    const stored = shared && (await this.read(shared.responseId, "response"));
    return stored?.response.prompt_cache_key === cacheKey ? shared : undefined;
  }

  private async write(key: string, values: Partial<Parts>): Promise<void> {
    const parts: StoredBlob["parts"] = {};
    for (const [name, value] of Object.entries(values)) {
      parts[name] = await runAsStep(this.owner, () => this.envelope.seal(value, `${name} ${key}`));
    }
    await this.services.blobs.put(this.owner, key, { parts, expiresAt: this.services.clock.now() + STORED_FOR_MS });
  }

  private async read<Name extends keyof Parts>(key: string, ...names: Name[]): Promise<Pick<Parts, Name> | undefined> {
    const parts = (await this.services.blobs.get(this.owner, key, this.services.clock.now()))?.parts;
    if (!parts?.[names[0]]) return undefined;
    for (const name of names) if (name !== "place") this.memory.add(parts[name].length);
    try {
      const open = (name: Name): [Name, unknown] => [name, this.envelope.open(parts[name], `${name} ${key}`)];
      return Object.fromEntries(await runAsStep(this.owner, () => names.map(open))) as Pick<Parts, Name>;
    } catch {
      return undefined; // it was altered in storage
    }
  }
}

/** A reference opens the whole list that holds its item, so those lists have a size limit of their own. */
interface OpenedLists {
  opened: Map<string, StoredItem[] | undefined>;
  size: RequestSize;
}

/** They are no part of a prompt, and would count against its size limits. */
function withoutLogprobs(item: StoredItem): StoredItem {
  if (item.type !== "message") return item;
  return { ...item, content: item.content.map((part) => ("logprobs" in part ? { ...part, logprobs: [] } : part)) };
}

function isInline(item: InputItem): item is Item {
  return item.type !== "item_reference";
}

function clientIdKey(id: string, cacheKey: string | null): string {
  return `id:${hash("sha256", JSON.stringify([cacheKey, id]))}`;
}

const WHY_GONE = "It was never stored, or has been deleted, has expired or was evicted.";

function responseNotFound(id: string): RequestError {
  return new RequestError(`Response '${id}' was not found. ${WHY_GONE}`, { status: 404, code: "not_found" });
}

function itemNotFound(id: string): RequestError {
  const message = `Item '${id}' was not found. ${WHY_GONE} Send the item itself.`;
  return new RequestError(message, { status: 404, code: "not_found", param: "input" });
}

function historyNotFound(id: string, lastId: string): RequestError {
  const which = id === lastId ? `Previous response '${id}'` : `Response '${id}', which '${lastId}' continues,`;
  return new RequestError(`${which} was not found. ${WHY_GONE} Send the conversation in 'input'.`, {
    code: "previous_response_not_found",
    param: "previous_response_id",
  });
}

const querySchema = z.object({
  order: z.enum(["asc", "desc"]).default("desc"),
  after: z.string().optional(),
  limit: z.coerce.number<number | string>().int().min(1).max(100).default(20),
});

export type ItemQuery = z.input<typeof querySchema>;

export interface ItemList {
  object: "list";
  data: StoredItem[];
  first_id: string | null;
  last_id: string | null;
  has_more: boolean;
}

export function pageOf(items: StoredItem[], query: ItemQuery): ItemList {
  const { order, after, limit } = validate(querySchema, query);
  const ordered = order === "asc" ? items : items.toReversed();
  // The last match, so that paging still ends when a client has given two items one id.
  const start = after === undefined ? 0 : ordered.findLastIndex((item) => item.id === after) + 1;
  if (after !== undefined && start === 0) throw invalidField(["after"], "No input item of this response has that id.");
  const data = ordered.slice(start, start + limit);
  return {
    object: "list",
    data,
    first_id: data.at(0)?.id ?? null,
    last_id: data.at(-1)?.id ?? null,
    has_more: start + limit < ordered.length,
  };
}

/** Sealed parts that are kept and dropped together. */
export interface StoredBlob {
  parts: Record<string, Uint8Array>;
  /** Inclusive. */
  expiresAt: number;
}

/** Where stored responses are kept. It sees only ciphertext, and keeps each owner's keys apart. */
export interface BlobStore {
  /** May evict other blobs, from whichever owner holds the most. */
  put(owner: string, key: string, blob: StoredBlob): Promise<void>;
  /** For a store that writes in the background: resolves once every earlier `put` would survive a crash. */
  flush?(): Promise<void>;
  get(owner: string, key: string, nowMs: number): Promise<StoredBlob | undefined>;
  delete(owner: string, key: string): Promise<void>;
  /** Frees what has expired. */
  expire(nowMs: number): Promise<void>;
}

const DEFAULT_BUDGET_BYTES = 256 * 2 ** 20;

/** Roughly what the objects around a blob's bytes take. */
const OVERHEAD_BYTES = 1024;

export class MemoryBlobStore implements BlobStore {
  private readonly owners = new Map<string, LRUCache<string, StoredBlob>>();
  private firstExpiry = Infinity;

  constructor(private readonly budgetBytes: number = DEFAULT_BUDGET_BYTES) {}

  get bytes(): number {
    return [...this.owners.values()].reduce((sum, blobs) => sum + blobs.calculatedSize, 0);
  }

  async put(owner: string, key: string, { parts, expiresAt }: StoredBlob): Promise<void> {
    const blobs = this.owners.get(owner) ?? new LRUCache<string, StoredBlob>({ maxSize: this.budgetBytes });
    this.owners.set(owner, blobs);
    // A small Buffer is a view of a shared pool, all of which it would keep alive.
    const copies = Object.entries(parts).map(([name, bytes]) => [name, new Uint8Array(bytes)] as const);
    const size = copies.reduce((sum, [, bytes]) => sum + bytes.length, OVERHEAD_BYTES + key.length);
    blobs.set(key, { parts: Object.fromEntries(copies), expiresAt }, { size });
    this.firstExpiry = Math.min(this.firstExpiry, expiresAt);
    while (this.bytes > this.budgetBytes) this.largestOwner().pop();
  }

  async get(owner: string, key: string, nowMs: number): Promise<StoredBlob | undefined> {
    const blob = this.owners.get(owner)?.get(key);
    return blob && nowMs <= blob.expiresAt ? blob : undefined;
  }

  async delete(owner: string, key: string): Promise<void> {
    this.owners.get(owner)?.delete(key);
  }

  async expire(nowMs: number): Promise<void> {
    if (nowMs <= this.firstExpiry) return;
    this.firstExpiry = Infinity;
    for (const [owner, blobs] of this.owners) {
      for (const [key, { expiresAt }] of Array.from(blobs.entries())) {
        if (nowMs > expiresAt) blobs.delete(key);
        else this.firstExpiry = Math.min(this.firstExpiry, expiresAt);
      }
      if (blobs.size === 0) this.owners.delete(owner);
    }
  }

  private largestOwner(): LRUCache<string, StoredBlob> {
    return [...this.owners.values()].reduce((a, b) => (b.calculatedSize > a.calculatedSize ? b : a));
  }
}
