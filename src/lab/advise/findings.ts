// The causes of misses across a whole log, and what each costs.
import { sum } from "simple-statistics";
import { DEFAULT_OVERFLOW_RPM } from "../../backends/cluster/route.js";
import { byCost, currencyOf, lifetimesOf, uncachedCost, type Currency } from "../../billing/cost.js";
import type { MissCause } from "../../billing/explain/explanation.js";
import { RateCounter } from "../simulate/fleet.js";
import type { RequestResult } from "../simulate/scenario.js";
import type { TextArrival } from "../simulate/simulate.js";
import { groupsOf } from "../statistics.js";
import { cacheKeyOf } from "../traces/trace.js";
import { adviceAsSent } from "./sent-paths.js";

/** What only a whole log can show. */
const LOG_MESSAGES = {
  date_at_top: "A date or time in the opening text changes, and nothing after it can be reused.",
  serialization_changed: "The requests mean the same but are serialized differently, so their tokens differ.",
  expired: "The prefix was cached, but the gap before these requests outlasted its entry.",
  interval_move:
    "These prompts came from a model that cached at intervals. This one reads only at breakpoints, and none ends the shared text.",
  unread_writes: "These requests pay a surcharge to write text that later ones do not read often enough to repay it.",
  busy_key: `One prompt_cache_key gets more than ${DEFAULT_OVERFLOW_RPM} requests a minute, so its requests may go to machines that lack its tensors.`,
};

/** For those that can be left with no change proposed. */
const LOG_CURES: Partial<Record<Cause, string>> = {
  expired:
    "Send it more often, or use the lifetime in the proposed changes. Where they name none, a longer lifetime would cost more than it saves.",
  busy_key:
    "Before gpt-5.6, spread the traffic over several keys by a stable rule, such as a hash of the conversation. " +
    "Later models need no key for routing.",
};

export type Cause = MissCause | keyof typeof LOG_MESSAGES;

/** What one cause costs. */
export interface Loss {
  cause: Cause;
  /** In the request as it was sent. */
  path: string | null;
  dollars: number;
  lines: number[];
  /** The steps that remove it, where some are proposed. */
  cure?: string;
  /** The log does not show it yet, since another cause breaks the prefix first. */
  isMasked?: boolean;
}

export interface LogFinding {
  cause: Cause;
  /** The field or content part to look at. */
  path: string | null;
  message: string;
  cure: string;
  requests: number;
  /**
   * `saved`: its part of the proven saving. `remains`: still paid after the changes, since its fix would alter what
   * the model is asked, or costs more. `at_risk`: the most that it could add.
   */
  status: "saved" | "remains" | "at_risk";
  dollars: number;
  /** That of `dollars`. */
  currency: Currency;
  example_lines: number[];
  /** Their numbers in the advice. */
  applications: number[];
}

export type AttributedLoss = Loss & { status: LogFinding["status"]; example: TextArrival; applications: number[] };

const EXAMPLES = 5;

export function exampleLines(lines: Iterable<number>): number[] {
  return [...lines].sort((a, b) => a - b).slice(0, EXAMPLES);
}

/** One for each cause, status and currency, the most expensive first. Those that other causes mask come last. */
export function findingsOf(charges: AttributedLoss[]): LogFinding[] {
  const ranked = charges.toSorted((a, b) => b.dollars - a.dollars);
  const groups = groupsOf(ranked, ({ cause, status, example }) => [cause, status, currencyOf(example.profile)]);
  const isMasked = (group: Loss[]): boolean => group.every((loss) => loss.isMasked);
  const findingOf = (group: AttributedLoss[]): LogFinding => {
    const [{ cause, path, status, cure, example }] = group;
    const words = wordsFor(cause, path, example);
    const lines = new Set(group.flatMap((charge) => charge.lines));
    return {
      cause,
      path,
      message: (isMasked(group) ? "This shows once the other changes are made. " : "") + words.message,
      cure: cure ?? words.cure,
      requests: lines.size,
      status,
      dollars: sum(group.map(({ dollars }) => dollars)),
      currency: currencyOf(example.profile),
      example_lines: exampleLines(lines),
      applications: [...new Set(group.flatMap(({ applications }) => applications))].sort((a, b) => a - b),
    };
  };
  return [false, true].flatMap((masked) =>
    groups
      .filter((group) => isMasked(group) === masked)
      .map(findingOf)
      .sort(byCost(({ dollars }) => dollars)),
  );
}

function wordsFor(cause: Cause, path: string | null, example: TextArrival): Pick<LogFinding, "message" | "cure"> {
  if (isLogCause(cause)) return { message: LOG_MESSAGES[cause], cure: LOG_CURES[cause] ?? "" };
  return adviceAsSent({ cause, path }, example);
}

function isLogCause(cause: Cause): cause is keyof typeof LOG_MESSAGES {
  return cause in LOG_MESSAGES;
}

/** A burst now and then is no reason to split a key. */
const MIN_SHARE = 0.1;

/** For each key that is often too busy: the requests that a router would spread, and what they would add if none of them hit. */
export function busyKeys(results: RequestResult[]): Loss[] {
  // Where routing needs no key, having none is no mistake.
  const keyed = results.filter(
    ({ arrival }) => cacheKeyOf(arrival.source) !== null || !arrival.profile.ruleSet.takesMarkers,
  );
  return groupsOf(keyed, ({ arrival }) => [arrival.prompt.scope]).flatMap((group) => {
    const rate = new RateCounter(group[0].arrival.source.at);
    const excess = group.filter(
      ({ bill, arrival }) => rate.add(arrival.source.at) > DEFAULT_OVERFLOW_RPM && bill.read > 0,
    );
    if (excess.length < MIN_SHARE * group.length) return [];
    const extra = excess.map(({ bill, arrival: { profile } }) => {
      const write = lifetimesOf(profile)[0]?.writeMultiplier ?? 1;
      return uncachedCost(bill.read * (write - profile.read_multiplier), profile);
    });
    const lines = excess.map(({ arrival }) => arrival.source.line);
    return { cause: "busy_key", path: "prompt_cache_key", dollars: sum(extra), lines };
  });
}
