// The ledger: which prefixes are billed as a read, and until when. It holds no tensors and no text.
import { setImmediate } from "node:timers/promises";
import FlatQueue from "flatqueue";
import type { RetainedPrefix } from "../core/cache/sealer.js";
import type { PrefixHash } from "../core/prompt/prompt.js";
import type {
  Bill,
  BoundaryLookup,
  CacheRules,
  Change,
  Charge,
  Entry,
  Lookup,
  Plan,
  PromptShape,
  RecordStore,
  Times,
} from "./rules/rules.js";

export class Ledger {
  constructor(private readonly records: RecordStore) {}

  /** What the request would read, write and be billed. It changes nothing, so a failed request leaves no entry. */
  async plan(prompt: PromptShape, rules: CacheRules, now: number): Promise<Plan> {
    const query = queryOf(prompt, rules);
    const stored = await this.records.get(query.lookedUp.map(({ id }) => id));
    return applyRules(query, stored, { lookedUpAt: now, now }).plan;
  }

  /**
   * Bills the request and stores its entries, at its first token. It reads all that `planned` found, and also what
   * other requests have written since, so that two requests never pay for one write.
   */
  async commit(
    prompt: PromptShape,
    rules: CacheRules,
    now: number,
    planned: Pick<Plan, "found" | "lookedUpAt">,
  ): Promise<Plan> {
    const query = queryOf(prompt, rules);
    const ids = query.lookedUp.map(({ id }) => id);
    // A failed compare-and-set means that another request succeeded, so this ends.
    for (;;) {
      const stored = await this.records.get(ids);
      const records = ids.map((id, index) => mergeFound(stored[index], planned.found.get(id)));
      const { plan, entries } = applyRules(query, records, { lookedUpAt: planned.lookedUpAt, now });
      const changes = ids.map((id, index) => ({ id, expected: stored[index], next: entries.get(id) }));
      if (await this.records.compareAndSet(changes)) return plan;
    }
  }

  /** The stored entry of each prefix, expired or not. */
  entries(ids: readonly PrefixHash[]): Promise<(Entry | undefined)[]> {
    return this.records.get(ids);
  }

  /** Removes the entries that have expired. Bills do not depend on when this runs. */
  expire(now: number): Promise<void> {
    return this.records.expire(now);
  }

  /** The number of entries. */
  size(): Promise<number> {
    return this.records.size();
  }
}

/** An entry that the plan found may have been swept during the prefill, and even written again with a shorter lifetime. */
function mergeFound(stored: Entry | undefined, found: Entry | undefined): Entry | undefined {
  return found && stored !== found ? { ...found, ...stored } : stored;
}

/** A boundary that the rules consider, with why it is not looked up, if it is not. */
type ConsideredBoundary = Omit<Lookup, "live"> & { skip: "not_looked_up" | "too_short" | undefined };

/** What follows from the request alone, before any entry is fetched. */
interface LedgerQuery {
  rules: CacheRules;
  inputTokens: number;
  considered: ConsideredBoundary[];
  lookedUp: ConsideredBoundary[];
}

function queryOf(prompt: PromptShape, rules: CacheRules): LedgerQuery {
  const { hiddenTokens, totalTokens } = prompt;
  const { boundaries, isLookedUp, ttlAt } = rules.profile.ruleSet.select(prompt, rules);
  const considered = boundaries
    .filter(({ end }) => end > hiddenTokens)
    .map(({ id, end }): ConsideredBoundary => {
      const visible = end - hiddenTokens;
      const ttl = ttlAt(end);
      // A write needs the current entry, so whatever is written is looked up too.
      const skip = !ttl && !isLookedUp(end) ? "not_looked_up" : visible < rules.minimum ? "too_short" : undefined;
      return { id, end, visible, ttl, skip };
    });
  const lookedUp = considered.filter(({ skip }) => !skip);
  return { rules, inputTokens: totalTokens - hiddenTokens, considered, lookedUp };
}

