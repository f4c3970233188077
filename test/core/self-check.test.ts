// The check itself, on a CPU that takes a GPU's steps. The mock card's tests run it under the CUDA provider.
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { DeviceError, GPU_FEATURES, type Device } from "../../src/core/device/device.js";
import { openDevice } from "../../src/core/device/open-device.js";
import { GPU_BUCKETS } from "../../src/core/engine/buckets.js";
import { ModelRunner, type Step } from "../../src/core/engine/model-runner.js";
import { dropFailingFeatures } from "../../src/core/startup/gpu-fallback.js";
import { checkCipher, logitsOnEachPath, Reference } from "../../src/core/startup/self-check.js";
import { ImageProcessor } from "../../src/models/image-processor.js";
import { loadModel } from "../../src/models/load.js";
import { openEngine } from "../support/engine.js";

const model = await loadModel("synthetic:tiny");
const reference = new Reference(model, 1);

const text = { model, reference };

async function check(spoil: (device: Device) => unknown = () => {}, context = 2560, { model, reference } = text) {
  const options = { context, arenaTokens: 4 * context, buckets: GPU_BUCKETS };
  const { device, engine } = await openEngine(model, { precision: "fp32" }, options);
  onTestFinished(() => device.close());
  const restore = spoil(device);
  const results = await logitsOnEachPath(device, engine, model).finally(restore as undefined);
  return reference.compare(results, "bf16");
}

/** Has the steps that `when` picks compute from the wrong tokens. */
const wrongWhen = (when: (step: Step) => boolean) => () => {
  const { run } = ModelRunner.prototype;
  const spy = vi.spyOn(ModelRunner.prototype, "run").mockImplementation(function (this: ModelRunner, step) {
    const rows = step.rows.map((row) => ({ ...row, tokens: row.tokens.map((token) => token ^ 1) }));
    return run.call(this, when(step) ? { ...step, rows } : step);
  });
  return () => spy.mockRestore();
};

describe("the logits", () => {
  test.for([2560, 100, 8])("of a device that computes right pass, in a context of %i", async (context) => {
    expect(await check(undefined, context)).toBeLessThan(1e-3);
  });

  test.for([
    ["a chunk of 2048", wrongWhen(({ chunkSize }) => chunkSize === 2048)],
    ["a chunk of 512", wrongWhen(({ chunkSize, rows }) => chunkSize === 512 && rows[0].past > 0)],
    ["a chunk of 128", wrongWhen(({ chunkSize }) => chunkSize === 128)],
    ["one token", wrongWhen(({ chunkSize }) => chunkSize === 1)],
    ["a batch", wrongWhen(({ rows }) => rows.length > 1)],
    ["every token's logits", wrongWhen(({ allLogits }) => !!allLogits)],
    ["a hit", (device) => void vi.spyOn(device, "open").mockResolvedValue(1)],
  ] as const)("that are wrong on %s alone fail, and the path is named", async ([path, spoil]) => {
    await expect(check(spoil)).rejects.toThrow(new RegExp(`^On ${path}.* differ from the CPU's`));
  });
});

describe("a vision model", async () => {
  const model = await loadModel("synthetic:tiny-vision");
  const vision = { model, reference: new Reference(model, 1) };

  test.for([200, 8])("that computes right passes, in a context of %i", async (context) => {
    expect(await check(undefined, context, vision)).toBeLessThan(1e-3);
  });

  test("fails if its encoder is wrong", async () => {
    function spoil() {
      const spy = vi.spyOn(ImageProcessor.prototype, "normalizedLevels").mockReturnValue(new Float32Array(768));
      return () => spy.mockRestore();
    }
    await expect(check(spoil, 200, vision)).rejects.toThrow(/^On the vision encoder, the embeddings differ/);
  });

  test("fails if the embeddings do not reach the decoder", async () => {
    function spoil() {
      const { run } = ModelRunner.prototype;
      const spy = vi.spyOn(ModelRunner.prototype, "run").mockImplementation(function (this: ModelRunner, step) {
        return run.call(this, { ...step, rows: step.rows.map((row) => ({ ...row, embedded: [] })) });
      });
      return () => spy.mockRestore();
    }
    await expect(check(spoil, 200, vision)).rejects.toThrow(/^On an image, the logits differ/);
  });
});

test.for([
  [undefined, "passed"],
  ["seal", "wrong ciphertext"],
  ["wipe", "left plaintext"],
  ["open", "wrong plaintext"],
] as const)("a cipher whose %s does nothing: %s", async ([method, message]) => {
  const { device } = await openDevice({ device: "cpu", backend: "auto", threads: 1 });
  onTestFinished(() => device.close());
  if (method) vi.spyOn(device, method).mockResolvedValue(1);
  const outcome = await checkCipher(device).then(
    () => "passed",
    (error) => error.message,
  );
  expect(outcome).toContain(message);
});

describe("falling back", () => {
  const subsets = GPU_FEATURES.reduce((all, each) => all.flatMap((some) => [some, [...some, each]]), [[]]);

  test.for(subsets.map((faulty) => ({ faulty })))("drops exactly $faulty", async ({ faulty }) => {
    const { features, dropped } = await dropFailingFeatures([...GPU_FEATURES], async (tried) => {
      const culprit = tried.find((feature) => faulty.includes(feature));
      if (culprit) throw new DeviceError(`${culprit} is wrong.`);
      return 0;
    });
    expect(dropped).toEqual(faulty.map((feature) => ({ feature, reason: `${feature} is wrong.` })));
    expect(features.toSorted()).toEqual(GPU_FEATURES.filter((each) => !faulty.includes(each)).toSorted());
  });

  test("ends in an error if nothing helps, and at once if the fault is not the device's", async () => {
    const always = (error: Error) => vi.fn<() => Promise<never>>().mockRejectedValue(error);
    await expect(dropFailingFeatures([...GPU_FEATURES], always(new DeviceError("Zeros.")))).rejects.toThrow(
      /^Zeros.*did not help/,
    );
    const refusal = always(new Error("too long"));
    await expect(dropFailingFeatures([...GPU_FEATURES], refusal)).rejects.toThrow("too long");
    expect(refusal).toHaveBeenCalledTimes(1);
  });
});
