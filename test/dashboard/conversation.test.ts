import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import spawn from "nano-spawn";
import type { Page } from "playwright-core";
import sharp from "sharp";
import { expect, test, vi } from "vitest";
import { HOUR_MS } from "../../src/clock.js";
import { tinyServer } from "../support/server.js";
import { button, card, expectAccessible, expectText, sendDraft, useBrowser } from "./browser.js";

const open = useBrowser();

const message = (page: Page, number: number) => page.getByRole("group", { name: `Message ${number}`, exact: true });
const text = (page: Page, number: number) => page.getByLabel(`Text of message ${number}`, { exact: true });
const texts = (page: Page) => page.locator(".message textarea").evaluateAll((all) => all.map((each) => each["value"]));
const readIn = ({ response }) => response.usage.input_tokens_details.cached_tokens;

test.each(["gpt-6", "claude-sonnet-5-5"])("on %s each turn reads the last, and its code does too", async (profile) => {
  const page = await open((await tinyServer()).url, { viewport: { width: 1366, height: 768 } });
  await page.getByLabel("Profile").selectOption(profile);
  await page.getByLabel("Answer tokens").fill("40");
  let last = await sendDraft(page);
  expect(last.request.max_output_tokens).toBe(40);
  for (const question of ["Two?", "Three?", "Four?"]) {
    await button(page, "Keep it and reply").click();
    await page.keyboard.type(question);
    const next = await sendDraft(page);
    expect(next.request.input.slice(-2).map(({ content }) => content[0].text)).toEqual([
      last.response.output_text,
      question,
    ]);
    expect(readIn(next)).toBe(last.response.warmkv.explanation.blocks.at(-2).end);
    last = next;
  }
  for (const place of [button(page, "Send"), page.locator(".prompt-bar")]) {
    const { y, height } = (await place.boundingBox())!;
    expect([y > 0, y + height < 768]).toEqual([true, true]);
  }

  await page.getByText("This request as code").click();
  await expectText(page.getByLabel("The code"), profile === "gpt-6" ? "/v1/responses" : "/v1/messages");
  const code = (await page.getByLabel("The code").textContent())!;
  const { stdout } = await spawn("bash", { stdin: { string: code }, env: { no_proxy: "127.0.0.1" } });
  expect(JSON.parse(stdout).warmkv.reused_tokens).toBe(last.response.warmkv.explanation.blocks.at(-2).end);
  await expectAccessible(page);
});

test("a reload, a double click and a mistake lose nothing", async () => {
  const page = await open((await tinyServer()).url);
  await text(page, 2).fill("Mine");
  await button(page, "Add a message").click();
  await text(page, 3).fill("Also mine");
  const { request } = await sendDraft(page);
  const typed = await texts(page);

  await page.reload();
  await card(page, "Bill").waitFor();
  expect(await page.locator(".stale").count()).toBe(0);
  expect((await sendDraft(page)).request).toEqual(request);

  await button(message(page, 2), "Remove").dblclick();
  expect(await texts(page)).toEqual([typed[0], "Also mine"]);
  await expectText(page.locator(".stale"), "an earlier request");
  await page.getByText("This request as code").click();
  await expectText(page.getByLabel("The code"), "Also mine");
  expect(await page.getByLabel("The code").textContent()).not.toContain('"Mine"');

  // The cursor was in a second part, which the message that takes this one's place does not have.
  await text(page, 1).evaluate((field: HTMLTextAreaElement) => (field.focus(), field.setSelectionRange(9, 9)));
  await button(message(page, 1), "▼ Place marker").click();
  await page.getByLabel("Text of message 1, part 2").focus();
  await button(message(page, 1), "Remove").click();
  await button(message(page, 1), "▼ Place marker").click();
  await button(page, "Start over").click();
  for (let step = 0; step < 5; step++) await button(page, "Undo").click();
  expect(await texts(page)).toEqual(typed);
  expect(await page.locator(".stale").count()).toBe(0);
  await button(page, "Redo").click();
  expect(await texts(page)).toEqual([typed[0], "Also mine"]);
});

test("the uncached run holds nothing up, and either run can be cancelled or fail by itself", async () => {
  const page = await open((await tinyServer()).url);
  const status = page.locator(".send [role=status]");
  await page.route("**/uncached", () => {});
  await button(page, "Send").click();
  await expectText(status, "Timing it");
  await button(page, "Send").click();
  await expectText(card(page, "Time to first token"), "tokens restored");
  await button(page, "Cancel").click();
  await expectText(status, "tokens read");

  await page.route("**/uncached", (route) => route.abort());
  await button(page, "Send").click();
  await expectText(card(page, "Time to first token"), "The request succeeded");
  expect(await page.locator("[role=alert], .stale").count()).toBe(0);

  await page.route("**/send", () => {});
  await button(page, "Send").click();
  await button(page, "Cancel").click();
  await expectText(status, "Cancelled");
  await expectText(page.locator(".stale"), "did not finish");
});

