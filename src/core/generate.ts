// The life of a request: look up its prefix, decrypt what is cached, prefill the rest, decode, and encrypt what is new.
import { setImmediate } from "node:timers/promises";
import type { RetainedPrefix } from "./cache/sealer.js";
import type { Lease, Store } from "./cache/store.js";
import type { TierName } from "./cache/tier.js";
import type { Core } from "./core.js";
import { DeviceError, type KvSlot } from "./device/device.js";
import type { Prediction } from "./engine/model-runner.js";
import { Decoder, type Sampling } from "./engine/sampler.js";
import type { Sequence } from "./engine/scheduler.js";
import type { Boundary, Prompt } from "./prompt/prompt.js";
import type { TokenSink } from "./token-sink.js";

export interface GenerateRequest<Plan extends CachePlan = CachePlan> {
  prompt: Prompt;
  /** The queue, the slots, the steps and each tier are shared fairly among tenants. */
  tenant: string;
  policy: CachePolicy<Plan>;
  sampling: Sampling;
  sink: TokenSink;
  /** The `performance.now()` from which timings count. By default, the moment of the call. */
  receivedAt?: number;
  signal?: AbortSignal;
  /** Sees the raw logits behind each token. */
  onLogits?: (logits: Float32Array) => void;
  /** Sees each prompt token but the first, with the logits that predict it. Logits are not cached, so no KV is reused. */
  onPromptLogits?: (logits: Float32Array, token: number) => void;
  /** Awaited at the end of every request that reached its first token, even if it was then cancelled, unless the device failed. */
  onFinished?: (generation: Generation<Plan>) => Promise<void>;
}

/** Decides what a request may reuse, and what is kept after it. A vendor's rules are one such policy. */
export interface CachePolicy<Plan extends CachePlan = CachePlan> {
  /** Changes nothing, since the request may yet fail. */
  plan(): Promise<Plan>;
  /** Called at the first token. */
  commit(planned: Plan): Promise<Plan>;
}

export interface CachePlan {
  /** Cached KV is reused up to this position and no further. */
  reusableEnd: number;
  /** The boundaries at which a hit could end. */
  lookedUp: Boundary[];
  /** The prefixes to keep in the cache, shortest first. */
  retained: RetainedPrefix[];
}

export interface Generation<Plan extends CachePlan = CachePlan> {
  /** As committed. */
  plan: Plan;
  /** Prompt tokens whose KV came from the cache. */
  reusedTokens: number;
  /** The slowest tier read. */
  tier: TierName | null;
  timings: Timings;
  outputTokens: number;
  /** `done` if the sink ended the output, and `length` if its limit or the context did. */
  finish: "done" | "length";
}

/** The time to first token and its phases, in milliseconds. */
export type Timings = Record<"queue" | "prepare" | "restore" | "prefill" | "first_token", number>;

/** vLLM's automatic prefix caching: reuse whatever is cached, and keep all blocks until `expiresAt` (epoch ms). */
export function reuseAll({ boundaries, totalTokens }: Prompt, expiresAt: number): CachePolicy {
  const retained = boundaries.slice(-1).map((last) => ({ ...last, expiresAt, memoryOnly: false }));
  const plan = { reusableEnd: totalTokens, lookedUp: boundaries, retained };
  return { plan: async () => plan, commit: async () => plan };
}

/** Throws at once, not through the promise, if the queue is full. Rejects with the signal's reason if cancelled. */
export function generate<Plan extends CachePlan>(
  core: Core,
  request: GenerateRequest<Plan>,
): Promise<Generation<Plan>> {
  return core.queue.admit(request, (signal) => core.engine.watch(() => run(core, { ...request, signal })));
}

/** Room for this many output tokens is taken up front. A longer output moves to a larger slot if it has to. */
export const RESERVED_OUTPUT_TOKENS = 256;

