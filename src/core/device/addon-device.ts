// `Device` on the native addon, and the addon's own API.
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { ELEMENT_TYPES } from "../../element-types.js";
import { messageOf } from "../../errors.js";
import type { CudaLibraries } from "../../setup/cuda.js";
import { packageFile } from "../../setup/folders.js";
import { CPU_KERNELS, DeviceError, GPU_FEATURES } from "./device.js";
import type * as api from "./device.js";
import type { KvSlot, Place } from "./device.js";
import { bytesOfTensor, checkRange, checkRows, messageCount, spanOf } from "./layout.js";
import { Allocations, freeHostBytes } from "./memory.js";
import { MemoryPool } from "./pool.js";
import { cudaOptions, isAmpereOrLater, sessionConfig } from "./session-settings.js";

/** The fields of native/processor.h's `Extent`, by offset. */
export const RECORD = { sealed: 0, key: 8, start: 40, tokens: 44, firstMessage: 48, bytes: 56 };

/** A pool's blocks move through this much device memory, since a copy's two ranges must not overlap. */
const BOUNCE_BYTES = 16 << 20;

interface Allocation {
  /** Read at each call, since a pool may move it. */
  address(): number;
  free(): unknown;
}

/** A CPU or a GPU through our addon: tensors stay where they are, and all work is off the event loop. */
export class AddonDevice implements api.Device {
  readonly backend = "addon";
  readonly kind: api.DeviceKind;
  private readonly allocations = new Allocations<Allocation>();
  private readonly pools = new Map<api.PoolName, (bytes: number) => Allocation | undefined>();
  private bounce?: api.Memory;
  private bindings = 0;

  private constructor(
    private readonly native: NativeDevice,
    private readonly ortLibrary: string,
    readonly computeCapability: number,
    readonly attention: api.AttentionKind,
    readonly features: readonly api.GpuFeature[] = [],
    readonly cpuKernels?: api.CpuKernels,
  ) {
    this.kind = computeCapability ? "cuda" : "cpu";
  }

  static async onCpu(addonPath: string, ortLibrary: string, threads: number): Promise<AddonDevice> {
    const native = createNativeDevice(addonPath);
    return new AddonDevice(native, ortLibrary, 0, "basic", [], CPU_KERNELS[await native.useCpu(threads)]);
  }

  static async onGpu(
    addonPath: string,
    libraries: CudaLibraries,
    features: readonly api.GpuFeature[] = GPU_FEATURES,
  ): Promise<AddonDevice> {
    const { ort, driver, nvrtc, preload, extendedAttention } = libraries;
    const native = createNativeDevice(addonPath);
    const compile = async (file: string, kernels: string[]): Promise<unknown> =>
      native.compile(await readFile(packageFile("native", "kernels", file), "utf8"), kernels);
    try {
      const computeCapability = await native.useGpu(driver, nvrtc, preload);
      await compile("seal.cu", ["sealExtents", "openExtents", "wipeRows"]);
      if (features.includes("fused_kernels") && isAmpereOrLater(computeCapability))
        await compile("fused.cu", ["swiglu", "append"]);
      return new AddonDevice(native, ort, computeCapability, extendedAttention ? "extended" : "basic", features);
    } catch (error) {
      await native.shutDown();
      native.stop();
      return deviceFailed(error);
    }
  }

  async freeBytes(): Promise<number> {
    return this.kind === "cuda" ? this.native.freeGpuBytes() : freeHostBytes();
  }

  async reserve(name: api.PoolName, bytes: number, place: api.Place): Promise<void> {
    this.bounce ??= await this.allocate(BOUNCE_BYTES, "device");
    const bounce = this.addressOf({ memory: this.bounce, offset: 0 }, 0);
    const base = bytes > 0 ? this.addressOf({ memory: await this.allocate(bytes, place), offset: 0 }, 0) : 0;
    const pool = new MemoryPool(bytes, (to, from, length) => {
      for (let done = 0; done < length; done += BOUNCE_BYTES) {
        const piece = Math.min(BOUNCE_BYTES, length - done);
        // If a copy fails, the extent fails its tag at its next read.
        const copies = [
          this.native.copy(bounce, base + from + done, piece),
          this.native.copy(base + to + done, bounce, piece),
        ];
        void Promise.allSettled(copies);
      }
    });
    this.pools.set(name, (size) => {
      const block = pool.allocate(size);
      return block && { address: () => base + block.offset, free: () => pool.release(block) };
    });
  }

