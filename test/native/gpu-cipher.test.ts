// The addon's CUDA code and seal.cu's real source, on the mock card's driver. This needs no download.
import { randomBytes } from "node:crypto";
import { beforeAll, describe, expect, test } from "vitest";
import { AddonDevice } from "../../src/core/device/addon-device.js";
import type { Place } from "../../src/core/device/device.js";
import { sealedBytes } from "../../src/core/device/layout.js";
import { ensureAddon } from "../../src/setup/addon.js";
import { cipherSuite } from "../core/device/cipher-suite.js";
import { buildDriver } from "../mock-card/build.js";

describe.runIf(process.platform === "linux")("on the mock card", () => {
  let mock: string;
  beforeAll(async () => void (mock = await buildDriver()));

  const open = async (driver = mock) =>
    AddonDevice.onGpu(await ensureAddon(), { ort: "", driver, nvrtc: mock, preload: [], extendedAttention: true });

  describe("the cipher", () => {
    cipherSuite(open);
  });

  const shape = { tensors: 1, heads: 1, rowBytes: 32 };
  async function sealOneToken(device: AddonDevice, place: Place) {
    const memory = await device.allocate(32, "device", { zeroed: true });
    const slot = { ...shape, memory, offset: 0, strideBytes: 32, capacity: 1, cipher: "chacha20-poly1305" };
    const sealed = await device.allocate(sealedBytes(shape, 1), place);
    const range = { start: 0, tokens: 1, key: randomBytes(32), sealed };
    await device.seal(slot, [range]);
    return { slot, range };
  }

  test("ciphertext copied to pinned memory opens from there, and closing frees everything", async () => {
    const watcher = await open();
    const before = await watcher.freeBytes();
    const device = await open();
    const { slot, range } = await sealOneToken(device, "device");
    const pinned = await device.allocate(range.sealed.bytes, "pinned");
    await Promise.all([device.copy(pinned, range.sealed), device.release(range.sealed)]);
    expect(await device.open(slot, [{ ...range, sealed: pinned }])).toBe(1);
    expect(await watcher.freeBytes()).toBeLessThan(before);
    await device.close();
    expect(await watcher.freeBytes()).toBe(before);
    await watcher.close();
  });

  test("a launch on memory that no GPU could reach is an error", async () => {
    const device = await open();
    await expect(sealOneToken(device, "host")).rejects.toThrow("pageable memory");
    await device.close();
  });

  test("a driver that cannot be loaded is named", async () => {
    await expect(open("/nowhere/libcuda.so.1")).rejects.toThrow("libcuda.so.1");
  });
});
