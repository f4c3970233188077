import { expect, test } from "vitest";
import { HOUR_MS, ManualClock, MINUTE_MS } from "../../src/clock.js";
import { dayAndTime } from "../../src/dashboard/page/format.js";
import { installed, testValkey } from "../backends/cluster/support.js";
import { scratchFolder, START } from "../backends/disk/support.js";
import { markedPrefix, request, tool, user } from "../support/prompts.js";
import { tinyServer } from "../support/server.js";
import { ORGANIZATIONS } from "./api.js";
import { button, card, cellsOf, expectAccessible, expectDollars, expectText, numberIn, useBrowser } from "./browser.js";

const open = useBrowser();

test("the tree follows writes, evictions and the clock buttons", async () => {
  const { url, runtime, clock } = await tinyServer({ config: { cache: { host_bytes: 2.5e6 } } });
  const page = await open(`${url}/#/cache`);
  await page.getByText("The cache holds no tensors").waitFor();
  for (const question of ["A", "BB"])
    await runtime.responses.create(request([markedPrefix(2000, "12h"), user(question)]));

  const rows = async () => (await cellsOf(card(page, "Entries"))).map((row) => row.slice(1));
  await expect.poll(rows, { timeout: 20_000 }).toEqual([
    ["1–2,000", "2.05 MB", "host", "12 h 0 min"],
    ["2,001–2,010", "10.3 kB", "host", "30 min"],
    ["2,001–2,009", "9.23 kB", "host", "30 min"],
  ]);
  const { bytes } = (await runtime.stats()).cache.tiers.host!;
  await expectText(card(page, "Memory by tier"), `${(bytes / 1e6).toFixed(2)} MB of 2.5 MB`);

  await button(page, "+ 5 minutes").click();
  await expectText(card(page, "Entries"), "25 min");
  await button(page, "+ 31 minutes").click();
  await expectText(page.getByRole("log"), "Expired: 19 tokens");
  // At its own time, six minutes before the end of the jump.
  await expectText(page.getByRole("log"), `${dayAndTime(clock.now() - 6 * MINUTE_MS)} · gpt-5.6, no key`);
  expect(await rows()).toEqual([["1–2,000", "2.05 MB", "host", "11 h 24 min"]]);

  await runtime.responses.create(request([markedPrefix(1500, undefined, "other")]));
  await expectText(page.getByRole("log"), "Evicted from host: 2,000 tokens, 2.05 MB");
  await button(page, "+ 12 hours").click();
  await page.getByText("The cache holds no tensors").waitFor();
});

test("on a real clock the buttons are off, and the page says how to turn them on", async () => {
  const { url } = await tinyServer({ clock: { now: Date.now, onTick: () => () => {} } });
  const page = await open(`${url}/#/cache`);
  await expectText(card(page, "Clock"), "--clock manual");
  expect(await button(page, "+ 5 minutes").isDisabled()).toBe(true);
});

test("the figures over time are the sums of the responses, in all and for one key", async () => {
  const { url, runtime, clock } = await tinyServer();
  const responses = [];
  for (const [index, key] of ["desk", "desk", "shop", "desk"].entries()) {
    responses.push(
      await runtime.responses.create(request([markedPrefix(), user(`${index}`)], { prompt_cache_key: key })),
    );
    await clock.advance(3 * MINUTE_MS);
  }
  const page = await open(`${url}/#/history`);
  const figure = (name: string) => card(page, name).locator(".headline").textContent();

  async function expectSumsOf(some: typeof responses) {
    const sum = (of: (response) => number) => some.reduce((total, each) => total + of(each), 0);
    const input = sum(({ usage }) => usage.input_tokens);
    await expectText(card(page, "Hit rate"), `of ${some.length} requests`);
    const read = sum(({ usage }) => usage.input_tokens_details.cached_tokens);
    expect(numberIn(await figure("Hit rate"))).toBeCloseTo((100 * read) / input, 1);
    expect(numberIn(await figure("Writes"))).toBe(sum(({ usage }) => usage.input_tokens_details.cache_write_tokens));
    const [cost, without] = (await figure("Input cost"))!.split("against");
    expectDollars(
      cost,
      sum(({ warmkv }) => warmkv.input_cost),
    );
    expectDollars(without, (input * runtime.profiles.get(some[0].model).input_price) / 1e6);
    const meanMs = sum(({ warmkv }) => warmkv.timings_ms.first_token) / some.length;
    expect(Math.abs(numberIn(await figure("Time to first token")) - meanMs)).toBeLessThanOrEqual(0.5);
    expect(await card(page, "Hit rate").locator("a rect").count()).toBe(some.length);
  }
  await expectSumsOf(responses);
  expect((await cellsOf(card(page, "By cache key"))).map((row) => row.slice(0, 3))).toEqual([
    ["“desk”", "3", "65.9%"],
    ["“shop”", "1", "0%"],
  ]);

  for (const index of [0, 1]) await page.getByRole("checkbox").nth(index).check();
  await expectText(page.locator(".diff"), "They first differ at prompt_cache_key");
  await page.getByRole("combobox", { name: "Cache key" }).selectOption("“desk”");
  await expectSumsOf(responses.toSpliced(2, 1));
  expect(await page.locator(".diff, :checked[type=checkbox]").count()).toBe(0);

  await page.getByRole("link", { name: "The cache" }).click();
  await page.goBack();
  await expectSumsOf(responses.toSpliced(2, 1));
});

