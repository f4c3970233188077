// Finds the features with which a GPU computes right, by running the self-check and dropping suspects. Remembers a pass.
import { fork } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdir, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { z } from "zod";
import { WarmkvError } from "../../errors.js";
import type { Model } from "../../models/model.js";
import type { OnProgress } from "../../progress.js";
import { cacheFolder, packageFile } from "../../setup/folders.js";
import { DeviceError, GPU_FEATURES, type GpuFeature } from "../device/device.js";
import type { Gpu } from "../device/open-device.js";
import { isAmpereOrLater } from "../device/session-settings.js";
import type { EngineSettings } from "./load-engine.js";
import { Reference, type PathLogits } from "./self-check.js";

const passSchema = z.object({
  features: z.array(z.enum(GPU_FEATURES)),
  /** Each with the failure that it caused. */
  dropped: z.array(z.object({ feature: z.enum(GPU_FEATURES), reason: z.string() })),
  /** The worst of all paths, against the CPU. */
  logitError: z.number(),
});
export type Pass = z.infer<typeof passSchema>;

export interface GpuCheck extends EngineSettings {
  model: string;
  tokenizer?: string;
  threads?: number;
  onProgress?: OnProgress;
}

/** Throws a `DeviceError` if the card fails even with every feature dropped. */
export async function checkGpu(gpu: Gpu, model: Model, request: GpuCheck): Promise<Pass> {
  const { onProgress, threads, precision, context, cache, tokenizer } = request;
  const file = await passFile(gpu, model, request);
  await rm(file, { force: true });
  onProgress?.({ message: `Checking ${gpu.card.name} against the CPU (once for this model)` });
  await runInChild({ features: [] });

  const reference = new Reference(model, threads);
  const engine = { model: request.model, tokenizer, precision, context, cache };
  const applies = {
    cudnn_attention: isAmpereOrLater(gpu.card.computeCapability),
    fused_kernels: precision === "bf16",
    cuda_graphs: true,
  };
  const pass = await dropFailingFeatures(
    GPU_FEATURES.filter((feature) => applies[feature]),
    async (features) => reference.compare(await runInChild({ features, engine }), precision),
    onProgress,
  );
  // A read-only cache folder only means that the next start checks again.
  await mkdir(dirname(file), { recursive: true })
    .then(() => writeFile(file, JSON.stringify(pass)))
    .catch(() => {});
  return pass;
}

/** Drops one more feature after each failure. Once the check passes, it re-enables those that were not at fault. */
export async function dropFailingFeatures(
  all: GpuFeature[],
  check: (features: GpuFeature[]) => Promise<number>,
  onProgress?: OnProgress,
): Promise<Pass> {
  const attempt = (features: GpuFeature[]): Promise<number | DeviceError> =>
    check(features).catch((error: unknown) => (error instanceof DeviceError ? error : Promise.reject(error)));

  const dropped: Pass["dropped"] = [];
  let features = all;
  let logitError = await attempt(features);
  while (logitError instanceof DeviceError) {
    const [feature, ...rest] = features;
    if (!feature) throw new DeviceError(`${logitError.message} Turning off ${all.join(", ")} did not help.`);
    onProgress?.({
      message: `The GPU failed its self-check. ${logitError.message} Checking again without ${feature}.`,
    });
    dropped.push({ feature, reason: logitError.message });
    logitError = await attempt((features = rest));
  }
  for (const suspect of dropped.slice(0, -1)) {
    const result = await attempt([...features, suspect.feature]);
    if (result instanceof DeviceError) suspect.reason = result.message;
    else [features, logitError] = [[...features, suspect.feature], result];
  }
  return { features, dropped: dropped.filter(({ feature }) => !features.includes(feature)), logitError };
}

/** An earlier pass of this card, driver, build, model and precision. */
export async function rememberedPass(gpu: Gpu, model: Model, request: GpuCheck): Promise<Pass | undefined> {
  return readFile(await passFile(gpu, model, request), "utf8")
    .then((json) => passSchema.parse(JSON.parse(json)))
    .catch(() => undefined);
}

/** The code that decides what runs on a card, besides the addon. */
const BUILD_FOLDERS = ["native/kernels", "dist/core/device", "dist/core/engine", "dist/models"];

async function passFile(
  { card, libraries, addon }: Gpu,
  model: Model,
  { precision, context, cache }: GpuCheck,
): Promise<string> {
  // A shorter context or a smaller arena checks fewer paths, so its pass does not count for a larger one.
  const hash = createHash("sha256").update(
    JSON.stringify([card, libraries, addon, model.fingerprint, precision, context, cache?.working_bytes]),
  );
  for (const folder of BUILD_FOLDERS) {
    const names = (await readdir(packageFile(folder), { recursive: true })).filter((name) => /\.(cu|js)$/.test(name));
    for (const name of names.sort()) hash.update(await readFile(packageFile(folder, name)));
  }
  return join(cacheFolder(), "gpu-checks", `${hash.digest("hex").slice(0, 32)}.json`);
}

/** With no engine, the cipher is checked. */
export interface CheckTask {
  features: GpuFeature[];
  engine?: Omit<GpuCheck, "onProgress">;
}

/** A user error, such as a context that does not fit, does not count against the card. */
export type CheckReply = { results: PathLogits[] } | { error: string; isUserError: boolean };

const CHECK_TIMEOUT_MS = 10 * 60_000;

/** Settles once the child has ended, and so has given back the card's memory. */
async function runInChild(task: CheckTask): Promise<PathLogits[]> {
  const child = fork(packageFile("dist/core/startup/self-check-process.js"), {
    execArgv: [],
    serialization: "advanced",
    stdio: ["ignore", "ignore", "pipe", "ipc"],
    timeout: CHECK_TIMEOUT_MS,
  });
  let reply: CheckReply | undefined;
  let log = "";
  child.on("message", (message: CheckReply) => (reply = message));
  child.stderr!.on("data", (text) => (log = (log + text).slice(-500)));
  child.send(task);
  const status = await new Promise((resolve, reject) =>
    child.on("error", reject).on("close", (code, signal) => resolve(signal ?? code)),
  );

  if (!reply) {
    const what = child.killed ? "did not finish in ten minutes" : `crashed (${status})`;
    throw new DeviceError(`The check ${what}. ${log.trim()}`.trim());
  }
  if ("results" in reply) return reply.results;
  throw new (reply.isUserError && task.engine ? WarmkvError : DeviceError)(reply.error.replace(/[.\s]*$/, "."));
}
