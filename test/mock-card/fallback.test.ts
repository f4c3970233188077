// A card that computes wrong, fails or crashes: at start-up, and later.
import { beforeEach, expect, test } from "vitest";
import type { RuntimeOptions } from "../../src/index.js";
import { EXPLICIT, markedPrefix, request, user } from "../support/prompts.js";
import { tinyRuntime } from "../support/runtime.js";
import type { Faults } from "./mock-card.js";
import { eventsOf, installCard } from "./support.js";
import { zeroModel } from "./zero-model.js";

const card = await installCard("h100");
const model = await zeroModel();
beforeEach(() => card.forgetPasses());

async function startWith(faults: Faults, options: RuntimeOptions = {}) {
  card.setFaults(faults);
  const config = { cache: { working_bytes: 3e6 } };
  return (await tinyRuntime({ model, device: "auto", context: 2560, config, ...options })).runtime;
}

const KERNELS = { cudnn_attention: ["cudnnAttention"], fused_kernels: ["append", "swiglu"], cuda_graphs: ["graph"] };

test.for<[Faults, string[], RegExp]>([
  [{ cudnnPlan: "fail" }, ["cudnn_attention"], /^(?=.*cuDNN).{1,600}$/s],
  [{ cudnnAttention: "wrong" }, ["cudnn_attention"], /chunk of 2048.*differ from the CPU's/],
  [{ append: "fail" }, ["fused_kernels"], /LAUNCH_FAILED/],
  [{ graph: "fail" }, ["cuda_graphs"], /LAUNCH_FAILED/],
  [{ swiglu: "nan" }, ["fused_kernels"], /not finite/],
  [{ graph: "wrong" }, ["cuda_graphs"], /differ from the CPU's/],
  [{ cudnnAttention: "crash", cudaStreamBeginCapture: "crash" }, ["cudnn_attention", "cuda_graphs"], /crashed/],
])("with %o, it drops %o and nothing else", async ([faults, features, reason]) => {
  const runtime = await startWith(faults);
  const dropped = features.map((feature) => ({ feature, reason: expect.stringMatching(reason) }));
  expect(runtime.device).toMatchObject({ kind: "cuda", dropped });
  card.takeTrace();

  const body = request([markedPrefix(), user("Why?")], { ...EXPLICIT, max_output_tokens: 2 });
  await runtime.responses.create(body);
  expect((await runtime.responses.create(body)).warmkv).toMatchObject({ tier: "gpu", reused_tokens: 2000 });
  const launched = eventsOf("wait", card.takeTrace()).flatMap(({ kernels }) => Object.keys(kernels!));
  for (const [feature, kernels] of Object.entries(KERNELS)) {
    expect(kernels.filter((each) => launched.includes(each))).toEqual(features.includes(feature) ? [] : kernels);
  }
});

test("a later start remembers what was dropped", async () => {
  const { device } = await startWith({ cudnnPlan: "fail" });
  card.takeTrace();
  expect((await startWith({ cudnnPlan: "fail" })).device).toEqual(device);
  expect(card.takeTrace().filter(({ pid }) => pid !== process.pid)).toEqual([]);
});

test("a remembered pass that no longer holds is checked again", async () => {
  await startWith({});
  expect((await startWith({ cudnnPlan: "fail" })).device.dropped).toMatchObject([{ feature: "cudnn_attention" }]);
});

test.for<[Faults, RegExp]>([
  [{ sealExtents: "skip" }, /cipher gave the wrong ciphertext/],
  [{ wipeRows: "skip" }, /cipher left plaintext/],
  [{ cuInit: "fail" }, /cuInit/],
  [{ gemm: "wrong" }, /differ from the CPU's.*did not help/],
])("with %o, it falls back to the CPU", async ([faults, reason]) => {
  const { device } = await startWith(faults);
  expect(device).toMatchObject({ kind: "cpu", reason: expect.stringMatching(reason) });
});