  allocate(bytes: number, place: api.Place, { zeroed = false, pool }: api.AllocateOptions = {}): Promise<api.Memory> {
    return this.allocations.add(bytes, place, async () => {
      const fromPool = pool && this.pools.get(pool);
      const pooled = fromPool?.(bytes);
      if (pooled) return pooled;
      if (fromPool && pool !== "staging") throw new Error(`the ${pool} pool is full`);
      const address = await this.native.allocate(bytes, place, zeroed);
      return { address: () => address, free: () => this.native.release(address, bytes, place).catch(deviceFailed) };
    });
  }

  async release(memory: api.Memory): Promise<void> {
    await this.allocations.remove(memory).free();
  }

  async write(transfer: api.Transfer): Promise<void> {
    await this.native.transfer([this.transferOf(transfer)], []).catch(deviceFailed);
  }

  async read(transfer: api.Transfer): Promise<void> {
    await this.native.transfer([], [this.transferOf(transfer)]).catch(deviceFailed);
  }

  async copy(to: api.Memory, from: api.Memory): Promise<void> {
    const [target, source] = [to, from].map((memory) => this.addressOf({ memory, offset: 0 }, from.bytes));
    await this.native.copy(target, source, from.bytes).catch(deviceFailed);
  }

  async seal(slot: api.KvSlot, ranges: api.SealedRange[]): Promise<void> {
    await this.crypt("seal", slot, ranges);
  }

  open(slot: api.KvSlot, ranges: api.SealedRange[], onEnd?: api.OnEnd): Promise<number> {
    return this.crypt("open", slot, ranges, onEnd);
  }

  async wipe(slot: api.KvSlot, tokens: number): Promise<void> {
    checkRows(slot, 0, tokens);
    await this.native.wipe(this.slotOf(slot), tokens).catch(deviceFailed);
  }

  async createSession(options: api.SessionOptions): Promise<api.Session> {
    const [config, cuda] = [sessionConfig(options), cudaOptions(options.kind, this)];
    const session = await this.native.createSession(this.ortLibrary, options.graph, config, cuda).catch(deviceFailed);
    return { bind: (inputs, outputs, replay) => this.bind(session, inputs, outputs, replay) };
  }

  async drain(): Promise<boolean> {
    if (!this.native.isBusy()) return false;
    await Promise.allSettled([this.native.transfer([], [])]);
    return true;
  }

  async close(): Promise<void> {
    await Promise.allSettled(this.allocations.all().map((memory) => this.release(memory)));
    await this.native.shutDown();
    this.native.stop();
  }

  private bind(session: number, inputs: api.Tensor[], outputs: api.Tensor[], replay: boolean): api.Binding {
    const id = ++this.bindings;
    const bound = this.native.bind(id, session, inputs.map(this.tensorOf), outputs.map(this.tensorOf));
    const graphId = replay && this.kind === "cuda" ? id : -1;
    return {
      run: async (writes, reads) => {
        await Promise.all([
          bound,
          this.native.run(id, graphId, writes.map(this.transferOf), reads.map(this.transferOf)),
        ]).catch(deviceFailed);
      },
      release: async () => void (await this.native.unbind(id)),
    };
  }

  /** One call, and on a GPU one launch, takes a whole chain of ranges. */
  private async crypt(
    direction: "seal" | "open",
    slot: api.KvSlot,
    ranges: api.SealedRange[],
    onEnd?: api.OnEnd,
  ): Promise<number> {
    if (ranges.length === 0) return 0;
    const records = Buffer.alloc(RECORD.bytes * ranges.length);
    let messages = 0;
    ranges.forEach((range, index) => {
      checkRange(slot, range);
      const at = index * RECORD.bytes;
      records.writeUIntLE(this.addressOf({ memory: range.sealed, offset: 0 }, 0), at + RECORD.sealed, 6);
      records.set(range.key, at + RECORD.key);
      records.writeUInt32LE(range.start, at + RECORD.start);
      records.writeUInt32LE(range.tokens, at + RECORD.tokens);
      records.writeUInt32LE(messages, at + RECORD.firstMessage);
      messages += messageCount(slot, range.tokens);
    });
    const result = new BigUint64Array(2);
    await this.native.crypt(direction, this.slotOf(slot), records, messages, result).catch(deviceFailed);
    // By now the model's step is queued behind the kernel, and one wait serves both.
    if (this.kind === "cuda") await this.native.finishCrypt().catch(deviceFailed);
    const [authentic, endedAt] = result;
    if (endedAt === 0n) throw new DeviceError("The device failed while the cipher ran.");
    onEnd?.(performance.now() - Number(process.hrtime.bigint() - endedAt) / 1e6);
    return Number(authentic);
  }

