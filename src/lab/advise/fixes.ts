// A fix for a whole application, and those to its tools and settings. Each only finds where a step applies in all the
// requests at once. What a profile allows, the words for a step and its edit are those of billing/explain.
import type { ResolvedRequest } from "../../api/request/request.js";
import { DEFAULT_EFFORT } from "../../api/request/settings.js";
import { stepInWords, type Terms } from "../../billing/explain/advice.js";
import { allowedUnder } from "../../billing/explain/allowed.js";
import type { Profile } from "../../billing/profiles.js";
import type { Tokenizer } from "../../models/tokenizer.js";
import type { TextArrival } from "../simulate/simulate.js";
import { fieldsOf } from "../traces/fields.js";
import { isChained, toolName, withFields, type Editable, type Item, type Part } from "./editable.js";
import type { Cause } from "./findings.js";
import { unmarked } from "./markers.js";
import { digest, historyKeys, isUniform } from "./text.js";

/** An application's requests with one kind of mistake corrected. */
export interface Rewrite {
  cause: Cause;
  /** In the requests as they were sent. */
  path: string;
  /** What to do, completely enough that doing just that gives `requests`. */
  change: string;
  requests: Editable[];
}

export interface FixContext {
  profile: Profile;
  terms: Terms;
  tokenizer: Tokenizer;
  /** The application's first so many requests, with these bodies. Undefined if the rules refuse one of them. */
  render(requests: Editable[]): Promise<TextArrival[] | undefined>;
}

/** Returns undefined where there is nothing to change. The ledger then decides whether the change saves money. */
export type Fix = (requests: Editable[], context: FixContext) => Rewrite | undefined | Promise<Rewrite | undefined>;

/** By code unit, as most languages sort strings. */
function sortedByName(tools: Part[]): Part[] {
  return tools.toSorted((a, b) => Number(toolName(a) > toolName(b)) - Number(toolName(a) < toolName(b)));
}

const namesOf = (tools: Part[]): string => tools.map(toolName).join(", ");

export const fixToolOrder: Fix = (requests) => {
  if (isUniform(requests, ({ tools }) => namesOf(tools))) return undefined;
  const sorted = requests.map((request) => ({ ...request, tools: sortedByName(request.tools) }));
  if (sorted.every(({ tools }, index) => namesOf(tools) === namesOf(requests[index].tools))) return undefined;
  return { cause: "tools_reordered", path: "tools", change: "Sort `tools` by name.", requests: sorted };
};

/** A program could not send more tools than this in one request. */
const MAX_TOOLS = 128;

export const sendAllTools: Fix = (requests, { profile, terms }) => {
  if (!allowedUnder(profile, requests[0].api).allowedTools) return undefined;
  const all = new Map(requests.flatMap(({ tools }) => tools.map((tool) => [toolName(tool), tool])));
  if (isUniform(requests, ({ tools }) => namesOf(sortedByName(tools))) || all.size > MAX_TOOLS) return undefined;
  const textOf = ({ fields }: Part): string => JSON.stringify(unmarked(fields));
  const isRedefined = (tool: Part): boolean => textOf(tool) !== textOf(all.get(toolName(tool))!);
  if (requests.some(({ tools }) => tools.some(isRedefined))) return undefined;

  const tools = sortedByName([...all.values()]);
  const example = JSON.stringify(allowing({ ...requests[0], tools: tools.slice(0, 1) }, "auto"));
  return {
    cause: "tools_changed",
    path: "tools",
    change:
      `${stepInWords({ action: "restore", path: "`tools`" }, terms)} Send all ${all.size} in every request, in this order: ${namesOf(tools)}. Where a request had fewer, list those ` +
      `in its \`tool_choice\`, as in \`${example}\`, or set that to "none" if it had none.`,
    requests: requests.map((request) => ({
      ...(request.tools.length === all.size ? request : withFields(request, { tool_choice: narrowed(request) })),
      tools,
    })),
  };
};

function narrowed(request: Editable): unknown {
  const choice = request.fields.tool_choice ?? "auto";
  if (choice !== "auto" && choice !== "required") return choice;
  return request.tools.length === 0 ? "none" : allowing(request, choice);
}

function allowing({ api, tools }: Editable, mode: string): object {
  const references = tools.map((tool) => {
    const { type, name } = tool.fields;
    return api === "chat" ? { type, [String(type)]: { name: toolName(tool) } } : { type, name };
  });
  const allowed = { mode, tools: references };
  return { type: "allowed_tools", ...(api === "chat" ? { allowed_tools: allowed } : allowed) };
}

