// The unit of the cache: a node of the prefix tree.
import { HOUR_MS } from "../../clock.js";
import type { PrefixHash } from "../prompt/prompt.js";
import type { CachedExtent } from "./eviction/policy.js";
import type { ExtentRecord, TierName } from "./tier.js";

/** Tensors never outlive this, however often they are read. */
const MAX_AGE_MS = 24 * HOUR_MS;

/** One sealing of an extent. Copying it to another tier keeps it; sealing again makes a new one. */
export interface Sealing {
  salt: string;
  /** Derived on first use, and not again on each hit. */
  key?: Uint8Array;
}

type ExtentMeta = Omit<ExtentRecord, "parent" | "salt">;

export function deadlineOf({ expiresAt, computedAt }: Pick<ExtentMeta, "expiresAt" | "computedAt">): number {
  return Math.min(expiresAt, computedAt + MAX_AGE_MS);
}

/** The KV of the tokens between two boundaries of a prompt. Extents form a tree, so each token is stored once. */
export class Extent implements CachedExtent {
  readonly children = new Set<Extent>();
  /** The copies that can be read now. */
  readonly copies = new Map<TierName, Sealing>();
  /** While above 0 it is neither evicted nor expired. Whoever pins an extent pins its ancestors too. */
  pins = 0;

  constructor(
    readonly meta: ExtentMeta,
    readonly parent: Extent | undefined,
  ) {}

  get id(): PrefixHash {
    return this.meta.id;
  }

  get start(): number {
    return this.meta.start;
  }

  get tokens(): number {
    return this.meta.tokens;
  }

  get bytes(): number {
    return this.meta.bytes;
  }

  /** The last moment at which it may exist. Never after its parent's. */
  get deadline(): number {
    return deadlineOf(this.meta);
  }

  isTooOld(now: number): boolean {
    return now > this.meta.computedAt + MAX_AGE_MS;
  }

  recordOf({ salt }: Sealing): ExtentRecord {
    // A hit makes one for each extent, and V8 is ten times slower to add fields after a spread than before it.
    return { parent: this.parent?.id ?? null, salt, ...this.meta };
  }

  /** Itself and its descendants, each before its parent. */
  subtree(): Extent[] {
    const found: Extent[] = [this];
    for (const extent of found) for (const child of extent.children) found.push(child);
    return found.reverse();
  }
}

export async function whilePinned<T>(chain: Extent[], work: () => Promise<T>): Promise<T> {
  for (const extent of chain) extent.pins++;
  try {
    return await work();
  } finally {
    for (const extent of chain) extent.pins--;
  }
}