  private addressOf(location: api.Location, bytes: number): number {
    return this.allocations.find(location, bytes).address() + location.offset;
  }

  private slotOf(slot: api.KvSlot): NativeSlot {
    return { ...slot, address: this.addressOf(slot, spanOf(slot)) };
  }

  private readonly transferOf = (transfer: api.Transfer): NativeTransfer => {
    const { memory, data } = transfer;
    return { address: this.addressOf(transfer, data.byteLength), place: memory.place, data };
  };

  private readonly tensorOf = (tensor: api.Tensor): NativeTensor => {
    const { name, type, shape, memory } = tensor;
    const bytes = bytesOfTensor(tensor);
    return {
      name,
      type: ELEMENT_TYPES[type].code,
      shape,
      address: this.addressOf(tensor, bytes),
      bytes,
      place: memory.place,
    };
  };
}

/** ONNX Runtime puts a long C++ signature before the cause, and a whole cuDNN graph in the middle of some messages. */
function deviceFailed(error: unknown): never {
  const message = messageOf(error).replaceAll(/\S+cuda_call\.cc:\d+ [^\]]+\] /g, "");
  throw new DeviceError(`The device failed: ${message.replace(/^(.{350}).{50,}(.{150})$/s, "$1 … $2")}`);
}

interface NativeTransfer {
  address: number;
  place: Place;
  data: NodeJS.TypedArray;
}

interface NativeTensor {
  name: string;
  /** ONNX's code for the element type. */
  type: number;
  shape: number[];
  address: number;
  bytes: number;
  place: Place;
}

type NativeSlot = Omit<KvSlot, "memory" | "offset"> & { address: number };
export type Settings = Record<string, string>;

/** All of native/addon.cc. Each call is queued for the device's own thread. It checks no address. */
export interface NativeDevice {
  /** This or `useGpu` comes first. Returns an index into `CPU_KERNELS`. */
  useCpu(threads: number): Promise<number>;
  /** Opens `preload` in order, then the driver and NVRTC. Returns the card's compute capability. */
  useGpu(driver: string, nvrtc: string, preload: string[]): Promise<number>;
  compile(source: string, kernels: string[]): Promise<unknown>;
  freeGpuBytes(): Promise<number>;

  allocate(bytes: number, place: Place, zeroed: boolean): Promise<number>;
  release(address: number, bytes: number, place: Place): Promise<unknown>;
  transfer(writes: NativeTransfer[], reads: NativeTransfer[]): Promise<unknown>;
  copy(to: number, from: number, bytes: number): Promise<unknown>;

  /**
   * `extents` is an array of native/processor.h's `Extent`, and `result` becomes its `CryptResult`. A GPU only queues
   * the work, and fills `result` at its next wait.
   */
  crypt(
    direction: "seal" | "open",
    slot: NativeSlot,
    extents: Uint8Array,
    messages: number,
    result: BigUint64Array,
  ): Promise<unknown>;
  /** Waits for a GPU's last `crypt`, unless another call has. */
  finishCrypt(): Promise<unknown>;
  wipe(slot: NativeSlot, tokens: number): Promise<unknown>;

  createSession(ortLibrary: string, graph: Uint8Array, config: Settings, cudaOptions: Settings): Promise<number>;
  /** The caller numbers the binding, so that a run can be queued without waiting for it. */
  bind(binding: number, session: number, inputs: NativeTensor[], outputs: NativeTensor[]): Promise<unknown>;
  unbind(binding: number): Promise<unknown>;
  /** A new `graphId` captures a CUDA graph, a known one replays it, and -1 uses none. */
  run(binding: number, graphId: number, writes: NativeTransfer[], reads: NativeTransfer[]): Promise<unknown>;

  /** Whether any call has yet to settle. */
  isBusy(): boolean;
  /** Frees the sessions and the processor. */
  shutDown(): Promise<unknown>;
  /** Ends the thread, once `shutDown` is done. */
  stop(): void;
}

function createNativeDevice(addonPath: string): NativeDevice {
  const addon: { createDevice(): NativeDevice } = createRequire(import.meta.url)(addonPath);
  return addon.createDevice();
}