/** Each `using` is undone on the way out, whether the request ends, fails or is cancelled. */
async function run<Plan extends CachePlan>(core: Core, request: GenerateRequest<Plan>): Promise<Generation<Plan>> {
  const { engine, store } = core;
  const { prompt, tenant, policy, sink, signal } = request;
  const watch = new Stopwatch(request.receivedAt);
  const decoder = new Decoder(request, engine.context - prompt.totalTokens);

  // 1. Find the longest prefix that may be reused.
  using found = await lookUp(core, request, watch);
  const reusableEnd = request.onPromptLogits ? 0 : found.plan.reusableEnd;

  // 2. Take a slot. It is the only place where KV is plaintext, and it is wiped afterwards.
  const tokens = prompt.totalTokens + Math.min(sink.limit, RESERVED_OUTPUT_TOKENS);
  const onWait = (): void => store.prefetch(prompt.boundaries, reusableEnd);
  await using sequence = await engine.begin(tokens, { tenant, signal, onWait });
  watch.lap("queue");

  // 3. Decrypt that prefix into the slot, prefill the rest, and sample the first token.
  await using prefilled = await prefill(core, request, sequence, { reusableEnd, decoder, watch });
  await decoder.sample(prefilled.prediction);
  watch.lap("prefill");

  // 4. Encrypt the new KV into the cache, while the remaining tokens are decoded.
  const plan = await policy.commit(found.plan);
  const storing = retain(store, request, plan.retained, sequence.kv)
    .finally(found.release)
    .finally(() => prefilled.lease.release());
  sequence.inUse = storing;
  const results = await Promise.allSettled([decode(core, sequence, decoder), storing]);
  const errors = results.flatMap((result) => (result.status === "rejected" ? [result.reason] : []));

  // A device that has failed may have computed wrongly before, so nothing of this request is kept or charged.
  const { reusedTokens, lease } = prefilled;
  const deviceError = errors.find((error) => error instanceof DeviceError);
  if (deviceError) {
    await store.invalidate(prompt.boundaries, lease.end);
    throw deviceError;
  }

  const { outputTokens, finish = "length" } = decoder;
  const generation = { plan, reusedTokens, tier: lease.tier, timings: watch.read(), outputTokens, finish };
  await request.onFinished?.(generation);
  if (errors.length > 0) throw errors[0];
  return generation;
}

interface Found<Plan> extends Disposable {
  plan: Plan;
  /** Wakes the requests that wait for this one's prefixes. Disposal does too. */
  release(): void;
}

/**
 * Plans a request, first waiting for any other that is computing a prefix which this one could reuse. Among
 * simultaneous requests one computes and the rest hit, and if that one is cancelled, the next takes over.
 */
async function lookUp<Plan extends CachePlan>(
  { store, singleFlight }: Core,
  { prompt, policy, signal }: GenerateRequest<Plan>,
  watch: Stopwatch,
): Promise<Found<Plan>> {
  for (;;) {
    const plan = await policy.plan();
    await store.discover(prompt.boundaries, plan.reusableEnd);
    const cachedEnd = store.storedEnd(prompt.boundaries, plan.reusableEnd);
    const isUncached = ({ end }: Boundary): boolean => end > cachedEnd;
    watch.lap("prepare");

    const otherRequest = singleFlight.waitFor(plan.lookedUp.filter(isUncached), signal);
    if (!otherRequest) {
      const release = singleFlight.claim(plan.retained.filter(isUncached));
      return { plan, release, [Symbol.dispose]: release };
    }
    await otherRequest;
    watch.lap("queue");
  }
}

interface Prefilled extends AsyncDisposable {
  prediction: Prediction;
  reusedTokens: number;
  /** Keeps the reused KV from being evicted before its lifetime is renewed. Disposal releases it. */
  lease: Lease;
}

