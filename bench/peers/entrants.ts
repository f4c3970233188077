import { dirname } from "node:path";
import { locate } from "../../dist/models/load.js";
import { say, type Contender, type Field, type KernelBench } from "./contender.js";
import { pytorch, transformersJs } from "./in-process.js";
import { ensureGguf, installLlamaCpp } from "./install.js";
import { llamaBench, tune, winners, type Trial } from "./llama-bench.js";
import { llamaServer, type LlamaSetting } from "./llama-cpp.js";

export const PEERS = ["llama.cpp", "pytorch", "transformers.js"] as const;

export interface PeerChoices {
  peers: (typeof PEERS)[number][];
  llamaCpp?: string;
  llamaSettings?: LlamaSetting[];
}

/** The folder that holds this file of a hub model, which is fetched if need be, or of a local one. */
export async function folderWith(file: string, model: string): Promise<string> {
  return dirname(await (await locate(model)).require(file));
}

export interface Peers {
  llama_bench: Trial[];
  left_out: string[];
  /** llama-bench in each setting that has a server. */
  benches: KernelBench[];
}

/** Installs and starts the peers that can run in this field, and adds them to `contenders`. */
export async function enterPeers(
  field: Field,
  { peers, llamaCpp, llamaSettings }: PeerChoices,
  contenders: Contender[],
): Promise<Peers> {
  let llama_bench: Trial[] = [];
  const left_out: string[] = [];
  const benches: KernelBench[] = [];
  for (const peer of peers) {
    const obstacle = obstacleTo(peer, field);
    say(obstacle ? `Leaving out ${peer}` : `Starting ${peer}`);
    if (obstacle) left_out.push(`${peer} is left out: ${obstacle}.`);
    else if (peer === "pytorch") contenders.push(await pytorch(field));
    else if (peer === "transformers.js") {
      await folderWith("tokenizer_config.json", field.model.name); // it needs this, which warmkv does not fetch
      contenders.push(await transformersJs(field));
    } else {
      const folder = llamaCpp ?? (await installLlamaCpp(field));
      const build = { folder, gguf: await ensureGguf(field, folder) };
      if (!llamaSettings) llama_bench = await tune(field, build);
      for (const setting of llamaSettings ?? winners(llama_bench)) {
        contenders.push(await llamaServer(field, build, setting));
        benches.push(llamaBench(field, build, setting));
      }
    }
  }
  return { llama_bench, left_out, benches };
}

function obstacleTo(peer: (typeof PEERS)[number], field: Field): string | undefined {
  const { device, checkpoint, tokenizerFolder } = field;
  if (peer !== "transformers.js") return undefined;
  if (device === "cuda") return "it is run on the CPU only";
  return checkpoint === tokenizerFolder ? undefined : "its export needs a model with a tokenizer of its own";
}
