import { zodResponseFormat } from "openai/helpers/zod";
import type { ChatCompletionMessageParam } from "openai/resources/chat/completions";
import { expect, test } from "vitest";
import { z } from "zod";
import { EXPLICIT, filler } from "../../support/prompts.js";
import { ask, chatAsk, eventsIn, markedPart, send, tinyServer, WEATHER } from "../../support/server.js";

const tools = [{ type: "function" as const, function: WEATHER }];
const called = {
  role: "assistant",
  tool_calls: [{ id: "c1", type: "function", function: { name: WEATHER.name, arguments: "{}" } }],
};

test("shares answers and cache entries with Responses", async () => {
  const { client } = await tinyServer();
  const { output_text, usage } = await client.responses.create(ask());
  const completion = await client.chat.completions.create(chatAsk());

  expect(completion.choices).toMatchObject([{ message: { content: output_text }, finish_reason: "length" }]);
  expect(completion.usage).toMatchObject({ prompt_tokens: usage!.input_tokens, completion_tokens: 8 });
  const written = usage!.input_tokens_details.cache_write_tokens;
  expect(completion.usage!.prompt_tokens_details).toEqual({ cached_tokens: written, cache_write_tokens: 0 });
  expect(completion).toHaveProperty("warmkv.reused_tokens", written);
});

test("a stream opens with a token, and ends with the plain usage, once", async () => {
  const { client, url } = await tinyServer();
  await client.chat.completions.create(chatAsk());
  const plain = await client.chat.completions.create(chatAsk());
  const stream_options = { include_usage: true, continuous_usage_stats: true };
  const body = { ...chatAsk(), stream: true, stream_options, ignore_eos: true, stop: null };
  const { text } = await send(`${url}/v1/chat/completions`, { body });
  const chunks = eventsIn(text);

  expect(text).toMatch(/^(data: .*\n\n)+data: \[DONE\]\n\n$/s);
  expect(new Set(chunks.map((chunk) => `${chunk.object} ${chunk.id}`)).size).toBe(1);
  expect(chunks[0].choices[0].delta).toEqual({ role: "assistant", content: expect.stringMatching(/./s) });
  expect(chunks.map((chunk) => chunk.choices[0]?.delta.content).join("")).toBe(plain.choices[0].message.content);
  expect(chunks.filter((chunk) => chunk.usage !== null)).toEqual([chunks.at(-1)]);
  expect(chunks.at(-1)).toMatchObject({ choices: [], usage: plain.usage, warmkv: { profile: "gpt-5.6" } });
});

test("a stream that was not asked for usage has none, and still reports what happened", async () => {
  const { url } = await tinyServer();
  const chunks = eventsIn((await send(`${url}/v1/chat/completions`, { body: { ...chatAsk(), stream: true } })).text);
  expect(chunks.filter((chunk) => "usage" in chunk)).toEqual([]);
  expect(chunks.at(-1)).toMatchObject({ choices: [{ finish_reason: "length" }], warmkv: { reused_tokens: 0 } });
});

test.each([false, true])("three choices count their input once, in the report too (stream: %s)", async (stream) => {
  const { client, clock } = await tinyServer();
  const warm = await client.chat.completions.create({ ...chatAsk(), ...EXPLICIT });
  const request = { ...chatAsk(), ...EXPLICIT, n: 3, temperature: 1, seed: 1 };
  const { choices, usage } = await (stream
    ? client.chat.completions.stream({ ...request, stream_options: { include_usage: true } }).finalChatCompletion()
    : client.chat.completions.create(request));

  expect(new Set(choices.map((choice) => choice.message.content)).size).toBe(3);
  const input = warm.usage!.prompt_tokens;
  expect(usage).toMatchObject({
    prompt_tokens: input,
    completion_tokens: 24,
    prompt_tokens_details: { cached_tokens: 2000 },
  });
  const report = await client.admin.organization.usage.completions({ start_time: Math.floor(clock.now() / 1000) });
  expect(report.data[0].results).toMatchObject([{ num_model_requests: 2, input_tokens: 2 * input, output_tokens: 32 }]);
});

test.each([
  ["system", []],
  ["developer", []],
  ["user", []],
  ["assistant", []],
  ["tool", [called]],
])("a marker on a %s message lets a fork read up to it", async (role, before) => {
  const { client } = await tinyServer();
  const message = { role, content: [markedPart(filler(1500))], ...(role === "tool" && { tool_call_id: "c1" }) };
  const fork = async (content: string) => {
    const messages = [{ role: "user", content: "Hi." }, ...before, message, { role: "user", content }];
    const request = { ...chatAsk(), ...EXPLICIT, messages: messages as ChatCompletionMessageParam[] };
    return (await client.chat.completions.create(request)).usage!.prompt_tokens_details!;
  };
  const { cache_write_tokens: written } = await fork("Left?");
  expect(written).toBeGreaterThan(1500);
  expect(await fork("Right?")).toEqual({ cached_tokens: written, cache_write_tokens: 0 });
});

test.each([false, true])("a tool loop sends the answer back as it came (stream: %s)", async (stream) => {
  const { client } = await tinyServer();
  const request = { ...chatAsk(), tools, max_completion_tokens: 200, parallel_tool_calls: false };
  const forced = { ...request, tool_choice: { type: "function" as const, function: { name: WEATHER.name } } };
  const { completions } = client.chat;
  const first = await (stream
    ? completions.stream({ ...forced, stream_options: { include_usage: true } }).finalChatCompletion()
    : completions.parse(forced));
  const [{ message, finish_reason }] = first.choices;
  const [call] = message.tool_calls!;
  expect([finish_reason, message.content]).toEqual(["tool_calls", null]);
  expect(call).toMatchObject({ function: { name: WEATHER.name, parsed_arguments: { city: expect.any(String) } } });

  const messages = [...request.messages, message, { role: "tool" as const, tool_call_id: call.id, content: "Rain." }];
  const second = await completions.create({ ...request, messages, tool_choice: "none", max_completion_tokens: 4 });
  expect(second.usage!.prompt_tokens_details!.cached_tokens).toBe(
    first.usage!.prompt_tokens_details!.cache_write_tokens,
  );
});

