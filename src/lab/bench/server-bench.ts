import type { BenchOptions } from "./bench.js";
import type { Dialect } from "./chat-dialect.js";
import { checkShortest, gridOf, hitsPerSecond, runOnce, type Sample, type Sizes } from "./experiment.js";
import { loadRowsOf, underLoad, type LoadRow } from "./load.js";
import { rowsOf, type Row } from "./rows.js";
import type { ServerTarget } from "./server-target.js";
import type { Document } from "./target.js";

export interface ServerResult {
  model: string;
  device: "remote";
  url: string;
  dialect: Dialect;
  /** Of greedy text, since a server shows no logits. Null when even that could not be compared. */
  outputs_match: boolean | null;
  /** What was compared, in words. */
  outputs_check: string;
  rotate: number;
  turns: number;
  rows: Row[];
  /** `prompt_tokens` is the server's own count of a prefix and its suffix. */
  sizes: (Sizes & { prompt_tokens: number; hits_per_second: number })[];
  load: LoadRow[];
  samples: Sample[];
}

/** Long enough for every provider's minimum, and short enough for every model's context. */
const DEFAULTS = { prefixes: [2048], runs: 4 };
const CHECKED_TOKENS = 4;

/** What a comparison of answers can come to, worst first, with the `outputs_match` that goes with it. */
const VERDICTS = {
  differs: [false, "Cached and uncached greedy text DO NOT AGREE. At 16 bits or fewer, rounding alone can cause that."],
  random: [null, "Outputs were not compared: the server refuses a temperature of 0."],
  silent: [null, "Outputs were not compared: the answer had no text."],
  unproved: [
    null,
    "Outputs were not compared: the server reported no reuse of the prefix, which may be under its minimum.",
  ],
  agrees: [true, `Cached and uncached greedy text agree for ${CHECKED_TOKENS} tokens. A server shows no logits.`],
} as const;
type Verdict = keyof typeof VERDICTS;

export async function benchServer(target: ServerTarget, options: BenchOptions): Promise<ServerResult> {
  const { prefixes = DEFAULTS.prefixes, runs = DEFAULTS.runs, rotate = 1, turns = 1, suffixes, onProgress } = options;
  const seed = `${options.seed}`;
  const [rows, summaries, verdicts, all]: [Row[], ServerResult["sizes"], Verdict[], Sample[][]] = [[], [], [], []];
  const grid = gridOf(prefixes, suffixes);
  await checkShortest(target, grid, turns);
  for (const sizes of grid) {
    const { prefix_tokens: prefix, suffix_tokens: suffix } = sizes;
    const size = `Prefix of ${prefix} tokens, ${suffix} new`;
    onProgress?.({ message: `${size}: checking the answer, then ${runs} timed runs` });
    const document = await target.document(`${seed} check ${prefix} ${suffix}`, prefix, turns);
    const { verdict, prompt_tokens } = await compareAnswers(target, document, sizes);
    verdicts.push(verdict);
    summaries.push({ ...sizes, prompt_tokens, hits_per_second: await hitsPerSecond(target, document, sizes, seed) });

    const samples: Sample[] = [];
    for (let run = 0; run < runs; run++) samples.push(...(await runOnce(target, sizes, seed, run, { rotate, turns })));
    rows.push(...rowsOf(samples));
    all.push(samples, await underLoad(target, sizes, options));
  }
  const worst = (Object.keys(VERDICTS) as Verdict[]).find((verdict) => verdicts.includes(verdict))!;
  const [outputs_match, words] = VERDICTS[worst];
  const affected = grid.filter((_, i) => verdicts[i] === worst).map(({ prefix_tokens }) => prefix_tokens);
  const where =
    affected.length < grid.length ? ` That is at a prefix of ${[...new Set(affected)].join(", ")} only.` : "";
  const outputs_check = words + where;
  const { dialect, client } = target;
  const about = { model: dialect.model, device: "remote" as const, url: client.url, dialect };
  const samples = all.flat();
  const measured = { rows, sizes: summaries, load: loadRowsOf(samples), samples };
  return { ...about, outputs_match, outputs_check, rotate, turns, ...measured };
}

/** It leaves the document cached. */
async function compareAnswers(
  target: ServerTarget,
  document: Document,
  sizes: Sizes,
): Promise<{ verdict: Verdict; prompt_tokens: number }> {
  const [question, other] = ["check", "other"].map((seed) => target.question(seed, sizes.suffix_tokens));
  const probe = { document, question, marked: true, outputTokens: CHECKED_TOKENS };
  const uncached = await target.answer({ ...probe, marked: false });
  await target.answer({ ...probe, question: other });
  const hit = await target.answer(probe);

  const judge = (): Verdict => {
    if (!target.dialect.temperature) return "random";
    // Any two prompts share the chat format's first few tokens, which is no hit.
    if ((hit.timing.reused_tokens ?? 0) < sizes.prefix_tokens / 2) return "unproved";
    if (hit.text !== uncached.text) return "differs";
    return hit.text === "" ? "silent" : "agrees";
  };
  return { verdict: judge(), prompt_tokens: uncached.promptTokens };
}
