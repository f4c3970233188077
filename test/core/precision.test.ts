import { describe, expect, onTestFinished, test, vi } from "vitest";
import type { Device } from "../../src/core/device/device.js";
import { cipherFor } from "../../src/core/device/layout.js";
import { openDevice } from "../../src/core/device/open-device.js";
import { loadEngine } from "../../src/core/startup/load-engine.js";
import { choosePrecision, kvFormatOf, reasonForFp32 } from "../../src/core/startup/precision.js";
import { loadModel } from "../../src/models/load.js";
import { BACKENDS } from "../support/engine.js";

test.each([
  { kind: "cpu", computeCapability: 0, auto: "fp32", also: ["fp16"], refused: ["bf16"] },
  { kind: "cpu", computeCapability: 0, cpuKernels: "neon", auto: "bf16", also: ["fp32", "fp16"], refused: [] },
  { kind: "cuda", computeCapability: 75, auto: "fp16", also: [], refused: ["bf16", "fp32"] },
  { kind: "cuda", computeCapability: 80, auto: "bf16", also: ["fp16"], refused: ["fp32"] },
] as const)("$kind $computeCapability takes $auto, and refuses $refused", ({ auto, also, refused, ...facts }) => {
  const device = facts as Device;
  expect(choosePrecision("auto", device)).toBe(auto);
  for (const asked of [auto, ...also]) expect(choosePrecision(asked, device)).toBe(asked);
  for (const asked of refused) expect(() => choosePrecision(asked, device)).toThrow(`cannot run the model in ${asked}`);
});

test("bf16 KV is shared only among processors that compute the same bits", () => {
  const formatOn = (cpuKernels?: string) => kvFormatOf("bf16", { cpuKernels } as Device);
  expect(new Set(["neon", "avx2", "avx512"].map(formatOn)).size).toBe(1);
  expect(new Set([undefined, "avx2", "avx512_bf16"].map(formatOn)).size).toBe(3);
});

test("KV that a CPU and a GPU both read has one cipher", () => {
  const [cpu, gpu] = [{ cpuKernels: "avx2" }, {}] as Device[];
  for (const precision of ["bf16", "fp16", "fp32"] as const) {
    const isShared = kvFormatOf(precision, cpu) === kvFormatOf(precision, gpu);
    expect(cipherFor("cpu", precision)).toBe(isShared ? "chacha20-poly1305" : "aes-256-gcm");
    expect(cipherFor("cuda", precision)).toBe("chacha20-poly1305");
  }
});

describe.runIf(BACKENDS.includes("addon"))("on a CPU", () => {
  test("a model that the kernels do not fit runs in fp32, and refuses bf16", async () => {
    const tiny = await loadModel("synthetic:tiny");
    const [model, stored] = [
      { ...tiny, config: { ...tiny.config, headDim: 512 } },
      { hasCodec: false, now: 0 },
    ];
    expect(await reasonForFp32("auto", tiny, stored)).toBeUndefined();
    expect(await reasonForFp32("auto", model, stored)).toContain("heads of 512 values");
    await expect(reasonForFp32("bf16", model, stored)).rejects.toThrow("Use fp32 or fp16");
  });

  test.each([
    { backend: "addon", precision: "bf16", weights: "0.33 GB" },
    { backend: "addon", precision: "fp32", weights: "0.33 GB" },
    { backend: "plain", precision: "fp32", weights: "0.65 GB" },
  ] as const)(
    "$backend in $precision budgets $weights for a bf16 checkpoint",
    async ({ backend, precision, weights }) => {
      const { device } = await openDevice({ device: "cpu", backend, threads: 1 });
      onTestFinished(() => device.close());
      vi.spyOn(device, "freeBytes").mockResolvedValue(1e6);
      const loading = loadEngine(device, await loadModel("synthetic:smollm2-135m"), { precision });
      await expect(loading).rejects.toThrow(`${weights} of weights`);
    },
  );
});
