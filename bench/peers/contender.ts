import type { Probe } from "../../dist/lab/bench/target.js";
import type { Model } from "../../dist/models/model.js";

/** The fewest that a median is taken of. */
export const SAMPLES = 5;
/** The new tokens after the prefix. */
export const SUFFIX = 32;
/** The tokens over which decoding is timed. */
export const DECODED = 32;

export type Job = "uncached" | "rotating" | "resident" | "decode";

/** What all contenders have in common. */
export interface Field {
  model: Model;
  /** The folders of config.json with the weights, and of tokenizer.json. */
  checkpoint: string;
  tokenizerFolder: string;
  /** As given to `--tokenizer`. */
  tokenizer?: string;
  device: "cpu" | "cuda";
  /** As warmkv describes it, with a CPU's instruction set. */
  hardware: string;
  precision: "fp32" | "bf16";
  threads: number;
  context: number;
}

export interface Reply {
  text: string;
  promptTokens: number;
  reusedTokens: number;
  outputTokens: number;
  firstTokenMs: number;
  /** To the end of the answer. */
  totalMs: number;
}

/** One program, in one setting, with the model loaded. */
export interface Contender extends AsyncDisposable {
  name: string;
  /** Its version and settings. */
  about: string;
  /** The first two are this checkout's, and `baseline` is another checkout's library. */
  kind: "library" | "server" | "baseline" | "llama.cpp" | "in process";
  /** From starting the process to a 200 from /health: the median of `SAMPLES` starts. */
  startMs?: number;
  /** Why a win over it proves nothing. */
  handicap?: string;
  ask(probe: Probe): Promise<Reply>;
}

/** A peer's own benchmark of its kernels. It takes token ids, and times itself. */
export interface KernelBench {
  name: string;
  timeUncached(prefix: number): Promise<number[]>;
  prepare(job: "resident" | "decode", prefix: number, turns: number): Promise<KernelTimer>;
}

/** Uses no processor time between its turns. */
export interface KernelTimer extends AsyncDisposable {
  /** One sample, in ms. */
  takeTurn(): Promise<number>;
}

export function say(message: string): void {
  console.error(`[${(performance.now() / 1000).toFixed(0).padStart(3)} s] ${message}`);
}
