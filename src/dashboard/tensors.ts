// The keys and values of two short texts, in plaintext and encrypted, for the heat maps.
import { randomBytes } from "node:crypto";
import { z } from "zod";
import type { Device, KvSlot } from "../core/device/device.js";
import { plainBytes, sealedBytes, stripsOf } from "../core/device/layout.js";
import { KEY_BYTES } from "../keys.js";
import { bytesPerValue, decodeValues } from "../models/precision.js";
import { invalidField } from "../api/request/validate.js";
import type { Runtime } from "../runtime/runtime.js";
import { spell } from "./send.js";

const MAX_TENSOR_TOKENS = 48;

const text = z.string().min(1).max(400);

export const tensorQuery = z.strictObject({
  texts: z.tuple([text, text]),
  /** From 1. The second is the first in which a token has seen the ones before it. */
  layer: z.int().min(1).default(2),
  kind: z.enum(["keys", "values"]).default("keys"),
});
export type TensorQuery = z.output<typeof tensorQuery>;

/** The first head of one tensor: a row for each token. */
export interface Head {
  tokens: string[];
  plain: number[][];
  /** The byte that stands where each number's first byte stood, once sealed. */
  sealed: number[][];
}

export interface Tensors extends TensorQuery {
  layers: number;
  heads: [Head, Head];
}

/** Computes the KV of two texts from nothing. It never opens the cache, so it cannot show anyone else's tensors. */
export async function tensorsOf(runtime: Runtime, query: TensorQuery, signal?: AbortSignal): Promise<Tensors> {
  const { config, tokenizer } = runtime.model;
  if (query.layer > config.layers) throw invalidField(["layer"], `This model has ${config.layers} layers.`);
  const [first, second] = query.texts.map((each, index) => {
    const tokens = Int32Array.from(tokenizer.encode(each));
    if (tokens.length >= 1 && tokens.length <= MAX_TENSOR_TOKENS) return tokens;
    throw invalidField(["texts", index], `It has ${tokens.length} tokens. Use 1 to ${MAX_TENSOR_TOKENS}.`);
  });
  const tensor = 2 * (query.layer - 1) + (query.kind === "keys" ? 0 : 1);
  const options = { tensor, paddedLength: Math.max(first.length, second.length), signal };
  const heads: Tensors["heads"] = [await headOf(runtime, first, options), await headOf(runtime, second, options)];
  return { ...query, layers: config.layers, heads };
}

async function headOf(
  runtime: Runtime,
  tokens: Int32Array,
  { tensor, paddedLength, signal }: { tensor: number; paddedLength: number; signal?: AbortSignal },
): Promise<Head> {
  const { engine, device } = runtime.core;
  const { precision } = runtime.device;
  // Chunks of different sizes round differently, so both texts are padded to one. No token sees what follows it.
  const padded = new Int32Array(paddedLength);
  padded.set(tokens);
  await using sequence = await engine.begin(paddedLength, { signal });
  await engine.extend(sequence, padded, { wantsLogits: false, signal });

  const { kv } = sequence;
  const strip = tensor * kv.heads;
  const plain = new Uint8Array(tokens.length * kv.rowBytes);
  await device.read({ ...stripsOf(kv, 0)[strip], data: plain });
  const sealed = (await seal(device, kv, tokens.length)).subarray(strip * plain.length, (strip + 1) * plain.length);

  const firstBytes = sealed.filter((_, index) => index % bytesPerValue(precision) === 0);
  return {
    tokens: spell(tokens, runtime.model.tokenizer),
    plain: inRows([...decodeValues(plain, precision)], tokens.length),
    sealed: inRows([...firstBytes], tokens.length),
  };
}

/** The ciphertext of a slot's first rows under a new key, as for every extent. */
async function seal(device: Device, kv: KvSlot, tokens: number): Promise<Uint8Array> {
  const sealed = await device.allocate(sealedBytes(kv, tokens), "pinned");
  try {
    const data = new Uint8Array(plainBytes(kv, tokens));
    await device.seal(kv, [{ start: 0, tokens, key: randomBytes(KEY_BYTES), sealed }]);
    await device.read({ memory: sealed, offset: 0, data });
    return data;
  } finally {
    await device.release(sealed);
  }
}

function inRows(values: number[], rows: number): number[][] {
  const width = values.length / rows;
  return Array.from({ length: rows }, (_, row) => values.slice(row * width, (row + 1) * width));
}
