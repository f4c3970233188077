import { readFile } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { Command, Option } from "commander";
import { sum } from "simple-statistics";
import { z } from "zod";
import {
  breakEvenTokens,
  cheapestLifetime,
  lifetimeCosts,
  paddingOf,
  requestsToPay,
  smallestWorthwhileTokens,
  type RequestRate,
} from "../billing/break-even.js";
import { currencyOf, isTierPriced, lifetimesOf, pricedFor, uncachedCost } from "../billing/cost.js";
import { DEFAULT_PROFILE, LIFETIMES, Profiles, type Profile } from "../billing/profiles.js";
import { usageCost } from "../billing/usage-cost.js";
import { messageOf, WarmkvError } from "../errors.js";
import { pricesLine, pricesOf } from "../lab/report/prices.js";
import { percent } from "../lab/report/report.js";
import { configFrom } from "./options.js";
import { printJson } from "./output.js";
import { positiveDecimal, positiveNumber, wholeNumber } from "./parsers.js";

interface Flags {
  profile?: string;
  config?: string;
  json?: boolean;
}

export function costCommand(): Command {
  const cost = new Command("cost").description("price a usage object, padding, or a choice of lifetime");
  const subcommand = (name: string, description: string): Command =>
    cost
      .command(name)
      .description(description)
      .option("--profile <name>", `the model name whose rules and prices apply (default: ${DEFAULT_PROFILE})`)
      .option("--config <file>", "a configuration file with your own prices")
      .option("--json", "print one JSON value");

  subcommand("usage", "the cost of a usage object, or of a whole response under its own model's prices")
    .argument("[file]", "a JSON file; standard input if it is left out or is -")
    .action(priceUsage);
  subcommand("break-even", "the shortest prefix that is worth padding to the minimum")
    .requiredOption("--requests <count>", "how many requests share the prefix", positiveNumber)
    .option("--tokens <count>", "also say how many requests a prefix of this length needs", wholeNumber)
    .addOption(new Option("--ttl <lifetime>", "the lifetime of the write (default: the shortest)").choices(LIFETIMES))
    .action(priceBreakEven);
  subcommand("lifetime", "the cost of each lifetime, for a request rate")
    .requiredOption("--requests-per-hour <rate>", "how often the prefix is sent, such as 0.5", positiveDecimal)
    .addOption(new Option("--arrivals <kind>", "how they are spaced").choices(["random", "regular"]).default("random"))
    .option("--tokens <count>", "the length of the prefix (default: the minimum)", wholeNumber)
    .action(priceLifetimes);
  return cost;
}

/** A whole response names its model. One from warmkv also names the profile, which its model may not reveal. */
const wholeResponse = z.object({
  usage: z.looseObject({}).nullable(),
  model: z.string().optional(),
  service_tier: z.string().nullish(),
  created_at: z.number().optional().catch(undefined),
  created: z.number().optional().catch(undefined),
  warmkv: z.object({ profile: z.string() }).optional(),
});

async function priceUsage(file: string | undefined, flags: Flags): Promise<void> {
  const value = await readJson(file === "-" ? undefined : file);
  const response = wholeResponse.safeParse(value).data;
  if (response?.usage === null)
    throw new WarmkvError(
      "This response has no usage. Pass one that has finished. A Chat stream needs stream_options.include_usage.",
    );
  const standard = await profileOf(flags, response?.model, response?.warmkv?.profile);
  const seconds = response?.created_at ?? response?.created;
  const factors = { at: seconds && seconds * 1000, tier: response?.service_tier ?? undefined };
  const cost = usageCost(response ? response.usage : value, standard, factors);
  const { tokens } = cost;
  const inputTokens = sum(Object.values(tokens)) - tokens.output;
  const profile = pricedFor(standard, { ...factors, inputTokens });
  const tier_priced = isTierPriced(profile, factors);
  const written = lifetimesOf(profile).map(({ name }) => `${tokens[`write_${name}`] ?? 0} written for ${name}, `);
  report(flags, { profile: profile.name, ...cost, prices: pricesOf(profile), tier_priced }, [
    priceLine(profile),
    ...(tier_priced ? [] : [`The tier "${factors.tier}" was not priced, so this is the standard price.`]),
    `Tokens: ${tokens.read} read, ${written.join("")}` +
      `${tokens.plain} plain, ${tokens.output} output. Hit rate ${percent(cost.hit_rate)}.`,
    `Input   ${costText(cost.input_cost, profile)} (${costText(cost.uncached_input_cost, profile)} with no cache)`,
    `Output  ${costText(cost.output_cost, profile)}`,
    `Total   ${costText(cost.total_cost, profile)}`,
  ]);
}

