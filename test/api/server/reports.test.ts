import { expect, test } from "vitest";
import { billed, DAY, HOUR, MINUTE } from "../../billing/usage/usage-log-suite.js";
import { EXPLICIT, filler, marked, markedPrefix, user } from "../../support/prompts.js";
import { ask, MODEL, send, tinyServer } from "../../support/server.js";

/** A server whose clock shows midnight in UTC. */
async function atMidnight() {
  const server = await tinyServer();
  await server.clock.advance(DAY - (server.clock.now() % DAY));
  const start_time = server.clock.now() / 1000;
  const report = async (path: string) => send(`${server.url}/v1/organization/${path}`);
  return { ...server, start_time, report, usage: server.client.admin.organization.usage };
}

test("usage and costs are the sum of the responses", async () => {
  const { client, usage, start_time, runtime } = await atMidnight();
  const { input_price } = runtime.profiles.get(MODEL);
  const request = { ...ask(), ...EXPLICIT, input: [markedPrefix(2000, "12h"), user(marked(filler(492)), "Why?")] };
  const plain = (await client.responses.create(request)).usage!.input_tokens - 2500;
  await client.responses.stream(request).done();

  const inputCost = (2000 * 2.5 + 500 * 1.25 + 2500 * 0.1 + 2 * plain) / 1e6;
  const [result] = (await usage.completions({ start_time })).data[0].results;
  expect(result).toMatchObject({
    num_model_requests: 2,
    input_tokens: 5000 + 2 * plain,
    input_uncached_tokens: 2 * plain,
    input_cached_tokens: 2500,
    input_cache_write_tokens: 2500,
    input_cache_write_30m_tokens: 500,
    input_cache_write_12h_tokens: 2000,
    output_tokens: 16,
    warmkv: {
      hit_rate: 2500 / (5000 + 2 * plain),
      reused_tokens: 2500,
      input_cost: expect.closeTo(input_price * inputCost, 12),
    },
  });

  const dollars = (value: number) => ({ value: expect.closeTo(input_price * value, 12), currency: "usd" });
  const outputCost = (result as unknown as { warmkv: { output_cost: number } }).warmkv.output_cost / input_price;
  expect((await usage.costs({ start_time })).data[0].results).toMatchObject([
    { amount: dollars(inputCost + outputCost) },
  ]);
  expect((await usage.costs({ start_time, group_by: ["line_item"] })).data[0].results).toMatchObject([
    {
      token_type: "input",
      quantity: 2 * plain,
      amount: dollars((2 * plain) / 1e6),
      line_item: `${MODEL}, input_tokens`,
    },
    { token_type: "input_cached", quantity: 2500, amount: dollars(0.00025) },
    { token_type: "input_cache_write_30m", quantity: 500, amount: dollars(0.000625) },
    { token_type: "input_cache_write_12h", quantity: 2000, amount: dollars(0.005) },
    { token_type: "output", quantity: 16, amount: dollars(outputCost) },
  ]);
});

test("groups and filters by model, user and cache key", async () => {
  const { client, usage, report, start_time } = await atMidnight();
  await client.responses.create({ ...ask(), user: "ana", prompt_cache_key: "k&1" });
  await client.responses.create({ ...ask(), user: "ana", prompt_cache_key: "k2" });
  await client.responses.create({ ...ask(), model: "gpt-6" });

  expect((await usage.completions({ start_time, group_by: ["model", "user_id"] })).data[0].results).toMatchObject([
    { model: MODEL, user_id: "ana", num_model_requests: 2 },
    { model: "gpt-6", user_id: null, num_model_requests: 1 },
  ]);
  const { json } = await report(`usage/completions?start_time=${start_time}&group_by=prompt_cache_key&user_ids=ana`);
  expect(json.data[0].results).toMatchObject([{ prompt_cache_key: "k&1" }, { prompt_cache_key: "k2" }]);
});

test("takes every group and filter of the SDK's types", async () => {
  const { runtime, clock, usage, start_time } = await atMidnight();
  for (const [model, profile, outputCost] of [
    ["mine", "gpt-6", 1],
    ["mine", MODEL, 2],
    ["gpt-6-mini", "gpt-6", 4],
  ] as const) {
    await runtime.usage.append(billed({ organization: "default", at: clock.now(), model, profile, outputCost }));
  }
  const counts = async (query: object) => (await usage.completions({ start_time, ...query })).data[0].results;
  const costs = async (query: object) => (await usage.costs({ start_time, ...query })).data[0].results;

  const group_by = ["batch", "api_source", "completion_window", "project_id"];
  expect(await counts({ batch: false, api_source: "unlabeled", group_by })).toMatchObject([
    { num_model_requests: 3, batch: false, api_source: "unlabeled", completion_window: "unlabeled", project_id: null },
  ]);
  expect(await counts({})).toMatchObject([{ batch: null, api_source: null, completion_window: null }]);
  expect([await counts({ batch: true }), await costs({ api_source: "agents_api" })]).toEqual([[], []]);

  const line_items = ["mine, output_tokens", "gpt-6-mini, output_tokens"];
  const cost = (value: number, fields: object) => ({ amount: { value }, list_amount: { value }, ...fields });
  expect(await costs({ line_items })).toMatchObject([cost(7, { line_item: null, model: null })]);
  expect(await costs({ line_items, model_families: "gpt-6" })).toMatchObject([cost(5, { model_family: null })]);
  expect(await costs({ line_items, model_families: ["unknown"] })).toEqual([]);
  expect(await costs({ line_items: [line_items[0]], group_by: ["line_item"] })).toMatchObject([
    cost(3, { line_item: line_items[0], model: "mine", quantity: 2 * billed({}).outputTokens }),
  ]);
  const families = (await costs({ line_items, group_by: ["model_family"] })) as { model_family: string }[];
  expect(families.sort((a, b) => a.model_family.localeCompare(b.model_family))).toMatchObject([
    cost(2, { model_family: MODEL }),
    cost(5, { model_family: "gpt-6" }),
  ]);
});

