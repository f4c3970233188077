import { expect, test } from "vitest";
import { tinyServer } from "../support/server.js";
import { button, card, cellsOf, expectDollars, expectText, numberIn, sendDraft, useBrowser } from "./browser.js";

const open = useBrowser();

test("the prompt bar, the lookup, the bill and the times are those of the response", async () => {
  const { url, runtime } = await tinyServer();
  const billed: string[] = [];
  runtime.events.on("billed", ({ id }) => billed.push(id));
  const page = await open(url);
  await expectText(page.locator(".empty"), "Send the request twice");
  await page.getByLabel("Marker for").selectOption("12 hours");

  for (const question of ["Why?", "And why not?"]) {
    await page.getByLabel("Text of message 2").fill(question);
    const { response, uncached } = await sendDraft(page);
    const { usage, warmkv } = response;
    const { cached_tokens: read, cache_write_tokens, cache_write_tokens_details: writes } = usage.input_tokens_details;
    const bill = [read, writes.ttl_12h_tokens, writes.ttl_30m_tokens, usage.input_tokens - read - cache_write_tokens];
    expect(bill).toEqual([...(question === "Why?" ? [0, 1108] : [1108, 0]), 8 + question.length, 13]);
    expect((await cellsOf(card(page, "Bill"))).map((row) => numberIn(row[1]))).toEqual(bill);
    expect((await page.locator(".legend b").allTextContents()).map(numberIn)).toEqual([0, ...bill]);
    expectDollars(await card(page, "Bill").locator(".headline").textContent(), warmkv.input_cost);
    expectDollars(await card(page, "Bill").locator(".note").first().textContent(), usage.input_tokens / 1e6);
    await expectText(card(page, "Bill"), "Plain input costs 1 unit for a million tokens. This profile has no listed");

    expect(uncached).toMatchObject({ reused_tokens: 0, computed_tokens: usage.input_tokens });
    for (const [phase, own, without] of await cellsOf(card(page, "Time to first token"))) {
      expect(Math.abs(numberIn(own) - warmkv.timings_ms[phase])).toBeLessThanOrEqual(0.5);
      expect(Math.abs(numberIn(without) - uncached.timings_ms[phase])).toBeLessThanOrEqual(0.5);
    }
    expect(await page.locator(".answer").textContent()).toBe(response.output_text.trim());
    expect(billed.at(-1)).toBe(response.id);
  }
  expect(billed).toHaveLength(2); // the uncached runs are on no bill
  expect(await page.locator(".lookups li").allTextContents()).toEqual([
    "✕Token 1,128 in message 2: no entry. Written for 30 minutes",
    "✓Token 1,108 in message 1: a live entry: the hit",
  ]);
  await expectText(page.locator(".run.write"), "<|im_start|>user↵And why not?");
});

test("markers, tools and settings reach the request, and each kind of token has a name and a pattern", async () => {
  const page = await open((await tinyServer()).url, { permissions: ["clipboard-read", "clipboard-write"] });
  const rules = page.getByRole("group", { name: "Message 1" });
  await rules.getByRole("textbox").focus();
  await rules.getByRole("textbox").evaluate((field: HTMLTextAreaElement) => field.setSelectionRange(1050, 1050));
  await button(rules, "▼ Place marker").click();
  await rules.getByLabel("Marker for").first().selectOption("12 hours");
  await page.getByLabel("Mode").selectOption("explicit");
  await page.getByLabel("Effort").selectOption("high");
  await page.getByText("Tools", { exact: true }).click();
  await button(page, "Use this example").click();

  const { request } = await sendDraft(page);
  expect(request).toMatchObject({ prompt_cache_options: { mode: "explicit" }, tools: [{ name: "find_book" }] });
  expect(request.input[0].content.map((block) => [block.text.length, block.prompt_cache_breakpoint])).toEqual([
    [1050, { mode: "explicit", ttl: "12h" }],
    [50, { mode: "explicit" }],
  ]);
  const names = new Set(await page.locator(".tag").allTextContents());
  expect([...names]).toEqual(["hidden", "12-hour write", "30-minute write", "plain"]);
  const patterns = await page
    .locator(".legend .swatch")
    .evaluateAll((all) => all.map((each) => getComputedStyle(each).backgroundImage));
  expect(new Set(patterns).size).toBe(5);

  await page.getByText("This request as code").click();
  await button(page, "Copy").click();
  await page.getByText("Copied.").waitFor();
  expect(await page.evaluate("navigator.clipboard.readText()")).toContain(JSON.stringify(request, null, 2));

  await button(rules, "Unmark").first().click();
  await page.getByLabel("Profile").selectOption("automatic");
  const interval = await sendDraft(page);
  expect(interval.request.input[0].content).toEqual([
    { type: "input_text", text: expect.stringMatching(/^[^]{1100}$/) },
  ]);
  expect(await page.locator(".lookups li").count()).toBeLessThan(6);
});

test("markup in a prompt or a cache key stays text, in every view", async () => {
  const markup = `<img src=x onerror="document.title='x'"><b id=planted>`;
  const page = await open((await tinyServer()).url);
  await page.getByLabel("Cache key").fill(markup);
  await page.getByLabel("Text of message 2").fill("<b id=planted>");
  await sendDraft(page);
  await expectText(page.locator(".tokens"), "<b id=planted>");
  for (const view of ["Playground", "The cache", "Over time"]) {
    await page.getByRole("link", { name: view, exact: true }).click();
    if (view !== "Playground") await page.getByRole("rowheader").filter({ hasText: markup }).waitFor();
    expect(await page.locator("img, #planted").count()).toBe(0);
  }
});

test("waits and failures say what to do, and lose no draft", async () => {
  const { url, server } = await tinyServer();
  const page = await open(url);
  await page.getByText("Tools", { exact: true }).click();
  const tools = page.getByLabel("Tools, as JSON");
  for (const [typed, told] of [
    ["[{", "Correct them, or empty the field"],
    ['[{"type":"function"}]', "tools[0].name"],
  ]) {
    await tools.fill(typed);
    await button(page, "Send").click();
    await expectText(page.getByRole("alert"), told);
    expect(await tools.inputValue()).toBe(typed);
  }

  let answer!: () => void;
  const held = new Promise<void>((resolve) => (answer = resolve));
  await page.route("**/history", (route) => held.then(() => route.continue()));
  await page.getByRole("link", { name: "Over time" }).click();
  await expectText(page.getByRole("status"), "Loading");
  answer();
  await page.getByText("Choose a longer span or another key").waitFor();

  await server.close(0);
  await page.getByRole("link", { name: "The cache" }).click();
  await expectText(page.getByRole("alert"), "Check that warmkv is still running");
  expect(await button(page, "Try again").count()).toBe(1);
});

test.each([390, 1366])("at %i px a profile's version is not cut off", async (width) => {
  const page = await open((await tinyServer()).url, { viewport: { width, height: 800 } });
  await page.getByLabel("Profile").selectOption("claude-sonnet-5-5");
  const lacking = await page.getByLabel("Profile").evaluate((select: HTMLSelectElement) => {
    const fitted = select.cloneNode() as HTMLSelectElement;
    fitted.append(select.selectedOptions[0].cloneNode(true));
    fitted.style.cssText = "position: absolute; width: auto";
    select.after(fitted);
    return fitted.offsetWidth - select.offsetWidth;
  });
  expect(lacking).toBeLessThanOrEqual(0);
});