async function priceBreakEven(flags: Flags & { requests: number; tokens?: number; ttl?: string }): Promise<void> {
  const { requests, tokens } = flags;
  const profile = await paidProfileOf(flags);
  const padding = paddingOf(profile, flags.ttl);
  const { minimum } = padding;
  if (tokens !== undefined && tokens >= minimum) {
    throw new WarmkvError(`A prefix of ${tokens} tokens needs no padding: the minimum is ${minimum}.`);
  }

  const breakEven = breakEvenTokens(padding, requests);
  const smallest = smallestWorthwhileTokens(padding, requests);
  const needed = tokens === undefined ? undefined : requestsToPay(padding, tokens);
  const result = {
    profile: profile.name,
    minimum_tokens: minimum,
    break_even_tokens: breakEven,
    smallest_worthwhile_tokens: smallest,
    requests_to_pay: needed,
  };
  const advice = smallest < minimum ? `pad a prefix of ${smallest} tokens or more` : "no prefix is worth padding";
  const lines = [
    `Over ${requests} ${requests === 1 ? "request" : "requests"}, ${advice} to ${minimum}.`,
    `The costs are equal at ${Number(breakEven.toFixed(2))} tokens.`,
  ];
  if (needed !== undefined) {
    lines.push(`Padding ${tokens} tokens ${needed === null ? "never pays" : `pays from ${needed} requests on`}.`);
  }
  report(flags, result, lines);
}

async function priceLifetimes(flags: Flags & RequestRate & { tokens?: number }): Promise<void> {
  const profile = pricedFor(await paidProfileOf(flags), { inputTokens: flags.tokens });
  const tokens = flags.tokens ?? profile.minimum_tokens;
  if (tokens < profile.minimum_tokens) {
    throw new WarmkvError(
      `A prefix under ${profile.minimum_tokens} tokens is never cached. See "warmkv cost break-even".`,
    );
  }

  const costs = lifetimeCosts(profile, flags);
  const uncachedDay = uncachedCost(tokens, profile) * flags.requestsPerHour * 24;
  const choices = Object.entries({ none: { writeShare: 0, multiplier: 1 }, ...costs }).map(([ttl, cost]) => ({
    ttl,
    write_share: cost.writeShare,
    multiplier: cost.multiplier,
    cost_per_day: uncachedDay * cost.multiplier,
  }));
  const cheapest = cheapestLifetime(costs);
  report(flags, { profile: profile.name, currency: currencyOf(profile), tokens, cheapest, choices }, [
    priceLine(profile),
    `A prefix of ${tokens} tokens, with ${flags.arrivals} arrivals at ${flags.requestsPerHour} an hour:`,
    ...choices.map(
      ({ ttl, write_share, multiplier, cost_per_day }) =>
        `${ttl.padEnd(5)}${percent(write_share).padStart(7)} writes  ${multiplier.toFixed(3)}× the input price  ` +
        `${costText(cost_per_day, profile)} a day${ttl === cheapest ? "  ← cheapest" : ""}`,
    ),
  ]);
}

async function profileOf(flags: Flags, model?: string, billedAs?: string): Promise<Profile> {
  const profiles = new Profiles((await configFrom(flags)).profiles);
  if (flags.profile !== undefined) return profiles.get(flags.profile);
  const own = model === undefined ? undefined : profiles.find(model);
  return own && own.name === billedAs ? own : profiles.get(billedAs ?? model ?? DEFAULT_PROFILE);
}

async function paidProfileOf(flags: Flags): Promise<Profile> {
  const profile = await profileOf(flags);
  if (lifetimesOf(profile).length > 0) return profile;
  throw new WarmkvError(
    `${profile.name} caches at fixed intervals, with free writes and no markers, so this formula does not apply. ` +
      `Use a profile from gpt-5.6 on.`,
  );
}

async function readJson(file: string | undefined): Promise<unknown> {
  if (file === undefined && process.stdin.isTTY) throw new WarmkvError("Name a JSON file, or pipe one in.");
  try {
    const text = new TextDecoder().decode(await (file === undefined ? buffer(process.stdin) : readFile(file)));
    const { foldEvents, foldStream } = await import("../lab/traces/streams.js");
    const streamed = foldStream(text);
    if (streamed) return { usage: null, ...streamed };
    const value = JSON.parse(text);
    return (Array.isArray(value) && foldEvents(value)) || value;
  } catch (error) {
    const cause = messageOf(error).replaceAll(/\s+/g, " ");
    throw new WarmkvError(`Cannot read ${file ?? "standard input"} as one JSON value in UTF-8: ${cause}`);
  }
}

function report({ json }: Flags, result: object, lines: string[]): void {
  if (json) printJson(result);
  else console.log(lines.join("\n"));
}

function priceLine(profile: Profile): string {
  return `${pricesLine([pricesOf(profile)])}.`;
}

/** Finer than a report's, since one request costs a few millionths. */
function costText(amount: number, profile: Profile): string {
  const figure = amount.toLocaleString("en-US", { maximumFractionDigits: 8 });
  return currencyOf(profile) === "usd" ? `$${figure}` : `${figure} units`;
}
