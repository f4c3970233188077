// Times the library's requests for which a GPU has targets. With --host-only it needs no card, and times warmkv's own
// share: the runtime takes a GPU's steps, but each call to the device returns at once from its thread.
// Run: npm run build && npx tsx bench/gpu.ts [--host-only | --model NAME]
import assert from "node:assert/strict";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { median } from "simple-statistics";
import { RECORD } from "../dist/core/device/addon-device.js";
import type { NativeDevice } from "../dist/core/device/addon-device.js";
import { GPU_BUCKETS } from "../dist/core/engine/buckets.js";
import type { TierName } from "../dist/core/cache/tier.js";
import { runOnce } from "../dist/lab/bench/experiment.js";
import { LibraryTarget, requestOf } from "../dist/lab/bench/library-target.js";
import { DEFAULT_MODEL, recipeOf } from "../dist/models/catalogue.js";
import { loadModel } from "../dist/models/load.js";
import { syntheticFolder } from "../dist/models/synthetic.js";

const RUNS = 11;
const SUFFIX = 32;
const UNCACHED = 8192;
const DECODED = 200;
const MODEL = "synthetic:qwen3-0.6b";

/** Leaves the logits of the last real step in place, and gives the moments at which later steps were queued. */
function skipDeviceWork({ runtime }: LibraryTarget): number[] {
  const { native } = runtime.core.device as unknown as { native: NativeDevice };
  const word = BigInt(runtime.model.tokenizer.encode(" the")[0]);
  const queuedAt: number[] = [];
  native.run = async (_binding, _graph, writes, reads): Promise<void> => {
    queuedAt.push(performance.now());
    await native.transfer(writes, reads);
    new BigInt64Array(reads[0].data.buffer)[0] = word;
  };
  native.wipe = (): Promise<unknown> => native.transfer([], []);
  native.crypt = async (_direction, _slot, extents, _messages, result): Promise<void> => {
    await native.transfer([], []);
    result.set([BigInt(extents.length / RECORD.bytes), process.hrtime.bigint()]);
  };
  return queuedAt;
}

async function hit(target: LibraryTarget, prefix_tokens: number, tier: TierName, turns = 1): Promise<number> {
  const times: number[] = [];
  for (let run = 0; run < RUNS; run++) {
    const sizes = { prefix_tokens, suffix_tokens: SUFFIX };
    const samples = await runOnce(target, sizes, `${turns} turns`, run, { turns, tiers: [tier] });
    for (const sample of samples.filter((each) => each.case === "hit")) {
      assert(sample.tier === tier && sample.reused_tokens! > 0.99 * prefix_tokens);
      times.push(sample.first_token_ms);
    }
    await target.forget();
  }
  return median(times);
}

/** The manual, as a real text: the benchmark's own prose has few words, which flatters a tokenizer. */
async function passages({ runtime: { model } }: LibraryTarget): Promise<string[]> {
  const folder = join(import.meta.dirname, "..", "docs");
  const pages = (await readdir(folder)).filter((name) => name.endsWith(".md")).sort();
  const manual = await Promise.all(pages.map((name) => readFile(join(folder, name), "utf8")));
  const tokens = model.tokenizer.encode(manual.join("\n"));
  return Array.from({ length: RUNS }, (_, run) => {
    const start = Math.floor((run * (tokens.length - UNCACHED)) / RUNS);
    return Buffer.concat(tokens.slice(start, start + UNCACHED).map(model.tokenizer.bytesOf)).toString();
  });
}

/** To the first token, or with `queuedAt` until the first chunk is queued, since the later ones overlap a card's work. */
async function uncached(target: LibraryTarget, queuedAt?: number[]): Promise<number> {
  const times: number[] = [];
  for (const passage of await passages(target)) {
    await target.forget();
    queuedAt?.splice(0);
    const began = performance.now();
    const timing = await target.time({ document: [passage], question: "Why?", marked: false, outputTokens: 1 });
    times.push(queuedAt ? queuedAt[0] - began : timing.first_token_ms);
  }
  return median(times);
}

/** The mean over an answer, since a token of random weights may spell no text. */
async function decodedToken(target: LibraryTarget, sampling: { temperature: number; top_p?: number }): Promise<number> {
  const probe = { document: await target.document("decode", 2048), question: "Why?", marked: true };
  const request = { ...requestOf({ ...probe, outputTokens: DECODED + 1 }), ...sampling };
  const times: number[] = [];
  while (times.length < RUNS / 2) {
    const began = performance.now();
    const { usage, warmkv } = await target.runtime.responses.create(request);
    assert.equal(usage.output_tokens, DECODED + 1);
    times.push((performance.now() - began - warmkv.timings_ms.first_token) / DECODED);
  }
  return median(times);
}

/** A tiny model with the real one's vocabulary. */
async function openOnHost(): Promise<LibraryTarget> {
  const { tokenizer } = await loadModel("synthetic:tiny", { tokenizer: DEFAULT_MODEL });
  const model = await syntheticFolder("synthetic:tiny", tokenizer, recipeOf(MODEL).config.vocab_size);
  const where = { device: "cpu", backend: "addon", threads: 1, buckets: GPU_BUCKETS } as const;
  return LibraryTarget.open({ ...where, model, tokenizer: DEFAULT_MODEL });
}

const options = { "host-only": { type: "boolean" }, model: { type: "string", default: MODEL } } as const;
const { "host-only": hostOnly, model } = parseArgs({ options }).values;
const target = await (hostOnly
  ? openOnHost()
  : LibraryTarget.open({ device: "cuda", model, tokenizer: DEFAULT_MODEL }));
const queuedAt = hostOnly ? skipDeviceWork(target) : undefined;
const [fastest, ...slower] = target.tiers;
const show = (name: string, ms: number): void => console.log(`${name.padEnd(56)}${ms.toFixed(2).padStart(6)}`);

console.log(`${target.runtime.device.hardware}, medians in milliseconds. ${target.runtime.device.reason}`);
for (const prefix of [2048, 8192, 32768]) show(`a hit at ${prefix}`, await hit(target, prefix, fastest));
show("a hit at 8192 as 200 turns", await hit(target, 8192, fastest, 200));
for (const tier of slower)
  for (const prefix of [8192, 32768]) show(`a hit at ${prefix}, from ${tier} memory`, await hit(target, prefix, tier));
show(`uncached at ${UNCACHED}${hostOnly ? ", until the first chunk is queued" : ""}`, await uncached(target, queuedAt));
show("a decoded token, greedy", await decodedToken(target, { temperature: 0 }));
show("a decoded token, at temperature 1", await decodedToken(target, { temperature: 1 }));
show("a decoded token, at temperature 1 and top_p 0.9", await decodedToken(target, { temperature: 1, top_p: 0.9 }));
await target[Symbol.asyncDispose]();
