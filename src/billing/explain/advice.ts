// The words for each cause of a miss and for each step of its fix, in the terms of whoever reads them.
import type { CacheRules, Profile, RuleSet } from "../rules/rules.js";
import { allowedUnder, type Api } from "./allowed.js";
import type { MissAt } from "./causes.js";
import { shortestCached } from "./digest.js";
import type { FixStep, Miss, MissCause } from "./explanation.js";

/** What a reader calls the things in a request. An API has fields, and the playground has controls. */
export interface Terms {
  marker: string;
  /** A marker as it is written in a request, for a reader who is to copy it. */
  markerCode?(ttl: string): string;
  /** Names a content part or a setting. */
  place(path: string): string;
  lifetime(ttl: string): string;
  /** Says how to give the request, and every marker in it, a lifetime. */
  setLifetime(ttl: string): string;
  /** Another way out, where the reader has one. */
  alternatives?: Partial<Record<MissCause, string>>;
}

const OPENAI_TERMS = {
  marker: "prompt_cache_breakpoint",
  options: "prompt_cache_options",
  implicit: 'mode "implicit"',
  explicit: 'mode "explicit"',
};

export function vendorTerms({ ruleSet }: Profile): NonNullable<RuleSet["terms"]> {
  return ruleSet.terms ?? OPENAI_TERMS;
}

/** The fields of the vendor's API, and only those that the profile and that API accept. */
export function apiTerms(profile: Profile, api: Api = "responses"): Terms {
  const { marker, options } = vendorTerms(profile);
  const { configurationUpdates, allowedTools } = allowedUnder(profile, api);
  const update = (setting: string): string | undefined =>
    configurationUpdates ? `To change the ${setting}, append a configuration_update.` : undefined;
  const addTools = api === "responses" ? ", and add to it with additional_tools" : "";
  return {
    marker,
    place: (path) => path,
    lifetime: (ttl) => ttl,
    setLifetime: (ttl) =>
      profile.ruleSet.takesMarkers
        ? `Give ${options} and every marked part a "ttl" of "${ttl}"`
        : `Set prompt_cache_retention to "${ttl}", if your data may be kept on disk`,
    alternatives: {
      below_minimum: "`warmkv cost break-even` tells when padding pays.",
      reasoning_effort_changed: update("effort"),
      text_format_changed: update("format"),
      verbosity_changed: "Ask for a longer or shorter answer in a message.",
      tools_changed: allowedTools ? `Narrow the list with tool_choice or allowed_tools${addTools}.` : undefined,
    },
  };
}

/** `fix` comes from `fixFor`. Without one, as for the sum of many requests, the cure is the usual one for the cause. */
export function adviceFor(
  { cause, path, fix, hiddenTokens = 0 }: MissAt & { fix?: FixStep[]; hiddenTokens?: number },
  rules: CacheRules,
  terms: Terms,
): Pick<Miss, "message" | "cure"> {
  const place = path === null ? "the fixed text" : terms.place(path);
  const message = rules.profile.ruleSet.missMessages?.(place, terms.marker, rules)[cause];
  const shortest = shortestCached(rules, hiddenTokens);
  const steps = fix?.map((step) => stepInWords(step, terms)) ?? [usualCure(cause, place, terms, rules)];
  const why = fix?.some(({ action }) => action === "unmark") && "A request can write only a few breakpoints.";
  const cure =
    steps.length > 0
      ? [why, ...steps, terms.alternatives?.[cause]]
      : [NO_FIX[cause] ?? "No setting of the request would have helped."];
  return { message: message ?? messagesFor(place, terms, shortest)[cause], cure: cure.filter(Boolean).join(" ") };
}

function messagesFor(place: string, { marker }: Terms, shortest: number): Record<MissCause, string> {
  const hidden = "and it is part of the hidden text that opens the prompt";
  return {
    first_request: "No recent request under this cache key resembles this one.",
    no_breakpoint: "The request has no breakpoint, so nothing was read or written.",
    below_minimum: `The reusable prefix is too short. A cached one has at least ${count(shortest)} tokens.`,
    expired: `The prefix up to ${place} was cached, but its entry has expired.`,
    missing_breakpoint: `The prompts agree up to the end of ${place}, but the earlier one wrote no breakpoint there.`,
    later_developer_message: `Only a ${marker} makes a breakpoint of ${place}, since it is in a developer message after the initial ones.`,
    explicit_mode: `The prefix up to ${place} is cached, but explicit mode looks up markers only, and there is none there.`,
    not_looked_up: `The prefix up to ${place} is cached, but that boundary is not among those that this request looks up.`,
    lifetime_upgraded:
      `The prefix up to ${place} was cached, but for a shorter lifetime than this request asks for. ` +
      "The longer one is billed as a new write, with no credit for the earlier one.",
    message_extended: `The last user message has grown at ${place}, so its old end is no longer a breakpoint.`,
    parts_changed:
      `The text at ${place} is divided into content parts differently than before. ` +
      "Each part is hashed alone, so the earlier entry does not match.",
    input_changed: `The prompts first differ at ${place}, and nothing from there on can be reused.`,
    context_compacted: `The history was compacted, so reuse stops at ${place}.`,
    model_changed: "The model differs, and models share no cache.",
    prompt_cache_key_changed: "The cache key differs, and keys share no cache.",
    service_tier_changed: "The service tier differs, and tiers share no cache.",
    reasoning_effort_changed: `The reasoning effort differs, ${hidden}.`,
    verbosity_changed: `The verbosity differs, ${hidden}.`,
    parallel_tool_calls_changed: `${place} differs, ${hidden}.`,
    tool_choice_changed: `${place} differs, so only the tools and the system prompt can be reused.`,
    tools_reordered: "The tools are the same, but their order differs.",
    tools_changed: "A tool was added, removed or edited, and tools come before the input.",
    text_format_changed: "The output format differs, and it comes before the input.",
  };
}

