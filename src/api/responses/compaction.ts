// Compaction replaces a conversation by a summary, which the client carries as an encrypted item.
import { visible } from "../../billing/explain/digest.js";
import { Envelope } from "../../keys.js";
import type { Organization } from "../../organization.js";
import {
  initialDeveloperMessages,
  isToolCall,
  isToolResult,
  withoutImageFiles,
  type Message,
  type ResolvedItem,
} from "../request/items.js";
import type { ResolvedRequest } from "../request/request.js";
import { invalidField } from "../request/validate.js";
import type { Job } from "./generation.js";
import type { Item } from "./response-store.js";

const LABEL = "compaction";

/** `context_management` without a threshold compacts at this share of the context. */
const DEFAULT_THRESHOLD = 0.75;

const REQUEST_FOR_SUMMARY: Message = {
  type: "message",
  role: "user",
  content: [
    {
      type: "input_text",
      text: "Summarize the conversation so far. Keep every name, fact, decision and open task that is needed to go on.",
    },
  ],
};

/** What replaces a conversation: a summary, and the items that a summary cannot stand in for. */
interface Compacted {
  /** The initial developer messages. They stay in front, so their cached prefix survives. */
  opening: ResolvedItem[];
  /** Changes to the tools and settings, which stay in force. */
  updates: ResolvedItem[];
  summary: string;
  /** Calls that await their results, and the turn that is about to be answered. */
  pending: ResolvedItem[];
}

/** How to compact one conversation: have the model answer `request`, and keep that beside `kept`. */
export interface CompactionPlan {
  request: ResolvedRequest;
  kept: Omit<Compacted, "summary">;
}

/** A trigger summarizes everything. A threshold, once it is passed, summarizes all but the turn to be answered. */
export function planCompaction(
  { request, prompt }: Job,
  triggered: boolean,
  context: number,
): CompactionPlan | undefined {
  const { input, context_management, prompt_cache_options } = request;
  if (prompt_cache_options?.prewarm) {
    if (!triggered) return undefined;
    throw invalidField(["prompt_cache_options", "prewarm"], "A prewarm generates nothing, so it cannot compact.");
  }
  const end = triggered ? input.length : input.findLastIndex((item) => !isFromCaller(item)) + 1;
  const threshold = context_management[0]?.compact_threshold ?? context * DEFAULT_THRESHOLD;
  if (!triggered && (end === 0 || visible(prompt.totalTokens, prompt) <= threshold)) return undefined;

  const past = input.slice(0, end);
  // Some clients use one call id again and again, so a result answers only the call before it.
  const waiting = new Map<unknown, ResolvedItem>();
  for (const item of past) {
    if (isToolCall(item)) waiting.set(item.call_id, item);
    else if (isToolResult(item)) waiting.delete(item.call_id);
  }
  const pending = [...waiting.values(), ...input.slice(end)];
  return {
    request: { ...request, input: [...past, REQUEST_FOR_SUMMARY], tool_choice: "none" },
    kept: { opening: initialDeveloperMessages(past), updates: past.filter(isUpdate), pending },
  };
}

export function itemsOf({ opening, updates, summary, pending }: Compacted): ResolvedItem[] {
  return [...opening, ...updates, { type: "compaction", summary }, ...pending];
}

export function sealCompaction(compacted: Compacted, masterKey: Uint8Array, organization: Organization): string {
  const [opening, pending] = [compacted.opening, compacted.pending].map((items) => items.map(withoutImageFiles));
  return new Envelope(masterKey, LABEL, organization)
    .seal({ ...compacted, opening, pending }, LABEL)
    .toString("base64url");
}

/** Replaces everything up to the latest compaction item by what that item holds. */
export function openCompaction(items: Item[], masterKey: Uint8Array, organization: Organization): ResolvedItem[] {
  const latest = items.findLastIndex((item) => item.type === "compaction");
  const after = items.slice(latest + 1).filter(isResolved);
  const item = items[latest];
  if (item?.type !== "compaction") return after;

  let compacted: Compacted;
  try {
    compacted = new Envelope(masterKey, LABEL, organization).open(
      Buffer.from(item.encrypted_content, "base64url"),
      LABEL,
    );
  } catch {
    const problem = "It was altered, or made for another organization or under another master key. Compact again.";
    throw invalidField(["input", latest, "encrypted_content"], problem, "invalid_encrypted_content");
  }
  // A client that sends its developer messages with every request may have changed them since.
  const opening = initialDeveloperMessages(items.slice(0, latest).filter(isResolved));
  return [...itemsOf(opening.length > 0 ? { ...compacted, opening } : compacted), ...after];
}

function isResolved(item: Item): item is Item & ResolvedItem {
  return item.type !== "compaction" && item.type !== "compaction_trigger";
}

function isUpdate({ type }: ResolvedItem): boolean {
  return type === "configuration_update" || type === "additional_tools" || type === "tool_search_output";
}

function isFromCaller(item: ResolvedItem): boolean {
  if (item.type === "message") return item.role !== "assistant";
  return isToolResult(item) || item.type === "compaction" || isUpdate(item);
}