/** Keeps the first effort at the top, and puts each change in the input, where later turns repeat it. */
export const updateEffortInPlace: Fix = (requests, { profile, terms }) => {
  const effortOf = ({ fields }: Editable): unknown => fieldsOf(fields.reasoning).effort ?? DEFAULT_EFFORT;
  if (!allowedUnder(profile, requests[0].api).configurationUpdates || isUniform(requests, effortOf)) return undefined;
  if (requests.some(({ items }) => items.some(({ fields }) => fields.type === "configuration_update")))
    return undefined;

  const fixed = effortOf(requests[0]);
  const updateTo = (effort: unknown): Item["fields"] => ({ type: "configuration_update", reasoning: { effort } });
  const askedAfter = new Map<string | undefined, unknown>();
  const rewrite = (request: Editable): Editable => {
    const keys = historyKeys(request).slice(1);
    askedAfter.set(keys.at(-1), effortOf(request));
    let active = isChained(request) ? undefined : fixed;
    const items = request.items.flatMap((item, index): Item[] => {
      const effort = askedAfter.get(keys[index]) ?? active;
      if (effort === active) return [item];
      active = effort;
      return [item, { fields: updateTo(effort), place: "the new configuration_update", parts: [] }];
    });
    return withFields({ ...request, items }, { reasoning: { ...fieldsOf(request.fields.reasoning), effort: fixed } });
  };
  const chained = requests.some(isChained) ? " Add one to each request that continues an earlier response." : "";
  return {
    cause: "reasoning_effort_changed",
    path: "reasoning.effort",
    change:
      `${stepInWords({ action: "restore", path: "`reasoning.effort`" }, terms)} ${terms.alternatives!.reasoning_effort_changed} ` +
      `The setting stays at "${fixed}", and \`${JSON.stringify(updateTo("…"))}\` goes at the end of \`input\`, ` +
      `where the history of later turns keeps it.${chained}`,
    requests: requests.map(rewrite),
  };
};

export const retainLonger: Fix = (requests, { profile, terms }) => {
  const isShort = requests.some(({ fields }) => fields.prompt_cache_retention === "in_memory");
  if (!isShort || !allowedUnder(profile, requests[0].api).lifetimes.includes("24h")) return undefined;
  return {
    cause: "expired",
    path: "prompt_cache_retention",
    change: stepInWords({ action: "set_lifetime", path: null, ttl: "24h", after_expiry: false }, terms),
    requests: requests.map((request) => withFields(request, { prompt_cache_retention: "24h" })),
  };
};

/** A setting that differs between requests. Holding it alters what the model is asked, so that only prices a miss. */
interface Setting {
  cause: Cause;
  path: string;
  /** Gives every request the same value. Undefined if they have that already. */
  hold(requests: ResolvedRequest[]): ResolvedRequest[] | undefined;
}

function keepConstant(
  cause: Cause,
  path: string,
  copy: (from: ResolvedRequest, to: ResolvedRequest) => Partial<ResolvedRequest>,
): Setting {
  function hold(requests: ResolvedRequest[]): ResolvedRequest[] | undefined {
    const [first] = requests;
    if (isUniform(requests, (request) => JSON.stringify(copy(request, first)))) return undefined;
    return requests.map((request) => ({ ...request, ...copy(first, request) }));
  }
  return { cause, path, hold };
}

/** Every request gets the longest list, so that no saving comes from sending less. */
function holdTools(requests: ResolvedRequest[]): ResolvedRequest[] | undefined {
  if (isUniform(requests, ({ tools }) => digest(tools))) return undefined;
  const { tools } = requests.reduce((most, each) => (each.tools.length > most.tools.length ? each : most));
  return requests.map((request) => ({ ...request, tools }));
}

/** Keys that come again keep users or conversations apart. Keys that seldom do are made anew for each request. */
function holdCacheKey(requests: ResolvedRequest[]): ResolvedRequest[] | undefined {
  if (new Set(requests.map(({ prompt_cache_key }) => prompt_cache_key)).size <= Math.max(1, requests.length / 2))
    return undefined;
  return requests.map((request) => ({ ...request, prompt_cache_key: requests[0].prompt_cache_key }));
}

export const SETTINGS: Setting[] = [
  { cause: "prompt_cache_key_changed", path: "prompt_cache_key", hold: holdCacheKey },
  { cause: "tools_changed", path: "tools", hold: holdTools },
  keepConstant("reasoning_effort_changed", "reasoning.effort", ({ reasoning: { effort } }, { reasoning }) => ({
    reasoning: { ...reasoning, effort },
  })),
  keepConstant("verbosity_changed", "text.verbosity", ({ text: { verbosity } }, { text }) => ({
    text: { ...text, verbosity },
  })),
  keepConstant("text_format_changed", "text.format", ({ text: { format } }, { text }) => ({
    text: { ...text, format },
  })),
  keepConstant("parallel_tool_calls_changed", "parallel_tool_calls", ({ parallel_tool_calls }) => ({
    parallel_tool_calls,
  })),
  keepConstant("tool_choice_changed", "tool_choice", ({ tool_choice }) => ({ tool_choice })),
  keepConstant("service_tier_changed", "service_tier", ({ service_tier }) => ({ service_tier })),
];
