// Fits the latency model to a benchmark's samples, by non-negative least squares.
import { fcnnlsVector } from "ml-fcnnls";
import { max, median, min, sum } from "simple-statistics";
import { z } from "zod";
import { TIER_NAMES } from "../../core/cache/tier.js";
import { WarmkvError } from "../../errors.js";
import { groupsOf } from "../statistics.js";
import {
  fitSchema,
  hasKnownSteps,
  prefillWork,
  sealedTokens,
  type Fit,
  type Setup,
  type RequestWork,
} from "./model.js";
import { measurementsIn, readJsonOrText, type RawSample } from "./samples.js";

/** The output of `warmkv fit --json`, or a benchmark's samples, which are then fitted. */
export async function readFit(path: string): Promise<Fit> {
  const content = await readJsonOrText(path);
  if (typeof content === "object" && "terms_ms" in content!) {
    const { data, error } = fitSchema.safeParse(content);
    if (error) throw new WarmkvError(`${path} is not a fit as warmkv fit --json saves it:\n${z.prettifyError(error)}`);
    return data;
  }
  const { setup, samples } = measurementsIn(content, path);
  return fitCells(setup, cellsOf(samples));
}

/** The samples of one case, tier and size, as their medians, so that one stall does not skew the fit. */
export interface Cell {
  case: RawSample["case"];
  prefix: number;
  suffix: number;
  work: RequestWork;
  firstTokenMs: number;
  /** The part of it that went to restoring, where the runtime says. */
  restoreMs?: number;
  secondTokenMs?: number;
  /** From the first token to the end of the response. */
  restMs?: number;
}

/** Of the requests that ran alone on the ordinary path. */
export function cellsOf(samples: RawSample[]): Cell[] {
  const alone = samples.filter(({ sweep }) => sweep === undefined);
  return groupsOf(alone, (each) => [each.case, each.tier, each.prefix_tokens, each.suffix_tokens]).map((group) => {
    const medianOf = (read: (sample: RawSample) => number | undefined): number | undefined => {
      const values = group.flatMap((sample) => read(sample) ?? []);
      return values.length > 0 ? median(values) : undefined;
    };
    const { prefix_tokens, suffix_tokens } = group[0];
    return {
      case: group[0].case,
      prefix: prefix_tokens,
      suffix: suffix_tokens,
      work: workOf({ ...group[0], reused_tokens: medianOf((sample) => sample.reused_tokens) }),
      firstTokenMs: medianOf((sample) => sample.first_token_ms)!,
      restoreMs: medianOf((sample) => sample.restore_ms ?? sample.phases_ms?.restore),
      secondTokenMs: medianOf((sample) => sample.second_token_ms),
      restMs: medianOf(({ total_ms, first_token_ms }) => total_ms && total_ms - first_token_ms),
    };
  });
}

/** Where a server does not say what it reused, a hit is assumed to reuse its whole prefix. */
export function workOf(sample: RawSample): RequestWork {
  const { prefix_tokens: prefix, suffix_tokens: suffix, reused_tokens, output_tokens, tier } = sample;
  const reusedTokens = Math.min(reused_tokens ?? (sample.case === "hit" ? prefix : 0), prefix + suffix - 1);
  const writtenTokens = sample.case === "write" ? Math.max(0, prefix - reusedTokens) : 0;
  return { reusedTokens, newTokens: prefix + suffix - reusedTokens, outputTokens: output_tokens, tier, writtenTokens };
}

type Terms = Fit["terms_ms"];

/** A constant, a line and a curve need three points. */
const MIN_LENGTHS = 3;
/** The one tier of a server that names none. */
const UNNAMED_TIER = "cache";
const FASTEST_FIRST = [...TIER_NAMES, UNNAMED_TIER];

export function fitCells(setup: Setup, cells: Cell[]): Fit {
  const lengths = new Set(cells.filter((cell) => cell.case !== "hit").map(({ prefix }) => prefix)).size;
  if (lengths < MIN_LENGTHS) {
    throw new WarmkvError(
      `A fit needs uncached samples at ${MIN_LENGTHS} or more prefix lengths, and has them at ${lengths}. ` +
        "Measure more, as with: warmkv bench --prefix 512,1024,2048",
    );
  }
  const tiers = tiersOf(cells);
  const decode = fitDecode(cells, tiers);
  const prompts = cells.map(({ work }) => promptOf(work));
  return {
    setup,
    terms_ms: { ...fitFirstToken(setup, cells, tiers, decode), ...decode, ...fitRest(cells, tiers, decode) },
    range: {
      shortest_prompt: min(prompts),
      longest_prompt: max(prompts),
      fewest_new_tokens: min(cells.map(({ work }) => work.newTokens)),
      has_decode: decode.decode + decode.context > 0,
    },
  };
}

