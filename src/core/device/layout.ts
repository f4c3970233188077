// Where KV lies in a slot, and how it is laid out once encrypted.
import { ELEMENT_TYPES } from "../../element-types.js";
import type { Precision } from "../../models/precision.js";
import type { Cipher, DeviceKind, KvSlot, Location, SealedRange, Tensor } from "./device.js";

/**
 * The sealed format, the same in every tier. A range's plaintext is its rows of every head of every tensor, in order.
 * That is cut into messages, each sealed by the slot's cipher with its index as the nonce's first word.
 * All the ciphertext comes first, then all the tags.
 */
export const MESSAGE_BYTES = 65_536;
export const TAG_BYTES = 16;

/**
 * CPUs have instructions for AES, and GPUs do not. The cipher must follow from the KV's format, since nothing records it:
 * a CPU's bf16 is a format of its own, while it shares fp16 with GPUs and fp32 with earlier releases.
 */
export function cipherFor(device: DeviceKind, precision: Precision): Cipher {
  return device === "cpu" && precision === "bf16" ? "aes-256-gcm" : "chacha20-poly1305";
}

export type KvShape = Pick<KvSlot, "tensors" | "heads" | "rowBytes">;

export function plainBytes({ tensors, heads, rowBytes }: KvShape, tokens: number): number {
  return tensors * heads * tokens * rowBytes;
}

export function messageCount(shape: KvShape, tokens: number): number {
  return Math.ceil(plainBytes(shape, tokens) / MESSAGE_BYTES);
}

export function sealedBytes(shape: KvShape, tokens: number): number {
  return withTags(plainBytes(shape, tokens));
}

/** The sealed length of so many bytes of plaintext. */
export function withTags(plain: number): number {
  return plain + TAG_BYTES * Math.ceil(plain / MESSAGE_BYTES);
}

export function withoutTags(sealed: number): number {
  return sealed - TAG_BYTES * Math.ceil(sealed / (MESSAGE_BYTES + TAG_BYTES));
}

/** Where each head of each tensor keeps the row of token `start`, in the order of the plaintext. */
export function stripsOf(slot: KvSlot, start: number): Location[] {
  const { memory, offset, tensors, strideBytes, heads, capacity, rowBytes } = slot;
  return Array.from({ length: tensors * heads }, (_, strip) => ({
    memory,
    offset: offset + Math.floor(strip / heads) * strideBytes + ((strip % heads) * capacity + start) * rowBytes,
  }));
}

/** The bytes from a slot's first row to its last. */
export function spanOf({ tensors, strideBytes, heads, capacity, rowBytes }: KvSlot): number {
  return (tensors - 1) * strideBytes + heads * capacity * rowBytes;
}

export function bytesOfTensor({ type, shape }: Pick<Tensor, "type" | "shape">): number {
  return shape.reduce((bytes, size) => bytes * size, ELEMENT_TYPES[type].bytes);
}

// Native code trusts what it is given, so these checks stand between a mistake and another request's memory.

export function checkInside({ memory, offset }: Location, bytes: number): void {
  if (!(offset >= 0 && offset + bytes <= memory.bytes)) {
    throw new RangeError(`${bytes} bytes at ${offset} lie outside an allocation of ${memory.bytes}`);
  }
}

export function checkRows(slot: KvSlot, start: number, tokens: number): void {
  if (!(start >= 0 && tokens > 0 && start + tokens <= slot.capacity)) {
    throw new RangeError(`${tokens} tokens from ${start} do not fit a slot of ${slot.capacity}`);
  }
}

export function checkRange(slot: KvSlot, { start, tokens, sealed }: SealedRange): void {
  checkRows(slot, start, tokens);
  checkInside({ memory: sealed, offset: 0 }, sealedBytes(slot, tokens));
}
