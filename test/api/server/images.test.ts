import Anthropic from "@anthropic-ai/sdk";
import sharp from "sharp";
import { describe, expect, test, vi } from "vitest";
import { decodeTiles, inspectImages, MAX_IMAGE_BYTES, MAX_IMAGES, MAX_SIDE } from "../../../src/api/render/images.js";
import { imagesIn, type ResolvedItem } from "../../../src/api/request/items.js";
import { parseRequest } from "../../../src/api/request/request.js";
import { MAX_BODY_BYTES } from "../../../src/api/server/transport.js";
import { routeOf } from "../../../src/backends/cluster/route.js";
import type { Runtime } from "../../../src/index.js";
import { VISION_MODEL } from "../../../src/models/catalogue.js";
import { loadModel } from "../../../src/models/load.js";
import { cold, expectAsCold, withLogits } from "../../support/hits.js";
import { asking, imagePart, MARKER, pattern, picture, TINY_VISION } from "../../support/images.js";
import { EXPLICIT, request, toolCall } from "../../support/prompts.js";
import { tinyRuntime } from "../../support/runtime.js";
import { MODEL, send, tinyServer } from "../../support/server.js";

const CLAUDE = "claude-sonnet-4-5";
const png = await picture().toBuffer();
const base64 = png.toString("base64");
const about = (file: Buffer, question = "Why?", more: object = {}) =>
  request([asking(imagePart(file, { ...MARKER, ...more }), question)], EXPLICIT);

/** Gives the number of tiles that were decoded, and so encoded, since it was last asked. */
function countTiles({ core }: Runtime) {
  const begin = vi.spyOn(core.engine.vision!, "begin");
  return () => begin.mock.calls.splice(0).flat(2).length;
}

describe("the cache", () => {
  test.each(["fp32", "auto"] as const)(
    "in %s a hit gives the uncached logits, and decodes no tile",
    async (precision) => {
      const { runtime } = await tinyRuntime({ ...TINY_VISION, precision });
      const tiles = countTiles(runtime);
      const written = (await runtime.responses.create(about(png))).usage.input_tokens_details.cache_write_tokens;
      expect(tiles()).toBe(2 * 4 + 1);
      expect(written).toBeGreaterThan(9 * 64);

      const hit = await runtime.responses.create(about(png, "How?"));
      expect([hit.warmkv.reused_tokens, hit.usage.input_tokens_details.cached_tokens]).toEqual([written, written]);
      expect(tiles()).toBe(0);
      await expectAsCold(runtime, { ...about(png, "Who?"), max_output_tokens: 4 });
    },
  );

  test("one pixel or another detail misses, and typed text never stands for an image", async () => {
    const { runtime } = await tinyRuntime(TINY_VISION);
    const first = await withLogits(runtime, about(png));
    const changed = await picture(100, 50, pattern(100, 50).with(7000, 255)).toBuffer();
    const other = await withLogits(runtime, about(changed));
    expect(other.usage.input_tokens).toBe(first.usage.input_tokens);
    expect(other.warmkv.reused_tokens).toBe(0);
    expect(other.logits).not.toEqual(first.logits);
    for (const detail of ["low", "high"]) {
      expect((await runtime.responses.create(about(png, "Why?", { detail }))).warmkv.reused_tokens).toBe(0);
    }
    const empty = request([asking({ type: "input_text", text: "", ...MARKER }, "Why?")], EXPLICIT);
    expect((await runtime.responses.create(empty)).warmkv.reused_tokens).toBe(0);
  });

  test("a prefix that ends inside an image is reused, and only the rest of its tiles are encoded", async () => {
    const { runtime } = await tinyRuntime({ model: TINY_VISION.model });
    const square = await picture(80, 80).toBuffer();
    const ask = (question: string) => request([asking(imagePart(square), question)], { model: "gpt-4o" });
    await runtime.responses.create(ask("Why?"));
    const tiles = countTiles(runtime);
    const { warmkv } = await runtime.responses.create(ask("How?"));
    expect(warmkv.reused_tokens).toBeGreaterThan(1024);
    expect(tiles()).toBeOneOf([1, 2]);
    await expectAsCold(runtime, ask("Who?"));
  });

  test("a changed image is explained as a change at its path, even if the text after it has grown", async () => {
    const { runtime } = await tinyRuntime(TINY_VISION);
    const { id } = await runtime.responses.create(about(png));
    const changed = await picture(100, 50, pattern(100, 50, 1)).toBuffer();
    const options = { prompt_cache_options: { mode: "explicit" as const, comparison_response_id: id } };
    const { warmkv } = await runtime.responses.create({ ...about(changed, "Why? And how?"), ...options });
    expect(warmkv.explanation!.miss).toMatchObject({ cause: "input_changed", path: "input[0].content[0]" });
  });

  test("simultaneous images do not mix, and a short request passes a long image", async () => {
    const { runtime } = await tinyRuntime(TINY_VISION);
    const files = await Promise.all([1, 2, 3].map((seed) => picture(60, 60, pattern(60, 60, seed)).toBuffer()));
    const tiles = countTiles(runtime);
    const together = Promise.all(files.map((file) => withLogits(runtime, about(file))));
    await expect.poll(tiles, { interval: 1 }).toBeGreaterThan(0);
    const text = runtime.responses.create(request([asking("Why?")]));
    expect(await Promise.race([text.then(() => "text"), together.then(() => "images")])).toBe("text");
    for (const [index, { logits }] of (await together).entries()) {
      expect(logits).toEqual((await cold(runtime, about(files[index]))).logits);
    }
  });

  test("a request that is cancelled in the encoder leaves nothing behind", async () => {
    const { runtime } = await tinyRuntime(TINY_VISION);
    const [tiles, cancel] = [countTiles(runtime), new AbortController()];
    const running = runtime.responses.create(request([asking(...Array(40).fill(imagePart(png)))]), {
      signal: cancel.signal,
    });
    await expect.poll(tiles, { interval: 1, timeout: 20_000 }).toBeGreaterThan(0);
    cancel.abort(new Error("left"));
    await expect(running).rejects.toThrow("left");
    expect((await runtime.stats()).cache.extents).toBe(0);
  });

  test("a cluster routes by the image, whatever is asked about it", async () => {
    const routeFor = (file: Buffer, question: string) =>
      routeOf(parseRequest(about(file, question)) as never, { id: "a", region: "eu" }).prefix;
    expect(routeFor(png, "Why?")).toBe(routeFor(png, "How?"));
    expect(routeFor(png, "Why?")).not.toBe(routeFor(await picture(50, 50).toBuffer(), "Why?"));
  });
});