test("allowed_tools narrows the choice", async () => {
  const { client } = await tinyServer();
  const other = { type: "function" as const, function: { ...WEATHER, name: "get_time" } };
  const allowed_tools = { mode: "required" as const, tools: [{ type: "function", function: { name: "get_time" } }] };
  const { choices } = await client.chat.completions.create({
    ...chatAsk(),
    max_completion_tokens: 100,
    tools: [...tools, other],
    tool_choice: { type: "allowed_tools", allowed_tools },
  });
  expect(choices[0].message.tool_calls![0]).toMatchObject({ function: { name: "get_time" } });
});

test("structured output parses", async () => {
  const { client } = await tinyServer();
  const response_format = zodResponseFormat(z.object({ happy: z.boolean() }), "verdict");
  const { choices } = await client.chat.completions.parse({
    ...chatAsk(),
    max_completion_tokens: 100,
    response_format,
  });
  expect(choices[0].message.parsed).toEqual({ happy: expect.any(Boolean) });
});

test("seed, stop and a speaker's name are honoured", async () => {
  const { client } = await tinyServer();
  const answer = (more: object) =>
    client.chat.completions.create({ ...chatAsk(), temperature: 1, seed: 5, max_completion_tokens: 30, ...more });
  const whole = await answer({});
  const text = whole.choices[0].message.content!;
  const stop = /[a-z]/i.exec(text.slice(3))![0];
  const stopped = { message: { content: text.slice(0, text.indexOf(stop)) }, finish_reason: "stop" };
  expect((await answer({ stop })).choices).toMatchObject([stopped]);

  const named = await answer({ messages: [chatAsk().messages[0], { role: "user", name: "Ana", content: "Why?" }] });
  expect(named.usage!.prompt_tokens).toBe(whole.usage!.prompt_tokens + "Ana: ".length);
});

const said = (content: unknown) => ({ messages: [{ role: "user", content }] });
const markedWith = (marker: object) => said([{ type: "text", text: "Hi.", prompt_cache_breakpoint: marker }]);
const thoughtThenResult = [
  { ...called, reasoning_content: "Hm.", content: "Wait." },
  { role: "tool", tool_call_id: "c2", content: "" },
];

test.each([
  ["messages", { messages: [] }],
  ["messages", said(filler(200_000))],
  ["messages[0].content", said(7)],
  ["messages[0].content[0].type", said([{ type: "image_url", image_url: { url: "data:," } }])],
  ["messages[0].content[0].prompt_cache_breakpoint.ttl", markedWith({ mode: "explicit", ttl: "12h" })],
  ["messages[0].content[0].prompt_cache_breakpoint.mode", markedWith({ mode: "on" })],
  ["messages[1].tool_call_id", { messages: thoughtThenResult }],
  ["prompt_cache_options.ttl", { prompt_cache_options: { ttl: "12h" } }],
  ["prompt_cache_options.prewarm", { prompt_cache_options: { prewarm: true } }],
  ["prompt_cache_breakpoint", { model: "gpt-4.1" }],
  ["max_completion_tokens", { max_completion_tokens: 0 }],
  ["max_tokens", { max_completion_tokens: null, max_tokens: "8" }],
  ["reasoning_effort", { reasoning_effort: "huge" }],
  ["verbosity", { verbosity: "huge" }],
  ["temperature", { temperature: 3, stream: true }],
  [
    "response_format.json_schema.schema",
    { response_format: { type: "json_schema", json_schema: { name: "a", schema: 5 } } },
  ],
  ["tools[0].function.name", { tools: [{ type: "function", function: { name: "a b" } }] }],
  ["tool_choice", { tools, tool_choice: { type: "function", function: { name: "absent" } } }],
  ["logit_bias.7", { logit_bias: { 7: 101 } }],
  ["top_logprobs", { top_logprobs: 2 }],
  ["functions", { functions: [WEATHER] }],
  ["top_k", { top_k: -2 }],
  ["n", { n: 0 }],
])("a refusal names %s", async (param, changes) => {
  const { url } = await tinyServer();
  const { status, json } = await send(`${url}/v1/chat/completions`, { body: { ...chatAsk(), ...changes } });
  expect([status, json.error.param]).toEqual([400, param]);
  expect(json.error.message).not.toMatch(/'(input|max_output_tokens|text\.|reasoning\.)/);
});

test.each([
  { model: "gpt-6", minutes: 40, fix: { action: "resend" } },
  { model: "claude-sonnet-5-5", minutes: 10, fix: { action: "set_lifetime", ttl: "1h" } },
])("the fix for an expiry on $model names only a lifetime that Chat takes", async ({ model, minutes, fix }) => {
  const { url, clock } = await tinyServer();
  async function missOf(ttl?: string) {
    const body = { ...chatAsk(), model, prompt_cache_options: { mode: "explicit", ttl } };
    const { json } = await send(`${url}/v1/chat/completions`, { body, headers: { "x-warmkv-explain": "true" } });
    return json.warmkv.explanation.miss;
  }
  await missOf();
  await clock.advance(minutes * 60_000);
  expect(await missOf()).toMatchObject({ cause: "expired", fix: [fix] });
  expect(await missOf(fix.ttl)).toBeNull();
});
