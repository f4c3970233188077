// Predicts latency under load: serves requests on a virtual clock, with the engine's own slots and scheduling order.
import { sum } from "simple-statistics";
import { DEFAULT_MAX_REQUESTS } from "../../core/admission.js";
import { Arena, MAX_SLOTS, type Slot } from "../../core/engine/arena.js";
import { OLDEST_EVERY } from "../../core/engine/scheduler.js";
import { RESERVED_OUTPUT_TOKENS } from "../../core/generate.js";
import { percentiles, type Percentiles } from "../statistics.js";
import {
  BUCKETS_BY_DEVICE,
  decodeMs,
  nextStep,
  predictAlone,
  prefillMs,
  restoreMs,
  sealMs,
  wipeMs,
  type Fit,
  type RequestWork,
} from "./model.js";

export interface QueuedWork extends RequestWork {
  atMs: number;
  /** The index of an earlier arrival that writes the prefix which this one reads. It waits until that is stored. */
  after?: number;
}

interface QueuePrediction {
  ttft_ms: Percentiles;
  /** For each arrival, in the order given. */
  first_token_ms: number[];
  /** From the first arrival to the end of the last answer. */
  span_ms: number;
  /** The device time that the requests would take alone, over the time in which they arrive. */
  load: number;
  /** Each way in which some arrival lies outside what was measured. */
  extrapolation: string[];
}

/** Serves the arrivals on a virtual clock, step by step as the engine's scheduler does. There must be at least one. */
export async function predictQueue(fit: Fit, arrivals: QueuedWork[]): Promise<QueuePrediction> {
  const device = new VirtualDevice(fit, arrivals);
  const first_token_ms = await device.run();
  const alone = arrivals.map((arrival) => predictAlone(fit, arrival));
  const times = arrivals.map(({ atMs }) => atMs).sort((a, b) => a - b);
  const busyMs = sum(alone.map(({ total_ms }) => total_ms));
  return {
    ttft_ms: percentiles(first_token_ms),
    first_token_ms,
    span_ms: device.now - times[0],
    load: busyMs / (times.at(-1)! - times[0] || busyMs),
    extrapolation: [...new Set(alone.flatMap(({ extrapolation }) => extrapolation))],
  };
}

interface VirtualRequest {
  arrival: QueuedWork;
  slot?: Slot;
  /** The tokens whose KV it has. */
  length: number;
  toPrefill: number;
  toDecode: number;
  firstTokenMs?: number;
  /** Those that wait for its prefix. */
  followers: VirtualRequest[];
}

class VirtualDevice {
  now = -Infinity;
  private chunks = 0;
  private readonly arena: Arena;
  private readonly requests: VirtualRequest[];
  /** Not yet admitted, the next one last. */
  private readonly coming: VirtualRequest[];
  /** Those that have a slot. */
  private readonly running = new Set<VirtualRequest>();

  constructor(
    private readonly fit: Fit,
    arrivals: QueuedWork[],
  ) {
    // A remote server's slots are unknown, and are assumed to be of one size.
    const { device, context = 1, arena_tokens = MAX_SLOTS * context } = fit.setup;
    this.arena = new Arena(Math.max(arena_tokens, context), context, BUCKETS_BY_DEVICE.get(device)?.slotGrowth);
    this.requests = arrivals.map((arrival) => {
      const { reusedTokens: length, newTokens: toPrefill, outputTokens } = arrival;
      return { arrival, length, toPrefill, toDecode: outputTokens - 1, followers: [] };
    });
    this.coming = this.requests.toSorted((a, b) => a.arrival.atMs - b.arrival.atMs).reverse();
  }

  async run(): Promise<number[]> {
    while (this.coming.length > 0 || this.arena.inUse > 0) {
      if (this.arena.inUse === 0) this.now = Math.max(this.now, this.coming.at(-1)!.arrival.atMs);
      await this.admit();
      this.decode();
      await this.admit();
      this.prefill();
    }
    return this.requests.map(({ firstTokenMs }) => firstTokenMs ?? refuseCycle());
  }

  /** The runtime refuses a request past its limit. Here the request waits, as if its client retried at once. */
  private async admit(): Promise<void> {
    const { arena, coming } = this;
    for (;;) {
      await undefined; // lets the arena's grants take effect
      const next = coming.at(-1);
      if (!next || next.arrival.atMs > this.now || arena.inUse + arena.waiting >= DEFAULT_MAX_REQUESTS) return;
      coming.pop();
      const { reusedTokens, newTokens, outputTokens, after = -1 } = next.arrival;
      const writer = this.requests[after];
      if (writer && writer.firstTokenMs === undefined) writer.followers.push(next);
      else this.takeSlot(next, reusedTokens + newTokens + Math.min(outputTokens, RESERVED_OUTPUT_TOKENS), next.arrival);
    }
  }

  private takeSlot(request: VirtualRequest, tokens: number, restored: RequestWork): void {
    void this.arena.take(tokens, { first: request.slot !== undefined }).then((slot) => {
      request.slot = slot;
      this.running.add(request);
      this.now += restoreMs(this.fit, restored);
    });
  }

  /** One token for every answer under way, in one batch for each size of slot. */
  private decode(): void {
    const decoding = [...this.running].filter(({ firstTokenMs }) => firstTokenMs !== undefined);
    for (const capacity of new Set(decoding.map(({ slot }) => slot!.capacity))) {
      const batch = decoding.filter(({ slot }) => slot!.capacity === capacity);
      this.now += decodeMs(this.fit, batch.length, sum(batch.map(({ length }) => length)));
    }
    for (const request of decoding) {
      const { capacity } = request.slot!;
      request.length++;
      if (--request.toDecode <= 0) this.release(request);
      else if (request.length >= capacity && this.arena.capacityFor(request.length + 1) > capacity) this.grow(request);
    }
  }

  /** Its KV is swapped out and its slot freed while it waits for a larger one. */
  private grow(request: VirtualRequest): void {
    const { length } = request;
    this.now += length * this.fit.terms_ms.seal;
    this.takeSlot(request, length + 1, { reusedTokens: length, newTokens: 0, outputTokens: 0 });
    this.release(request);
  }

  /** One chunk of the prompt that is nearest its end, or now and then of the oldest. */
  private prefill(): void {
    const prompts = [...this.running].filter(({ firstTokenMs }) => firstTokenMs === undefined);
    if (prompts.length === 0) return;
    if (++this.chunks % OLDEST_EVERY !== 0) prompts.sort((a, b) => a.toPrefill - b.toPrefill);
    const [request] = prompts;
    const step = nextStep(this.fit.setup.device, request.length, request.toPrefill);
    this.now += prefillMs(this.fit, step);
    request.length += Math.min(step.token, request.toPrefill);
    request.toPrefill -= step.token;
    if (request.toPrefill > 0) return;

    request.firstTokenMs = this.now - request.arrival.atMs;
    this.now += sealMs(this.fit, request.arrival);
    for (const follower of request.followers.toReversed()) this.coming.push(follower);
    if (request.toDecode <= 0) this.release(request);
  }

  private release(request: VirtualRequest): void {
    this.now += wipeMs(this.fit, request.arrival);
    this.running.delete(request);
    this.arena.give(request.slot!);
  }
}

function refuseCycle(): never {
  throw new RangeError("some arrivals wait for each other");
}
