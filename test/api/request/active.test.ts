import { expect, test } from "vitest";
import { activeSettings, checkResolved } from "../../../src/api/request/request.js";
import { activeTools } from "../../../src/api/request/tools.js";
import { tool, user } from "../../support/prompts.js";
import { resolved } from "../render/helpers.js";

const search = { type: "tool_search" };
const hidden = { ...tool("hidden"), defer_loading: true };
const named = (name) => ({ type: "function", name });
const update = (fields) => [{ type: "configuration_update", ...fields }, user("Go on.")];
const names = (tools) => tools.map((tool) => tool.name);

test.each([
  { change: "none", input: [user("Hi")], callable: ["a", "b"] },
  {
    change: "addition",
    input: [{ type: "additional_tools", role: "developer", tools: [tool("c")] }],
    callable: ["a", "b", "c"],
  },
  { change: "removal", input: update({ tools: { remove: [named("a")] } }), callable: ["b"] },
  { change: "replacement", input: update({ tools: { replace: [{ definition: tool("c") }] } }), callable: ["c"] },
  {
    change: "a return by reference",
    input: [...update({ tools: { replace: [] } }), ...update({ tools: { add: [{ reference: named("b") }] } })],
    callable: ["b"],
  },
])("the tools after a change: $change", ({ input, callable }) => {
  expect(names(activeTools(resolved({ tools: [tool("a"), tool("b")], input })).callable)).toEqual(callable);
});

test("a deferred tool becomes callable when a search finds it", () => {
  const before = activeTools(resolved({ tools: [search, hidden], input: "Hi" }));
  expect([names(before.callable), names(before.deferred)]).toEqual([["tool_search"], ["hidden"]]);
  expect(before.search.execution).toBe("server");

  const after = activeTools(
    resolved({ tools: [search, hidden], input: [{ type: "tool_search_output", tools: [hidden] }] }),
  );
  expect([names(after.callable), after.deferred]).toEqual([["tool_search", "hidden"], []]);
});

test("the latest update of each setting holds", () => {
  const input = [
    ...update({ reasoning: { effort: "low" }, text: { format: { type: "json_object" } } }),
    ...update({ reasoning: { effort: "high" } }),
  ];
  const request = resolved({ input, text: { verbosity: "low" } });
  expect(activeSettings(request)).toEqual({ effort: "high", verbosity: "low", format: { type: "json_object" } });
  expect(request.text.format).toEqual({ type: "text" });
});

test.each([
  ["input[0].call_id", { input: [{ type: "function_call_output", call_id: "c", output: "" }] }],
  ["input[0].tools.add[0]", { input: update({ tools: { add: [{ reference: named("a") }] } }) }],
  ["tools", { tools: [hidden] }],
  ["tool_choice", { tool_choice: "required" }],
  ["tool_choice", { tools: [tool("a")], tool_choice: named("b") }],
  ["tool_choice", { tools: [search, hidden], tool_choice: named("hidden") }],
  ["tool_choice.tools", { tools: [tool("a")], tool_choice: { type: "allowed_tools", mode: "required", tools: [] } }],
])("a reference to nothing is refused at %s", (param, fields) => {
  expect(() => checkResolved(resolved({ input: "Hi", ...fields }))).toThrow(expect.objectContaining({ param }));
});
