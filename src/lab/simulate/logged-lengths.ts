// Fits estimated prompts to the totals that a log says were billed.
import { inputTokensOf } from "../../billing/cost.js";
import type { CacheRules } from "../../billing/profiles.js";
import type { Boundary, PrefixHash } from "../../core/prompt/prompt.js";
import type { TextRequest } from "../traces/trace.js";
import type { Arrival } from "./scenario.js";

type Prompt = Arrival["prompt"];

interface Fitting {
  /** The paths of the parts that could not be estimated. */
  opaque: Set<string>;
  interval?: number;
  /** Those that billed the request, if it is to be simulated under them. */
  rules?: CacheRules;
  /** The last part of a prefix that was fitted before, if the prompt holds only what follows that. */
  after?: Prompt["parts"][number];
}

/** A prefix keeps the length that it was first given, or a later request would read more or less than was written. */
export class LoggedLengths {
  private readonly ends = new Map<PrefixHash, number>();

  /** Prompts must come in order of arrival. */
  fit(prompt: Prompt, { logged, ranTools }: TextRequest, { opaque, interval, rules, after }: Fitting): Prompt {
    const { hiddenTokens } = prompt;
    const parts = after ? [after, ...prompt.parts] : prompt.parts;
    const generationPrompt = prompt.totalTokens - (parts.at(-1)?.end ?? hiddenTokens);
    const billed = logged && hiddenTokens + inputTokensOf(logged.bill);

    // Where writes are billed, reads and writes together end at the last breakpoint.
    if (
      billed &&
      rules?.profile.ruleSet.takesMarkers &&
      !ranTools &&
      !logged.lacks &&
      logged.bill.plain < billed - hiddenTokens
    ) {
      const { ttlAt } = rules.profile.ruleSet.select({ ...prompt, parts }, rules);
      const cached = parts.slice(0, parts.findLastIndex(({ end }) => ttlAt(end)) + 1);
      this.stretch(cached, hiddenTokens, opaque, () => billed - logged.bill.plain);
    }
    // What the vendor's own tools added while it answered is billed as input too, but comes after the prompt.
    this.stretch(parts, hiddenTokens, opaque, (end) =>
      billed === undefined ? end : Math.min(billed - generationPrompt, ranTools ? end : Infinity),
    );
    const totalTokens = billed ?? (this.ends.get(parts.at(-1)?.id ?? "") ?? hiddenTokens) + generationPrompt;

    let last = hiddenTokens;
    const fitted = parts.map((part) => {
      last = Math.min(totalTokens, Math.max(last, this.ends.get(part.id)!));
      return { ...part, end: last };
    });
    // The generation prompt can hold a multiple of the interval too.
    const start = after && { estimated: after, end: fitted.shift()!.end };
    const boundaries = boundariesOf(prompt, fitted, interval, start);
    const lastMultiple = interval ? roundDown(Math.min(totalTokens, last + generationPrompt), interval) : 0;
    if (lastMultiple > last) boundaries.push({ id: `${parts.at(-1)?.id}+${lastMultiple}`, end: lastMultiple });
    return { ...prompt, totalTokens, parts: fitted, boundaries };
  }

  /** Gives the parts that are new their ends. `targetOf` takes the estimated end of the last, and gives the true one. */
  private stretch(
    parts: Prompt["parts"],
    hidden: number,
    opaque: Set<string>,
    targetOf: (end: number) => number,
  ): void {
    const known = parts.findLastIndex(({ id }) => this.ends.has(id));
    const added = parts.slice(known + 1);
    if (added.length === 0) return;
    const [start, last] = [parts[known]?.end ?? hidden, added.at(-1)!.end];
    const shift = known < 0 ? 0 : this.ends.get(parts[known].id)! - start;
    const error = targetOf(last + shift) - last - shift;

    // Missing tokens belong to the opaque parts. Any other error is spread over all.
    const opaqueParts = error > 0 ? added.filter(({ path }) => opaque.has(path)).length : 0;
    let passed = 0;
    for (const { id, end, path } of added) {
      passed += Number(opaque.has(path));
      const share = opaqueParts ? passed / opaqueParts : (end - start) / (last - start || 1);
      if (!this.ends.has(id)) this.ends.set(id, end + shift + Math.round(error * share));
    }
  }
}

function roundDown(tokens: number, interval: number): number {
  return tokens - (tokens % interval);
}

/** The end of each part, and each multiple of the interval, which takes the hash of the nearest estimated one. */
function boundariesOf(
  estimate: Prompt,
  parts: Prompt["parts"],
  interval = Infinity,
  from?: { estimated: Boundary; end: number },
): Boundary[] {
  const hashes = new Map(estimate.boundaries.map(({ id, end }) => [end, id]));
  const boundaries: Boundary[] = [];
  let [start, before] = [from?.end ?? 0, from?.estimated ?? { id: estimate.scope, end: 0 }];
  for (const [index, { id, end }] of parts.entries()) {
    const estimated = estimate.parts[index];
    for (let at = roundDown(start, interval) + interval; at <= end; at += interval) {
      const nearest = Math.round((before.end + at - start) / interval) * interval;
      const hash = nearest <= before.end ? before.id : nearest < estimated.end ? hashes.get(nearest) : id;
      boundaries.push({ id: `${hash}@${at}`, end: at });
    }
    if (end > start && end % interval !== 0) boundaries.push({ id: `${id}@${end}`, end });
    [start, before] = [end, estimated];
  }
  return boundaries;
}
