// The sealer for a cache with a codec, which compresses KV on the host before it is encrypted.
import pLimit from "p-limit";
import { messageOf, WarmkvError } from "../../errors.js";
import { bytesPerValue, decodeValues, encodeValues, type Precision } from "../../models/precision.js";
import { settleAll } from "../../settle-all.js";
import type { Device, KvSlot, Transfer } from "../device/device.js";
import { stripsOf, TAG_BYTES, withoutTags, withTags } from "../device/layout.js";
import { openInto, sealInto } from "../device/plain-cipher.js";
import type { Codec, KvTensor } from "./codec.js";
import type { Extent, Sealing } from "./extent.js";
import type { Hierarchy } from "./hierarchy.js";
import { ChainWriter, newSealing, Sealer, type Provenance, type SealedCopy } from "./sealer.js";
import type { ExtentRecord } from "./tier.js";

/** A codec is JavaScript, so its bytes pass through the host, and are sealed and opened there in the usual format. */
export class CodedSealer extends Sealer {
  override readonly queuesAtOnce = false;
  private readonly transcoder: Transcoder;
  /** How far each slot's KV has been through the codec already. */
  private readonly decodedEnds = new WeakMap<KvSlot, number>();

  constructor(device: Device, masterKey: Uint8Array, provenance: Provenance, codec: Codec, precision: Precision) {
    super(device, masterKey, { ...provenance, codec: codec.name });
    this.transcoder = new Transcoder(device, codec, precision);
  }

  override couldHaveSealed({ bytes }: ExtentRecord): boolean {
    return bytes > TAG_BYTES;
  }

  /** The ciphertext of an extent, or nothing if its rows were decoded: a second encoding would add to the loss. */
  async encode(slot: KvSlot, extent: Extent, sealing: Sealing): Promise<Uint8Array | undefined> {
    if (extent.start < (this.decodedEnds.get(slot) ?? 0)) return undefined;
    using plaintext = new Plaintext();
    const packed = plaintext.add(await this.transcoder.encode(slot, extent));
    const ciphertext = new Uint8Array(withTags(packed.length));
    sealInto(ciphertext, slot.cipher, this.keyOf(extent, sealing), packed);
    return ciphertext;
  }

  override async open(slot: KvSlot, copies: SealedCopy[]): Promise<number> {
    this.decodedEnds.set(slot, 0);
    for (const [index, { extent, sealing, sealed }] of copies.entries()) {
      using plaintext = new Plaintext();
      const ciphertext = new Uint8Array(sealed.bytes);
      await this.device.read({ memory: sealed, offset: 0, data: ciphertext });
      const packed = plaintext.add(new Uint8Array(withoutTags(sealed.bytes)));
      if (!openInto(packed, slot.cipher, this.keyOf(extent, sealing), ciphertext)) return index;
      await this.transcoder.decode(slot, extent, packed);
      this.decodedEnds.set(slot, extent.start + extent.tokens);
    }
    return copies.length;
  }
}

/** Writes an extent at a time, since its size is known only once it is encoded. */
export class CodedWriter extends ChainWriter {
  constructor(
    hierarchy: Hierarchy,
    protected override readonly sealer: CodedSealer,
    private readonly device: Device,
  ) {
    super(hierarchy, sealer);
  }

  protected override async fill(chain: Extent[], slot: KvSlot): Promise<void> {
    for (const extent of chain) {
      await (this.hierarchy.holds(extent) ? this.promote(extent) : this.store(extent, slot));
      if (!this.hierarchy.holds(extent)) return;
    }
  }

  /** By copying the ciphertext, so that KV is encoded once however often it moves. */
  private async promote(extent: Extent): Promise<void> {
    for (const tierIndex of this.hierarchy.tiers.memory) {
      if (tierIndex.has(extent)) return;
      if (await this.hierarchy.copy(extent, tierIndex)) return void this.hierarchy.counters.promotions++;
    }
  }

  private async store(extent: Extent, slot: KvSlot): Promise<void> {
    const sealing = newSealing();
    const ciphertext = await this.sealer.encode(slot, extent, sealing);
    if (!ciphertext) return;
    extent.meta.bytes = ciphertext.length;
    const placement = await this.place(extent);
    if (!placement) return;
    await this.device.write({ memory: placement.sealed, offset: 0, data: ciphertext });
    await this.publish({ ...placement, sealing });
  }
}

interface Range {
  start: number;
  tokens: number;
}

