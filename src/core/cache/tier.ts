// Storage tiers: their interface, those in memory, and the index that keeps each within its budget.
import type { Device, Memory, Place, PoolName } from "../device/device.js";
import type { Boundary, PrefixHash } from "../prompt/prompt.js";
import type { EvictionPolicy, EvictionPolicyFactory } from "./eviction/policy.js";
import type { Extent } from "./extent.js";

/** Fastest first. */
export const TIER_NAMES = ["gpu", "host", "disk", "shared"] as const;
export type TierName = (typeof TIER_NAMES)[number];

/** All that is known of a sealed extent besides its bytes. It holds keyed hashes and counts, never text or keys. */
export interface ExtentRecord {
  /** The prefix that ends where the extent ends. */
  id: PrefixHash;
  /** Null for a root. */
  parent: PrefixHash | null;
  scope: PrefixHash;
  organization: string;
  start: number;
  tokens: number;
  /** Of the ciphertext and its tags. */
  bytes: number;
  /** Random for each sealing, in base64url. The key derives from it. */
  salt: string;
  memoryOnly: boolean;
  /** When the first extent of its chain was computed. */
  computedAt: number;
  /** When the last entry that needs it expires. Inclusive. */
  expiresAt: number;
}

/** A place to keep encrypted KV. A tier never sees a key, and the store decides what it holds. */
export interface Tier {
  readonly name: TierName;
  /** Where to allocate the memory for `put`. */
  readonly place: Place;
  readonly memoryPool?: PoolName;

  /** Takes over `sealed`, and releases it when it is no longer needed, also on failure. */
  put(record: ExtentRecord, sealed: Memory): Promise<void>;
  /** The bytes, where the device can open them, to be passed to `finish` afterwards. Rejects if they are lost. */
  get(record: ExtentRecord): Promise<Memory>;
  finish(sealed: Memory): Promise<void>;
  delete(records: ExtentRecord[]): Promise<void>;
}

/** A tier that outlives the process. It gets a copy of every extent that may leave memory. */
export interface DurableTier extends Tier {
  /** What earlier processes left, expired or not. */
  list(): Promise<ExtentRecord[]>;
  /** Stores a later `expiresAt` for records that it holds. */
  renew(records: ExtentRecord[]): Promise<void>;
}

/** A tier that all nodes of a cluster fill and read. It keeps to its own budget, and expires its own copies. */
export interface SharedTier extends Tier {
  /** Whether it has live extents in this format, which is a `Provenance.format`. */
  holds(format: string): Promise<boolean>;
  /** The format that the other methods read and write from now on. */
  use(format: string): void;
  /** One answer for each id, in order. It may be an extent that this process has never seen. */
  find(ids: PrefixHash[]): Promise<(ExtentRecord | undefined)[]>;
  /** Records that a chain was used, and a later `expiresAt` for the records that it holds. */
  renew(records: ExtentRecord[]): Promise<void>;
}

/** GPU or pinned host memory. The device opens an extent right where it lies, with no copy. */
export class MemoryTier implements Tier {
  readonly place: Place;
  private readonly extents = new Map<PrefixHash, Memory>();

  constructor(
    readonly name: "gpu" | "host",
    private readonly device: Device,
    readonly memoryPool: PoolName = name,
  ) {
    this.place = name === "gpu" ? "device" : "pinned";
  }

  async put({ id }: ExtentRecord, sealed: Memory): Promise<void> {
    this.extents.set(id, sealed);
  }

  async get({ id }: ExtentRecord): Promise<Memory> {
    const sealed = this.extents.get(id);
    if (!sealed) throw new Error(`the ${this.name} tier does not hold this extent`);
    return sealed;
  }

  async finish(): Promise<void> {} // it stays where it is

  async delete(records: ExtentRecord[]): Promise<void> {
    await Promise.all(
      records.map(({ id }) => {
        const sealed = this.extents.get(id);
        this.extents.delete(id);
        return sealed && this.device.release(sealed);
      }),
    );
  }
}

/** For a tier that the device cannot reach. Its bytes come and go through pinned memory, which is held only meanwhile. */
export abstract class StagedTier {
  readonly place = "pinned";
  readonly memoryPool = "staging";

  constructor(protected readonly device: Device) {}

  protected abstract write(record: ExtentRecord, sealed: Memory): Promise<void>;
  /** Fills `sealed`, or rejects if the bytes are lost. */
  protected abstract read(record: ExtentRecord, sealed: Memory): Promise<void>;