/** Fills a sequence with a prompt's KV. What is cached is decrypted, and only the rest is tokenized, decoded and computed. */
async function prefill(
  { store, engine }: Core,
  { prompt, onPromptLogits, signal }: Pick<GenerateRequest, "prompt" | "onPromptLogits" | "signal">,
  sequence: Sequence,
  { reusableEnd, decoder, watch }: { reusableEnd: number; decoder: Decoder; watch: Stopwatch },
): Promise<Prefilled> {
  for (;;) {
    const lease = await store.lease(prompt.boundaries, reusableEnd);
    try {
      // Logits are not cached, so the last token is always computed.
      const reusedTokens = Math.min(lease.end, prompt.totalTokens - 1);
      watch.lap("restore");
      const tokens = await prompt.tokensFrom(reusedTokens);
      const tiles = prompt.tilesFrom && engine.vision?.begin(await prompt.tilesFrom(reusedTokens, signal));
      watch.lap("prepare");

      // The new tokens are queued right behind the decryption. If a tag then fails, their result is thrown away.
      engine.resume(sequence, reusedTokens, lease.end);
      const restoring = lease.open(sequence.kv).finally(() => {
        if (lease.end > 0) watch.lap("restore", lease.openedAt);
      });
      if (!lease.queuesAtOnce) await restoring;
      const extending = onPromptLogits
        ? engine.score(
            sequence,
            tokens,
            (logits, i) => i + 1 < tokens.length && onPromptLogits(logits, tokens[i + 1]),
            signal,
          )
        : engine.extend(sequence, tokens, { ...decoder.stepOptions, tiles });
      await Promise.allSettled([restoring, extending]); // neither may outlive the slot
      const [authentic, prediction] = [await restoring, await extending];
      if (authentic) return { prediction, reusedTokens, lease, [Symbol.asyncDispose]: () => lease.release() };
    } catch (error) {
      await lease.release();
      throw error;
    }
    await lease.release(); // the corrupt extent has been dropped, so the next lease ends before it
  }
}

async function decode({ engine }: Core, sequence: Sequence, decoder: Decoder): Promise<void> {
  while (!decoder.finish) {
    await decoder.sample(await engine.extend(sequence, Int32Array.of(decoder.lastToken), decoder.stepOptions));
  }
}

/** Has the store keep these prefixes of a prompt, encrypting from the slot whatever it lacks. */
export async function retain(
  store: Store,
  { prompt, tenant }: { prompt: Pick<Prompt, "scope" | "boundaries">; tenant: string },
  prefixes: RetainedPrefix[],
  slot: KvSlot,
): Promise<void> {
  if (prefixes.length === 0) return;
  await setImmediate(); // lets the first token reach the caller, or the socket, first

  // A prefix needs every extent up to its end, so an extent lives as long as the longest-lived prefix that holds it.
  const links: RetainedPrefix[] = [];
  const shorter = [...prefixes];
  let [expiresAt, memoryOnly] = [0, false];
  for (const { id, end } of prompt.boundaries.toReversed()) {
    while (shorter.length > 0 && shorter.at(-1)!.end >= end) {
      const prefix = shorter.pop()!;
      [expiresAt, memoryOnly] = [Math.max(expiresAt, prefix.expiresAt), prefix.memoryOnly];
    }
    if (shorter.length < prefixes.length) links.push({ id, end, expiresAt, memoryOnly });
  }
  await store.retain({ scope: prompt.scope, organization: tenant, links: links.reverse() }, slot);
}

/** Divides the time to first token among its phases, which add up to it. */
class Stopwatch {
  private readonly timings: Timings = { queue: 0, prepare: 0, restore: 0, prefill: 0, first_token: 0 };

  constructor(private lastMs = performance.now()) {}

  /** Counts the time since the last lap toward `phase`. */
  lap(phase: Exclude<keyof Timings, "first_token">, endedAt = performance.now()): void {
    const now = Math.max(this.lastMs, endedAt);
    this.timings[phase] += now - this.lastMs;
    this.timings.first_token += now - this.lastMs;
    this.lastMs = now;
  }

  /** Rounded to the microsecond. */
  read(): Timings {
    const rounded = Object.entries(this.timings).map(([phase, ms]) => [phase, Math.round(ms * 1000) / 1000]);
    return Object.fromEntries(rounded);
  }
}
