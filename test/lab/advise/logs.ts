// Small logs with one known mistake each, or none. A token is a byte.
import { prose } from "../../../src/lab/random.js";
import type { Trace } from "../../../src/lab/traces/trace.js";
import {
  parseRequest,
  type ParsedRequest,
  type ResolvedRequest,
  type ResponseRequest,
} from "../../../src/api/request/request.js";
import {
  assistant,
  developer,
  EXPLICIT,
  marked,
  tool,
  toolCall,
  toolResult,
  user,
  type Item,
} from "../../support/prompts.js";

export interface Line {
  minute: number;
  request: ResponseRequest;
}

/** `app` seeds the text, so that two logs share none. */
export type Log = (app: string) => Line[];

function resolved(request: ParsedRequest) {
  const input = request.input.map((item) =>
    item.type === "compaction" ? { type: item.type, summary: item.encrypted_content } : item,
  );
  return { ...request, input } as ResolvedRequest;
}

export function traceOf(lines: Line[]): Trace {
  const requests = lines
    .toSorted((a, b) => a.minute - b.minute)
    .map(({ minute, request }, index) => ({
      line: index + 1,
      at: Math.round(minute * 60_000),
      organization: "default",
      outputTokens: 10,
      request: resolved(parseRequest({ model: "gpt-6", ...request })),
    }));
  return { name: "log", requests, blockTokens: 512, tokenizer: "bytes", skipped: [], assumed: [] };
}

export function calls(count: number, make: (call: number) => ResponseRequest, minutes = 1): Line[] {
  return Array.from({ length: count }, (_, call) => ({ minute: call * minutes, request: make(call) }));
}

const rules = (app: string, length = 2000) => prose(`${app} rules`, length);
const question = (app: string, call: number | string, length = 300) => prose(`${app} ${call}`, length);
const judged = (app: string, call: number): ResponseRequest => ({
  ...EXPLICIT,
  input: [developer(marked(rules(app))), user(question(app, call))],
});
const tools = (app: string) => ["find", "read", "write"].map((name) => tool(name, prose(app + name, 300)));
/** As many markers as Anthropic allows, if the last part has one too. */
const threeMarked = (app: string, start = "") =>
  developer(marked(start + rules(app)), marked(rules(`${app} 2`, 300)), marked(rules(`${app} 3`, 300)));
const stamp = (call: number) => new Date(Date.UTC(2030, 0, 1, 9, call)).toISOString();
const settings = (app: string, length = 150) =>
  Array.from({ length: 12 }, (_, at) => prose(`${app} setting ${at}`, length));

/** The same keys and values, starting from another key. */
function rotated(values: string[], by: number, valueOf: (value: string) => unknown = String) {
  const entries = values.map((value, at) => [`key_${at}`, valueOf(value)]);
  return Object.fromEntries([...entries.slice(by), ...entries.slice(0, by)]);
}

function history(app: string, turn: number, from = 0): Item[] {
  const earlier = Array.from({ length: turn - from }, (_, at) => from + at);
  const exchanges = earlier.flatMap((at) => [user(question(app, at)), assistant(question(app, `answer ${at}`))]);
  return [...exchanges, user(question(app, turn))];
}
const chat = (app: string, turn: number): Item[] => [developer(rules(app)), ...history(app, turn)];

/** Three conversations at once, under one system prompt. */
function chats(app: string, make: (id: string, turn: number) => ResponseRequest): Line[] {
  return calls(24, (call) => make(`${app} ${call % 3}`, Math.floor(call / 3)));
}

export const GOOD = {
  judge: (app) => calls(20, (call) => judged(app, call)),
  conversation: (app) => calls(10, (turn) => ({ input: chat(app, turn) })),
  "two turns": (app) => calls(2, (turn) => ({ input: chat(app, turn) })),
  conversations: (app) => chats(app, (id, turn) => ({ input: [developer(marked(rules(app))), ...history(id, turn)] })),
  "a key for each user": (app) =>
    chats(app, (id, turn) => ({ prompt_cache_key: id, input: [developer(rules(app)), ...history(id, turn)] })),
  agent: (app) =>
    calls(12, (step) => {
      const steps = Array.from({ length: step }, (_, at) => [
        toolCall(`c${at}`),
        toolResult(`c${at}`, marked(question(app, at))),
      ]);
      return {
        tools: tools(app),
        input: [developer(marked(rules(app))), user(question(app, "task")), ...steps.flat()],
      };
    }),
  "the date after the marker": (app) =>
    calls(20, (call) => ({
      ...EXPLICIT,
      input: [developer(marked(rules(app))), developer(stamp(call)), user(question(app, call))],
    })),
  "hourly, for 12 hours": (app) =>
    calls(
      12,
      (call) => ({ ...EXPLICIT, input: [developer(marked(rules(app), "12h")), user(question(app, call))] }),
      60,
    ),
  intervals: (app) => calls(20, (call) => ({ model: "gpt-4.1", input: rules(app) + question(app, call) })),
  "too short to matter": (app) => calls(20, (call) => ({ instructions: rules(app, 60), input: question(app, call) })),
} satisfies Record<string, Log>;

