// A greedy search for the cheapest mode, markers and lifetimes of an application.
import { sum } from "simple-statistics";
import { inputCost } from "../../billing/cost.js";
import { vendorTerms } from "../../billing/explain/advice.js";
import { allowedUnder } from "../../billing/explain/allowed.js";
import { contentPartsOf, itemIndexOf } from "../../api/request/items.js";
import { visible } from "../../billing/explain/digest.js";
import type { Profile } from "../../billing/profiles.js";
import type { PrefixHash } from "../../core/prompt/prompt.js";
import { costsOf, plansOf, type Costs, type TextArrival } from "../simulate/simulate.js";
import type { Remarks } from "../traces/trace.js";
import { applicationsOf } from "./applications.js";
import { asResponses, isInTrials } from "./changed-log.js";
import { editableOf, isChained, type Editable } from "./editable.js";
import { lifetimeAt, marksHistory, PART_KINDS, placesOf, type Marking } from "./markers.js";
import { partsByPath } from "./sent-paths.js";
import { contentIn, digest, isUniform } from "./text.js";

/** For each content part of each prompt, the places that match it. One that cannot carry a marker has none. */
function placesIn(arrivals: TextArrival[], requests: Editable[]): string[][][] {
  // Instructions that become a message stay in a chain's history, so they cannot change afterwards.
  const keepsInstructions =
    requests.some(isChained) && !isUniform(requests, ({ head }) => head && digest(contentIn(head)));
  // A part of a chain's history keeps the marker that it was sent with.
  const stored = new Map<object, string[]>();
  return arrivals.map(({ prompt, source: { request }, profile }, index) => {
    const [parts, places] = [partsByPath(requests[index], request), placesOf(requests[index], profile)];
    return prompt.parts.map(({ path }, at) => {
      const part = parts.get(path);
      const item = request.input[itemIndexOf(path)];
      const content = item && contentPartsOf(item)[Number(/(\d+)\]$/.exec(path)?.[1])];
      if (!part) return stored.get(content) ?? [];
      // A block that holds several parts ends with the last.
      const isInside = part === parts.get(prompt.parts[at + 1]?.path);
      const own = isInside || (keepsInstructions && path === "instructions") ? [] : (places.get(part) ?? []);
      if (content) stored.set(content, own);
      return own;
    });
  });
}

/** Markers change no token, so a trial needs no new rendering. */
function markedArrival(arrival: TextArrival, places: string[][], marking: Marking): TextArrival {
  const lifetimes = arrival.rules.lifetimes.map(({ name }) => name);
  const parts = arrival.prompt.parts.map((part, index) => {
    const ttl = lifetimeAt(places[index], marking, lifetimes);
    return ttl || part.marker ? { ...part, marker: ttl ? { ttl } : undefined } : part;
  });
  const rules = { ...arrival.rules, mode: marking.mode, ttl: marking.ttl };
  return { ...arrival, prompt: { ...arrival.prompt, parts }, rules };
}

function describeMarking({ mode, ttl, markers }: Marking, profile: Profile): string {
  const terms = vendorTerms(profile);
  const where = markers.map((marker) => `${marker.place} (ttl "${marker.ttl}")`);
  const setting = `Use ${terms[mode]}${mode === "implicit" ? ` with ttl "${ttl}"` : ""}`;
  if (where.length > 0) return `${setting}, with a ${terms.marker} only on ${where.join(" and on ")}.`;
  return `${setting} and no marker${mode === "explicit" ? ", so that nothing is written" : ""}.`;
}

interface PricedMarking {
  /** Left out where the log's own mode, markers and lifetimes are kept. */
  marking?: Marking;
  costs: Costs;
}

export interface Markings {
  logged: PricedMarking;
  /** The cheapest with only the shortest lifetime, and the cheapest of all. */
  short: PricedMarking;
  best: PricedMarking;
}

const MAX_PATHS = 3;
/** A marker must save this share of the cost to be worth a line of code. */
const MARKER_PENALTY = 0.003;

