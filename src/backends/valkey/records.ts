// The ledger's entries in Valkey, and each node's copy of them.
import { isDeepStrictEqual } from "node:util";
import type { Change, Entry, RecordStore } from "../../billing/rules/rules.js";
import type { PrefixHash } from "../../core/prompt/prompt.js";
import type { Connection } from "./connection.js";

/** Arguments come in fours: id, expected value, next value, next expiry. An empty value is none. */
const COMPARE_AND_SET = `
  for i = 1, #ARGV, 4 do
    if (redis.call('HGET', KEYS[1], ARGV[i]) or '') ~= ARGV[i + 1] then return 0 end
  end
  for i = 1, #ARGV, 4 do
    if ARGV[i + 2] ~= '' then
      redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 2])
      redis.call('ZADD', KEYS[2], ARGV[i + 3], ARGV[i])
    end
  end
  return 1`;

const SWEEP_SLICE = 1000;
const SWEEP = `
  local due = redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', '(' .. ARGV[1], 'LIMIT', 0, ${SWEEP_SLICE})
  if #due > 0 then
    redis.call('HDEL', KEYS[1], unpack(due))
    redis.call('ZREM', KEYS[2], unpack(due))
  end
  return #due`;

const DELETE_IF_SAME = `
  if redis.call('HGET', KEYS[1], ARGV[1]) == ARGV[2] then redis.call('HDEL', KEYS[1], ARGV[1]) end`;

/** The entries of all nodes. Each is signed, so one that was altered is no entry. Rejects while Valkey is down. */
export class ValkeyRecords implements RecordStore {
  /** The entries by id, and their ids by expiry. */
  private readonly keys: string[];

  constructor(private readonly valkey: Connection) {
    this.keys = [valkey.key("entries"), valkey.key("entries", "due")];
  }

  async get(ids: readonly PrefixHash[]): Promise<(Entry | undefined)[]> {
    if (ids.length === 0) return [];
    const values = await this.valkey.call<(Buffer | null)[]>("HMGET", this.keys[0], [...ids]);
    const entries = values.map((value, index) => (value ? this.decode(ids[index], value) : undefined));
    for (const [index, value] of values.entries()) {
      // It would block the entry that is written next.
      if (value && !entries[index]) await this.valkey.run(DELETE_IF_SAME, this.keys, [ids[index], value]);
    }
    return entries;
  }

  async compareAndSet(changes: readonly Change[]): Promise<boolean> {
    if (changes.length === 0) return true;
    const args = changes.flatMap(({ id, expected, next }) => [
      id,
      this.encode(id, expected),
      this.encode(id, next),
      next?.expiresAt ?? 0,
    ]);
    return (await this.valkey.run(COMPARE_AND_SET, this.keys, args)) === 1;
  }

  async expire(now: number): Promise<void> {
    while ((await this.valkey.run(SWEEP, this.keys, [now])) === SWEEP_SLICE);
  }

  size(): Promise<number> {
    return this.valkey.call("HLEN", this.keys[0]);
  }

  /** Equal entries give equal text, which is all that Valkey compares. */
  private encode(id: PrefixHash, entry: Entry | undefined): string {
    if (!entry) return "";
    const json = JSON.stringify(entry, ["expiresAt", "longUntil", "retention", "writtenAt"]);
    return `${json} ${this.valkey.nameOf("entry", id, json)}`;
  }

  private decode(id: PrefixHash, value: Buffer): Entry | undefined {
    const [json] = value.toString().split(" ", 1);
    return value.toString() === `${json} ${this.valkey.nameOf("entry", id, json)}` ? JSON.parse(json) : undefined;
  }
}

type Entries = (Entry | undefined)[];

/**
 * The cluster's entries, and this node's own copy of those that it has looked up. While the cluster's cannot be reached the
 * node bills by its copy. An entry written meanwhile is shared when the node next looks it up.
 */
export class MirroredRecords implements RecordStore {
  constructor(
    private readonly shared: RecordStore,
    private readonly local: RecordStore,
    /** Every request starts with `get`, so that is where it is refused if its bill could not be kept. */
    private readonly requireWritable: () => Promise<void>,
  ) {}

  async get(ids: readonly PrefixHash[]): Promise<Entries> {
    const shared = await this.shared.get(ids).catch(() => undefined);
    await this.requireWritable();
    const local = await this.local.get(ids);
    if (!shared) return local;
    const merged = ids.map((_, index) => longerLived(shared[index], local[index]));
    await this.local.compareAndSet(changesFor(ids, local, merged));
    await this.shared.compareAndSet(changesFor(ids, shared, merged)).catch(() => {});
    return merged;
  }

  async compareAndSet(changes: readonly Change[]): Promise<boolean> {
    const accepted = await this.shared.compareAndSet(changes).catch(() => undefined);
    if (accepted === false) return false;
    // Where the cluster has decided, the copy may lag behind: the next lookup repairs it.
    return (await this.local.compareAndSet(changes)) || accepted === true;
  }

  async expire(now: number): Promise<void> {
    await this.local.expire(now);
    await this.shared.expire(now).catch(() => {});
  }

  size(): Promise<number> {
    return this.shared.size().catch(() => this.local.size());
  }
}

/** The entry that expires later, with the other's `longUntil` if it has none. */
function longerLived(shared: Entry | undefined, local: Entry | undefined): Entry | undefined {
  return local && local.expiresAt > (shared?.expiresAt ?? -Infinity) ? { ...shared, ...local } : shared;
}

function changesFor(ids: readonly PrefixHash[], stored: Entries, wanted: Entries): Change[] {
  return ids
    .map((id, index) => ({ id, expected: stored[index], next: wanted[index] }))
    .filter(({ expected, next }) => !isDeepStrictEqual(expected, next));
}