/** The plan, and the entries to store if the request reaches its first token. `records[i]` is that of `lookedUp[i]`. */
function applyRules(
  { rules, inputTokens, considered, lookedUp }: LedgerQuery,
  records: readonly (Entry | undefined)[],
  times: Times,
): { plan: Plan; entries: Map<PrefixHash, Entry> } {
  const { lookedUpAt } = times;
  const lookups = lookedUp.map(({ id, end, visible, ttl }, index): Lookup => {
    const record = records[index];
    return { id, end, visible, ttl, live: record && record.expiresAt >= lookedUpAt ? record : undefined };
  });
  const billing = rules.profile.ruleSet.bill(lookups, rules, times);

  const found = new Map<PrefixHash, Entry>();
  const entries = new Map<PrefixHash, Entry>();
  const retained: RetainedPrefix[] = [];
  let index = 0;
  const boundaries = considered.map(({ id, end, skip }): BoundaryLookup => {
    if (skip) return { id, end, lookup: skip };
    const record = records[index];
    const lookup = lookups[index++];
    const { entry, written } = billing.update(lookup) ?? {};
    if (lookup.live) found.set(id, lookup.live);
    if (entry) {
      entries.set(id, entry);
      retained.push({ id, end, expiresAt: entry.expiresAt, memoryOnly: isMemoryOnly(entry, rules) });
    }
    const status = lookup.live ? "found" : record ? "expired" : "absent";
    return { id, end, lookup: status, written, expiresAt: entry?.expiresAt };
  });

  const reusableEnd = lookups.findLast(({ live }) => live)?.end ?? 0;
  const { bill, charges } = billEachTokenOnce(billing.charges, inputTokens);
  return { plan: { rules, bill, charges, lookedUp, reusableEnd, retained, boundaries, lookedUpAt, found }, entries };
}

function isMemoryOnly({ retention }: Entry, { zeroDataRetention, lifetimes }: CacheRules): boolean {
  return zeroDataRetention || lifetimes.some(({ name, memoryOnly }) => memoryOnly && name === retention);
}

/** Each charge gets only the tokens past those already billed, and is dropped if there are none. */
function billEachTokenOnce(byPrecedence: Charge[], inputTokens: number): { bill: Bill; charges: Charge[] } {
  const charges: Charge[] = [];
  const writes: Record<string, number> = {};
  let read = 0;
  let billed = 0;
  for (const charge of byPrecedence) {
    const tokens = charge.end - billed;
    if (tokens <= 0) continue;
    if (charge.type === "read") read += tokens;
    else writes[charge.lifetime] = (writes[charge.lifetime] ?? 0) + tokens;
    billed = charge.end;
    charges.push(charge);
  }
  return { bill: { read, writes, plain: inputTokens - billed }, charges };
}

/** A sweep lets requests run after this many entries, which is about a millisecond of work. */
const SWEEP_SLICE = 1000;
const SHARDS = 128;

/** Entries that last as long as the process. */
export class MemoryRecords implements RecordStore {
  /** A map stops the process while it resizes, for a tenth of a second at a million keys. Many small ones do not. */
  private readonly shards = Array.from({ length: SHARDS }, () => new Map<PrefixHash, Entry>());
  /** Each entry once, by its expiry when it was queued. A renewal leaves the queue alone, so a hit costs nothing here. */
  private readonly due = new FlatQueue<PrefixHash>();

  async get(ids: readonly PrefixHash[]): Promise<(Entry | undefined)[]> {
    return ids.map((id) => this.shardOf(id).get(id));
  }

  async compareAndSet(changes: readonly Change[]): Promise<boolean> {
    if (!changes.every(({ id, expected }) => sameEntry(this.shardOf(id).get(id), expected))) return false;
    for (const { id, expected, next } of changes) {
      if (!next) continue;
      this.shardOf(id).set(id, next);
      if (!expected) this.due.push(id, next.expiresAt);
    }
    return true;
  }

  async expire(now: number): Promise<void> {
    for (let visited = 1; (this.due.peekValue() ?? Infinity) < now; visited++) {
      const id = this.due.pop()!;
      const { expiresAt } = this.shardOf(id).get(id)!;
      if (expiresAt < now) this.shardOf(id).delete(id);
      else this.due.push(id, expiresAt);
      if (visited % SWEEP_SLICE === 0) await setImmediate();
    }
    this.due.shrink();
  }

  async size(): Promise<number> {
    return this.shards.reduce((sum, shard) => sum + shard.size, 0);
  }

  /** Ids are hashes, so their first characters are spread evenly. */
  private shardOf(id: PrefixHash): Map<PrefixHash, Entry> {
    return this.shards[id.charCodeAt(0) % SHARDS];
  }
}

function sameEntry(a: Entry | undefined, b: Entry | undefined): boolean {
  return (
    a?.expiresAt === b?.expiresAt &&
    a?.longUntil === b?.longUntil &&
    a?.retention === b?.retention &&
    a?.writtenAt === b?.writtenAt
  );
}
