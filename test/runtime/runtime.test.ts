import { truncateSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { systemClock } from "../../src/clock.js";
import { createRuntime, WarmkvError, type RuntimeOptions } from "../../src/index.js";
import { copyOf, editJson } from "../models/fixtures.js";
import { expectAsCold } from "../support/hits.js";
import { EXPLICIT, markedPrefix, prefix, request, user } from "../support/prompts.js";
import { tinyRuntime } from "../support/runtime.js";

const ask = (question: string, more = {}) => request([markedPrefix(), user(question)], { ...EXPLICIT, ...more });

function changed(change: (folder: string) => void) {
  const model = copyOf("qwen3-tied");
  change(model);
  return { model };
}

test.for<[string, () => RuntimeOptions, RegExp]>([
  [
    "an unsupported architecture",
    () => changed((at) => editJson(join(at, "config.json"), { model_type: "mamba" })),
    /mamba/,
  ],
  [
    "a damaged model file",
    () => changed((at) => truncateSync(join(at, "model.safetensors"), 9000)),
    /model.safetensors/,
  ],
  [
    "a precision that the device lacks",
    () => ({ backend: "plain", precision: "bf16" }),
    /cannot run the model in bf16 on the CPU/,
  ],
  ["CUDA on the plain backend", () => ({ device: "cuda", backend: "plain" }), /CUDA cannot be used/],
  ["a misspelt option", () => ({ modle: "x" }) as RuntimeOptions, /modle/],
  ["a misspelt setting", () => ({ config: { cache: { host_byte: 1 } } }) as RuntimeOptions, /host_byte/],
])("%s is a clear error, and a runtime beside it goes on with its cache", async ([, options, message]) => {
  const { runtime } = await tinyRuntime();
  await runtime.responses.create(ask("Before?"));
  const failure = await createRuntime({ model: "synthetic:tiny", device: "cpu", ...options() }).catch((error) => error);
  expect(failure).toBeInstanceOf(WarmkvError);
  expect(failure.message).toMatch(message);
  expect((await runtime.responses.create(ask("After?"))).warmkv.reused_tokens).toBe(2000);
});

test("with no card, cuda never falls back, and auto says why it did", async () => {
  vi.stubEnv("CUDA_VISIBLE_DEVICES", "");
  await expect(createRuntime({ model: "synthetic:tiny", device: "cuda" })).rejects.toThrow("CUDA cannot be used");
  const { runtime } = await tinyRuntime({ device: "auto" });
  vi.unstubAllEnvs();
  expect(runtime.device).toMatchObject({ kind: "cpu", reason: expect.stringContaining("CUDA cannot be used") });
});

test("a prompt past the context is refused, an answer stops at it, and the cache goes on", async () => {
  const { runtime } = await tinyRuntime({ context: 2100 });
  const { usage, status } = await runtime.responses.create(ask("Long?", { max_output_tokens: 500 }));
  expect([status, usage.total_tokens]).toEqual(["incomplete", 2100]);
  await expect(runtime.responses.create(request([prefix(2100)]))).rejects.toMatchObject({
    code: "context_length_exceeded",
  });
  expect((await runtime.responses.create(ask("Short?"))).warmkv.reused_tokens).toBe(2000);
});

test("when memory runs out under the budget, the bill is a read and the tensors are computed again", async () => {
  const { runtime } = await tinyRuntime();
  vi.spyOn(runtime.core.device, "allocate").mockRejectedValueOnce(new WarmkvError("too little memory"));
  await runtime.responses.create(ask("One?"));
  const { usage, warmkv } = await expectAsCold(runtime, ask("Two?"));
  expect([usage.input_tokens_details.cached_tokens, warmkv.reused_tokens]).toEqual([2000, 0]);
  expect((await runtime.stats()).cache.failed_writes).toBe(1);
  expect((await runtime.responses.create(ask("Three?"))).warmkv.reused_tokens).toBe(2000);
});

test("sealing begins after the first token is in the caller's hands", async () => {
  const { runtime } = await tinyRuntime();
  const seal = vi.spyOn(runtime.core.device, "seal");
  const sealsAt: Record<string, number> = {};
  for await (const { type } of await runtime.responses.stream(ask("Now?"))) sealsAt[type] ??= seal.mock.calls.length;
  expect(sealsAt).toMatchObject({ "response.output_text.delta": 0, "response.incomplete": 1 });
});

test("the phases add up to the time to the first token", async () => {
  const { runtime } = await tinyRuntime();
  const { first_token, ...phases } = (await runtime.responses.create(ask("When?"))).warmkv.timings_ms;
  expect(Object.values(phases).reduce((a, b) => a + b)).toBeCloseTo(first_token, 2);
});

test("a miss counts the time that it takes to queue its step as prefill", async () => {
  const { runtime } = await tinyRuntime();
  const { engine } = runtime.core;
  const [extend, now, delay] = [engine.extend.bind(engine), performance.now.bind(performance), 1e6];
  vi.spyOn(engine, "extend").mockImplementationOnce((...args) => {
    const clock = vi.spyOn(performance, "now").mockImplementation(() => now() + delay);
    return extend(...args).finally(() => clock.mockRestore());
  });
  expect((await runtime.responses.create(ask("When?"))).warmkv.timings_ms.restore).toBeLessThan(delay / 2);
});

test("on the system clock, expiry frees memory with no traffic", async () => {
  const { runtime } = await tinyRuntime({
    clock: systemClock,
    config: { profiles: { "gpt-5.6": { ttl_30m_minutes: 0.01 } } },
  });
  await runtime.responses.create(ask("Soon?"));
  await expect.poll(async () => (await runtime.stats()).cache.expirations, { timeout: 20_000 }).toBe(1);
  expect(await runtime.stats()).toMatchObject({ entries: 0, cache: { tiers: { host: { bytes: 0 } } } });
});

test("closing cancels what is under way, and later requests are refused", async () => {
  const { runtime } = await tinyRuntime();
  const events = (await runtime.responses.stream(ask("For ever?", { max_output_tokens: 30_000 })))[
    Symbol.asyncIterator
  ]();
  while ((await events.next()).value.type !== "response.output_text.delta");
  await runtime.close();
  const rest = [];
  for await (const { type } of { [Symbol.asyncIterator]: () => events }) rest.push(type);
  expect(rest.at(-1)).toBe("response.failed");
  await expect(runtime.responses.create(ask("Still there?"))).rejects.toThrow("closed");
});

test("a sandbox that has followed a schema leaves no thread behind", async () => {
  const { runtime } = await tinyRuntime();
  const threads = () => (process.report.getReport() as { workers: unknown[] }).workers.length;
  const before = threads();
  {
    await using sandbox = await runtime.sandbox(runtime.profiles, 0);
    await sandbox.responses.create({ input: "JSON, please.", text: { format: { type: "json_object" } } });
    expect(threads()).toBe(before + 1);
  }
  await expect.poll(threads, { timeout: 10_000 }).toBe(before);
});
