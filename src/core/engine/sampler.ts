// From logits to tokens: the decoder of one request, its sampler, and the sampling algorithms.
import { createHash, randomBytes } from "node:crypto";
import { unsafeUniformIntDistribution } from "pure-rand/distribution/UnsafeUniformIntDistribution";
import { xoroshiro128plus } from "pure-rand/generator/XoroShiro";
import type { RandomGenerator } from "pure-rand/types/RandomGenerator";
import { WarmkvError } from "../../errors.js";
import type { GenerateRequest } from "../generate.js";
import { logprobsOf, topTokens } from "./logprobs.js";
import type { Prediction } from "./model-runner.js";
import type { ExtendOptions } from "./scheduler.js";

/** The names and meanings are vLLM's. */
export interface Sampling {
  temperature: number;
  top_p?: number;
  /** 0 and -1 keep every token. */
  top_k?: number | null;
  /** Drops the tokens that are less likely than this share of the best. */
  min_p?: number | null;
  seed?: number | null;
  presence_penalty?: number;
  frequency_penalty?: number;
  /** Divides a positive logit, and multiplies a negative one, of each token in the prompt or the output. */
  repetition_penalty?: number | null;
  /** What to add to the logits, by token id. */
  logit_bias?: Record<string, number> | null;
}

/** Samples one request's tokens, hands them to its sink, and knows when to stop. */
export class Decoder {
  outputTokens = 0;
  lastToken = 0;
  /** Set once there is nothing more to generate. */
  finish?: "done" | "length";
  private logitsBuffer?: Float32Array;
  /** The logits as the model gave them, kept for the log-probability of whichever token is then picked. */
  private rawLogits?: Float32Array;
  private readonly sampler: Sampler;

  constructor(
    private readonly request: Pick<GenerateRequest, "prompt" | "sampling" | "sink" | "signal" | "onLogits">,
    /** The output tokens that the context has room for. */
    private readonly room: number,
  ) {
    this.sampler = new Sampler(request.sampling);
    const { limit } = request.sink;
    if (!(limit >= 0)) throw new WarmkvError(`sink.limit must be a number of tokens, 0 or more, and is ${limit}.`);
    if (limit === 0) this.finish = "done";
  }

  /** For the step that predicts the next token. */
  get stepOptions(): ExtendOptions {
    const { sink, signal, onLogits } = this.request;
    const wantsLogits = this.sampler.needsLogits || Boolean(sink.masks || onLogits) || sink.topLogprobs !== undefined;
    return { signal, wantsLogits, logitsBuffer: this.logitsBuffer };
  }

  async sample({ argmax, logits }: Prediction): Promise<void> {
    const { prompt, sink, signal, onLogits } = this.request;
    if (logits && !this.finish) {
      onLogits?.(logits.slice());
      if (sink.topLogprobs !== undefined) (this.rawLogits ??= new Float32Array(logits.length)).set(logits);
      if (this.outputTokens === 0 && this.sampler.needsPrompt) this.sampler.notePrompt(await prompt.tokensFrom(0));
      this.sampler.penalize(logits);
      if (sink.masks) await sink.mask?.(logits);
    }
    signal?.throwIfAborted();
    if (this.finish) return;

    this.lastToken = logits ? this.sampler.pick(logits) : argmax;
    this.logitsBuffer = logits;
    this.outputTokens++;
    const logprobs = this.rawLogits && logprobsOf(this.rawLogits, this.lastToken, sink.topLogprobs ?? 0);
    if (sink.push(this.lastToken, logprobs) === "done") this.finish = "done";
    else if (this.outputTokens >= Math.min(sink.limit, this.room)) this.finish = "length";
  }
}

const RESOLUTION = 2 ** 32;

/** Chooses one request's tokens, in vLLM's order: the bias, the penalties, temperature, min-p, top-k and top-p. */
export class Sampler {
  /** If false, the device's argmax is the token, and the logits stay on the device. */
  readonly needsLogits: boolean;
  readonly needsPrompt: boolean;
  private readonly biases: [token: number, bias: number][];
  /** How often each token has been picked. One that is only in the prompt has 0. */
  private readonly counts = new Map<number, number>();
  private generator?: RandomGenerator;

  constructor(private readonly sampling: Sampling) {
    const { temperature, presence_penalty, frequency_penalty, repetition_penalty, logit_bias } = sampling;
    this.biases = Object.entries(logit_bias ?? {}).map(([token, bias]) => [Number(token), bias]);
    this.needsPrompt = (repetition_penalty ?? 1) !== 1;
    this.needsLogits = Boolean(
      temperature || presence_penalty || frequency_penalty || this.needsPrompt || this.biases.length,
    );
  }

  notePrompt(tokens: Int32Array): void {
    for (const token of tokens) this.counts.set(token, 0);
  }

