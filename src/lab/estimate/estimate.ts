// All that `warmkv estimate` reports: the first token with and without each tier, its terms, and what encryption adds.
import { binarySearch } from "../../core/cache/eviction/policy.js";
import { WarmkvError } from "../../errors.js";
import { cellsOf } from "../fit/fitting.js";
import { nameOf, nextStep, predictAlone, restoreMs, stepTermsMs, type Fit, type RequestWork } from "../fit/model.js";
import type { Measurements } from "../fit/samples.js";
import { accuracyOn, type Accuracy } from "../fit/study.js";
import { memoryOf, rooflineOf, type Machine, type MemoryUse } from "./roofline.js";
import type { Shape } from "./shape.js";

export const TIERS = ["gpu", "host", "disk"] as const;
type Tier = (typeof TIERS)[number];
type ByTier<T> = Record<Tier, T>;

interface Prompt {
  prefix: number;
  suffix: number;
}

const NOTICE = "This is an estimate from spec sheets, not a measurement. It leaves out tokenizing, HTTP and queueing.";

/** All that `warmkv estimate --json` prints. It is a fit too, so `simulate --fit` takes it. */
export interface Estimate extends Fit {
  notice: string;
  warnings: string[];
  prefix_tokens: number;
  suffix_tokens: number;
  uncached_ms: number;
  /** With decryption. */
  hit_ms: ByTier<number>;
  /** The terms of each of those times. */
  breakdown_ms: Record<"uncached" | Tier, Record<string, number>>;
  /** The shortest prefix that is loaded sooner than it is recomputed. Null if none within the context is. */
  break_even_tokens: ByTier<number | null>;
  encryption: {
    plaintext_hit_ms: ByTier<number>;
    /** To encrypt the prefix, once, after the first token. */
    write_ms: number;
  };
  memory: MemoryUse;
  /** The error against a benchmark's samples, and what they were measured on. */
  samples: (Accuracy & { setup: string }) | null;
}

export function estimate(shape: Shape, machine: Machine, prompt: Prompt, measured?: Measurements): Estimate {
  const { encrypted: fit, plaintext } = rooflineOf(shape, machine);
  const { prefix, suffix } = prompt;
  const memory = memoryOf(shape, machine, prefix + suffix);
  return {
    notice: NOTICE,
    warnings: [
      !memory.fits && "The weights and this request's KV do not fit. The times are as if they did: raise --gpus.",
      prefix + suffix > shape.context && `The prompt is longer than max_position_embeddings (${shape.context}).`,
      measured?.setup.device === "cpu" && `The samples were measured on a CPU, and not on ${fit.setup.hardware}.`,
    ].filter((warning) => warning !== false),
    prefix_tokens: prefix,
    suffix_tokens: suffix,
    uncached_ms: firstTokenMs(fit, prompt),
    hit_ms: byTier((tier) => firstTokenMs(fit, prompt, tier)),
    breakdown_ms: { uncached: breakdownOf(fit, prompt), ...byTier((tier) => breakdownOf(fit, prompt, tier)) },
    break_even_tokens: byTier((tier) => breakEven(fit, suffix, tier)),
    encryption: {
      plaintext_hit_ms: byTier((tier) => firstTokenMs(plaintext, prompt, tier)),
      write_ms: prefix * fit.terms_ms.seal,
    },
    memory,
    samples: measured ? errorAgainst(measured, fit) : null,
    ...fit,
  };
}

function byTier<T>(valueOf: (tier: Tier) => T): ByTier<T> {
  return { gpu: valueOf("gpu"), host: valueOf("host"), disk: valueOf("disk") };
}

/** With no tier, nothing is cached. */
function workOf({ prefix, suffix }: Prompt, tier?: Tier): RequestWork {
  const reusedTokens = tier ? prefix : 0;
  return { reusedTokens, newTokens: prefix + suffix - reusedTokens, outputTokens: 1, tier };
}

function firstTokenMs(fit: Fit, prompt: Prompt, tier?: Tier): number {
  return predictAlone(fit, workOf(prompt, tier)).first_token_ms;
}

function breakdownOf(fit: Fit, prompt: Prompt, tier?: Tier): Record<string, number> {
  const work = workOf(prompt, tier);
  const step = nextStep(fit.setup.device, work.reusedTokens, work.newTokens);
  return { restore: restoreMs(fit, work), ...stepTermsMs(fit, step) };
}

/** Loading grows in step with the prefix and recomputing ever faster, so once loading wins it stays ahead. */
function breakEven(fit: Fit, suffix: number, tier: Tier): number | null {
  const loadingWins = (prefix: number): boolean =>
    firstTokenMs(fit, { prefix, suffix }, tier) < firstTokenMs(fit, { prefix, suffix });
  const longest = fit.range.longest_prompt;
  return loadingWins(longest) ? binarySearch(longest, (prefix) => prefix > 0 && loadingWins(prefix)) : null;
}

function errorAgainst({ setup, samples }: Measurements, fit: Fit): Estimate["samples"] {
  if (setup.flops_per_token !== undefined && setup.flops_per_token !== fit.setup.flops_per_token) {
    throw new WarmkvError(`The samples are of ${setup.model}, whose dimensions are not those of ${fit.setup.model}.`);
  }
  const cells = cellsOf(samples);
  if (cells.length === 0)
    throw new WarmkvError("The samples are all from sweeps. An estimate is of one request alone.");
  return { setup: nameOf(setup), ...accuracyOn(fit, cells) };
}