/** Each tensor's bytes follow their length, and are padded to a whole word. */
const WORD_BYTES = 4;
/** Enough to keep the device busy while the codec works, and few enough to bound the plaintext in transit. */
const TENSORS_AT_ONCE = 4;

/** Takes a range of a slot through a codec, a tensor at a time. What it has finished with, it zeroes. */
class Transcoder {
  constructor(
    private readonly device: Device,
    private readonly codec: Codec,
    private readonly precision: Precision,
  ) {}

  /** The caller must zero the result. */
  async encode(slot: KvSlot, range: Range): Promise<Uint8Array> {
    using plaintext = new Plaintext();
    const frames = Array<Uint8Array>(slot.tensors);
    await this.eachTensor(slot, range, async (tensor, index, held) => {
      const rows = held.add(new Uint8Array(slot.heads * range.tokens * slot.rowBytes));
      await settleAll(transfersOf(slot, range, index, rows).map((transfer) => this.device.read(transfer)));
      const numbers = held.add(decodeValues(rows, this.precision));
      const encoded = this.callCodec(() => this.codec.encode(numbers, tensor));
      if (!(encoded instanceof Uint8Array)) throw this.failure("encode must return a Uint8Array");
      frames[index] = plaintext.add(frameOf(encoded));
      encoded.fill(0);
    });
    return Buffer.concat(frames);
  }

  async decode(slot: KvSlot, range: Range, packed: Uint8Array): Promise<void> {
    const parts = unframe(packed);
    await this.eachTensor(slot, range, async (tensor, index, held) => {
      const numbers = held.add(new Float32Array(tensor.heads * tensor.tokens * tensor.headDim));
      this.callCodec(() => this.codec.decode(parts[index], numbers, tensor));
      const rows = held.add(encodeValues(numbers, this.precision));
      await settleAll(transfersOf(slot, range, index, rows).map((transfer) => this.device.write(transfer)));
    });
  }

  private eachTensor(
    { tensors, heads, rowBytes }: KvSlot,
    { tokens }: Range,
    work: (tensor: KvTensor, index: number, held: Plaintext) => Promise<void>,
  ): Promise<void> {
    const headDim = rowBytes / bytesPerValue(this.precision);
    const limit = pLimit(TENSORS_AT_ONCE);
    const run = async (index: number): Promise<void> => {
      using held = new Plaintext();
      const kind = index % 2 === 0 ? "keys" : "values";
      await work({ layer: Math.floor(index / 2), kind, heads, tokens, headDim }, index, held);
    };
    return settleAll(Array.from({ length: tensors }, (_, index) => limit(run, index)));
  }

  private callCodec<T>(call: () => T): T {
    try {
      return call();
    } catch (error) {
      throw this.failure(messageOf(error));
    }
  }

  private failure(cause: string): WarmkvError {
    return new WarmkvError(`The codec ${this.codec.name} failed: ${cause}`);
  }
}

/** Arrays that are zeroed on the way out, however that comes. */
class Plaintext implements Disposable {
  private readonly arrays: (Uint8Array | Float32Array)[] = [];

  add<T extends Uint8Array | Float32Array>(array: T): T {
    this.arrays.push(array);
    return array;
  }

  [Symbol.dispose](): void {
    for (const array of this.arrays) array.fill(0);
  }
}

/** One for each head of a tensor. */
function transfersOf(slot: KvSlot, { start, tokens }: Range, tensor: number, rows: Uint8Array): Transfer[] {
  const bytes = tokens * slot.rowBytes;
  const strips = stripsOf({ ...slot, tensors: 1, offset: slot.offset + tensor * slot.strideBytes }, start);
  return strips.map((strip, head) => ({ ...strip, data: rows.subarray(head * bytes, (head + 1) * bytes) }));
}

function frameOf(encoded: Uint8Array): Uint8Array {
  const frame = Buffer.alloc(frameBytes(encoded.length));
  frame.writeUInt32LE(encoded.length);
  frame.set(encoded, WORD_BYTES);
  return frame;
}

function unframe(packed: Uint8Array): Uint8Array[] {
  const words = new DataView(packed.buffer, packed.byteOffset, packed.length);
  const parts: Uint8Array[] = [];
  for (let at = 0; at < packed.length; at += frameBytes(parts.at(-1)!.length)) {
    parts.push(packed.subarray(at + WORD_BYTES, at + WORD_BYTES + words.getUint32(at, true)));
  }
  return parts;
}

function frameBytes(length: number): number {
  return WORD_BYTES + Math.ceil(length / WORD_BYTES) * WORD_BYTES;
}
