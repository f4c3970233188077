// The interface to a CPU or a GPU: memory, the cipher, and ONNX Runtime sessions.
import type { ElementType } from "../../element-types.js";

import { WarmkvError } from "../../errors.js";

/** The device failed a call, or computed something that cannot be right. */
export class DeviceError extends WarmkvError {
  override name = "DeviceError";
}

/** Optimizations that a GPU can do without, in the order in which the self-check suspects them. */
export const GPU_FEATURES = ["cudnn_attention", "fused_kernels", "cuda_graphs"] as const;
export type GpuFeature = (typeof GPU_FEATURES)[number];

export type DeviceKind = "cpu" | "cuda";
export type BackendName = "addon" | "plain";

/**
 * ONNX Runtime's attention. `basic` is that for the CPU and for CUDA 12, which has no q/k norm and needs new keys and
 * values; `extended` is that for CUDA 13.
 */
export type AttentionKind = "basic" | "extended";

/** The instruction sets that native/cpu_kernels.h numbers. */
export const CPU_KERNELS = [undefined, "neon", "avx2", "avx512", "avx512_bf16"] as const;
export type CpuKernels = (typeof CPU_KERNELS)[number];

/** `device` is GPU memory, and `pinned` is host memory that the GPU can read. On a CPU all three are the same. */
export type Place = "device" | "pinned" | "host";

/** Memory for sealed KV: that of two tiers, and `staging` for what is on its way to or from a slower one. */
export type PoolName = "gpu" | "host" | "staging";

export interface AllocateOptions {
  zeroed?: boolean;
  /** Comes from this pool, if it was reserved. Only `staging` falls back on the driver when it is full. */
  pool?: PoolName;
}

/** An allocation. Only the device that made it can reach its bytes. */
export interface Memory {
  readonly place: Place;
  readonly bytes: number;
}

/** A position in an allocation. */
export interface Location {
  memory: Memory;
  offset: number;
}

export interface Transfer extends Location {
  data: NodeJS.TypedArray;
}

export interface Tensor extends Location {
  name: string;
  type: ElementType;
  shape: number[];
}

/** By its name in `node:crypto`. A GPU has only the first. */
export type Cipher = "chacha20-poly1305" | "aes-256-gcm";

/** One sequence's plaintext KV: `[heads][capacity][rowBytes]` in each of `tensors` tensors, `strideBytes` apart. */
export interface KvSlot extends Location {
  /** Two a layer: its keys, then its values. */
  tensors: number;
  strideBytes: number;
  heads: number;
  capacity: number;
  rowBytes: number;
  /** What seals its rows. */
  cipher: Cipher;
}

/** A token range of a slot, and its sealed form. A key must never seal twice, since nonces restart in each range. */
export interface SealedRange {
  start: number;
  tokens: number;
  key: Uint8Array;
  sealed: Memory;
}

/** Receives the `performance.now()` at which the device finished. The call's promise may settle much later. */
export type OnEnd = (atMs: number) => void;

export interface SessionOptions {
  graph: Uint8Array;
  /** The folder of the files that the graph's weights point into. */
  externalFolder: string;
  /** On CUDA, `wide` is for the largest chunks (cuDNN attention) and `narrow` for the rest (FlashAttention, CUDA graphs). */
  kind: "wide" | "narrow";
  /** The graph runs warmkv's own CPU kernels. */
  cpuKernels?: boolean;
}

export interface Session {
  /** With `replay`, the first run is captured as a CUDA graph, which freezes addresses and host inputs. */
  bind(inputs: Tensor[], outputs: Tensor[], replay: boolean): Binding;
}

export interface Binding {
  /** Writes, runs the model and reads, with no other work in between. */
  run(writes: Transfer[], reads: Transfer[]): Promise<void>;
  release(): Promise<void>;
}

/**
 * Memory, the cipher and ONNX Runtime on one processor. Calls take effect in the order they are made, whether or
 * not they are awaited: memory may be released, or a slot handed on, as soon as its last use has been called.
 */
export interface Device {
  readonly kind: DeviceKind;
  readonly backend: BackendName;
  /** Such as 90 for an H100; 0 on a CPU. */
  readonly computeCapability: number;
  readonly attention: AttentionKind;
  /** Present on a CPU that runs warmkv's own attention and matmul in place of ONNX Runtime's. */
  readonly cpuKernels?: CpuKernels;
  /** Those in use. None on a CPU. */
  readonly features: readonly GpuFeature[];

  /** Of the memory that the model runs in. */
  freeBytes(): Promise<number>;
  /** Allocates a pool up front. It stays until the device is closed. */
  reserve?(pool: PoolName, bytes: number, place: Place): Promise<void>;
  allocate(bytes: number, place: Place, options?: AllocateOptions): Promise<Memory>;
  release(memory: Memory): Promise<void>;
  write(transfer: Transfer): Promise<void>;
  read(transfer: Transfer): Promise<void>;
  copy(to: Memory, from: Memory): Promise<void>;

  seal(slot: KvSlot, ranges: SealedRange[]): Promise<void>;
  /** Decrypts, and returns how many leading ranges were authentic. Nothing computed from the others may be used. */
  open(slot: KvSlot, ranges: SealedRange[], onEnd?: OnEnd): Promise<number>;
  /** Zeroes a slot's first `tokens` rows. */
  wipe(slot: KvSlot, tokens: number): Promise<void>;

  createSession(options: SessionOptions): Promise<Session>;
  /** Waits for the calls made so far. False, at once, if there were none to wait for. */
  drain(): Promise<boolean>;
  /** Also frees all sessions and memory. */
  close(): Promise<void>;
}
