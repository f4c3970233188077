import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { RequestError } from "../../../src/errors.js";
import { MAX_DEPTH, MAX_LIST_LENGTH, MAX_VALUES } from "../../../src/api/request/validate.js";
import { parseRequest } from "../../../src/api/request/request.js";

const part = (fields) => ({ input: [{ role: "user", content: [{ type: "input_text", text: "a" }, fields] }] });
const marked = (marker) => part({ type: "input_text", text: "b", prompt_cache_breakpoint: marker });
const item = (fields) => ({ input: [fields] });
const marker = { prompt_cache_breakpoint: { mode: "explicit" } };
const call = { type: "function_call", call_id: "c", name: "f", arguments: "{}" };
const tool = { type: "function", name: "f" };
const update = { type: "configuration_update", reasoning: { effort: "high" } };
const nested = (depth) => Array.from({ length: depth }).reduce((inner) => ({ items: inner }), {});

function refusalOf(fields) {
  try {
    parseRequest({ input: "Hi", ...fields });
  } catch (error) {
    if (error instanceof RequestError && error.status === 400) return error;
    throw error;
  }
  throw new Error("The request was accepted.");
}

describe("one form", () => {
  test("a string is one user message of one part", () => {
    expect(parseRequest({ input: "Hi" }).input).toEqual([
      { type: "message", role: "user", content: [{ type: "input_text", text: "Hi" }] },
    ]);
  });

  test("system is developer, and an untyped id is a reference", () => {
    const { input } = parseRequest({
      input: [
        { role: "system", content: "Be brief." },
        { id: "msg_1", type: null },
      ],
    });
    expect(input).toMatchObject([{ role: "developer" }, { type: "item_reference", id: "msg_1" }]);
  });

  test("null means the default", () => {
    const plain = parseRequest({ input: "Hi" });
    const nulls = Object.fromEntries(Object.keys(plain).map((field) => [field, null]));
    expect(parseRequest({ ...nulls, input: "Hi" })).toEqual(plain);
    expect(plain).toMatchObject({ temperature: 1, store: true, stop: [], prompt_cache_options: null });
  });

  test("cache options get their defaults once they are given, but for the lifetime, which is the profile's", () => {
    const { prompt_cache_options } = parseRequest({ input: "Hi", prompt_cache_options: {} });
    expect(prompt_cache_options).toEqual({
      mode: "implicit",
      prewarm: false,
      comparison_response_id: null,
    });
  });

  test("output goes back as the SDK returned it, and a parsed request parses to itself", () => {
    const text = { type: "output_text", text: "{}", annotations: [], logprobs: [], parsed: {} };
    const request = parseRequest({
      stop: "END",
      tools: [{ ...tool, description: null, parameters: null, strict: null }],
      reasoning: { effort: null, summary: "auto", context: "all_turns" },
      include: ["reasoning.encrypted_content"],
      input: [
        { id: "rs_1", type: "reasoning", summary: [], encrypted_content: null },
        { id: "msg_1", type: "message", role: "assistant", status: "completed", phase: null, content: [text] },
        { ...call, id: "fc_1", status: "completed", parsed_arguments: null },
        { type: "function_call_output", call_id: "c", output: "ok" },
      ],
    });
    expect(request.stop).toEqual(["END"]);
    expect(parseRequest(request)).toEqual(request);
  });

  test("a cache key may have 64 characters, however many bytes", () => {
    expect(parseRequest({ input: "Hi", prompt_cache_key: "😀".repeat(64) }).prompt_cache_key).toHaveLength(128);
  });
});

