// The interface of an eviction policy, LRU, and the ordered collections and the search that policies are built from.
import type { Boundary, PrefixHash } from "../../prompt/prompt.js";

/** What a policy may know of an extent. The same object is passed each time, so it can key a `Map`. */
export interface CachedExtent {
  readonly id: PrefixHash;
  /** The extent just before it. */
  readonly parent: CachedExtent | undefined;
  /** The position of its first token. */
  readonly start: number;
  readonly tokens: number;
  readonly bytes: number;
}

/**
 * Chooses what a full tier evicts. Each organization has its own policy in each tier. The store does the rest: it
 * skips pinned extents, and evicts the leaves of the prefix tree before their parents.
 */
export interface EvictionPolicy {
  /**
   * The prefix that a request wants cached: one boundary for each extent, whether or not the tier holds it. Called
   * once for each request, before its touches, so this is the place to count uses.
   */
  observe?(prefix: readonly Boundary[], now: number): void;
  /** The extent was stored or read. A request may touch it several times; its last pass goes from leaf to root. */
  touch(extent: CachedExtent, now: number): void;
  /** The extent has left the tier, for whatever reason. */
  remove(extent: CachedExtent): void;
  /** Every cached extent, in eviction order. The store stops reading once it has a victim. */
  victims(now: number): Iterable<CachedExtent>;
  /** Admission: whether to evict `victim` for `incoming`. If not, `incoming` goes to a slower tier or is not stored. */
  admits?(incoming: CachedExtent, victim: CachedExtent): boolean;
}

export type EvictionPolicyFactory = () => EvictionPolicy;

/** Least recently used. */
export function lru(): EvictionPolicy {
  const byAge = new Queue<CachedExtent>();
  return {
    touch: (extent) => byAge.push(extent),
    remove: (extent) => void byAge.delete(extent),
    victims: () => byAge,
  };
}

interface Link<T> {
  readonly item: T;
  before?: Link<T>;
  after?: Link<T>;
}

/**
 * Items in the order they were last pushed. A `Set` would do the same, but V8 steps over every deleted member on its
 * way to the first, which makes each eviction slower as the cache grows.
 */
export class Queue<T> implements Iterable<T> {
  private readonly links = new Map<T, Link<T>>();
  private front?: Link<T>;
  private back?: Link<T>;

  get size(): number {
    return this.links.size;
  }

  has(item: T): boolean {
    return this.links.has(item);
  }

  /** Adds the item at the back, or moves it there. */
  push(item: T): void {
    let link = this.links.get(item);
    if (link) this.unlink(link);
    else this.links.set(item, (link = { item, before: undefined, after: undefined }));
    link.before = this.back;
    link.after = undefined;
    if (this.back) this.back.after = link;
    else this.front = link;
    this.back = link;
  }

  delete(item: T): boolean {
    const link = this.links.get(item);
    if (link) this.unlink(link);
    return this.links.delete(item);
  }

  /** From the front. The item just given may be moved or deleted meanwhile. */
  *[Symbol.iterator](): Iterator<T> {
    for (let link = this.front; link;) {
      const { item, after } = link;
      yield item;
      link = after;
    }
  }

  private unlink({ before, after }: Link<T>): void {
    if (before) before.after = after;
    else this.front = after;
    if (after) after.before = before;
    else this.back = before;
  }
}

/** A priority queue that can be iterated: the lowest rank first, and among equals the one ranked longest ago. */
export class Ranking<T> implements Iterable<T> {
  private readonly rankOf = new Map<T, number>();
  private readonly equals = new Map<number, Queue<T>>();
  /** The ranks in use, ascending. */
  private readonly ranks: number[] = [];

  get lowestRank(): number | undefined {
    return this.ranks[0];
  }

  set(item: T, rank: number): void {
    if (this.rankOf.get(item) !== rank) this.delete(item);
    this.rankOf.set(item, rank);
    if (!this.equals.has(rank)) {
      this.equals.set(rank, new Queue());
      this.ranks.splice(this.indexOf(rank), 0, rank);
    }
    this.equals.get(rank)!.push(item);
  }

  delete(item: T): void {
    const rank = this.rankOf.get(item);
    if (rank === undefined) return;
    this.rankOf.delete(item);
    const equals = this.equals.get(rank)!;
    equals.delete(item);
    if (equals.size > 0) return;
    this.equals.delete(rank);
    this.ranks.splice(this.indexOf(rank), 1);
  }

  *[Symbol.iterator](): Iterator<T> {
    for (const rank of this.ranks) yield* this.equals.get(rank)!;
  }

  private indexOf(rank: number): number {
    return binarySearch(this.ranks.length, (index) => this.ranks[index] >= rank);
  }
}

/** The first index below `length` that passes, or `length` if none does. Every index after one that passes must pass. */
export function binarySearch(length: number, passes: (index: number) => boolean): number {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    if (passes(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