  /** Applies the bias and the penalties. They come before a mask, which may keep only the most probable tokens. */
  penalize(logits: Float32Array): void {
    const { presence_penalty = 0, frequency_penalty = 0 } = this.sampling;
    const repetition = this.sampling.repetition_penalty ?? 1;
    for (const [token, bias] of this.biases) logits[token] += bias;
    for (const [token, count] of this.counts) {
      logits[token] *= logits[token] > 0 ? 1 / repetition : repetition;
      if (count > 0) logits[token] -= presence_penalty + count * frequency_penalty;
    }
  }

  /** Uses `logits` as scratch space. */
  pick(logits: Float32Array): number {
    const token = this.sampling.temperature > 0 ? this.draw(logits) : argMax(logits);
    this.counts.set(token, (this.counts.get(token) ?? 0) + 1);
    return token;
  }

  private draw(logits: Float32Array): number {
    const { temperature, top_p = 1, top_k, min_p, seed } = this.sampling;
    if (min_p) dropBelow(logits, logits[argMax(logits)] + temperature * Math.log(min_p));
    if (top_k && top_k > 0 && top_k < logits.length) dropBelow(logits, logits[topTokens(logits, top_k).at(-1)!]);
    // Each token has a stream of its own, so that the number of tries at one does not change those after it.
    const stream = (this.generator ??= generatorFor(seed)).clone();
    this.generator.unsafeJump!();
    const random = (): number => unsafeUniformIntDistribution(0, RESOLUTION - 1, stream) / RESOLUTION;
    return top_p < 1 ? drawFromNucleus(logits, temperature, top_p, random) : draw(logits, temperature, random);
  }
}

function dropBelow(logits: Float32Array, lowest: number): void {
  for (let i = 0; i < logits.length; i++) if (logits[i] < lowest) logits[i] = -Infinity;
}

/** The seed is hashed, since the generator's first outputs for seeds 1, 2, 3, … are nearly the same. */
function generatorFor(seed: Sampling["seed"]): RandomGenerator {
  const bytes = seed == null ? randomBytes(16) : createHash("sha256").update(String(seed)).digest();
  return xoroshiro128plus.fromState([0, 4, 8, 12].map((at) => bytes.readInt32LE(at)));
}

/** Gives a number from 0 up to, but not including, 1. */
export type Random = () => number;

const BLOCK = 64;

/**
 * A token, drawn from the softmax of `logits / temperature` by rejection sampling. An `exp` for every logit would take
 * most of a GPU's decode step. So tokens are proposed as if each were as likely as the best in its block, and a
 * proposal is accepted with its probability relative to that best. The result is exact, after at most `BLOCK` proposals on average.
 */
export function draw(logits: Float32Array, temperature: number, random: Random): number {
  const maxima = blockMaxima(logits);
  const highest = maxima[argMax(maxima)];
  if (!Number.isFinite(highest)) return argMax(logits);

  const runningTotals = new Float64Array(maxima.length);
  let total = 0;
  for (let block = 0; block < maxima.length; block++) {
    runningTotals[block] = total += Math.exp((maxima[block] - highest) / temperature);
  }
  for (;;) {
    const block = firstAbove(runningTotals, random() * total);
    const token = block * BLOCK + Math.floor(random() * BLOCK);
    if (token < logits.length && random() < Math.exp((logits[token] - maxima[block]) / temperature)) return token;
  }
}

/**
 * Top-p sampling: `draw` among the fewest tokens that make up `share` of the probability. Nothing is sorted: a token that
 * falls outside them rules out all that rank behind it, and the draw is repeated. Uses `logits` as scratch space.
 */
function drawFromNucleus(logits: Float32Array, temperature: number, share: number, random: Random): number {
  const top = argMax(logits);
  let token = draw(logits, temperature, random);
  if (token === top) return token;

  const weights = new Float32Array(logits.length);
  let total = 0;
  for (let i = 0; i < logits.length; i++) total += weights[i] = Math.exp((logits[i] - logits[top]) / temperature);
  for (; token !== top; token = draw(logits, temperature, random)) {
    const threshold = logits[token];
    let ahead = 0;
    for (let i = 0; i < logits.length; i++) {
      if (logits[i] > threshold || (logits[i] === threshold && i < token)) ahead += weights[i];
      else logits[i] = -Infinity;
    }
    if (ahead < share * total) break;
  }
  return token;
}

export function argMax(values: Float32Array): number {
  let best = 0;
  for (let i = 0, highest = -Infinity; i < values.length; i++) if (values[i] > highest) highest = values[(best = i)];
  return best;
}

function blockMaxima(logits: Float32Array): Float32Array {
  const maxima = new Float32Array(Math.ceil(logits.length / BLOCK));
  for (let block = 0; block < maxima.length; block++) {
    const end = Math.min((block + 1) * BLOCK, logits.length);
    let maximum = -Infinity;
    for (let i = block * BLOCK; i < end; i++) if (logits[i] > maximum) maximum = logits[i];
    maxima[block] = maximum;
  }
  return maxima;
}

function firstAbove(ascending: Float64Array, value: number): number {
  let [low, high] = [0, ascending.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (ascending[middle] > value) high = middle;
    else low = middle + 1;
  }
  return low;
}