test("the settings shown are those sent, and the minimum shown is the length that caches", async () => {
  const page = await open((await tinyServer()).url);
  await page.getByLabel("Mode").selectOption("explicit");
  await page.getByLabel("Lifetime", { exact: false }).first().selectOption("12h");
  await page.getByLabel("Profile").selectOption("gpt-5.5");
  await expectText(card(page, "Request"), "Caches from 2,048 tokens");
  const shown = () => page.locator(".settings option:checked").allTextContents();
  expect(await shown()).toEqual(["gpt-5.5", "intervals", "24h", "medium"]);

  await page.getByLabel("Profile").selectOption("gpt-4.1");
  await page.getByLabel("Effort").selectOption("high");
  const { request, response } = await sendDraft(page);
  expect(request).toMatchObject({ prompt_cache_retention: "24h" });
  const { position } = response.warmkv.explanation.boundaries.find(({ written }) => written);
  expect(position).toBeGreaterThan(1024);
  await expectText(card(page, "Request"), `Caches from ${position.toLocaleString("en-US")} tokens`);

  await page.getByLabel("Profile").selectOption("gpt-6");
  expect(await shown()).toEqual(["gpt-6", "explicit", "12h", "high"]);
});

test("each fix is said in the editor's words, and applying it gives a hit", async () => {
  const { url, clock } = await tinyServer();
  const page = await open(url);
  const advice = page.locator(".advice");
  const edit = async (number: number, change: (text: string) => string) =>
    text(page, number).fill(change(await text(page, number).inputValue()));
  const newQuestion = () => text(page, 2).fill(`Why ${Math.random()}?`);
  const cases = [
    { before: () => button(page, "Unmark").click(), between: newQuestion, says: "Put a marker on message 1" },
    { between: () => page.getByLabel("Effort").selectOption("low"), says: "Keep the effort unchanged" },
    {
      between: () => edit(1, (rules) => `Monday\n${rules}`),
      again: () => text(page, 3).fill(`Day ${Math.random()}`),
      says: "Keep message 1 the same",
    },
    { before: () => page.getByLabel("Profile").selectOption("gpt-5.5"), says: "Pad message 1 with 940 more tokens" },
    {
      before: () => page.getByLabel("Profile").selectOption("claude-sonnet-5-5"),
      between: () => clock.advance(HOUR_MS / 2),
      says: "Set the lifetime, and that of every marker, to 1 hour. The entry that was just written keeps its own",
    },
  ];
  for (const { before, between, again = between, says } of cases) {
    await button(page, "Start over").click();
    await page.getByLabel("Answer tokens").fill("1");
    await before?.();
    await sendDraft(page);
    await between?.();
    expect(readIn(await sendDraft(page))).toBe(0);
    await expectText(advice, says);
    expect(await card(page, "Prompt").textContent()).not.toMatch(/input\[|prompt_cache|cache_control/);
    await button(advice, "Apply this fix").click();
    // Any fix but a setting that is put back needs one request to write the entry.
    if (!says.endsWith("unchanged")) {
      await again?.();
      await sendDraft(page);
      await again?.();
    }
    expect(readIn(await sendDraft(page))).toBeGreaterThan(1024);
  }
});

test("a longer lifetime says why its hit is billed as a write", async () => {
  const page = await open((await tinyServer()).url);
  await sendDraft(page);
  await page.getByLabel("Lifetime").first().selectOption("12h");
  expect(readIn(await sendDraft(page))).toBe(0);
  await expectText(page.locator(".advice"), "billed as a new write");
  await expectText(page.locator(".lookups"), "but of a shorter lifetime");
});

test("a marked image is read by the next question, also after a reload", async () => {
  const page = await open((await tinyServer({ model: "synthetic:tiny-vision" })).url);
  const file = page.locator("input[type=file]");
  await file.setInputFiles({ name: "notes.png", mimeType: "image/png", buffer: Buffer.from("text") });
  await expectText(page.getByRole("alert"), "notes.png is not an image");
  const buffer = await sharp({ create: { width: 4000, height: 300, channels: 3, background: "teal" } })
    .png()
    .toBuffer();
  await file.setInputFiles({ name: "wide.png", mimeType: "image/png", buffer });
  await button(page, "▼ Mark image").click();
  await page.getByLabel("Answer tokens").fill("1");
  const { blocks } = (await sendDraft(page)).response.warmkv.explanation;

  await page.reload();
  await page.getByLabel("Text of message 2, part 2").fill("What colour is it?");
  const { response } = await sendDraft(page);
  expect(response.warmkv.reused_tokens).toBe(blocks.find(({ path }) => path === "input[1].content[0]").end);
  await expectText(page.locator(".lookups"), "in part 1 of message 2: a live entry");
  await expectAccessible(page);
});

test("a request waits for the timing that it cancelled, and that wait is not in its time", async () => {
  const { url, runtime } = await tinyServer();
  let endedAt = Infinity;
  // A sandbox whose chunk goes on for a while after it is cancelled.
  const create = (_: unknown, { signal }) =>
    once(signal, "abort")
      .then(() => sleep(500))
      .then(() => ({ warmkv: (endedAt = performance.now()) }));
  const sandbox = vi.spyOn(runtime, "sandbox");
  sandbox.mockResolvedValueOnce({ responses: { create }, [Symbol.asyncDispose]: async () => {} } as never);
  const prepare = vi.spyOn(runtime.generator, "prepare");

  const page = await open(url);
  await button(page, "Send").click();
  await expect.poll(() => sandbox.mock.calls.length, { timeout: 30_000 }).toBe(1);
  await sendDraft(page);
  const [, , receivedAt] = prepare.mock.lastCall!;
  expect(receivedAt).toBeGreaterThanOrEqual(endedAt);
});
