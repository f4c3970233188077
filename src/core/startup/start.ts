// Chooses the device: a GPU that passes its self-check, or else the CPU.
import { messageOf, WarmkvError } from "../../errors.js";
import { DEFAULT_MODEL } from "../../models/catalogue.js";
import { loadModel } from "../../models/load.js";
import type { Model } from "../../models/model.js";
import type { Precision } from "../../models/precision.js";
import { DeviceError, type BackendName, type Device, type DeviceKind } from "../device/device.js";
import { findGpu, openDevice, type Gpu } from "../device/open-device.js";
import type { CommonOptions } from "../options.js";
import type { CacheBudgets } from "./budgets.js";
import { checkGpu, rememberedPass, type GpuCheck, type Pass } from "./gpu-fallback.js";
import { loadEngine, type LoadedEngine } from "./load-engine.js";
import { choosePrecision, reasonForFp32, type StoredKv } from "./precision.js";

type EngineRequest = CommonOptions & { cache?: CacheBudgets };

export interface DeviceInfo {
  kind: DeviceKind;
  backend: BackendName;
  precision: Precision;
  /** The card's or the processor's name. */
  hardware: string;
  /** Why this device and backend were chosen. */
  reason: string;
  /** The GPU features that are turned off because the self-check failed with them. */
  dropped: Pass["dropped"];
}

/** Gets an open device, and a function that loads the engine onto it. If it fails, the device is closed. */
type Build<T> = (
  device: Device,
  loadEngine: (stored: StoredKv) => Promise<LoadedEngine & { info: DeviceInfo }>,
) => Promise<T>;

/** Only `auto` falls back to the CPU, and it says why. */
export async function withEngine<T>(request: EngineRequest, build: Build<T>): Promise<T> {
  if (request.device === "cpu") return onCpu(request, "The CPU was asked for.", build);
  let gpu: Gpu | undefined;
  try {
    if (request.backend === "plain") throw new WarmkvError("The plain backend runs on the CPU only.");
    gpu = await findGpu(request.onProgress);
    return await onGpu(gpu, request, build);
  } catch (error) {
    if (gpu && !(error instanceof DeviceError)) throw error;
    const doctor = `\`warmkv doctor --model ${request.model}\` prints a report to paste into a bug.`;
    const cause = gpu ? `${gpu.card.name} failed its self-check. ${messageOf(error)} ${doctor}` : messageOf(error);
    const reason = `CUDA cannot be used. ${cause}`;
    if (request.device === "cuda") throw new WarmkvError(reason);
    return onCpu(request, reason, build);
  }
}

async function onGpu<T>(gpu: Gpu, request: EngineRequest, build: Build<T>): Promise<T> {
  const { model, check } = await prepareCheck(gpu, request);
  const [{ precision }, hardware] = [check, gpu.card.name];

  const startWith = async ({ features, dropped }: Pass): Promise<T> => {
    const reason = [
      request.device === "cuda" ? "CUDA was asked for." : "An NVIDIA card and its libraries were found.",
      ...dropped.map(describeDropped),
    ].join(" ");
    const { device } = await openDevice({ device: "cuda", backend: "addon", features });
    const info: DeviceInfo = { kind: "cuda", backend: "addon", precision, hardware, reason, dropped };
    return buildOn(device, request, async () => ({ model, info }), build);
  };
  const checkAndStart = async (): Promise<T> => startWith(await checkGpu(gpu, model, check));
  const pass = await rememberedPass(gpu, model, check);
  if (!pass) return checkAndStart();
  return startWith(pass).catch((error: unknown) =>
    error instanceof DeviceError ? checkAndStart() : Promise.reject(error),
  );
}

/** Runs the self-check afresh, and describes a pass. */
export async function reportOnGpu(request: EngineRequest): Promise<string> {
  const gpu = await findGpu();
  const { model, check } = await prepareCheck(gpu, request);
  const { features, dropped, logitError } = await checkGpu(gpu, model, check);
  const passed = `${model.name} in ${check.precision} passed with ${features.join(", ") || "no optional feature"}.`;
  return [passed, `Worst logit error: ${logitError.toPrecision(2)}.`, ...dropped.map(describeDropped)].join(" ");
}

async function prepareCheck({ card }: Gpu, request: EngineRequest): Promise<{ model: Model; check: GpuCheck }> {
  const precision = choosePrecision(request.precision ?? "auto", { ...card, kind: "cuda" });
  const check = { ...request, model: request.model ?? DEFAULT_MODEL, precision };
  return { model: await loadModel(check.model, request), check };
}

function describeDropped({ feature, reason }: Pass["dropped"][number]): string {
  return `It runs without ${feature}, which failed the self-check. ${reason}`;
}

async function onCpu<T>(request: EngineRequest, why: string, build: Build<T>): Promise<T> {
  const { backend = "auto", precision: asked = "auto", threads, onProgress } = request;
  const { device, hardware, note } = await openDevice({ device: "cpu", backend, threads, onProgress });
  const load: Load = async (stored) => {
    const best = choosePrecision(asked, device);
    const model = await loadModel(request.model ?? DEFAULT_MODEL, request);
    const whyFp32 = best === "bf16" && (await reasonForFp32(asked, model, stored));
    if (whyFp32) onProgress?.({ message: whyFp32 });
    const [precision, reason] = [whyFp32 ? "fp32" : best, [why, note, whyFp32].filter(Boolean).join(" ")] as const;
    return { model, info: { kind: "cpu", backend: device.backend, precision, hardware, reason, dropped: [] } };
  };
  return buildOn(device, request, load, build);
}

type Load = (stored: StoredKv) => Promise<{ model: Model; info: DeviceInfo }>;

async function buildOn<T>(device: Device, request: EngineRequest, load: Load, build: Build<T>): Promise<T> {
  try {
    return await build(device, async (stored) => {
      const { model, info } = await load(stored);
      return { info, ...(await loadEngine(device, model, { ...request, precision: info.precision })) };
    });
  } catch (error) {
    await device.close();
    throw error;
  }
}
