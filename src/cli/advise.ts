// `warmkv advise`.
import { existsSync } from "node:fs";
import { Command } from "commander";
import { Profiles } from "../billing/profiles.js";
import { WarmkvError } from "../errors.js";
import { configFrom } from "./options.js";
import { present, showProgress } from "./output.js";
import { openTrace, profileName, withTraceOptions, type TraceFlags } from "./trace-options.js";

interface AdviseFlags extends TraceFlags {
  profile?: string;
  tokenizer?: string;
  config?: string;
  out?: string;
}

export function adviseCommand(): Command {
  return withTraceOptions(new Command("advise"))
    .description("find why a log misses the cache, propose the cheapest fixes, and prove the saving by simulation")
    .option("--profile <model>", "advise as if every request were sent to this model", profileName)
    .option("--tokenizer <name>", "o200k_base (the default for a log), bytes, or a model's id or folder")
    .option("--config <file>", "a configuration with your own prices and profiles")
    .option("--out <file.jsonl>", "write the log with the changes made to this new file")
    .action(runAdvise);
}

async function runAdvise(source: string, flags: AdviseFlags): Promise<void> {
  const { advise } = await import("../lab/advise/advise.js");
  const { adviceReport } = await import("../lab/advise/report.js");
  const { writeLog } = await import("../lab/advise/changed-log.js");
  const { profile, tokenizer, out } = flags;
  if (out !== undefined && existsSync(out)) throw new WarmkvError(`${out} exists. Name a new file for --out.`);

  const { profiles, organizations } = await configFrom(flags);
  const options = { profile, tokenizer, organizations, profiles: new Profiles(profiles), onProgress: showProgress };
  const { advice, changed } = await advise(await openTrace(source, flags), options);
  if (out !== undefined) await writeLog(out, changed);
  await present(advice, adviceReport(advice), flags);
}