/** Tries modes, places and lifetimes on the ledger, one change at a time, for as long as the cost falls. */
export async function cheapestMarking(
  arrivals: TextArrival[],
  requests: Editable[],
  onlyTtl?: string,
): Promise<Markings> {
  const { profile } = arrivals[0];
  if (!profile.ruleSet.takesMarkers) {
    const logged = { costs: await costsOf(arrivals) };
    return { logged, short: logged, best: logged };
  }
  const placesByArrival = placesIn(arrivals, requests);
  const { logged, places, hasLongGaps } = await survey(arrivals, placesByArrival);

  const tried = new Map<string, PricedMarking>();
  async function attempt(marking: Marking): Promise<PricedMarking> {
    const key = JSON.stringify(marking);
    let isRefused = false;
    function* marked(): Generator<TextArrival> {
      for (const [index, logged] of arrivals.entries()) {
        const arrival = markedArrival(logged, placesByArrival[index], marking);
        isRefused = profile.ruleSet.refusal?.(arrival.prompt, arrival.rules) !== undefined;
        if (isRefused) return;
        yield arrival;
      }
    }
    if (!tried.has(key)) {
      const costs = await costsOf(marked());
      tried.set(key, { marking, costs: isRefused ? { each: [], total: Infinity } : costs });
    }
    return tried.get(key)!;
  }

  async function descend(mode: Marking["mode"], ttl: string, lifetimes: string[]): Promise<PricedMarking> {
    let best = await attempt({ mode, ttl, markers: [] });
    for (let before; best !== before;) {
      before = best;
      for (const place of places) {
        const others = best.marking!.markers.filter((marker) => marker.place !== place);
        for (const added of [[], ...lifetimes.map((lifetime) => [{ place, ttl: lifetime }])]) {
          const markers = [...others, ...added].sort((a, b) => a.place.localeCompare(b.place));
          best = cheaper(best, await attempt({ mode, ttl, markers }));
        }
      }
    }
    return best;
  }

  const all = onlyTtl ? [onlyTtl] : allowedUnder(profile, requests[0].api).lifetimes;
  const [shortest] = all;
  let short = logged;
  for (const mode of ["implicit", "explicit"] as const)
    short = cheaper(short, await descend(mode, shortest, [shortest]));
  let best = short;
  if (hasLongGaps) {
    for (const ttl of all) best = cheaper(best, await descend("implicit", ttl, all));
    best = cheaper(best, await descend("explicit", shortest, all));
  }
  return { logged, short, best };
}

/** The arrivals, each with the markers that are cheapest for its application. `assumed` is told which those are. */
export async function withCheapestMarkers(
  arrivals: TextArrival[],
  { name, assumed, onlyTtl }: { name: string; assumed: Remarks; onlyTtl?: string },
): Promise<TextArrival[]> {
  const bySource = new Map(arrivals.map((arrival) => [arrival.source, arrival]));
  for (const { sources, profile } of applicationsOf(arrivals.map((each) => ({ ...each, wasOnIntervals: false })))) {
    const own = sources.map((source) => bySource.get(source)!);
    // The best markers for a single request would be hindsight.
    if (own.length === 1) continue;
    const tried = own.filter(({ source }, index) => isInTrials(source, index));
    const requests = tried.map(({ source }) => asResponses(source));
    const { marking } = (await cheapestMarking(tried, requests, onlyTtl)).best;
    if (!marking) continue;
    const marked = own.map((arrival, index) => {
      const { source } = arrival;
      const needsHistory = isInTrials(source, index) || marksHistory(marking);
      const request = needsHistory ? asResponses(source) : editableOf(source.sent!.body, source.sent!.api);
      return markedArrival(arrival, placesIn([arrival], [request])[0], marking);
    });
    // A turn that no trial played may have too many markers.
    if (marked.some(({ prompt, rules }) => profile.ruleSet.refusal?.(prompt, rules))) continue;
    const text = `Markers for ${name}: ${describeMarking(marking, profile)}`;
    for (const arrival of marked) {
      bySource.set(arrival.source, arrival);
      assumed.add(text, arrival.source.line);
    }
  }
  return [...bySource.values()];
}

function cheaper(incumbent: PricedMarking, challenger: PricedMarking): PricedMarking {
  const score = ({ marking, costs }: PricedMarking): number =>
    costs.total * (1 + MARKER_PENALTY * (marking ? 1 + marking.markers.length : 0));
  return score(challenger) < score(incumbent) ? challenger : incumbent;
}

/** Plays the log as it is, to see where text that had been sent before went unread. */
async function survey(
  arrivals: TextArrival[],
  placesByArrival: string[][][],
): Promise<{ logged: PricedMarking; places: string[]; hasLongGaps: boolean }> {
  const lastSent = new Map<PrefixHash, number>();
  const unreadByPath = new Map<string, number>();
  const each: number[] = [];
  let hasLongGaps = false;
  for await (const [{ prompt, rules, profile, source }, { bill, reusableEnd }] of plansOf(arrivals)) {
    const places = placesByArrival[each.length];
    each.push(inputCost(bill, profile));
    const at = prompt.parts.findLastIndex(({ id }, index) => places[index].length > 0 && lastSent.has(id));
    const known = prompt.parts[at];
    if (known && visible(known.end, prompt) >= rules.minimum) {
      hasLongGaps ||= source.at - lastSent.get(known.id)! > rules.lifetimes[0].idleMs;
      const unread = known.end - reusableEnd;
      if (unread > 0) unreadByPath.set(places[at][0], (unreadByPath.get(places[at][0]) ?? 0) + unread);
    }
    for (const { id } of prompt.parts) lastSent.set(id, source.at);
  }

  const paths = [...unreadByPath].sort((a, b) => b[1] - a[1]).map(([path]) => path);
  const kinds = PART_KINDS.filter((kind) => placesByArrival.some((all) => all.some((some) => some.includes(kind))));
  return {
    logged: { costs: { each, total: sum(each) } },
    places: [...paths.slice(0, MAX_PATHS), ...kinds],
    hasLongGaps,
  };
}
