// The working memory for KV, divided into contiguous slots of a few fixed capacities.
import { ELEMENT_TYPES } from "../../element-types.js";
import type { ModelConfig } from "../../models/config.js";
import { bytesPerValue, type Precision } from "../../models/precision.js";
import type { Cipher, Device, KvSlot, Memory, Tensor } from "../device/device.js";
import { cipherFor, plainBytes, type KvShape } from "../device/layout.js";

/** A place for one sequence: the `index`th run of `capacity` tokens in the arena. */
export interface Slot {
  capacity: number;
  index: number;
}

/** 2,048 and a quarter more, so that the usual benchmark prefixes leave room for a question and an answer. */
const SMALLEST_CAPACITY = 2560;
/** In each capacity class, and so the largest decode batch. */
export const MAX_SLOTS = 32;

/** How long a sequence may run before it can be preempted. */
export const TIME_SLICE_MS = 400;

export interface TakeOptions {
  tenant?: string;
  signal?: AbortSignal;
  /** Goes ahead of the tenant's other waiters. */
  first?: boolean;
  onWait?: () => void;
}

interface Waiter {
  tenant: string;
  capacity: number;
  grant(slot: Slot): void;
}

/**
 * Divides the working memory, counted in tokens, among sequences. Every capacity class is laid over the whole arena,
 * so the same memory is sixteen small slots now and one large slot later, and yet each slot has a fixed address, as
 * CUDA graphs need. Slots of one class lie side by side, which lets them decode as a batch.
 */
export class Arena {
  /** Ascending; the last is the context. */
  readonly capacities: number[] = [];
  private readonly taken = new Map<Slot, { tenant: string; since: number; readySince?: number }>();
  private waiters: Waiter[] = [];
  /** When each tenant last got a slot, which breaks ties between tenants. */
  private readonly lastGrant = new Map<string, number>();
  /** The slot that the first in line is waiting for, if it may preempt the sequences that overlap it. */
  private contested?: Slot;

  constructor(
    readonly tokens: number,
    context: number,
    /** Each capacity is this many times the one before. */
    growth = 4,
  ) {
    for (let capacity = SMALLEST_CAPACITY; capacity < context; capacity *= growth) this.capacities.push(capacity);
    this.capacities.push(context);
  }

  get inUse(): number {
    return this.taken.size;
  }

  get waiting(): number {
    return this.waiters.length;
  }

  slotsOf(capacity: number): Slot[] {
    const length = Math.min(MAX_SLOTS, Math.floor(this.tokens / capacity));
    return Array.from({ length }, (_, index) => ({ capacity, index }));
  }

  isFree(slot: Slot): boolean {
    for (const other of this.taken.keys()) if (overlap(slot, other)) return false;
    return true;
  }

  /** The smallest that holds `tokens`, or else the largest. */
  capacityFor(tokens: number): number {
    return this.capacities.find((each) => each >= tokens) ?? this.capacities.at(-1)!;
  }