describe("the three APIs", () => {
  const { image_url } = imagePart(png);
  const block = { type: "image", source: { type: "base64", media_type: "image/png", data: base64 } } as const;

  test("Chat reads what Responses wrote, in a message and in a tool result", async () => {
    const { client } = await tinyServer(TINY_VISION);
    const result = { type: "function_call_output", call_id: "c", output: [imagePart(png, MARKER)] };
    const input = [asking(imagePart(png, { detail: "low" })), toolCall("c"), result];
    const { usage } = await client.responses.create(request(input as never) as never);
    const { usage: chat } = await client.chat.completions.create({
      model: MODEL,
      max_completion_tokens: 1,
      messages: [
        { role: "user", content: [{ type: "image_url", image_url: { url: image_url, detail: "low" } }] },
        {
          role: "assistant",
          tool_calls: [{ id: "c", type: "function", function: { name: "search", arguments: "{}" } }],
        },
        { role: "tool", tool_call_id: "c", content: [{ type: "image_url", image_url: { url: image_url } } as never] },
      ],
    });
    expect(chat!.prompt_tokens).toBe(usage!.input_tokens);
    expect(chat!.prompt_tokens_details!.cached_tokens).toBeGreaterThan(10 * 64);
  });

  test("Messages takes an image in a message and in a tool result, and counts it", async () => {
    const { url } = await tinyServer(TINY_VISION);
    const client = new Anthropic({ baseURL: url, apiKey: "any", maxRetries: 0 });
    const marked = { ...block, cache_control: { type: "ephemeral" as const } };
    const prompt = {
      model: CLAUDE,
      messages: [
        { role: "user", content: [block] },
        { role: "assistant", content: [{ type: "tool_use", id: "c", name: "look", input: {} }] },
        { role: "user", content: [{ type: "tool_result", tool_use_id: "c", is_error: true, content: [marked] }] },
      ] as Anthropic.MessageParam[],
    };
    const { usage: first } = await client.messages.create({ ...prompt, max_tokens: 1 });
    const { usage } = await client.messages.create({ ...prompt, max_tokens: 1 });
    expect(first.cache_creation_input_tokens).toBeGreaterThan(18 * 64);
    expect(usage.cache_read_input_tokens).toBe(first.cache_creation_input_tokens);
    const counted = await client.messages.countTokens(prompt);
    expect(counted.input_tokens).toBe(usage.input_tokens + usage.cache_read_input_tokens!);
  });

  /** Each API's request about one image, with the path of that image. */
  const inEach = (link: string, source: object) =>
    [
      ["responses", { input: [asking("A", { type: "input_image", image_url: link })] }, "input[0].content[1]"],
      [
        "chat/completions",
        { messages: [asking({ type: "image_url", image_url: { url: link } })] },
        "messages[0].content[0]",
      ],
      [
        "messages",
        { model: CLAUDE, max_tokens: 1, messages: [asking({ type: "image", source })] },
        "messages[0].content[0]",
      ],
    ] as const;

  test("a link is refused, not fetched", async () => {
    const { url, log } = await tinyServer(TINY_VISION);
    const link = `${url}/cat.png`;
    for (const [route, body, path] of inEach(link, { type: "url", url: link })) {
      const { status, json } = await send(`${url}/v1/${route}`, { body: { model: MODEL, ...body } });
      expect([status, json.error.message]).toEqual([400, expect.stringContaining(`'${path}'. warmkv fetches no link`)]);
    }
    expect(log.join()).not.toContain("cat.png");
  });

  test("a text model names one that takes images", async () => {
    const { url } = await tinyServer();
    for (const [route, body] of inEach(image_url, block.source)) {
      const { status, json } = await send(`${url}/v1/${route}`, { body: { model: MODEL, ...body } });
      expect([status, json.error.message]).toEqual([400, expect.stringContaining(VISION_MODEL)]);
    }
  });

  test("an image may be larger than the limit on text", async () => {
    const { url } = await tinyServer(TINY_VISION);
    const data = Buffer.concat([png, Buffer.alloc(MAX_BODY_BYTES)]).toString("base64");
    for (const [route, body] of inEach(`data:image/png;base64,${data}`, { ...block.source, data })) {
      const limit = route === "responses" ? { max_output_tokens: 1 } : { max_tokens: 1 };
      expect((await send(`${url}/v1/${route}`, { body: { model: MODEL, ...body, ...limit } })).status).toBe(200);
    }
  });
});