const NO_FIX: Partial<Record<MissCause, string>> = {
  expired: "It reached the longest time that an entry may last, however often it is read, so it was written again.",
  context_compacted: "Compare the total cost: the shorter prompt may still be cheaper.",
};

export function stepInWords(step: FixStep, terms: Terms): string {
  const { marker, place, lifetime, setLifetime } = terms;
  switch (step.action) {
    case "mark":
      return `Put ${markerInWords(step.ttl, terms)} on ${place(step.path)}, in every request.`;
    case "mark_after":
      return `${newMessageInWords(place(step.path), step.tokens)} Put ${markerInWords(step.ttl, terms)} on that message.`;
    case "unmark":
      return `Take the ${marker} off ${place(step.path)}.`;
    case "set_lifetime": {
      const { path, ttl, after_expiry } = step;
      const set =
        path === null ? setLifetime(ttl) : `Give the ${marker} on ${place(path)} a lifetime of ${lifetime(ttl)}`;
      return `${set}.${after_expiry ? " The entry that was just written keeps its own, so this starts with the next write." : ""}`;
    }
    case "pad":
      return `Pad ${step.path ? place(step.path) : "the input"} with ${count(step.tokens)} more tokens of useful fixed text, at its ${step.path ? "end" : "start"}.`;
    case "restore":
      return `Keep ${place(step.path)} unchanged.`;
    case "split":
      return `Send each addition to ${place(step.path)} as a new message after it.`;
    case "move":
      return `Keep ${place(step.path)} the same in every request, and move what changes in it to the end of the prompt.`;
    case "resend":
      return `Change nothing, and send the same prefix again within ${minutesOrHours(step.within_ms)} of its last use.`;
  }
}

function markerInWords(ttl: string | undefined, { marker, markerCode, lifetime }: Terms): string {
  return ttl ? (markerCode?.(ttl) ?? `a ${marker} with a lifetime of ${lifetime(ttl)}`) : `a ${marker}`;
}

/** The first half of `mark_after`. */
export function newMessageInWords(after: string, tokens: number = 1): string {
  return tokens === 1
    ? `Add a short fixed developer message after ${after}, which cannot carry a marker.`
    : `Add a developer message with ${count(tokens)} tokens of useful fixed text after ${after}.`;
}

/** Under OpenAI's rules only a content part of a message or a tool result can carry a marker. */
const UNMARKABLE = /^(instructions|text\.format|tools\[\d+\]|input\[\d+\])$/;

function usualCure(cause: MissCause, place: string, terms: Terms, { profile }: CacheRules): string | undefined {
  const named = { ...terms, place: () => place };
  switch (cause) {
    case "first_request":
    case "expired":
    case "lifetime_upgraded":
      return "Send the same prefix again before its entry expires.";
    case "below_minimum":
      return "Pad it with useful fixed text.";
    case "parts_changed":
      return "Divide the text in the same places in every request.";
    case "context_compacted":
      return NO_FIX.context_compacted;
    case "message_extended":
      return stepInWords({ action: "split", path: place, characters: 0 }, named);
    case "input_changed":
      return stepInWords({ action: "move", path: place }, named);
    default:
      if (/_(changed|reordered)$/.test(cause)) return stepInWords({ action: "restore", path: place }, named);
      if (profile.ruleSet.marksAnyPart || !UNMARKABLE.test(place))
        return stepInWords({ action: "mark", path: place }, named);
      return stepInWords({ action: "mark_after", path: place, tokens: 1 }, named);
  }
}

function count(number: number): string {
  return number.toLocaleString("en-US");
}

function minutesOrHours(ms: number): string {
  const [unit, amount] = ms % 3_600_000 === 0 ? ["hour", ms / 3_600_000] : ["minute", ms / 60_000];
  return amount.toLocaleString("en-US", { style: "unit", unit, unitDisplay: "long" });
}
