// llama.cpp as a server.
import { join } from "node:path";
import spawn, { type Result } from "nano-spawn";
import type { Contender, Field } from "./contender.js";
import { serve } from "./http-contender.js";
import { ggufTypeOf } from "./install.js";

export interface LlamaBuild {
  /** Holds llama-server, llama-bench and llama-quantize. */
  folder: string;
  gguf: string;
}

export interface LlamaSetting {
  kv: string;
  flash: boolean;
}

export function nameOf({ kv, flash }: LlamaSetting): string {
  return `${kv}:${flash ? "on" : "off"}`;
}

export function deviceFlags({ device, threads }: Field): string[] {
  return ["--threads", `${threads}`, "--n-gpu-layers", device === "cuda" ? "999" : "0"];
}

export async function llamaServer(field: Field, build: LlamaBuild, setting: LlamaSetting): Promise<Contender> {
  const command = join(build.folder, "llama-server");
  const flags = [
    ["--model", build.gguf, "--ctx-size", field.context, ...deviceFlags(field)],
    ["--cache-type-k", setting.kv, "--cache-type-v", setting.kv, "--flash-attn", setting.flash ? "on" : "off"],
    // One slot, so that two prefixes are a rotation. What leaves the slot waits in host memory, without limit.
    ["--parallel", 1, "--cache-ram", -1],
    ["--offline", "--no-webui"],
  ];
  const { version, hasVectors } = await describe(command);
  return {
    name: `llama.cpp ${nameOf(setting)}`,
    about: `${version}, ${ggufTypeOf(field)} weights, ${setting.kv} KV, flash attention ${setting.flash ? "on" : "off"}`,
    kind: "llama.cpp",
    handicap: hasVectors || field.device === "cuda" ? undefined : "this build of llama.cpp does not use AVX2",
    ...(await serve(command, flags.flat(), { markers: false })),
  };
}

/** Given a model that is not there, the server lists what it was compiled for, and stops. */
async function describe(command: string): Promise<{ version: string; hasVectors: boolean }> {
  const args = ["--verbose", "--offline", "--host", "127.0.0.1", "--port", "0", "--model", `${command}.absent`];
  const { output } = await spawn(command, args).catch((failure: Result) => failure);
  const [version] = /version.*/.exec((await spawn(command, ["--version"])).output) ?? ["unknown version"];
  return { version, hasVectors: process.arch !== "x64" || output.includes("AVX2 = 1") };
}
