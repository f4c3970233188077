// Stands in for the server's stored responses: it finds in a log what each request refers to.
import {
  initialDeveloperMessages,
  isToolCall,
  isToolResult,
  type InputItem,
  type ResolvedItem,
} from "../../api/request/items.js";
import { parseRequest } from "../../api/request/request.js";
import { DEFAULT_PROFILE } from "../../billing/profiles.js";
import { RequestError } from "../../errors.js";
import { isSynthetic } from "../../models/catalogue.js";
import { readableItems, standIn, withoutBlobs } from "./opaque.js";
import type { LoggedRequest, LogRecord } from "./record.js";
import { SharedList, withLists } from "./shared-list.js";
import { Remarks, type TextRequest } from "./trace.js";

/** A record that has a prompt. */
export type Turn = LogRecord & { request: LoggedRequest };

/** All that the model saw in one turn. */
interface Conversation {
  items: SharedList<ResolvedItem>;
  /** How many turns came before. */
  depth: number;
  assumed: string[];
}

const NO_OUTPUT = "An earlier response has no logged output, so the history is counted without it.";
const LOST = "Its chain of previous_response_id leads to a response that the log lacks, or skips.";
const COMPACTED = "A compaction is encrypted, so the length of its summary is not known.";

export class Histories {
  private readonly turns = new Map<string, Turn>();
  private readonly items = new Map<string, InputItem>();
  /** The last turn of each `conversation`, and the turn before each, in the order in which they were added. */
  private readonly latest = new Map<string, Turn>();
  private readonly previous = new WeakMap<Turn, Turn | undefined>();
  private readonly outputs = new WeakMap<Turn, InputItem[] | RequestError>();
  private readonly conversations = new WeakMap<Turn, Conversation | RequestError>();

  constructor(private readonly assumed: Remarks = new Remarks()) {}

  /** Lets other requests refer to this one. */
  add(turn: Turn): void {
    const { request, reply } = turn;
    if (request.api !== "responses") return;
    if (request.conversation !== undefined && !reply.failed) {
      const key = JSON.stringify([turn.organization, request.conversation]);
      this.previous.set(turn, this.latest.get(key));
      this.latest.set(key, turn);
    }
    if (reply.id !== undefined) this.turns.set(reply.id, turn);
    const output = outputOf(reply.output);
    this.outputs.set(turn, output);
    for (const item of Array.isArray(output) ? [...request.parsed.input, ...output] : request.parsed.input) {
      if (item.id && item.type !== "item_reference") this.items.set(item.id, item);
    }
  }

  /** With its history, from the turns added so far. Throws a `RequestError` if that cannot be read. */
  requestOf(turn: Turn, at: number): TextRequest {
    const { line, organization, reply } = turn;
    const { api, body, parsed, isHashed, opaqueTokens } = turn.request;
    const { items, assumed } = this.conversationOf(turn);
    for (const text of assumed) this.assumed.add(text, line);
    return {
      line,
      at,
      organization,
      outputTokens: reply.usage?.outputTokens ?? turn.outputTokens ?? (parsed.prompt_cache_options?.prewarm ? 0 : null),
      tier: turn.isBatch ? "batch" : reply.tier,
      logged: reply.usage,
      answeredBy: reply.model,
      api: api === "chat" ? api : undefined,
      ranTools: reply.ranTools,
      isHashed,
      opaqueTokens,
      sent: { api, body, reply: { id: reply.id, output: reply.output } },
      request: withLists({ ...parsed, model: modelOf(turn), previous_response_id: null }, { input: items }),
    };
  }

  /** How many turns it follows. */
  depthOf(turn: Turn): number {
    return this.conversationOf(turn).depth;
  }

  private conversationOf(turn: Turn): Conversation {
    const unresolved = new Set<Turn>();
    let known: Turn | undefined = turn;
    for (; known && !this.conversations.has(known) && !unresolved.has(known); known = this.turnBefore(known)) {
      unresolved.add(known);
    }
    const cycle = known && unresolved.has(known) && new RequestError("Its chain of previous_response_id is a cycle.");
    for (const each of [...unresolved].reverse()) {
      this.conversations.set(each, cycle || this.continued(known, each));
      known = each;
    }
    const conversation = this.conversations.get(turn)!;
    if (conversation instanceof RequestError) throw conversation;
    return conversation;
  }

  private turnBefore(turn: Turn): Turn | undefined {
    const id = turn.request.parsed.previous_response_id;
    return id === null ? this.previous.get(turn) : this.turns.get(id);
  }

  private continued(before: Turn | undefined, turn: Turn): Conversation | RequestError {
    const { input, previous_response_id: id } = turn.request.parsed;
    if (!before) {
      // What the log lacks is opaque.
      const start: Conversation = {
        items: SharedList.of([]),
        depth: 0,
        assumed: id === null ? [] : [LOST],
      };
      return this.extended(start, id === null ? input : [{ type: "item_reference", id }, ...input]);
    }
    const [earlier, output] = [this.conversations.get(before)!, this.outputs.get(before)!];
    if (earlier instanceof RequestError) return earlier;
    if (output instanceof RequestError) return output;
    const assumed = before.reply.output ? earlier.assumed : [...new Set([...earlier.assumed, NO_OUTPUT])];
    return this.extended({ ...earlier, depth: earlier.depth + 1, assumed }, [...output, ...input]);
  }

  private extended({ items: earlier, depth, assumed }: Conversation, added: InputItem[]): Conversation {
    let [kept, tail] = [earlier.length, [] as ResolvedItem[]];
    const calls = new Set<string>();
    const isCalled = (id: string): boolean =>
      calls.has(id) || (kept > 0 && earlier.findLastIndex((item) => isToolCall(item) && item.call_id === id) >= 0);

    for (const item of added.map((each) => this.dereference(each))) {
      if (item.type === "compaction") {
        // It replaces all before it but the opening developer messages.
        const opening = initialDeveloperMessages([...earlier.toArray().slice(0, kept), ...tail]);
        [kept, tail] = [0, [...opening, { type: item.type, summary: item.encrypted_content }]];
        calls.clear();
        assumed = [...new Set([...assumed, COMPACTED])];
      } else if (item.type !== "compaction_trigger" && item.type !== "item_reference") {
        if (isToolCall(item)) calls.add(item.call_id);
        // A result whose call is in opaque history can stand only without its `call_id`.
        tail.push(isToolResult(item) && item.call_id && !isCalled(item.call_id) ? { ...item, call_id: null } : item);
      }
    }
    return { items: kept > 0 ? earlier.continued(kept, tail) : SharedList.of(tail), depth, assumed };
  }

  private dereference(item: InputItem): InputItem {
    if (item.type !== "item_reference") return item;
    const content = [{ type: "output_text" as const, text: standIn(item.id) }];
    return this.items.get(item.id) ?? { type: "message", role: "assistant", content };
  }
}

/** The name whose rules billed it. A served model's own id has no rules of its own. */
export function modelOf({ model, request, reply }: LogRecord): string {
  // warmkv bills a raw completion by one profile, whatever model it names.
  if (!request && reply.served?.profile) return reply.served.profile;
  const named = model ?? reply.model ?? DEFAULT_PROFILE;
  return named === reply.served?.model || isSynthetic(named) ? (reply.served?.profile ?? DEFAULT_PROFILE) : named;
}

function outputOf(output: unknown[] = []): InputItem[] | RequestError {
  try {
    return output.length > 0 ? parseRequest({ input: readableItems(withoutBlobs({ output }).output) }).input : [];
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    return new RequestError(`It continues a response whose output cannot be read back. ${error.message}`);
  }
}
