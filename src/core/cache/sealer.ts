// Encrypts a slot's KV into extents, and decrypts it back.
import { randomBytes } from "node:crypto";
import { deriveKey } from "../../keys.js";
import type { Device, KvSlot, Memory, OnEnd, SealedRange } from "../device/device.js";
import { sealedBytes, type KvShape } from "../device/layout.js";
import type { Boundary, PrefixHash } from "../prompt/prompt.js";
import { Extent, whilePinned, type Sealing } from "./extent.js";
import type { Hierarchy } from "./hierarchy.js";
import type { ExtentRecord, TierIndex } from "./tier.js";

export interface SealedCopy {
  extent: Extent;
  sealing: Sealing;
  sealed: Memory;
}

/** What computed the KV. It goes into the key, so another model's KV never decrypts. */
export interface Provenance {
  weights: string;
  /** The precision, with the arithmetic where that varies. */
  format: string;
  shape: KvShape;
  /** Absent if the KV is not compressed. */
  codec?: string;
}

const SALT_BYTES = 16;

/** Recomputed KV can differ in its last bits, so every sealing has a random salt, and no key is used twice. */
export function newSealing(): Sealing {
  return { salt: randomBytes(SALT_BYTES).toString("base64url") };
}

/** Holds the keys, and moves whole chains of extents between a slot and their sealed form. */
export class Sealer {
  /** `open` is in the device's queue as soon as it is called, so the model may be queued right behind it. */
  readonly queuesAtOnce: boolean = true;

  constructor(
    protected readonly device: Device,
    private readonly masterKey: Uint8Array,
    private readonly provenance: Provenance,
  ) {}

  bytesFor(tokens: number): number {
    return sealedBytes(this.provenance.shape, tokens);
  }

  /** A size check on a record from disk or another node. Only decrypting it proves that it is ours. */
  couldHaveSealed({ bytes, tokens }: ExtentRecord): boolean {
    return bytes === this.bytesFor(tokens);
  }

  seal(slot: KvSlot, copies: SealedCopy[]): Promise<void> {
    return this.device.seal(slot, copies.map(this.rangeOf));
  }

  /** Returns how many leading copies were authentic. */
  open(slot: KvSlot, copies: SealedCopy[], onEnd?: OnEnd): Promise<number> {
    return this.device.open(slot, copies.map(this.rangeOf), onEnd);
  }

  /** The key is derived from the extent's identity: under another prefix, scope, model or codec, the tags fail. */
  protected keyOf({ meta }: Extent, sealing: Sealing): Uint8Array {
    if (sealing.key) return sealing.key;
    const { scope, id, start, tokens, memoryOnly } = meta;
    const { weights, format, codec } = this.provenance;
    const context = [scope, sealing.salt, id, start, tokens, memoryOnly, weights, format, ...(codec ? [codec] : [])];
    return (sealing.key = deriveKey(this.masterKey, "extent", ...context));
  }

  private readonly rangeOf = ({ extent, sealing, sealed }: SealedCopy): SealedRange => {
    return { start: extent.start, tokens: extent.tokens, key: this.keyOf(extent, sealing), sealed };
  };
}

/** A prefix to keep in the cache. */
export interface RetainedPrefix extends Boundary {
  /** The last millisecond at which it is live. */
  expiresAt: number;
  /** Its KV must never reach disk or another machine. */
  memoryOnly: boolean;
}

/** The extents that a request wants cached. */
export interface RetainedChain {
  scope: PrefixHash;
  organization: string;
  /** One for each extent, from the start of the prompt. `expiresAt` never rises along them. */
  links: RetainedPrefix[];
}

interface Placement extends SealedCopy {
  tierIndex: TierIndex;
}

/** Seals a slot's KV into the fastest tiers that have room. */
export class ChainWriter {
  constructor(
    protected readonly hierarchy: Hierarchy,
    protected readonly sealer: Sealer,
  ) {}

  /**
   * Stores as much of the prefix as fits, from its start. What was read from a slower tier is promoted the same way:
   * sealing it again from the slot is faster than copying it up.
   */
  async write(prefix: RetainedChain, slot: KvSlot, now: number): Promise<void> {
    const chain = this.extentsOf(prefix, now);
    await whilePinned(chain, () => this.fill(chain, slot));
  }

  protected async fill(chain: Extent[], slot: KvSlot): Promise<void> {
    const placements: Placement[] = [];
    for (const extent of chain) {
      const placement = await this.place(extent);
      if (placement) placements.push(placement);
      else if (!this.hierarchy.holds(extent)) break;
    }
    await this.sealer.seal(slot, placements).catch(async (error: unknown) => {
      for (const { tierIndex, extent, sealed } of placements) await this.hierarchy.cancel(tierIndex, extent, sealed);
      throw error;
    });
    for (const placement of placements) await this.publish(placement);
  }

  private extentsOf({ scope, organization, links }: RetainedChain, now: number): Extent[] {
    let parent: Extent | undefined;
    return links.map(({ id, end, expiresAt, memoryOnly }, index) => {
      const stored = this.hierarchy.extents.get(id);
      if (stored) return (parent = stored);
      const start = index > 0 ? links[index - 1].end : 0;
      const tokens = end - start;
      // A child inherits `memoryOnly` and its age from its parent, without which it is useless.
      const inherited = {
        memoryOnly: memoryOnly || (parent?.meta.memoryOnly ?? false),
        computedAt: parent?.meta.computedAt ?? now,
      };
      const meta = {
        id,
        scope,
        organization,
        start,
        tokens,
        bytes: this.sealer.bytesFor(tokens),
        expiresAt,
        ...inherited,
      };
      return (parent = new Extent(meta, parent));
    });
  }

  /** Room in the fastest tier that can take the extent, unless it is already in one as fast. */
  protected async place(extent: Extent): Promise<Placement | undefined> {
    const { all, tiers } = this.hierarchy;
    for (const tierIndex of extent.meta.memoryOnly ? tiers.memory : all) {
      if (tierIndex.has(extent)) return undefined;
      const sealed = await this.hierarchy.reserve(tierIndex, extent);
      if (sealed) return { extent, tierIndex, sealed, sealing: newSealing() };
    }
    return undefined;
  }

  protected async publish({ extent, tierIndex, sealing, sealed }: Placement): Promise<void> {
    const { hierarchy } = this;
    // The tier may have failed to take the extent before this one.
    if (extent.parent && !hierarchy.holds(extent.parent)) return hierarchy.cancel(tierIndex, extent, sealed);
    if (!(await hierarchy.put(tierIndex, extent, sealing, sealed))) return;
    if (hierarchy.holds(extent)) hierarchy.counters.promotions++;
    else hierarchy.link(extent);
  }
}