/** Fastest first. Any server reuses a few tokens of the chat format, so only hits count. */
function tiersOf(cells: Cell[]): string[] {
  const hits = cells.filter((cell) => cell.case === "hit" && cell.work.reusedTokens > 0);
  const rank = (tier: string): number =>
    FASTEST_FIRST.includes(tier) ? FASTEST_FIRST.indexOf(tier) : Number.MAX_VALUE;
  return [...new Set(hits.map(({ work }) => work.tier ?? UNNAMED_TIER))].sort((a, b) => rank(a) - rank(b));
}

type DecodeTerms = Pick<Terms, "decode" | "context">;

/** The gap to the second token is one decode step, unless new KV was sealed during it. */
function fitDecode(cells: Cell[], tiers: string[]): DecodeTerms {
  const observations = cells.flatMap(({ work, secondTokenMs }) =>
    secondTokenMs && sealedTokens(tiers, work) === 0 ? { work: [1, promptOf(work)], ms: secondTokenMs } : [],
  );
  const [decode, context] = observations.length > 0 ? fitCosts(observations) : [0, 0];
  return { decode, context };
}

/**
 * Restoring a prefix and attending to it both grow with its length, and total times hardly separate them. So the
 * restore phase, where it is known, is an observation of its own, with a constant that nothing else shares.
 */
function fitFirstToken(
  { device }: Setup,
  cells: Cell[],
  tiers: string[],
  decode: DecodeTerms,
): Pick<Terms, "launch" | "token" | "pair" | "restore"> {
  const observations = cells.flatMap(({ work: { reusedTokens, newTokens, tier }, firstTokenMs, restoreMs }) => {
    const { launch, token, pair, context } = prefillWork(device, reusedTokens, newTokens);
    const restored = tiers.map((each) => (each === (tier ?? UNNAMED_TIER) ? reusedTokens : 0));
    const ms = firstTokenMs - context * decode.context;
    const whole = { work: [launch, token, pair, 0, ...restored], ms, scaleMs: firstTokenMs };
    const isPhaseKnown = restoreMs && reusedTokens > 0 && hasKnownSteps(device);
    return isPhaseKnown ? [whole, { work: [0, 0, 0, 1, ...restored], ms: restoreMs }] : [whole];
  });
  const [launch, token, pair, , ...restore] = fitCosts(observations);
  return { launch, token, pair, restore: Object.fromEntries(tiers.map((tier, i) => [tier, restore[i]])) };
}

/** What follows the first token and is not decoding: sealing, wiping, and a little that does not grow with either. */
function fitRest(cells: Cell[], tiers: string[], decode: DecodeTerms): Pick<Terms, "seal" | "wipe"> {
  const observations = cells.flatMap(({ work, restMs }) => {
    if (!restMs || restMs < 0) return [];
    const decoding = (work.outputTokens - 1) * (decode.decode + promptOf(work) * decode.context);
    return { work: [sealedTokens(tiers, work), promptOf(work), 1], ms: restMs - decoding, scaleMs: restMs };
  });
  const [seal, wipe] = observations.length > 0 ? fitCosts(observations) : [0, 0];
  return { seal, wipe };
}

function promptOf({ reusedTokens, newTokens }: RequestWork): number {
  return reusedTokens + newTokens;
}

interface Observation {
  /** How much of each kind of work was done. */
  work: number[];
  ms: number;
  /** What the error is taken as a share of. By default `ms`. */
  scaleMs?: number;
}

/** Too small to move a fit, and enough to give one answer where two kinds of work always come together. */
const RIDGE = 1e-5;

/**
 * The cost of each kind of work, none below zero, with the least squared relative error. By absolute error the
 * longest prefill would decide everything, and a hit a hundred times shorter nothing.
 */
export function fitCosts(observations: Observation[]): number[] {
  const rows = observations.map(({ work, ms, scaleMs = ms }) => work.map((amount) => amount / scaleMs));
  const targets = observations.map(({ ms, scaleMs = ms }) => ms / scaleMs);
  // Steps are counted in ones and attention pairs in millions, so the columns are normalized.
  const lengths = rows[0].map((_, column) => Math.sqrt(sum(rows.map((row) => row[column] ** 2))) || 1);
  const scaled = rows.map((row) => row.map((value, column) => value / lengths[column]));
  const ridge = lengths.map((_, row) => lengths.map((__, column) => (row === column ? RIDGE : 0)));

  const options = { maxIterations: 1000, gradientTolerance: 1e-9 };
  const { K } = fcnnlsVector([...scaled, ...ridge], [...targets, ...lengths.map(() => 0)], options);
  return lengths.map((length, column) => Math.max(0, K.get(column, 0)) / length);
}