describe("what is stored", () => {
  test("a stored response keeps the file, and is continued whether or not its image is cached", async () => {
    const { runtime, clock } = await tinyRuntime(TINY_VISION);
    const first = await runtime.responses.create(request([asking(imagePart(png), "Why?")]));
    const { data } = await runtime.responses.inputItems(first.id);
    expect(data).toMatchObject([
      { content: [{ type: "input_image", image_url: imagePart(png).image_url }, { text: "Why?" }] },
    ]);

    const next = request([asking("And?")], { previous_response_id: first.id });
    const continued = await withLogits(runtime, next);
    expect(continued.warmkv.reused_tokens).toBeGreaterThan(9 * 64);
    const whole = request([asking(imagePart(png), "Why?"), ...(first.output as never[]), asking("And?")]);
    expect(continued.logits).toEqual((await withLogits(runtime, whole)).logits);

    await clock.advance(31 * 60_000);
    expect(await withLogits(runtime, next)).toMatchObject({ warmkv: { reused_tokens: 0 }, logits: continued.logits });
  });

  test("a compaction has no file, and is continued for as long as its image is cached", async () => {
    const { runtime, clock } = await tinyRuntime(TINY_VISION);
    const file = Buffer.concat([png, Buffer.alloc(100_000)]);
    const opening = { ...asking(imagePart(file, MARKER)), role: "developer" as const };
    const { output } = await runtime.responses.compact({ model: MODEL, input: [opening, asking("Why?")] });
    expect(JSON.stringify(output).length).toBeLessThan(10_000);
    const next = request([...(output as never[]), asking("And?")]);
    expect((await runtime.responses.create(next)).warmkv.reused_tokens).toBeGreaterThan(9 * 64);

    await clock.advance(31 * 60_000);
    await expect(runtime.responses.create(next)).rejects.toMatchObject({ code: "previous_response_not_found" });
  });

  test("the device's buffer for embeddings is wiped", async () => {
    const { runtime } = await tinyRuntime(TINY_VISION);
    await runtime.responses.create(about(png));
    const { engine, device } = runtime.core;
    const step = { chunkSize: 1, rows: [{}] } as never;
    const { memory } = engine.buffers.inputs(step).find(({ name }) => name === "embeddings")!;
    const data = new Uint8Array(memory.bytes).fill(1);
    await device.read({ memory, offset: 0, data });
    expect(data.some(Boolean)).toBe(false);
  });
});