/** Each has the cause that it must be found to have, and what becomes of that. */
export const BAD: Record<string, [cause: string, status: string, log: Log]> = {
  "a fixed developer message with no marker": [
    "missing_breakpoint",
    "saved",
    (app) => calls(20, (call) => ({ input: [developer(rules(app)), user(question(app, call))] })),
  ],
  "fixed instructions": [
    "missing_breakpoint",
    "saved",
    (app) => calls(20, (call) => ({ instructions: rules(app), input: question(app, call) })),
  ],
  "fixed tools and nothing else": [
    "missing_breakpoint",
    "saved",
    (app) => calls(20, (call) => ({ tools: [tool(app, rules(app))], input: question(app, call) })),
  ],
  "fixed and changing text in one block": [
    "missing_breakpoint",
    "saved",
    (app) => calls(20, (call) => ({ input: `${rules(app)}\n${question(app, call, 3000)}` })),
  ],
  "explicit mode after an implicit request": [
    "explicit_mode",
    "saved",
    (app) => [
      { minute: 0, request: { input: chat(app, 0) } },
      { minute: 1, request: { ...EXPLICIT, input: [...chat(app, 0), assistant("Yes."), user(marked("And then?"))] } },
    ],
  ],
  "an extended message": [
    "message_extended",
    "saved",
    (app) =>
      calls(10, (call) => ({ input: [developer(marked(rules(app))), user(question(app, 0, 1500 + 500 * call))] })),
  ],
  "an extended message that has the fourth marker": [
    "message_extended",
    "saved",
    (app) => calls(10, (call) => ({ input: [threeMarked(app), user(marked(question(app, 0, 1500 + 500 * call)))] })),
  ],
  "a short extended message": [
    "message_extended",
    "saved",
    (app) => calls(2, (call) => ({ input: [developer(rules(app)), user(`Hello.${" Are you there?".repeat(call)}`)] })),
  ],
  "a later developer message": [
    "later_developer_message",
    "saved",
    (app) =>
      calls(20, (call) => ({
        input: [...chat(app, 0), developer(question(app, "policy", 3000)), user(question(app, call + 1))],
      })),
  ],
  "a short prefix": [
    "below_minimum",
    "saved",
    (app) =>
      calls(30, (call) => ({
        ...EXPLICIT,
        input: [developer(marked(rules(app, 700))), user(question(app, call, 100))],
      })),
  ],
  "a short prefix at intervals": [
    "below_minimum",
    "saved",
    (app) =>
      calls(30, (call) => ({ model: "gpt-5.5", instructions: rules(app, 1500), input: question(app, call, 100) })),
  ],
  "a compaction item": [
    "context_compacted",
    "remains",
    (app) =>
      calls(12, (turn) => {
        const summary = { type: "compaction", encrypted_content: question(app, "gist", 800) } as const;
        return {
          input: [
            developer(marked(rules(app))),
            ...(turn < 8 ? history(app, turn) : [summary, ...history(app, turn, 8)]),
          ],
        };
      }),
  ],
  "a summary of the program's own": [
    "context_compacted",
    "remains",
    (app) =>
      calls(14, (turn) => {
        const summary = user(`Summary of the conversation: ${question(app, "gist", 600)}`);
        return {
          input: [
            developer(marked(rules(app))),
            ...(turn < 10 ? history(app, turn) : [summary, ...history(app, turn, 10)]),
          ],
        };
      }),
  ],
  "a sliding window": [
    "context_compacted",
    "remains",
    (app) =>
      calls(12, (turn) => ({
        ...EXPLICIT,
        input: [developer(marked(rules(app))), ...history(app, turn, Math.max(0, turn - 3))],
      })),
  ],
  "a changing effort": [
    "reasoning_effort_changed",
    "saved",
    (app) => calls(10, (turn) => ({ reasoning: { effort: turn % 4 < 2 ? "low" : "high" }, input: chat(app, turn) })),
  ],
  "a changing effort with no configuration_update": [
    "reasoning_effort_changed",
    "remains",
    (app) =>
      calls(10, (turn) => ({
        model: "gpt-5.6",
        reasoning: { effort: turn < 5 ? "low" : "high" },
        input: chat(app, turn),
      })),
  ],
  "a changing verbosity": [
    "verbosity_changed",
    "remains",
    (app) => calls(10, (turn) => ({ text: { verbosity: turn < 5 ? "low" : "high" }, input: chat(app, turn) })),
  ],
  "a removed tool": [
    "tools_changed",
    "saved",
    (app) => calls(10, (turn) => ({ tools: tools(app).slice(turn < 5 ? 0 : 1), input: chat(app, turn) })),
  ],
  "reordered tools": [
    "tools_reordered",
    "saved",
    (app) =>
      calls(12, (call) => ({
        ...judged(app, call),
        tools: [...tools(app).slice(call % 3), ...tools(app).slice(0, call % 3)],
      })),
  ],
  "a date at the top": [
    "date_at_top",
    "saved",
    (app) =>
      calls(20, (call) => ({
        ...EXPLICIT,
        input: [developer(marked(`Now: ${stamp(call)}\n${rules(app)}`)), user(question(app, call))],
      })),
  ],
  "a date above four markers": [
    "date_at_top",
    "saved",
    (app) =>
      calls(20, (call) => ({ input: [threeMarked(app, `Now: ${stamp(call)}\n`), user(marked(question(app, call)))] })),
  ],
  "a date that opens a text with no sentences": [
    "date_at_top",
    "saved",
    (app) =>
      calls(10, (turn) => ({
        instructions: `January ${turn + 5}, 2030 ${rules(app).replaceAll(".", "")}`,
        input: history(app, turn),
      })),
  ],
  "a user's name at the top": [
    "input_changed",
    "saved",
    (app) =>
      calls(20, (call) => ({
        ...EXPLICIT,
        input: [developer(marked(`You serve user${call}. ${rules(app)}`)), user(question(app, call))],
      })),
  ],
  "a date on top of the instructions": [
    "date_at_top",
    "saved",
    (app) => calls(20, (call) => ({ instructions: `Now: ${stamp(call)}\n${rules(app)}`, input: question(app, call) })),
  ],
  "a date on top of a conversation": [
    "date_at_top",
    "saved",
    (app) => calls(10, (turn) => ({ instructions: `Now: ${stamp(turn)}\n${rules(app)}`, input: history(app, turn) })),
  ],
  "a schema whose keys change order": [
    "serialization_changed",
    "saved",
    (app) =>
      calls(12, (call) => {
        const properties = rotated(settings(app), call, (description) => ({ type: "string", description }));
        const parameters = { type: "object", properties, required: Object.keys(properties) };
        return { ...judged(app, call), tools: [{ ...tool("find"), parameters }] };
      }),
  ],
  "JSON in the instructions, written in changing ways": [
    "serialization_changed",
    "saved",
    (app) =>
      calls(12, (call) => {
        const json = JSON.stringify(rotated(settings(app), call), null, call % 3);
        return { instructions: `Settings: ${json}\n${rules(app, 600)}`, input: question(app, call) };
      }),
  ],
  "instructions with changing whitespace": [
    "serialization_changed",
    "saved",
    (app) =>
      calls(12, (call) => ({
        instructions: `Rules:${" ".repeat(call)}${call % 2 ? "\r" : ""}\n${rules(app)}`,
        input: question(app, call),
      })),
  ],
  "instructions that list a set": [
    "serialization_changed",
    "saved",
    (app) =>
      calls(12, (call) => ({
        instructions: Object.values(rotated(settings(app), call)).join("\n"),
        input: question(app, call),
      })),
  ],
  "a tool call that is replayed in changing ways": [
    "serialization_changed",
    "saved",
    (app) =>
      calls(10, (turn) => {
        const call = { ...toolCall("c0"), arguments: JSON.stringify(rotated(settings(app, 10), turn)) };
        return {
          input: [...chat(app, 0), call, toolResult("c0", rules(`${app} found`)), ...history(`${app} on`, turn)],
        };
      }),
  ],
  "a text that is divided in changing places": [
    "serialization_changed",
    "saved",
    (app) =>
      calls(12, (call) => {
        const [start, end] = [rules(app).slice(0, 100 + call), rules(app).slice(100 + call)];
        return { ...EXPLICIT, input: [developer(start, marked(end)), user(question(app, call))] };
      }),
  ],
  "a tool that is edited for each request": [
    "tools_changed",
    "remains",
    (app) =>
      calls(12, (call) => ({ ...judged(app, call), tools: [tool("find", `Finds what is new at ${stamp(call)}.`)] })),
  ],
  "a new cache key for each request": [
    "prompt_cache_key_changed",
    "remains",
    (app) => calls(12, (call) => ({ ...judged(app, call), prompt_cache_key: `${app} ${call}` })),
  ],
  "gaps of an hour": ["expired", "saved", (app) => calls(12, (call) => judged(app, call), 60)],
  "gaps of a day": ["expired", "saved", (app) => calls(6, (call) => judged(app, call), 24 * 60)],
  "gaps past in_memory": [
    "expired",
    "saved",
    (app) =>
      calls(8, (turn) => ({ model: "gpt-4.1", prompt_cache_retention: "in_memory", input: chat(app, turn) }), 10),
  ],
  "gaps past any retention": [
    "expired",
    "remains",
    (app) => calls(8, (turn) => ({ model: "gpt-4.1", input: chat(app, turn) }), 60),
  ],
  "a move from intervals": [
    "interval_move",
    "saved",
    (app) =>
      calls(20, (call) => ({
        model: call < 10 ? "gpt-4.1" : "gpt-5.6",
        instructions: rules(app),
        input: question(app, call),
      })),
  ],
  "a busy key": [
    "busy_key",
    "at_risk",
    (app) =>
      calls(
        60,
        (call) => ({ model: "gpt-4.1", prompt_cache_key: app, input: rules(app) + question(app, call) }),
        1 / 30,
      ),
  ],
  "writes of one-off text": [
    "unread_writes",
    "saved",
    (app) => calls(20, (call) => ({ input: [developer(marked(rules(app))), user(question(app, call, 1500))] })),
  ],
};
