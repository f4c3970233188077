import { createRequire } from "node:module";
import type * as Ort from "onnxruntime-common";
import pLimit from "p-limit";
import type * as api from "./device.js";
import { bytesOfTensor, checkRange, checkRows, plainBytes, stripsOf } from "./layout.js";
import { Allocations, freeHostBytes } from "./memory.js";
import { openInto, sealInto } from "./plain-cipher.js";
import { sessionConfig } from "./session-settings.js";

/** The standard binding's name for each element type that it has, and the array that it takes. */
const STOCK_TYPES = {
  fp32: ["float32", Float32Array],
  fp16: ["float16", Uint16Array],
  uint8: ["uint8", Uint8Array],
  int32: ["int32", Int32Array],
  int64: ["int64", BigInt64Array],
} as const;

/**
 * The reference implementation of `Device`, on the stock `onnxruntime-node` binding and `node:crypto`. It needs no compiler, and the addon
 * is tested against it. It is slower: the binding copies a slot's whole KV after each step, on the event loop.
 */
export class PlainDevice implements api.Device {
  readonly backend = "plain";
  readonly kind = "cpu";
  readonly computeCapability = 0;
  readonly attention = "basic";
  readonly features = [];
  private readonly ort: typeof Ort;
  private readonly allocations = new Allocations<ArrayBuffer>();
  private readonly sessions: Ort.InferenceSession[] = [];
  private readonly inOrder = pLimit(1);

  constructor(
    bindingPath: string,
    private readonly threads: number,
  ) {
    process.env.ORT_DISABLE_TELEMETRY = "1";
    this.ort = createRequire(import.meta.url)(bindingPath);
  }

  async freeBytes(): Promise<number> {
    return freeHostBytes();
  }

  allocate(bytes: number, place: api.Place): Promise<api.Memory> {
    return this.allocations.add(bytes, place, async () => new ArrayBuffer(bytes));
  }

  async release(memory: api.Memory): Promise<void> {
    this.allocations.remove(memory);
  }

  async write(transfer: api.Transfer): Promise<void> {
    await this.inOrder(this.writer(transfer));
  }

  async read(transfer: api.Transfer): Promise<void> {
    await this.inOrder(this.reader(transfer));
  }

  async copy(to: api.Memory, from: api.Memory): Promise<void> {
    await this.write({ memory: to, offset: 0, data: this.view({ memory: from, offset: 0 }, from.bytes) });
  }

  async seal(slot: api.KvSlot, ranges: api.SealedRange[]): Promise<void> {
    const views = ranges.map((range) => this.viewsOf(slot, range));
    await this.inOrder(() => {
      for (const { strips, key, sealed } of views) {
        const plain = Buffer.concat(strips);
        sealInto(sealed, slot.cipher, key, plain);
        plain.fill(0);
      }
    });
  }

  async open(slot: api.KvSlot, ranges: api.SealedRange[]): Promise<number> {
    const views = ranges.map((range) => this.viewsOf(slot, range));
    return this.inOrder(() => {
      const authentic = views.map(({ strips, key, sealed }, index) => {
        const plain = new Uint8Array(plainBytes(slot, ranges[index].tokens));
        const opened = openInto(plain, slot.cipher, key, sealed);
        strips.forEach((strip, i) => strip.set(plain.subarray(i * strip.length, (i + 1) * strip.length)));
        plain.fill(0);
        return opened;
      });
      return [...authentic, false].indexOf(false);
    });
  }

  async wipe(slot: api.KvSlot, tokens: number): Promise<void> {
    checkRows(slot, 0, tokens);
    const strips = this.strips(slot, 0, tokens);
    await this.inOrder(() => strips.forEach((strip) => strip.fill(0)));
  }

  async createSession(options: api.SessionOptions): Promise<api.Session> {
    const settings = { intraOpNumThreads: this.threads, extra: sessionConfig(options) };
    const session = await this.ort.InferenceSession.create(options.graph, settings);
    this.sessions.push(session);
    return { bind: (inputs, outputs) => this.bind(session, inputs, outputs) };
  }

  async drain(): Promise<boolean> {
    return this.inOrder.activeCount + this.inOrder.pendingCount > 0 && this.inOrder(() => true);
  }

  async close(): Promise<void> {
    for (const memory of this.allocations.all()) this.allocations.remove(memory);
    await this.inOrder(() => Promise.all(this.sessions.map((session) => session.release())));
  }

  private bind(session: Ort.InferenceSession, inputs: api.Tensor[], outputs: api.Tensor[]): api.Binding {
    const [feeds, fetches] = [inputs, outputs].map((tensors) =>
      Object.fromEntries(tensors.map((tensor) => [tensor.name, this.tensorOf(tensor)])),
    );
    return {
      run: async (writes, reads) => {
        const [before, after] = [writes.map((write) => this.writer(write)), reads.map((read) => this.reader(read))];
        await this.inOrder(async () => {
          for (const write of before) write();
          // The outputs land in `fetches`. What comes back is a copy, and plaintext KV must not wait for the collector.
          for (const copy of Object.values(await session.run(feeds, fetches)))
            bytesOf(copy.data as Float32Array).fill(0);
          for (const read of after) read();
        });
      },
      release: async () => {}, // the collector frees the views
    };
  }

  private tensorOf(tensor: api.Tensor): Ort.Tensor {
    const { type, shape, offset } = tensor;
    if (type === "bf16") throw new RangeError("the standard binding has no bf16");
    const bytes = bytesOfTensor(tensor);
    const [name, Values] = STOCK_TYPES[type];
    const data = new Values(this.allocations.find(tensor, bytes), offset, bytes / Values.BYTES_PER_ELEMENT);
    return new this.ort.Tensor(name, data, shape);
  }

  private writer(transfer: api.Transfer): () => void {
    const target = this.view(transfer, transfer.data.byteLength);
    return () => target.set(bytesOf(transfer.data));
  }

  private reader(transfer: api.Transfer): () => void {
    const source = this.view(transfer, transfer.data.byteLength);
    return () => bytesOf(transfer.data).set(source);
  }

  private viewsOf(
    slot: api.KvSlot,
    range: api.SealedRange,
  ): { strips: Uint8Array[]; key: Uint8Array; sealed: Uint8Array } {
    checkRange(slot, range);
    const sealed = this.view({ memory: range.sealed, offset: 0 }, range.sealed.bytes);
    return { strips: this.strips(slot, range.start, range.tokens), key: range.key, sealed };
  }

  private strips(slot: api.KvSlot, start: number, tokens: number): Uint8Array[] {
    return stripsOf(slot, start).map((strip) => this.view(strip, tokens * slot.rowBytes));
  }

  private view(location: api.Location, bytes: number): Uint8Array {
    return new Uint8Array(this.allocations.find(location, bytes), location.offset, bytes);
  }
}

function bytesOf(array: NodeJS.TypedArray): Uint8Array {
  return new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
}