test("with organizations the page needs a key, and shows only that key's organization", async () => {
  const { url, clientFor } = await tinyServer({ config: { organizations: ORGANIZATIONS } });
  for (const id of ["a", "b"])
    await clientFor(`sk-${id}`).responses.create(request([markedPrefix()], { prompt_cache_key: `of-${id}` }));

  const page = await open(`${url}/#/cache`);
  await page.getByLabel("API key").fill("sk-ä");
  await page.keyboard.press("Enter");
  await expectText(page.getByRole("alert"), "not one of this server's");
  await expectAccessible(page);
  await page.getByLabel("API key").fill(" sk-a ");
  await page.keyboard.press("Enter");
  await expectText(card(page, "Entries"), "of-a");
  expect(await page.content()).not.toContain("of-b");

  await page.goto(`${url}/#/history?key=sk-b`);
  await expectText(card(page, "By cache key"), "of-b");
  expect(await page.content()).not.toContain("of-a");
  expect(page.url()).toBe(`${url}/#/history`);

  await button(page, "Sign out").click();
  await page.getByLabel("API key").waitFor();
  expect(await page.content()).not.toContain("of-b");
  expect(await page.evaluate("JSON.stringify([sessionStorage, localStorage])")).not.toContain("sk-b");
});

test("a revoked key leads to the form, and a hung server to an error in place of the figures", async () => {
  const { url } = await tinyServer({ config: { organizations: ORGANIZATIONS } });
  const page = await open(`${url}/#/cache?key=sk-a`);
  await card(page, "Clock").waitFor();
  await page.route("**/cache", (route) => route.continue({ headers: { authorization: "Bearer revoked" } }));
  await expectText(page.getByRole("alert"), "or no longer is");
  await page.unrouteAll();

  await page.evaluate(
    "{ const { timeout } = AbortSignal; AbortSignal.timeout = () => timeout.call(AbortSignal, 500); }",
  );
  await page.getByLabel("API key").fill("sk-a");
  await page.keyboard.press("Enter");
  await card(page, "Clock").waitFor();
  await page.route("**/cache", () => {});
  await expectText(page.getByRole("alert"), "does not answer");
  expect(await card(page, "Clock").count()).toBe(0);
});

const LONG_KEY = "k".repeat(64);
const keyed = (key: string, question: string, more = {}) =>
  request([markedPrefix(), user(question)], { prompt_cache_key: key, ...more });

