// llama.cpp's bare kernels, as its own llama-bench times them: with no HTTP, tokenizer, cache or sampler.
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { median } from "simple-statistics";
import { Child } from "./child.js";
import { SAMPLES, say, SUFFIX, type Field, type KernelBench, type KernelTimer } from "./contender.js";
import { deviceFlags, nameOf, type LlamaBuild, type LlamaSetting } from "./llama-cpp.js";

/** Fewer than a server decodes, which favours llama-bench a little, since the context grows less. */
const DECODED = 16;
/** A turn gives the median of these, as the first in a fresh context is slow. */
const REPETITIONS = { resident: 5, decode: 3 };
/** Time to set the next test up, and so to be stopped in the delay before it. */
const SET_UP_MS = 100;

/** A run of llama-bench, which prints a line after each test. */
class Run extends Child {
  constructor(field: Field, build: LlamaBuild, { kv, flash }: LlamaSetting, tests: (string | number)[]) {
    const model = ["-m", build.gguf, "-ctk", kv, "-ctv", kv, "-fa", Number(flash), ...deviceFlags(field)];
    super(join(build.folder, "llama-bench"), [...model, ...tests, "--no-warmup", "-o", "jsonl"]);
  }

  /** The next test's samples, in ms. */
  async next(): Promise<number[]> {
    const { samples_ns }: { samples_ns: number[] } = JSON.parse(await this.nextLine());
    return samples_ns.map((ns) => ns / 1e6);
  }

  /** The median of the next test. The process is stopped between turns, so it needs a `--delay` to be stopped in. */
  async takeTurn(): Promise<number> {
    this.process.kill("SIGCONT");
    const samples = await this.next();
    await sleep(SET_UP_MS);
    this.process.kill("SIGSTOP");
    return median(samples);
  }
}

export function llamaBench(field: Field, build: LlamaBuild, setting: LlamaSetting): KernelBench {
  return {
    name: `llama-bench ${nameOf(setting)}`,
    async timeUncached(prefix) {
      await using run = new Run(field, build, setting, ["-p", prefix + SUFFIX, "-n", 0, "-r", SAMPLES]);
      return await run.next();
    },
    async prepare(job, prefix, turns): Promise<KernelTimer> {
      // One test for each turn, and one before them that prefills the prefix, which llama-bench then keeps.
      const depths = Array<number>(1 + turns).fill(prefix);
      const tokens = job === "decode" ? ["-p", 0, "-n", DECODED] : ["-p", SUFFIX, "-n", 0];
      const run = new Run(field, build, setting, [
        "-d",
        depths.join(),
        ...tokens,
        "-r",
        REPETITIONS[job],
        "--delay",
        1,
      ]);
      await run.takeTurn();
      return {
        takeTurn: async () => (await run.takeTurn()) / (job === "decode" ? DECODED : 1),
        [Symbol.asyncDispose]: () => run[Symbol.asyncDispose](),
      };
    },
  };
}

/** One setting's medians by llama-bench, after a prefix of `TRIAL.prefix` tokens. */
export interface Trial extends LlamaSetting {
  hit_ms: number;
  chunk_ms: number;
  decode_ms: number;
}

export const TRIAL = { prefix: 2048, chunk: 256 };
/** llama-bench takes no f32. */
const KV_TYPES = { cpu: ["f16", "bf16"], cuda: ["f16"] };

export async function tune(field: Field, build: LlamaBuild): Promise<Trial[]> {
  const trials: Trial[] = [];
  for (const setting of KV_TYPES[field.device].flatMap((kv) => [false, true].map((flash) => ({ kv, flash })))) {
    say(`llama-bench with ${nameOf(setting)}`);
    const tests = ["-d", TRIAL.prefix, "-p", `${SUFFIX},${TRIAL.chunk}`, "-n", DECODED, "-r", SAMPLES];
    await using run = new Run(field, build, setting, tests);
    const next = async (): Promise<number> => median(await run.next());
    trials.push({ ...setting, hit_ms: await next(), chunk_ms: await next(), decode_ms: (await next()) / DECODED });
  }
  return trials;
}

/** No one setting is best at everything, so each job's best runs, and warmkv is held against the best of them. */
export function winners(trials: Trial[]): LlamaSetting[] {
  const bestAt = (job: "hit_ms" | "chunk_ms" | "decode_ms"): Trial => trials.toSorted((a, b) => a[job] - b[job])[0];
  return [...new Set([bestAt("hit_ms"), bestAt("chunk_ms"), bestAt("decode_ms")])];
}
