// What a GPU must get right before it serves: the cipher, and the model's logits on every path that a request can take.
import { createHash } from "node:crypto";
import { KEY_BYTES } from "../../keys.js";
import type { Model } from "../../models/model.js";
import { decodeValues, type Precision } from "../../models/precision.js";
import { DeviceError, type Device } from "../device/device.js";
import { plainBytes, sealedBytes } from "../device/layout.js";
import { openDevice } from "../device/open-device.js";
import { sealInto } from "../device/plain-cipher.js";
import { SCORING_CHUNK } from "../engine/buckets.js";
import { Engine } from "../engine/engine.js";
import { argMax } from "../engine/sampler.js";
import type { Sequence } from "../engine/scheduler.js";

/** The 16-bit bounds are 1.5 times PyTorch's own error on `synthetic:tiny`, the most sensitive model that we test. */
export const LOGIT_BOUNDS: Record<Precision, number> = { fp32: 1e-3, fp16: 0.0085, bf16: 0.065 };
/** The check takes the worst of many samples on any model, and must not reject a card for its rounding. */
const CHECK_MARGIN = 2;

/** The L2 norm of the difference, over that of the reference. */
export function relativeError(values: ArrayLike<number>, reference: ArrayLike<number>): number {
  if (values.length !== reference.length) throw new RangeError(`${values.length} values for ${reference.length}`);
  let [wrong, total] = [0, 0];
  for (let i = 0; i < reference.length; i++) {
    wrong += (values[i] - reference[i]) ** 2;
    total += reference[i] ** 2;
  }
  return wrong === 0 ? 0 : Math.sqrt(wrong / total);
}

/** Checks sealing, opening and wiping against `node:crypto`, on a fixed key and a text of several messages. */
export async function checkCipher(device: Device): Promise<void> {
  const [shape, tokens] = [{ tensors: 2, heads: 3, rowBytes: 128, cipher: "chacha20-poly1305" } as const, 200];
  const [key, plain] = [fixedBytes(KEY_BYTES), fixedBytes(plainBytes(shape, tokens))];
  const expected = Buffer.alloc(sealedBytes(shape, tokens));
  sealInto(expected, shape.cipher, key, plain);

  const memory = await device.allocate(plain.length, "device");
  const slot = { ...shape, memory, offset: 0, strideBytes: plain.length / shape.tensors, capacity: tokens };
  for (const place of ["device", "pinned"] as const) {
    const sealed = await device.allocate(expected.length, place);
    const ranges = [{ start: 0, tokens, key, sealed }];
    const verify = (isRight: boolean, what: string): void => {
      if (!isRight) throw new DeviceError(`The cipher ${what}, in ${place} memory.`);
    };
    const holds = async (where: typeof memory, bytes: Buffer): Promise<boolean> => {
      const data = Buffer.alloc(bytes.length);
      await device.read({ memory: where, offset: 0, data });
      return data.equals(bytes);
    };
    await device.write({ memory, offset: 0, data: plain });
    await device.seal(slot, ranges);
    verify(await holds(sealed, expected), "gave the wrong ciphertext");
    await device.wipe(slot, tokens);
    verify(await holds(memory, Buffer.alloc(plain.length)), "left plaintext after a wipe");
    verify((await device.open(slot, ranges)) === 1 && (await holds(memory, plain)), "gave the wrong plaintext");
    await device.write({ memory: sealed, offset: 0, data: Uint8Array.of(expected[0] ^ 1) });
    verify((await device.open(slot, ranges)) === 0, "accepted a changed ciphertext");
  }
}

function fixedBytes(outputLength: number): Buffer {
  return createHash("shake256", { outputLength }).update("warmkv").digest();
}

/** The logits after the first `position` tokens of the check's text, as one path computed them. */
export interface PathLogits {
  path: string;
  /** Or, for a vision model, what was computed from the check's tile. */
  position: number | "tile embeddings" | "tile logits";
  logits: Float32Array;
}

const PREFIX_TOKENS = 29;
const PADDING_TOKENS = 3;
const MAX_BATCH = 4;

/** Runs each chunk size in each slot capacity, from an empty slot and after a prefix; then a batch, scoring, a hit and an image. */
export async function logitsOnEachPath(device: Device, engine: Engine, model: Model): Promise<PathLogits[]> {
  const { arena, buckets, kv, context } = engine;
  const tokens = textOf(model, context);
  const results: PathLogits[] = [];
  const extend = async (path: string, sequence: Sequence, count: number): Promise<void> => {
    const position = sequence.length + count;
    const { logits, argmax } = await engine
      .extend(sequence, tokens.subarray(sequence.length, position), { wantsLogits: true })
      .catch(failedOn(path));
    if (logits![argmax] !== logits![argMax(logits!)]) throw new DeviceError(`On ${path}, the argmax is wrong.`);
    results.push({ path, position, logits: logits! });
  };

  for (const capacity of arena.capacities) {
    for (const size of buckets.chunkSizes) {
      for (const past of [0, PREFIX_TOKENS].filter((each) => each + size <= capacity)) {
        const path = `${size === 1 ? "one token" : `a chunk of ${size}`} in a slot of ${capacity}`;
        await using sequence = await engine.begin(capacity);
        if (past > 0) await extend(`the prefix of ${path}`, sequence, past);
        await extend(path, sequence, past > 0 ? Math.max(1, size - PADDING_TOKENS) : size);
      }
    }
  }

  const prefix = Math.min(PREFIX_TOKENS, Math.floor(context / 2));
  const batchSize = Math.min(MAX_BATCH, arena.slotsOf(arena.capacities[0]).length, prefix - 1);
  const batch = await Promise.all(Array.from({ length: batchSize }, () => engine.begin(1)));
  // Rows of different lengths show if the batch mixes them up. The first token of the first row runs alone.
  for (const [row, sequence] of batch.entries()) await extend("the prefix of a batch", sequence, prefix - row);
  await Promise.all(batch.map((each) => extend("a batch", each, 1).then(() => extend("a batch", each, 1))));
  await Promise.all(batch.map((each) => each[Symbol.asyncDispose]()));

  {
    // A full chunk and a padded one, where the context has room.
    const path = "every token's logits";
    await using sequence = await engine.begin(1);
    const keep = (logits: Float32Array, i: number): number =>
      results.push({ path, position: i + 1, logits: logits.slice() });
    await engine.score(sequence, tokens.subarray(0, SCORING_CHUNK + PADDING_TOKENS), keep).catch(failedOn(path));
  }

  for (const place of ["device", "pinned"] as const) {
    const sealed = await device.allocate(sealedBytes(kv.shape, prefix), place);
    const ranges = [{ start: 0, tokens: prefix, key: fixedBytes(KEY_BYTES), sealed }];
    {
      await using writer = await engine.begin(1);
      await extend("the prefix of a hit", writer, prefix);
      await device.seal(writer.kv, ranges);
    }
    await using reader = await engine.begin(1);
    engine.resume(reader, prefix);
    await Promise.all([
      device.open(reader.kv, ranges),
      extend(`a hit from ${place} memory`, reader, Math.min(2, prefix)),
    ]);
  }
  return [...results, ...(await resultsOnATile(engine, model))];
}

