import { expect, test } from "vitest";
import { advise, simulate } from "../../../src/index.js";
import { asking, imagePart, pattern, picture } from "../../support/images.js";
import { tinyRuntime } from "../../support/runtime.js";

const imageOf = async (seed: number, width = 100) =>
  imagePart(await picture(width, 50, pattern(width, 50, seed)).toBuffer());

test.each(["gpt-5.6", "gpt-4.1"])("a served log with images is predicted to the token under %s", async (model) => {
  const { runtime, clock } = await tinyRuntime({ model: "synthetic:tiny-vision" });
  const [wide, square] = [await imageOf(1), await imageOf(2, 50)];
  const conversation = [asking(wide, "What is this?"), asking("And this?", square), asking("Which is larger?")];
  const log = [];
  for (const input of [...conversation.map((_, at) => conversation.slice(0, at + 1)), [asking(square, wide)]]) {
    const request = { model, input, max_output_tokens: 1 };
    log.push({ timestamp: clock.now(), request, response: await runtime.responses.create(request) });
  }
  const { reconciliation, warnings, cached_tokens } = await simulate(log);
  expect(reconciliation!.predicted).toEqual(reconciliation!.logged);
  expect(cached_tokens).toBeGreaterThan(1024);
  expect(warnings).toEqual([]);
});

/** Questions on one image of about 2,000 tokens, with no breakpoint after it. */
async function questions(hasUsage: boolean) {
  const image = await imageOf(1);
  return Array.from({ length: 10 }, (_, at) => ({
    timestamp: 1.8e9 + at,
    model: "gpt-5.6",
    input: [asking(image, `What is at point ${at}?`)],
    usage: hasUsage ? { input_tokens: 2020, output_tokens: 5 } : undefined,
  }));
}

test("advice saves an image's tokens, and its changed log keeps them", async () => {
  const { before, after, changed_log } = await advise(await questions(true));
  expect(before).toMatchObject({ input_tokens: 20_200, cached_tokens: 0 });
  expect(after.cached_tokens).toBeGreaterThan(9 * 1990);
  const { input_tokens, input_cost } = after;
  expect(await simulate(changed_log)).toMatchObject({ input_tokens, input_cost, warnings: [] });
});

test("an image that no usage measures is warned of", async () => {
  expect((await advise(await questions(false))).warnings.join()).toContain("counts as a few tokens");
});