  put(record: ExtentRecord, sealed: Memory): Promise<void> {
    return this.write(record, sealed).finally(() => this.finish(sealed));
  }

  async get(record: ExtentRecord): Promise<Memory> {
    const sealed = await this.device.allocate(record.bytes, this.place, { pool: this.memoryPool });
    try {
      await this.read(record, sealed);
      return sealed;
    } catch (error) {
      await this.finish(sealed);
      throw error;
    }
  }

  finish(sealed: Memory): Promise<void> {
    return this.device.release(sealed);
  }
}

/** One organization's part of a tier. */
interface Share {
  organization: string;
  bytes: number;
  policy: EvictionPolicy;
}

/** The index of one tier: what it holds, within what budget, and what to evict next. It moves no bytes. */
export class TierIndex<T extends Tier = Tier> {
  bytes = 0;
  private readonly extents = new Set<Extent>();
  private readonly shares = new Map<string, Share>();

  constructor(
    readonly tier: T,
    readonly budget: number,
    private readonly createPolicy: EvictionPolicyFactory,
  ) {}

  get size(): number {
    return this.extents.size;
  }

  /** True from the moment room is set aside, which is before the copy can be read. */
  has(extent: Extent): boolean {
    return this.extents.has(extent);
  }

  /** Tells the organization's policy of a request. */
  observe(organization: string, prefix: readonly Boundary[], now: number): void {
    if (this.budget > 0) this.shareOf(organization).policy.observe?.(prefix, now);
  }

  add(extent: Extent, now: number): void {
    const share = this.shareOf(extent.meta.organization);
    this.extents.add(extent);
    this.bytes += extent.bytes;
    share.bytes += extent.bytes;
    share.policy.touch(extent, now);
  }

  touch(extent: Extent, now: number): void {
    if (this.extents.has(extent)) this.shares.get(extent.meta.organization)?.policy.touch(extent, now);
  }

  remove(extent: Extent): void {
    const share = this.shares.get(extent.meta.organization);
    if (!share || !this.extents.delete(extent)) return;
    this.bytes -= extent.bytes;
    share.bytes -= extent.bytes;
    share.policy.remove(extent);
  }

  /** The most that an organization can come to hold while the others keep their protected shares. */
  roomFor(organization: string): number {
    return this.protectedFrom(organization).reduce((room, { bytes }) => room - bytes, this.budget);
  }

  /** What to evict for `incoming`. The organization that would hold the most loses first. */
  victimFor(incoming: Extent, now: number): Extent | undefined {
    const own = incoming.meta.organization;
    for (const { organization, policy } of this.sharesToEvictFrom(incoming)) {
      for (const extent of policy.victims(now) as Iterable<Extent>) {
        if (!this.has(extent) || extent.pins > 0) continue;
        return organization === own && policy.admits?.(incoming, extent) === false ? undefined : this.leafUnder(extent);
      }
    }
    return undefined;
  }

  private sharesToEvictFrom({ meta, bytes }: Extent): Share[] {
    const own = this.shareOf(meta.organization);
    if (this.shares.size === 1) return [own];
    const protectedShares = new Set(this.protectedFrom(own.organization));
    const wouldHold = (share: Share): number => share.bytes + (share === own ? bytes : 0);
    const holders = [...this.shares.values()].filter((share) => share.bytes > 0 && !protectedShares.has(share));
    return holders.sort((a, b) => wouldHold(b) - wouldHold(a));
  }

  /** Whoever holds no more than an equal share loses nothing to another, so one organization cannot flush the rest. */
  private protectedFrom(organization: string): Share[] {
    const others = [...this.shares].flatMap(([id, share]) => (id !== organization && share.bytes > 0 ? [share] : []));
    return others.filter(({ bytes }) => bytes <= this.budget / (others.length + 1));
  }

  private shareOf(organization: string): Share {
    if (!this.shares.has(organization))
      this.shares.set(organization, { organization, bytes: 0, policy: this.createPolicy() });
    return this.shares.get(organization)!;
  }

  /** An extent is useless without its ancestors, so leaves are evicted first. */
  private leafUnder(head: Extent): Extent {
    for (let tail = head; ;) {
      const child = [...tail.children].find((each) => this.extents.has(each));
      if (!child) return tail;
      tail = child;
    }
  }
}