  /** A slot of the capacity for `tokens`, once one is free. */
  take(tokens: number, options: TakeOptions = {}): Promise<Slot> {
    const { tenant = "", signal, first, onWait } = options;
    const capacity = this.capacityFor(tokens);
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const leave = (): void => {
        this.waiters = this.waiters.filter((other) => other !== waiter);
        reject(signal?.reason);
        this.grantSlots();
      };
      const grant = (slot: Slot): void => {
        signal?.removeEventListener("abort", leave);
        resolve(slot);
      };
      const waiter: Waiter = { tenant, capacity, grant };
      signal?.addEventListener("abort", leave, { once: true });
      this.waiters.splice(first ? 0 : this.waiters.length, 0, waiter);
      this.grantSlots();
      if (this.waiters.includes(waiter)) onWait?.();
    });
  }

  give(slot: Slot): void {
    this.taken.delete(slot);
    this.grantSlots();
  }

  /**
   * Whether the sequence in this slot, which is ready for a step, must be swapped out to give another tenant its share.
   * Its time slice starts at the first call. Counted from the grant, a slow swap-in would use it all, again and again.
   */
  mustYield(slot: Slot): boolean {
    const readySince = (this.taken.get(slot)!.readySince ??= performance.now());
    return !!this.contested && overlap(slot, this.contested) && performance.now() - readySince >= TIME_SLICE_MS;
  }

  private grantSlots(): void {
    while (this.grantOne());
    if (this.taken.size === 0) this.lastGrant.clear();
  }

  /**
   * First in line is the tenant that holds the fewest tokens, and of its requests the earliest. Others may pass that
   * request, but not into the slot it is waiting for, so it cannot starve.
   */
  private grantOne(): boolean {
    const held = new Map<string, number>();
    for (const [{ capacity }, { tenant }] of this.taken) held.set(tenant, (held.get(tenant) ?? 0) + capacity);
    const ascending = (by: Map<string, number>, a: Waiter, b: Waiter): number =>
      (by.get(a.tenant) ?? 0) - (by.get(b.tenant) ?? 0);
    const line = this.waiters.toSorted((a, b) => ascending(held, a, b) || ascending(this.lastGrant, a, b));

    this.contested = undefined;
    let awaited: Slot | undefined;
    const full = new Set<number>();
    for (const waiter of line) {
      if (full.has(waiter.capacity)) continue;
      const slots = this.inOrderOfUse(waiter.capacity);
      const slot = slots.find((each) => this.isFree(each) && !(awaited && overlap(each, awaited)));
      if (slot) {
        this.waiters.splice(this.waiters.indexOf(waiter), 1);
        this.taken.set(slot, { tenant: waiter.tenant, since: performance.now() });
        this.lastGrant.set(waiter.tenant, performance.now());
        waiter.grant(slot);
        return true;
      }
      awaited ??= (this.contested = this.slotToPreempt(waiter, slots, held)) ?? slots[0];
      full.add(waiter.capacity);
    }
    return false;
  }

  /**
   * A tenant may preempt another if, after the exchange, the other still holds at least as many tokens. One that holds
   * nothing may preempt any, so tenants that do not fit side by side take turns. Chooses the slot held the longest.
   */
  private slotToPreempt({ tenant, capacity }: Waiter, slots: Slot[], held: Map<string, number>): Slot | undefined {
    const own = held.get(tenant) ?? 0;
    const mayPreempt = (other: string): boolean =>
      other !== tenant && (own === 0 || held.get(other)! >= own + 2 * capacity);
    let best: { slot?: Slot; since: number } = { since: Infinity };
    for (const slot of slots) {
      const holders = [...this.taken].flatMap(([other, holder]) => (overlap(slot, other) ? [holder] : []));
      const since = Math.max(...holders.map((holder) => holder.since));
      if (since < best.since && holders.every((holder) => mayPreempt(holder.tenant))) best = { slot, since };
    }
    return best.slot;
  }

  /** Small slots fill from the front and the others from the back, which keeps each class together. */
  private inOrderOfUse(capacity: number): Slot[] {
    return capacity === this.capacities[0] ? this.slotsOf(capacity) : this.slotsOf(capacity).reverse();
  }
}

function overlap(a: Slot, b: Slot): boolean {
  return a.index * a.capacity < (b.index + 1) * b.capacity && b.index * b.capacity < (a.index + 1) * a.capacity;
}

export function kvShapeOf({ layers, kvHeads, headDim }: ModelConfig, precision: Precision): KvShape {
  return { tensors: 2 * layers, heads: kvHeads, rowBytes: headDim * bytesPerValue(precision) };
}

/** The arena's memory, and the only place where KV is plaintext: `[tensors][slots][heads][capacity][row]`. */
export class KvBuffer {
  private constructor(
    readonly memory: Memory,
    readonly shape: KvShape,
    private readonly precision: Precision,
    private readonly cipher: Cipher,
  ) {}

  static async allocate(device: Device, config: ModelConfig, precision: Precision, tokens: number): Promise<KvBuffer> {
    const shape = kvShapeOf(config, precision);
    // Zeroed, since cuDNN's attention reads past the end of a sequence, and a NaN there would spread.
    const memory = await device.allocate(plainBytes(shape, tokens), "device", { zeroed: true });
    return new KvBuffer(memory, shape, precision, cipherFor(device.kind, precision));
  }

  locate({ capacity, index }: Slot): KvSlot {
    const { memory, shape, cipher } = this;
    const offset = index * shape.heads * capacity * shape.rowBytes;
    return { ...shape, memory, offset, strideBytes: memory.bytes / shape.tensors, capacity, cipher };
  }

  /** The graph's inputs or outputs `name`.0, `name`.1, … for `batch` slots from `first` on. */
  tensors(name: "past" | "present", first: Slot, batch: number): Tensor[] {
    const { memory, offset, tensors, strideBytes, heads, capacity, rowBytes } = this.locate(first);
    const shape = [batch, heads, capacity, rowBytes / ELEMENT_TYPES[this.precision].bytes];
    return Array.from({ length: tensors }, (_, i) => ({
      name: `${name}.${i}`,
      type: this.precision,
      shape,
      memory,
      offset: offset + i * strideBytes,
    }));
  }
}
