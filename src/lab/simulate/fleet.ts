// Routes simulated requests over several nodes, as HAProxy would.
import { MINUTE_MS } from "../../clock.js";
import { Ring } from "../../backends/cluster/haproxy.js";
import { DEFAULT_OVERFLOW_RPM, routeFrom, routeOf, type Route } from "../../backends/cluster/route.js";
import type { HashedRequest } from "../traces/trace.js";
import type { Arrival, RequestResult } from "./scenario.js";

export const ROUTINGS = ["prefix", "round-robin"] as const;

/** Nodes that each cache and bill alone. Requests take no time here, so the bound on load never comes into play. */
export interface Fleet {
  nodes: number;
  routing: (typeof ROUTINGS)[number];
  overflowRpm: number;
}

/** The number of the node that each arrival goes to. */
export function place(arrivals: readonly Arrival[], { nodes, routing, overflowRpm }: Fleet): number[] {
  if (routing === "round-robin" || nodes === 1) return arrivals.map((_, index) => 1 + (index % nodes));
  const ring = new Ring(nodes);
  const hashed = new HashedRoutes();
  const rates = new Map<string, RateCounter>();
  return arrivals.map(({ source, organization }) => {
    const { prefix, conversation } = source.request ? routeOf(source.request, organization) : hashed.routeOf(source);
    if (!rates.has(prefix)) rates.set(prefix, new RateCounter(source.at));
    return ring.nodeFor(rates.get(prefix)!.add(source.at) > overflowRpm ? conversation : prefix);
  });
}

/** Every combination. One node needs no routing, so it comes once. */
export function fleetsOf(
  nodes = [1],
  routings: Fleet["routing"][] = ["prefix"],
  overflowRpm = DEFAULT_OVERFLOW_RPM,
): Fleet[] {
  return nodes.flatMap((count) =>
    routings.slice(0, count === 1 ? 1 : undefined).map((routing) => ({ nodes: count, routing, overflowRpm })),
  );
}

export function busiestShare(results: readonly RequestResult[]): number {
  const requests = new Map<number, number>();
  for (const { node } of results) requests.set(node, (requests.get(node) ?? 0) + 1);
  return Math.max(...requests.values()) / results.length;
}

/** Requests a minute as HAProxy estimates them: this minute's, and a falling share of the last one's. */
export class RateCounter {
  private current = 0;
  private previous = 0;

  constructor(private minuteStart: number) {}

  add(now: number): number {
    const minutes = Math.floor((now - this.minuteStart) / MINUTE_MS);
    if (minutes > 0) {
      [this.previous, this.current] = [minutes === 1 ? this.current : 0, 0];
      this.minuteStart = minutes === 1 ? this.minuteStart + MINUTE_MS : now;
    }
    return ++this.current + Math.floor(this.previous * (1 - (now - this.minuteStart) / MINUTE_MS));
  }
}

/**
 * Routes for requests with no text. The first block is the prompt's start. A conversation is taken to start with a
 * request whose last whole block is new, and to hold all later ones that have that block.
 */
class HashedRoutes {
  private readonly seen = new Set<number | string>();
  private readonly firstTurns = new Set<number | string>();

  routeOf({ organization, model, cacheKey, hashes }: HashedRequest): Route {
    const later = hashes.slice(1);
    let firstTurn = later.find((hash) => this.firstTurns.has(hash));
    if (firstTurn === undefined) {
      // The last block may be partial, and then no longer prompt has it.
      firstTurn = hashes.at(-2);
      if (firstTurn !== undefined && later.length > 1 && !this.seen.has(firstTurn)) this.firstTurns.add(firstTurn);
      else firstTurn = hashes.at(-1);
    }
    for (const hash of later) this.seen.add(hash);
    return routeFrom([organization, model ?? null, cacheKey], String(hashes[0]), String(firstTurn));
  }
}