test("a dip leads to its cause, its cost, the requests behind it and their fix", async () => {
  const { url, runtime, clock } = await tinyServer();
  const tools = [tool("a"), tool("b")];
  const send = (...args: Parameters<typeof keyed>) => runtime.responses.create(keyed(...args));
  for (let each = 0; each < 32; each++) await send("desk", `${each}`);
  await send(LONG_KEY, "A", { tools });
  await clock.advance(31 * MINUTE_MS);
  const expired = await send("desk", "Again?");
  await send(LONG_KEY, "A", { tools: tools.toReversed() });
  await clock.advance(MINUTE_MS);
  const hit = await send("desk", "Again!");

  const page = await open(`${url}/#/history`, { viewport: { width: 1100, height: 800 } });
  const [requests, why] = [card(page, "Requests"), card(page, "Why requests missed")];
  await expectText(requests, "1–30 of 36");
  await button(requests, "Older").click();
  await expectText(requests, "31–36 of 36");
  for (const table of await page.locator(".scroller").all())
    expect(await table.evaluate((each) => each.scrollWidth - each.clientWidth)).toBe(0);

  const dip = card(page, "Hit rate").locator("a").nth(1);
  expect(await dip.textContent()).toContain("0%, 2 requests");
  await dip.click();
  await expectText(requests, "1–2 of 2");
  await expect.poll(async () => (await cellsOf(why)).length).toBe(2);
  const [reordered, lapsed] = await cellsOf(why);
  expect(reordered.slice(0, 3)).toEqual(["Tools reordered", `“${LONG_KEY}”`, "1"]);
  expect(lapsed.slice(0, 4)).toEqual(["Expired", "“desk”", "1", "2,000"]);
  expectDollars(lapsed[4], expired.warmkv.input_cost - hit.warmkv.input_cost);

  await why.getByRole("link", { name: "Expired" }).click();
  await expectText(requests, "1–1 of 1");
  await button(requests, "Expired").click();
  await expectText(page.locator(".diff"), "a lifetime of 12h");
  await expectAccessible(page);
});

test("on a phone, what a miss cost is not cut off", async () => {
  const { url, runtime, clock } = await tinyServer();
  await runtime.responses.create(keyed("visitor-abcdef", "A", { model: "gpt-6" }));
  await clock.advance(31 * MINUTE_MS);
  await runtime.responses.create(keyed("visitor-abcdef", "B", { model: "gpt-6" }));
  const page = await open(`${url}/#/history`, { viewport: { width: 390, height: 844 } });
  const table = card(page, "Why requests missed").locator(".scroller");
  await expectText(table, "0.0023 units");
  expect(await table.evaluate((each) => each.scrollWidth - each.clientWidth)).toBe(0);
});

test("after a restart the clock, the history, its causes and the names of keys are all still there", async () => {
  const config = { data_dir: scratchFolder(), cache: { host_bytes: 2.5e6 } };
  const first = await tinyServer({ config, clock: new ManualClock(START) });
  await first.runtime.responses.create(keyed("desk", "A"));
  await first.clock.advance(12 * HOUR_MS + 30_000);
  for (const key of ["desk", "shop"]) await first.runtime.responses.create(keyed(key, "B"));
  const page = await open(`${first.url}/#/cache`);
  await expectText(page.getByRole("log"), "Moved from host to disk: 2,009 tokens");
  await first.server.close(0);
  await first.runtime.close();

  const { url, clock } = await tinyServer({ config, clock: new ManualClock(START) });
  expect(clock.now()).toBe(first.clock.now());
  const again = await open(`${url}/#/cache`);
  await expectText(card(again, "Entries"), "gpt-5.6, “desk”");
  expect(new Set((await cellsOf(card(again, "Entries"))).map((row) => row[4]))).toEqual(new Set(["30 min"]));
  await again.goto(`${url}/#/history?span=day`);
  await expectText(card(again, "Hit rate"), "of 3 requests");
  await expectText(card(again, "Why requests missed"), "Expired“desk”12,000");
  await expectText(card(again, "Requests"), "The sums count them all.");
});

test.runIf(installed("valkey"))("with Valkey, a node shows the losses of all nodes, and the shared tier", async () => {
  const valkey = await testValkey();
  const [other, { url, runtime }] = [await valkey.node(), await valkey.server()];
  await other.responses.create(keyed("desk", "A"));
  await valkey.clock.advance(31 * MINUTE_MS);
  await other.responses.create(keyed("desk", "B"));
  await other.demoteTo("shared");
  expect((await runtime.responses.create(keyed("desk", "C"))).warmkv.tier).toBe("shared");

  const page = await open(`${url}/#/history`);
  await expectText(card(page, "Hit rate"), "of 3 requests");
  await expectText(card(page, "Why requests missed"), "Expired“desk”12,000");
  await expectText(card(page, "Requests"), "1–1 of 1. Only this server's");
  await page.getByRole("link", { name: "The cache" }).click();
  await expectText(card(page, "Entries"), "gpt-5.6, “desk”");
  await expectText(card(page, "Entries"), "shared");
});