describe("refusals", () => {
  // prettier-ignore
  test.each([
    ["prompt_cache_options.ttl", "invalid_type", "a string", { prompt_cache_options: { ttl: 60 } }],
    ["prompt_cache_options.mode", "invalid_value", '"implicit", "explicit"', { prompt_cache_options: { mode: "Explicit" } }],
    ["prompt_cache_retention", "invalid_value", '"in_memory", "24h"', { prompt_cache_retention: "in-memory" }],
    ["prompt_cache_key", "string_above_max_length", "64", { prompt_cache_key: "k".repeat(65) }],
    ["input[0].content[1].prompt_cache_breakpoint.ttl", "invalid_type", "a string", marked({ mode: "explicit", ttl: 60 })],
    ["input[0].content[1].prompt_cache_breakpoint.mode", "missing_required_parameter", '"explicit"', marked({})],
    ["input[0].content[1].prompt_cache_breakpoint", "unknown_parameter", "Allowed here", part({ type: "output_text", text: "", ...marker })],
    ["input[0].content[1].prompt_cache_breakpoint", "unknown_parameter", "Allowed here", part({ type: "refusal", refusal: "", ...marker })],
    ["input[0].prompt_cache_breakpoint", "unknown_parameter", "summary", item({ type: "reasoning", ...marker })],
    ["input[0].prompt_cache_breakpoint", "unknown_parameter", "content", item({ role: "user", content: "a", ...marker })],
    ["input[0].prompt_cache_breakpoint", "unknown_parameter", "tools", item({ type: "additional_tools", role: "developer", tools: [], ...marker })],
    ["input[0].content[1].type", "invalid_value", "not supported", part({ type: "input_file", file_id: "a" })],
    ["input[0].output[0].type", "invalid_value", "not supported", item({ type: "function_call_output", call_id: "c", output: [{ type: "input_file" }] })],
    ["input[0].type", "invalid_value", '"function_call"', item({ type: "web_search_call" })],
    ["input[0].role", "invalid_value", '"developer"', item({ role: "tool", content: "a" })],
    ["input", "invalid_type", "a string or an array", { input: 5 }],
    ["input", "missing_required_parameter", "required", { input: undefined }],
    ["input[1]", "invalid_value", "Merge", { input: [update, update] }],
    ["input[0]", "invalid_value", "last", { input: [{ type: "compaction_trigger" }, call] }],
    ["input[0].tools", "invalid_value", "alone", item({ type: "configuration_update", tools: { replace: [], add: [] } })],
    ["tools[0].type", "invalid_value", '"function", "custom"', { tools: [{ type: "unheard_of" }] }],
    ["tool_choice.type", "invalid_value", '"function"', { tools: [{ type: "web_search" }], tool_choice: { type: "web_search" } }],
    ["input[0].tool_calls", "unknown_parameter", "content", item({ role: "assistant", content: "", tool_calls: [] })],
    ["input[1].role", "invalid_value", '"developer"', { input: [call, { role: "tool", content: "a" }] }],
    ["tools[0].parameters", "invalid_type", "an object", { tools: [{ ...tool, parameters: [] }] }],
    ["safety_identifier", "string_above_max_length", "128", { safety_identifier: "s".repeat(129) }],
    ["tools[1]", "invalid_value", "Rename", { tools: [tool, tool] }],
    ["tool_choice", "invalid_value", '"required"', { tool_choice: "any" }],
    ["temperature", "invalid_value", "at most 2", { temperature: 3 }],
    ["temperature", "invalid_type", "a number", { temperature: "0" }],
    ["top_a", "unknown_parameter", "top_p", { top_a: 5 }],
    ["top_logprobs", "invalid_value", "at most 20", { top_logprobs: 21 }],
    ["min_tokens", "invalid_value", "at most", { min_tokens: 2, max_output_tokens: 1 }],
    ["background", "invalid_value", "not supported", { background: true }],
    ["truncation", "invalid_value", '"disabled"', { truncation: "auto" }],
    ["reasoning.mode", "invalid_value", '"standard"', { reasoning: { mode: "pro" } }],
    ["conversation", "unsupported_parameter", "previous_response_id", { conversation: "conv_1" }],
    ["metadata.a", "invalid_type", "a string", { metadata: { a: {} } }],
  ])("%s: %s (%s)", (param, code, words, fields) => {
    expect(refusalOf(fields)).toMatchObject({ type: "invalid_request_error", param, code, message: expect.stringContaining(words) });
  });

  test("any JSON in any field is parsed or refused, and never crashes", () => {
    const fields = Object.keys(parseRequest({ input: "Hi" }));
    const bodies = fc.oneof(
      fc.jsonValue(),
      fc.tuple(fc.constantFrom(...fields), fc.jsonValue()).map(([field, value]) => ({ input: "Hi", [field]: value })),
      fc.jsonValue().map(item),
      fc.jsonValue().map(part),
    );
    const isHandled = (body) => {
      try {
        return Array.isArray(parseRequest(body).input);
      } catch (error) {
        return error instanceof RequestError;
      }
    };
    fc.assert(fc.property(bodies, isHandled), { seed: 1, numRuns: 2000 });
  });
});

describe("limits", () => {
  test("a schema may be deep, up to a point", () => {
    expect(parseRequest({ tools: [{ ...tool, parameters: nested(MAX_DEPTH - 4) }] }).tools).toHaveLength(1);
    const error = refusalOf({ tools: [{ ...tool, parameters: nested(MAX_DEPTH - 3) }] });
    expect(error).toMatchObject({ code: "nesting_too_deep", param: "tools[0].parameters.items" });
  });

  test("nesting that would overflow the stack is refused, and so is a cycle", () => {
    const cycle = {};
    cycle.self = cycle;
    expect(refusalOf({ metadata: nested(100_000) }).code).toBe("nesting_too_deep");
    expect(refusalOf({ text: { format: { type: "json_schema", name: "n", schema: cycle } } }).code).toBe(
      "nesting_too_deep",
    );
  });

  test("too many items or values are refused", () => {
    const list = (length, value) => Array.from({ length }, () => value);
    expect(refusalOf({ input: list(MAX_LIST_LENGTH + 1, call) })).toMatchObject({ param: "input" });
    expect(refusalOf({ input: list(MAX_VALUES / 1000, list(1000, 0)) }).code).toBe("request_too_large");
  });
});

test("what aiperf and the Python SDK's model_dump() add is accepted, unless it would change the result", () => {
  const call = { type: "function_call", call_id: "c", name: "f", arguments: "{}" };
  const parsed = parseRequest({ input: [{ ...call, async_: null }], stream_options: { include_usage: true } });
  expect(parsed.input).toMatchObject([call]);
  expect(() => parseRequest({ input: [{ ...call, async_: true }] })).toThrow("async_");
});