describe("files", async () => {
  const processor = (await loadModel(TINY_VISION.model)).imageProcessor!;
  async function pixelsOf(part: object) {
    const images = imagesIn(parseRequest({ input: [asking(part)] }).input as ResolvedItem[]);
    await inspectImages(images, "");
    const tiles = await decodeTiles([{ ...images[0], end: 1e4 }], 0, { processor, owner: "" });
    return Buffer.concat(tiles.map(({ pixels }) => pixels));
  }
  const clean = await pixelsOf(imagePart(png));
  async function expectLike(file: Promise<Buffer>, expected: Buffer, levels: number) {
    const pixels = await pixelsOf(imagePart(await file));
    expect(pixels.length).toBe(expected.length);
    expect(
      pixels.reduce((sum, level, i) => sum + Math.abs(level - expected[i]), 0) / pixels.length,
    ).toBeLessThanOrEqual(levels);
  }

  test.each([
    ["a JPEG", () => picture().jpeg({ quality: 100, chromaSubsampling: "4:4:4" }), 2],
    ["a CMYK JPEG", () => picture().toColourspace("cmyk").jpeg({ quality: 100 }), 40],
    ["a WebP", () => picture().webp({ lossless: true }), 0],
    ["a GIF", () => picture().gif(), 8],
    ["a PNG of 16 bits", () => picture().toColourspace("rgb16"), 1],
    ["a PNG with opaque alpha", () => picture().ensureAlpha(), 0],
    ["a PNG that EXIF turns upright", () => picture().rotate(-90).withMetadata({ orientation: 6 }), 1],
  ])("%s gives the same tiles", (_, make, levels) => expectLike(make().toBuffer(), clean, levels));

  test("grey has three channels, and what is transparent is white", async () => {
    const grey = () => picture(100, 50, new Uint8Array(15_000).fill(90)).toColourspace("b-w");
    await expectLike(grey().toBuffer(), Buffer.alloc(clean.length, 90), 1);
    await expectLike(grey().ensureAlpha(0).toBuffer(), Buffer.alloc(clean.length, 255), 0);
    await expectLike(picture().ensureAlpha(0).toBuffer(), Buffer.alloc(clean.length, 255), 0);
  });

  test("wrapped or URL-safe base64, under any media type, is the same image", async () => {
    const { runtime } = await tinyRuntime(TINY_VISION);
    await runtime.responses.create(about(png));
    for (const data of [base64.replace(/.{76}/g, "$&\r\n"), png.toString("base64url")]) {
      const { warmkv } = await runtime.responses.create(
        about(png, "How?", { image_url: `data:image/jpeg;base64,${data}` }),
      );
      expect(warmkv.reused_tokens).toBeGreaterThan(0);
    }
  });

  const blank = (width: number, height: number) =>
    sharp({ create: { width, height, channels: 3, background: "black" } });
  /** A JPEG's header that declares a size which its data does not have. */
  async function claiming(side: number) {
    const file = await blank(8, 8).jpeg().toBuffer();
    const frame = file.indexOf(Buffer.of(0xff, 0xc0));
    for (const offset of [5, 7]) file.writeUInt16BE(side, frame + offset);
    return file;
  }

  test.each([
    [
      "an SVG",
      async () => Buffer.from('<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'),
      "invalid_image_format",
    ],
    ["an empty file", async () => Buffer.alloc(0), "invalid_image_format"],
    ["a cut header", async () => png.subarray(0, 20), "invalid_image"],
    ["a cut body", async () => png.subarray(0, png.length / 2), "invalid_image"],
    ["too many bytes", async () => Buffer.concat([png], MAX_IMAGE_BYTES + 1), "image_too_large"],
    ["too many pixels", () => claiming(30_000), "image_too_large"],
    [
      "too long a side",
      () =>
        blank(MAX_SIDE + 1, 1)
          .png()
          .toBuffer(),
      "image_too_large",
    ],
  ])("%s is refused, and nothing is billed", async (_, make, code) => {
    const { runtime } = await tinyRuntime(TINY_VISION);
    const billed = vi.fn<() => void>();
    runtime.events.on("billed", billed);
    const refusal = { status: 400, code, param: "input[0].content[0]" };
    await expect(runtime.responses.create(about(await make()))).rejects.toMatchObject(refusal);
    expect(billed).not.toHaveBeenCalled();
  });

  test("too many images, or more than the context holds, are refused before any is decoded", async () => {
    const { runtime } = await tinyRuntime({ ...TINY_VISION, context: 2000 });
    const tiles = countTiles(runtime);
    const many = (count: number) => runtime.responses.create(request([asking(...Array(count).fill(imagePart(png)))]));
    await expect(many(MAX_IMAGES + 1)).rejects.toMatchObject({ code: "too_many_images" });
    await expect(many(3)).rejects.toMatchObject({ code: "context_length_exceeded" });
    expect(tiles()).toBe(0);
  });
});