/** The vision encoder's embeddings of one tile, and the logits after them. None if no image could fit the context. */
async function resultsOnATile(engine: Engine, model: Model): Promise<PathLogits[]> {
  const { vision } = engine;
  if (!vision || tileContextOf(model) > engine.context) return [];
  const { tileSize, tokensPerTile, imageToken } = model.config.vision!;
  // Rings of changing colour, so that no two patches are alike.
  const pixels = new Uint8Array(3 * tileSize ** 2).map((_, i) => {
    const [x, y] = [(Math.floor(i / 3) % tileSize) / tileSize, i / 3 / tileSize ** 2];
    return 128 + 120 * Math.sin(9 * Math.hypot(x - 0.3, y - 0.6) * (1 + (i % 3)));
  });
  const tiles = vision.begin([{ start: PADDING_TOKENS, pixels }]);
  const tokens = new Int32Array(tileContextOf(model)).fill(imageToken);
  tokens.set(textOf(model, PADDING_TOKENS));

  await using sequence = await engine.begin(tokens.length);
  const { logits } = await engine.extend(sequence, tokens, { wantsLogits: true, tiles }).catch(failedOn("an image"));
  const [{ data }] = tiles.within(PADDING_TOKENS, tokensPerTile);
  return [
    { path: "the vision encoder", position: "tile embeddings", logits: decodeValues(data, vision.outputPrecision) },
    { path: "an image", position: "tile logits", logits: logits! },
  ];
}

function tileContextOf({ config }: Model): number {
  return PADDING_TOKENS + (config.vision?.tokensPerTile ?? 0);
}

function failedOn(path: string): (error: Error) => Promise<never> {
  return (error) => Promise.reject(new DeviceError(`On ${path}: ${error.message}`));
}

/** The CPU's logits in fp32. Each position is computed once, however often the check is repeated. */
export class Reference {
  private readonly logitsAt = new Map<PathLogits["position"], Float32Array>();

  constructor(
    private readonly model: Model,
    private readonly threads?: number,
  ) {}

  /** Returns the worst error, or throws and names the first path that is wrong. */
  async compare(results: PathLogits[], precision: Precision): Promise<number> {
    await this.compute(results.map(({ position }) => position));
    const bound = CHECK_MARGIN * LOGIT_BOUNDS[precision];
    const errors = results.map(({ path, position, logits }) => {
      const error = relativeError(logits, this.logitsAt.get(position)!);
      if (error <= bound) return error;
      throw new DeviceError(
        `On ${path}, the ${position === "tile embeddings" ? "embeddings" : "logits"} differ from the CPU's by ${error.toPrecision(2)} (relative error; ${bound} is allowed).`,
      );
    });
    return Math.max(...errors);
  }

  private async compute(positions: PathLogits["position"][]): Promise<void> {
    const missing = [...new Set(positions)].filter((each) => !this.logitsAt.has(each));
    if (missing.length === 0) return;
    const inText = missing.filter((each) => typeof each === "number").sort((a, b) => a - b);
    const context = Math.max(...inText, tileContextOf(this.model));
    const tokens = textOf(this.model, context);
    const { device } = await openDevice({ device: "cpu", backend: "auto", threads: this.threads });
    try {
      const engine = await Engine.load(device, this.model, { precision: "fp32", context, arenaTokens: context });
      const ofTile = inText.length < missing.length ? await resultsOnATile(engine, this.model) : [];
      for (const { position, logits } of ofTile) this.logitsAt.set(position, logits);
      const sequence = await engine.begin(context);
      for (const position of inText) {
        const { logits } = await engine.extend(sequence, tokens.subarray(sequence.length, position), {
          wantsLogits: true,
        });
        this.logitsAt.set(position, logits!);
      }
    } finally {
      await device.close();
    }
  }
}

/** Longer than any path reads. */
const TEXT_LINES = 400;

/** Plain prose, since 16 bits round worse on random tokens. No line repeats, so a wrong position shows. */
function textOf({ tokenizer }: Model, length: number): Int32Array {
  const lines = Array.from(
    { length: TEXT_LINES },
    (_, i) => `Box ${i} of the order weighs ${(i * i * 7919) % 997} grams.`,
  );
  return Int32Array.from(tokenizer.encode(lines.join("\n")).slice(0, length));
}
