// warmkv beside its peers, in one run. README.md says how to run it.
import { writeFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { Command, InvalidArgumentError, Option } from "commander";
import { SubprocessError } from "nano-spawn";
import { showProgress } from "../../dist/cli/output.js";
import { listOf, oneOf, positiveNumber } from "../../dist/cli/parsers.js";
import { WarmkvError } from "../../dist/errors.js";
import { LibraryTarget } from "../../dist/lab/bench/library-target.js";
import { DEFAULT_MODEL } from "../../dist/models/catalogue.js";
import { folderOf } from "../../dist/models/graph-weights.js";
import { DECODED, SAMPLES, say, SUFFIX, type Contender, type Field } from "./contender.js";
import { enterPeers, folderWith, PEERS, type PeerChoices } from "./entrants.js";
import type { LlamaSetting } from "./llama-cpp.js";
import { checkAnswers, race, type Row } from "./race.js";
import { formatResult, type Result } from "./report.js";
import { judge } from "./targets.js";
import { warmkvBaseline, warmkvLibrary, warmkvServer } from "./warmkv.js";

interface Flags extends PeerChoices, Pick<Field, "device" | "precision" | "threads" | "tokenizer"> {
  model: string;
  prefix: number[];
  uncached?: number[];
  runs: number;
  baseline?: string;
  json?: string;
}

const DEFAULTS = {
  cpu: { model: DEFAULT_MODEL, prefix: [512, 2048, 8000], runs: 15 },
  cuda: {
    model: "synthetic:qwen3-0.6b",
    tokenizer: DEFAULT_MODEL,
    prefix: [2048, 8192, 32768],
    runs: 21,
  },
};
/** Random weights leave near ties, which rounding decides, so a longer answer could differ with nothing wrong. */
const CHECKED_TOKENS = { real: 8, synthetic: 1 };

function llamaSetting(text: string): LlamaSetting {
  const [, kv, flash] = /^(\w+):(on|off)$/.exec(text.toLowerCase()) ?? [];
  if (!kv) throw new InvalidArgumentError("Give a KV type and the flash attention, such as f16:on.");
  return { kv, flash: flash === "on" };
}

function runCount(text: string): number {
  if (positiveNumber(text) < SAMPLES) throw new InvalidArgumentError(`A median takes at least ${SAMPLES} samples.`);
  return positiveNumber(text);
}

async function run(flags: Flags): Promise<Result> {
  const { tokenizer, device, precision, threads } = flags;
  const context = Math.max(512, ...flags.prefix) + SUFFIX + DECODED + 2;
  const common = { tokenizer, device, precision, threads, context };
  const ours = await LibraryTarget.open({ ...common, model: flags.model, onProgress: showProgress });
  const contenders: Contender[] = [warmkvLibrary(ours)];
  try {
    const { model } = ours.runtime;
    const checkpoint = model.synthetic ? folderOf(model.weights) : await folderWith("config.json", model.name);
    const field = {
      ...common,
      model,
      hardware: ours.runtime.device.hardware,
      checkpoint,
      tokenizerFolder: await folderWith("tokenizer.json", tokenizer ?? model.name),
    };
    contenders.push(await warmkvServer(field));
    if (flags.baseline) contenders.push(await warmkvBaseline(flags.baseline, field));
    const { benches, ...entries } = await enterPeers(field, flags, contenders);

    say("Comparing the answers");
    const checked_answer = await checkAnswers(contenders, CHECKED_TOKENS[model.synthetic ? "synthetic" : "real"]);
    const rows: Row[] = [];
    for (const prefix of flags.prefix) {
      const heat = { prefix, runs: flags.runs, timesUncached: flags.uncached?.includes(prefix) ?? true };
      rows.push(...(await race(contenders, ours, heat, benches)));
    }
    const about = { model: model.name, device, hardware: ours.runtime.device.hardware, precision, threads };
    return { ...about, checked_answer, contenders, ...entries, rows, targets: judge(device, rows, contenders) };
  } finally {
    for (const contender of contenders) await contender[Symbol.asyncDispose]();
  }
}

const program = new Command("npx tsx bench/peers/run.ts")
  .addOption(new Option("--device <name>").choices(["cpu", "cuda"]).default("cpu"))
  .addOption(new Option("--precision <name>", "of warmkv and PyTorch").choices(["bf16", "fp32"]).default("bf16"))
  .option("--model <name>", "a Llama or Qwen3 model that uses ChatML")
  .option("--tokenizer <name>", "a real model whose tokenizer a synthetic one is to use")
  .option("--threads <count>", "for every contender", positiveNumber, availableParallelism())
  .option("--prefix <tokens>", "prefix lengths", listOf(positiveNumber))
  .option(
    "--uncached <tokens>",
    "the lengths at which uncached prefill is timed (default: all)",
    listOf(positiveNumber),
  )
  .option("--runs <count>", "hits of each kind at each length", runCount)
  .option("--baseline <folder>", "another built checkout of warmkv, to time in turns with this one")
  .option("--peers <names>", "which to run", listOf(oneOf(PEERS)), [...PEERS])
  .option("--llama-cpp <folder>", "a build of llama.cpp to use in place of conda-forge's")
  .option("--llama-settings <list>", "such as f16:on,bf16:off, in place of asking llama-bench", listOf(llamaSetting))
  .option("--json <file>", "write the result, with every sample, there too");
const given = program.parse().opts<Flags>();
// Exiting, unlike a signal's default action, ends the contenders' processes too.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

try {
  const result = await run({ ...DEFAULTS[given.device], ...given });
  console.log(`\n${formatResult(result)}`);
  if (given.json) await writeFile(given.json, JSON.stringify(result, null, 2));
  say("Done");
} catch (error) {
  if (error instanceof SubprocessError) console.error(error.stderr);
  else if (!(error instanceof WarmkvError)) throw error;
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
}