test("pages hold every bucket once, the empty ones too", async () => {
  const { runtime, clock, usage, start_time } = await atMidnight();
  for (const at of [5 * MINUTE, 20 * MINUTE, 2 * HOUR, 4 * HOUR]) {
    await runtime.usage.append(billed({ organization: "default", at: clock.now() + at }));
  }
  await clock.advance(4 * HOUR);

  const buckets = [];
  let page: string | null | undefined;
  do {
    const answer = await usage.completions({ start_time: start_time + 630, bucket_width: "1h", limit: 2, page });
    buckets.push(...answer.data);
    page = answer.next_page;
  } while (page);
  const minutes = (time: number) => (time - start_time) / 60;
  expect(buckets.map((bucket) => [minutes(bucket.start_time), minutes(bucket.end_time)]).join(" ")).toBe(
    "10,60 60,120 120,180 180,240 240,300",
  );
  expect(buckets.map((bucket) => bucket.results.length)).toEqual([1, 0, 1, 0, 1]);
  expect(buckets[0].results).toMatchObject([{ num_model_requests: 1 }]);
});

test.each([
  ["start_time", "usage/completions"],
  ["start_time", "usage/completions?start_time=yesterday"],
  ["start_time", "usage/completions?start_time=1767571200000"],
  ["end_time", "usage/completions?start_time=60&end_time=60"],
  ["limit", "usage/completions?start_time=0&limit=32"],
  ["group_by[0]", "usage/completions?start_time=0&group_by[]=colour"],
  ["project_ids", "usage/completions?start_time=0&project_ids[]=p"],
  ["bucket_width", "costs?start_time=0&bucket_width=1h"],
])("a refusal names %s in %s", async (param, path) => {
  expect(await (await atMidnight()).report(path)).toMatchObject({ status: 400, json: { error: { param } } });
});

test("costs are itemized for weights that are no longer loaded, at the prices of their own time", async () => {
  const { runtime, clock, report, start_time } = await atMidnight();
  const record = { at: clock.now(), organization: "default" };
  await runtime.usage.append(billed({ ...record, model: "earlier/weights", profile: "gpt-6" }));
  const { json } = await report(`costs?start_time=${start_time}&group_by=line_item`);
  expect(json.data[0].results.at(-1)).toMatchObject({ line_item: "earlier/weights, output_tokens" });

  const price = JSON.stringify({ currency: "usd", input: 8, read: 0.5, writes: {} });
  const bill = { read: 1e6, writes: {}, plain: 1e6 };
  await runtime.usage.append(billed({ ...record, model: "mine", profile: "gone", price, bill, inputCost: 12 }));
  const mine = await report(`costs?start_time=${start_time}&group_by=line_item&models=mine`);
  expect(mine.json.data[0].results.map(({ amount }) => amount.value)).toEqual([8, 4, 0.25]);
});

test("a model with no listed price is never reported in dollars", async () => {
  const { runtime, usage, report, start_time } = await atMidnight();
  const reports = [];
  for (const [model, service_tier] of [["gpt-99"], ["gpt-6-sol"], ["gpt-6-sol", "flex"]] as const) {
    reports.push((await runtime.responses.create({ ...ask(), model, service_tier, stream: false })).warmkv);
  }
  expect(reports.map(({ currency }) => currency)).toEqual(["units", "usd", "usd"]);
  expect(reports.map(({ input_cost }) => input_cost / reports[0].input_cost)).toEqual([1, 2, 1]);
  const { json } = await report(`costs?start_time=${start_time}`);
  expect(json.data[0].results.map(({ amount }) => amount.currency).sort()).toEqual(["units", "usd"]);
  const { results } = (await usage.completions({ start_time })).data[0];
  const input_cost = expect.closeTo(reports[1].input_cost + reports[2].input_cost, 12);
  expect(results).toMatchObject([
    { num_model_requests: 3, warmkv: { currency: "usd", input_cost, unpriced_requests: 1 } },
  ]);
});
