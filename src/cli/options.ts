import { Option, type Command } from "commander";
import { parseConfig, readConfig, type Config } from "../config.js";
import { DEFAULT_MODEL } from "../models/catalogue.js";
import { BACKENDS, DEVICES, PRECISIONS } from "../core/options.js";
import type { RuntimeOptions } from "../runtime/options.js";
import { showProgress } from "./output.js";
import { positiveNumber } from "./parsers.js";

const MODEL_FLAGS = ["model", "device", "precision", "backend", "context", "tokenizer", "threads"] as const;
type ModelFlags = Pick<RuntimeOptions, (typeof MODEL_FLAGS)[number]>;
export type RuntimeFlags = ModelFlags & { config?: string };

export function modelFlagsOf(flags: ModelFlags): ModelFlags {
  return Object.fromEntries(MODEL_FLAGS.map((name) => [name, flags[name]]));
}

/** The flags of every command that loads a model. */
export function withRuntimeOptions(command: Command, model: string = DEFAULT_MODEL): Command {
  const choice = (flags: string, help: string, choices: readonly string[]): Option =>
    new Option(flags, help).choices(choices).default("auto");
  return command
    .option("--model <name>", "a Hugging Face id, a folder, or synthetic:tiny|smollm2-135m|qwen3-0.6b", model)
    .addOption(choice("--device <name>", "where the model runs; cuda never falls back", DEVICES))
    .addOption(choice("--precision <name>", "the precision of the weights and the KV", PRECISIONS))
    .addOption(choice("--backend <name>", "plain needs no compiler, and is slower", BACKENDS))
    .option("--context <tokens>", "the most tokens of a prompt and its answer (default: what fits)", positiveNumber)
    .option("--tokenizer <name>", "a real model whose tokenizer a synthetic one is to use")
    .option("--threads <count>", "CPU threads for the model and the cipher", positiveNumber)
    .option("--config <file>", "a JSON configuration");
}

/** The file that --config names, or else the defaults. */
export async function configFrom({ config }: { config?: string }): Promise<Config> {
  return config === undefined ? parseConfig({}) : readConfig(config);
}

export async function runtimeOptionsFrom(flags: RuntimeFlags): Promise<RuntimeOptions> {
  return { ...modelFlagsOf(flags), config: await configFrom(flags), onProgress: showProgress };
}
