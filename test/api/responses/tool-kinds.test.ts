import fc from "fast-check";
import { expect, test } from "vitest";
import { activeTools } from "../../../src/api/request/tools.js";
import { OutputWriter } from "../../../src/api/responses/output-writer.js";
import { saying, tagged } from "../output/speak.js";
import { resolved, spell } from "../render/helpers.js";
import { eventsOf, scriptedResponses, user } from "./support.js";

const parameters = { type: "object", properties: { full: { type: "boolean" } }, required: ["full"] };
const count = { type: "function", name: "count", parameters };
const note = { type: "custom", name: "note", description: "Writes a note." };
const namespace = (name, ...tools) => ({ type: "namespace", name, description: `About the ${name}.`, tools });
const pantry = namespace("pantry", count, note);
const callText = (name, json) => `\n{"name": "${name}", "arguments": ${json}}\n`;
const calling = (name, json) => saying("<tool_call>", callText(name, json), "</tool_call>");
const promptOf = (job) => spell(job.prompt.tokensFrom(0), tagged.tokenizer);
const update = (tools) => [{ type: "configuration_update", tools }, user("Go on.")];

test.each([
  ["pantry.count", '{"full": true}', { type: "function_call", name: "count", arguments: '{"full": true}' }],
  ["pantry.note", '{"input": "a\\n\\"b\\""}', { type: "custom_tool_call", name: "note", input: 'a\n"b"' }],
])("a call to %s has its namespace, and goes back into the prompt as it was written", async (name, json, item) => {
  const { responses, jobs } = scriptedResponses([calling(name, json), saying("Done")]);
  const tools = [pantry, namespace("cellar", count)];
  const { id, output } = await responses.create({ input: "Hi", tools });
  expect(output).toMatchObject([{ ...item, namespace: "pantry", status: "completed" }]);
  expect(promptOf(jobs[0])).toContain("About the pantry.");

  const result = { type: `${item.type}_output`, call_id: output[0].call_id, output: "Twelve" };
  await responses.create({ previous_response_id: id, input: [result], tools });
  await responses.create({ input: [user("Hi"), ...output, result], tools });
  expect(promptOf(jobs[1])).toContain(`${promptOf(jobs[0])}<tool_call>${callText(name, json)}</tool_call>`);
  expect(promptOf(jobs[1])).toContain("<tool_response>\nTwelve\n");
  expect(jobs[2].prompt.boundaries).toEqual(jobs[1].prompt.boundaries);
  expect(jobs[1].prompt.parts.at(-1).eligible).toBe(true);
});

test("a custom tool's input is streamed as plain text", async () => {
  const { responses } = scriptedResponses([calling("note", '{"input": "x\\ty"}')]);
  const events = await eventsOf(responses.stream({ input: "Hi", tools: [note] }));
  expect(events.slice(2, -1)).toMatchObject([
    { type: "response.output_item.added", item: { type: "custom_tool_call", name: "note", input: "" } },
    ...[..."x\ty"].map((delta) => ({ type: "response.custom_tool_call_input.delta", delta })),
    { type: "response.custom_tool_call_input.done", input: "x\ty" },
    { type: "response.output_item.done", item: { input: "x\ty" } },
  ]);
});

test("however a custom tool's JSON is escaped and split, the deltas are whole characters and add up", () => {
  const { callable } = activeTools(resolved({ tools: [note] }));
  const escapeAll = (text) => text.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
  const texts = fc.string({ unit: fc.constantFrom(...'a"\\:\nu}é😀') });
  fc.assert(
    fc.property(texts, fc.boolean(), fc.integer({ min: 1, max: 9 }), (input, escaped, size) => {
      const json = [...`{"input": ${escaped ? `"${escapeAll(input)}"` : JSON.stringify(input)}}`];
      const deltas = [];
      const writer = new OutputWriter("resp_0", (event) => "delta" in event && deltas.push(event.delta));
      writer.write({ type: "call", name: "note" }, callable);
      while (json.length > 0) writer.write({ type: "arguments", delta: json.splice(0, size).join("") }, callable);
      writer.end("completed");
      expect([deltas.join(""), writer.items[0].input]).toEqual([input, input]);
      expect(deltas.filter((delta) => !delta || !delta.isWellFormed())).toEqual([]);
    }),
    { seed: 1, numRuns: 300 },
  );
});

test("a hosted tool is shown and cannot be called, the response says so, and its credentials are dropped", async () => {
  const { responses, jobs } = scriptedResponses([calling("web_search", '{"full": true}')]);
  const mcp = { type: "mcp", server_label: "wiki", authorization: "secret", headers: { key: "secret" } };
  const response = await responses.create({ input: "Hi", tools: [{ type: "web_search" }, mcp, count] });
  expect(promptOf(jobs[0])).toContain('{"type":"web_search","available":false}');
  expect(response.output[0]).toMatchObject({ type: "function_call", name: "count" });
  expect(response.warmkv.unavailable_tools).toEqual(["web_search", "mcp"]);
  expect(promptOf(jobs[0]) + JSON.stringify(await responses.retrieve(response.id))).not.toContain("secret");
  await expect(responses.create({ input: "Hi", tools: [mcp], tool_choice: "required" })).rejects.toMatchObject({
    param: "tool_choice",
  });
});

test("a search finds a deferred member of a namespace", async () => {
  const wills = [calling("tool_search", '{"query": "count"}'), calling("pantry.count", '{"full": true}')];
  const { responses, jobs } = scriptedResponses(wills);
  const tools = [namespace("pantry", { ...count, defer_loading: true }, note), { type: "tool_search" }];
  expect((await responses.create({ input: "Hi", tools })).output.slice(1)).toMatchObject([
    { type: "tool_search_output", tools: [{ type: "namespace", name: "pantry", tools: [{ name: "count" }] }] },
    { type: "function_call", namespace: "pantry", name: "count" },
  ]);
  expect(jobs.map((job) => promptOf(job).includes('"name":"pantry.count"'))).toEqual([false, true]);
});

const allowing = (...tools) => ({ tool_choice: { type: "allowed_tools", tools } });
const whole = { type: "namespace", name: "pantry" };
const member = { type: "custom", name: "note", namespace: "pantry" };

test.each([
  [{ tool_choice: { type: "function", name: "count" } }, "count"],
  [{ tool_choice: { type: "function", name: "count", namespace: "pantry" } }, "pantry.count"],
  [{ tool_choice: { type: "custom", name: "note" } }, "pantry.note"],
  [allowing(whole, { type: "web_search" }), "pantry.count pantry.note"],
  [{ input: update({ remove: [whole] }) }, "count"],
  [{ input: update({ remove: [member] }) }, "count pantry.count"],
  [{ input: update({ replace: [{ reference: member }] }) }, "pantry.note"],
  [{ input: update({ replace: [{ reference: whole }] }) }, "pantry.count pantry.note"],
  [
    { input: update({ add: [{ definition: namespace("pantry", { ...note, name: "b" }) }] }) },
    "count pantry.count pantry.note pantry.b",
  ],
])("what may be called under %j", (fields, names) => {
  const { callable, allows } = activeTools(resolved({ tools: [count, pantry], ...fields }));
  expect(callable.filter(allows).map(({ name }) => name)).toEqual(names.split(" "));
});
