import { createCipheriv, createHash, randomBytes } from "node:crypto";
import fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import type { Cipher, Device, KvSlot, Memory, Place, SealedRange } from "../../../src/core/device/device.js";
import { PRIME, withPolySum } from "./poly-sum.js";
import { contentsOf } from "../../support/memory.js";

const MESSAGE = 65_536;

/** The format, written out again from the cipher alone. */
function sealedByNode(algorithm: Cipher, key: Uint8Array, plain: Buffer) {
  const [data, tags]: Buffer[][] = [[], []];
  for (let index = 0; index * MESSAGE < plain.length; index++) {
    const nonce = new Uint8Array(Uint32Array.of(index, 0, 0).buffer);
    const cipher = createCipheriv(algorithm, key, nonce, { authTagLength: 16 });
    data.push(cipher.update(plain.subarray(index * MESSAGE, (index + 1) * MESSAGE)), cipher.final());
    tags.push(cipher.getAuthTag());
  }
  return Buffer.concat([...data, ...tags]);
}

interface Shape {
  tensors: number;
  heads: number;
  rowBytes: number;
  /** Between tensors. */
  gapBytes?: number;
}

/** What every device's cipher and wipe must do. `runs` scales the property test for slow devices. */
export function cipherSuite(open: () => Promise<Device>, { runs = 25, cipher = "chacha20-poly1305" as Cipher } = {}) {
  let device: Device;
  beforeAll(async () => void (device = await open()));
  afterAll(() => device?.close());

  const bytesOf = (memory: Memory) => contentsOf(device, memory);

  /** The second slot of three in an arena of noise, with a sealed range for each length. */
  async function sealedChain(shape: Shape, lengths: number[], place: Place = "device") {
    const tokens = lengths.reduce((a, b) => a + b);
    const capacity = tokens + 3;
    const slotBytes = shape.heads * capacity * shape.rowBytes;
    const strideBytes = 3 * slotBytes + (shape.gapBytes ?? 64);
    const noise = createHash("shake128", { outputLength: shape.tensors * strideBytes })
      .update(`${lengths}`)
      .digest();
    const memory = await device.allocate(noise.length, "device");
    await device.write({ memory, offset: 0, data: noise });
    const slot: KvSlot = { ...shape, memory, offset: slotBytes, strideBytes, capacity, cipher };

    const rowsOf = (arena: Buffer, start: number, count: number) =>
      Array.from({ length: shape.tensors * shape.heads }, (_, strip) => {
        const row = (strip % shape.heads) * capacity + start;
        const at = slotBytes + Math.floor(strip / shape.heads) * strideBytes + row * shape.rowBytes;
        return arena.subarray(at, at + count * shape.rowBytes);
      });
    const ranges: SealedRange[] = [];
    const expected: Buffer[] = [];
    for (const length of lengths) {
      const start = ranges.reduce((sum, range) => sum + range.tokens, 0);
      const key = randomBytes(32);
      expected.push(sealedByNode(cipher, key, Buffer.concat(rowsOf(noise, start, length))));
      ranges.push({ start, tokens: length, key, sealed: await device.allocate(expected.at(-1)!.length, place) });
    }
    await device.seal(slot, ranges);
    return { slot, ranges, expected, noise, rowsOf, tokens };
  }

  async function expectRoundTrip(shape: Shape, lengths: number[], place?: Place) {
    const { slot, ranges, expected, noise, rowsOf, tokens } = await sealedChain(shape, lengths, place);
    for (const [i, { sealed }] of ranges.entries()) expect((await bytesOf(sealed)).equals(expected[i])).toBe(true);

    await device.wipe(slot, tokens);
    const wiped = Buffer.from(noise);
    for (const rows of rowsOf(wiped, 0, tokens)) rows.fill(0);
    expect((await bytesOf(slot.memory)).equals(wiped), "the wipe zeroes its rows and no others").toBe(true);

    expect(await device.open(slot, ranges)).toBe(ranges.length);
    expect((await bytesOf(slot.memory)).equals(noise), "opening restores them").toBe(true);
  }

  test("sealing equals node:crypto for any shape and chain, and opening undoes a wipe", async () => {
    const size = (max: number) => fc.integer({ min: 1, max });
    const shapes = fc.record({ tensors: size(4), heads: size(3), rowBytes: size(16).map((pieces) => 16 * pieces) });
    await fc.assert(fc.asyncProperty(shapes, fc.array(size(60), { minLength: 1, maxLength: 4 }), expectRoundTrip), {
      seed: 1,
      numRuns: runs,
    });
  });

  test("a range may end just before, on or just after the end of a message", () =>
    expectRoundTrip({ tensors: 1, heads: 1, rowBytes: 16 }, [4095, 4096, 4097, 1], "pinned"));

  test("a chain large enough for several threads", () =>
    expectRoundTrip({ tensors: 4, heads: 2, rowBytes: 256 }, [3, 700, 16, 400]));

  test("whole messages, whose rows are any number of cache lines", async () => {
    for (const [lines, tokens] of [
      [1, 1],
      [1, 3],
      [2, 7],
      [3, 5],
    ]) {
      await expectRoundTrip({ tensors: 350, heads: 3, rowBytes: 64 * lines }, [tokens]);
    }
  });

  test("whole messages, whose rows straddle cache lines", () =>
    expectRoundTrip({ tensors: 2, heads: 2, rowBytes: 64, gapBytes: 48 }, [600]));

  const flip = async (memory: Memory, offset: number) => {
    const data = (await bytesOf(memory)).subarray(offset, offset + 1);
    await device.write({ memory, offset, data: data.map((byte) => byte ^ 1) });
  };
  test.each([
    ["ciphertext", (range: SealedRange) => flip(range.sealed, 17)],
    ["tag", (range: SealedRange) => flip(range.sealed, range.sealed.bytes - 1)],
    ["key", (range: SealedRange) => void (range.key[5] ^= 1)],
  ])("one flipped bit of a %s is reported, and its plaintext withheld", async (_, damage) => {
    const { slot, ranges, rowsOf, tokens } = await sealedChain({ tensors: 2, heads: 2, rowBytes: 64 }, [5, 9, 7, 2]);
    await device.wipe(slot, tokens);
    await damage(ranges[3]);
    await damage(ranges[2]);
    expect(await device.open(slot, ranges)).toBe(2);
    expect(Buffer.concat(rowsOf(await bytesOf(slot.memory), 14, 9)).some(Boolean)).toBe(false);
    expect(await device.open(slot, ranges.slice(0, 2))).toBe(2);
  });

  const WHOLE = { tensors: 2, heads: 2, rowBytes: 64 };
  const TOKENS_A_MESSAGE = MESSAGE / 256;

  test("so is any flipped bit of a message of the full length", async () => {
    const { slot, ranges, rowsOf, tokens } = await sealedChain(WHOLE, [TOKENS_A_MESSAGE]);
    const offsets = fc.oneof(fc.nat(MESSAGE - 1), fc.integer({ min: MESSAGE - 1, max: MESSAGE + 15 }));
    await fc.assert(
      fc.asyncProperty(offsets, async (offset) => {
        await flip(ranges[0].sealed, offset);
        expect(await device.open(slot, ranges)).toBe(0);
        expect(Buffer.concat(rowsOf(await bytesOf(slot.memory), 0, tokens)).some(Boolean)).toBe(false);
        await flip(ranges[0].sealed, offset);
      }),
      { seed: 1, numRuns: runs },
    );
    expect(await device.open(slot, ranges)).toBe(1);
  });

  const rareSums = cipher === "chacha20-poly1305" ? [0n, 4n, 5n, PRIME - 1n] : [];
  test.for(rareSums)("a message whose Poly1305 sum is %d opens", async (sum) => {
    const { slot, ranges, rowsOf, tokens } = await sealedChain(WHOLE, [TOKENS_A_MESSAGE]);
    const [{ key, sealed }] = ranges;
    const ciphertext = withPolySum(key, sum);
    const plain = sealedByNode(cipher, key, ciphertext).subarray(0, MESSAGE);
    await device.write({ memory: sealed, offset: 0, data: sealedByNode(cipher, key, plain) });
    expect(await device.open(slot, ranges)).toBe(1);
    expect(Buffer.concat(rowsOf(await bytesOf(slot.memory), 0, tokens)).equals(plain)).toBe(true);
  });

  test("a range outside its slot, or in released memory, is refused", async () => {
    const { slot, ranges } = await sealedChain({ tensors: 2, heads: 1, rowBytes: 32 }, [4]);
    await expect(device.open(slot, [{ ...ranges[0], start: slot.capacity - 3 }])).rejects.toThrow("do not fit");
    await expect(device.open(slot, [{ ...ranges[0], tokens: 5 }])).rejects.toThrow("outside an allocation");
    await device.release(ranges[0].sealed);
    await expect(device.open(slot, ranges)).rejects.toThrow("released");
  });

  test("too little memory is a clear error, and the device goes on", async () => {
    await expect(device.allocate(2 ** 50, "device")).rejects.toThrow("too little device memory");
    await expectRoundTrip({ tensors: 2, heads: 1, rowBytes: 32 }, [4]);
  });
}
