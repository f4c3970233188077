import fc from "fast-check";
import spawn from "nano-spawn";
import { expect, test } from "vitest";
import { applyFix } from "../../src/dashboard/page/playground/apply-fix.js";
import { firstDraft, markAt, unmark, withAnswer } from "../../src/dashboard/page/playground/draft.js";
import { messagesRequestOf, requestOf } from "../../src/dashboard/page/playground/request.js";
import { SNIPPETS } from "../../src/dashboard/page/playground/snippets.js";
import { filler, request, user } from "../support/prompts.js";
import { tinyServer } from "../support/server.js";
import { ask } from "./api.js";

const AWKWARD = `it's "quoted" $(echo run) \`echo run\` \${HOME} \\n !! é😀\u2028\nREQUEST\n"}); process.exit(3); //`;

test.each([
  { language: "curl", run: ["bash"] },
  { language: "JavaScript SDK", run: [process.execPath, "--input-type=module"] },
] as const)("the $language snippet sends the text unchanged", async ({ language, run: [program, ...flags] }) => {
  const { url, client } = await tinyServer();
  const code = SNIPPETS[language](url, request([user(AWKWARD)], { prompt_cache_key: "'$HOME'" }), "responses");
  const { stdout } = await spawn(program, flags, { stdin: { string: code }, env: { no_proxy: "127.0.0.1" } });
  const { id, prompt_cache_key } = JSON.parse(stdout);
  expect(prompt_cache_key).toBe("'$HOME'");
  expect((await client.responses.inputItems.list(id)).data).toMatchObject([{ content: [{ text: AWKWARD }] }]);
});

test("placing and removing markers never changes a message's text", () => {
  const moves = fc.array(fc.tuple(fc.boolean(), fc.nat(), fc.nat(12)));
  const property = fc.property(fc.string(), moves, (text, edits) => {
    let blocks = [{ text }];
    for (const [marks, block, at] of edits) blocks = (marks ? markAt : unmark)(blocks, block % blocks.length, at);
    expect(blocks.map((each) => each.text).join("")).toBe(text);
  });
  fc.assert(property, { seed: 1 });
});

test("a conversation with a tool call makes the same prompt through Anthropic's SDK as on the page", async () => {
  const { url } = await tinyServer();
  const profile = (await ask(url, "overview")).json.profiles.find(({ api }) => api === "messages");
  const tools = JSON.stringify([{ type: "function", name: "find", parameters: { type: "object" } }]);
  const call = { type: "function_call", name: "find", arguments: '{ "a": 1 }' };
  const asked = withAnswer({ ...firstDraft({ sample: filler(600) }), tools, answerTokens: "1" }, [call as never]);
  const draft = applyFix(asked, [{ action: "mark", path: "tools[0]", ttl: "1h" }], {})!;
  expect(draft.messages.map(({ role }) => role)).toEqual(["developer", "user", "tool call", "tool result"]);
  draft.messages[3].parts[0].text = AWKWARD;

  const { blocks } = (await ask(url, "send", requestOf(draft, profile))).json.response.warmkv.explanation;
  const code = SNIPPETS["JavaScript SDK"](url, messagesRequestOf(draft, profile), "messages");
  const { stdout } = await spawn(process.execPath, ["--input-type=module"], { stdin: { string: code } });
  expect(JSON.parse(stdout).usage.cache_read_input_tokens).toBe(blocks.at(-2).end);
});

test("splitting a message that grew keeps all its text", () => {
  const draft = firstDraft({ sample: "Rules." });
  const fixed = applyFix(draft, [{ action: "split", path: "input[1].content[0]", characters: 8 }], {})!;
  expect(fixed.messages.map(({ parts }) => parts[0].text)).toEqual([
    "Rules.",
    "How many",
    " books may a member borrow?",
  ]);
});

test("a longer lifetime for every marker reaches one on a tool, which Anthropic would refuse before it", async () => {
  const { url } = await tinyServer();
  const profile = (await ask(url, "overview")).json.profiles.find(({ api }) => api === "messages");
  const tools = JSON.stringify([{ type: "function", name: "find" }]);
  const fix = [
    { action: "mark", path: "tools[0]", ttl: "5m" },
    { action: "set_lifetime", path: null, ttl: "1h", after_expiry: false },
  ] as const;
  const draft = applyFix({ ...firstDraft({ sample: filler(600) }), tools, answerTokens: "1" }, [...fix], {})!;
  const { json } = await ask(url, "send", requestOf(draft, profile));
  expect(json.response.usage.input_tokens_details.cache_write_tokens_details).toMatchObject({ ttl_5m_tokens: 0 });
});
