// Arithmetic on bills and their prices. The dashboard's page imports this, so it must not need Node.
import type { Bill, CacheRules, Lifetime, PriceName, Profile, Rate } from "./rules/rules.js";

const TOKENS_PER_PRICE = 1_000_000;

/** Drops the lifetimes with no tokens, so that equal bills have equal keys. */
export function writesOf(tokensByLifetime: Bill["writes"]): Bill["writes"] {
  return Object.fromEntries(Object.entries(tokensByLifetime).filter(([, tokens]) => tokens > 0));
}

export function writtenTokens({ writes }: Pick<Bill, "writes">): number {
  return Object.values(writes).reduce((sum, tokens) => sum + tokens, 0);
}

export function inputTokensOf(bill: Bill): number {
  return bill.read + writtenTokens(bill) + bill.plain;
}

export function addBills(a: Bill, b: Bill): Bill {
  const writes = { ...a.writes };
  for (const [lifetime, tokens] of Object.entries(b.writes)) writes[lifetime] = (writes[lifetime] ?? 0) + tokens;
  return { read: a.read + b.read, writes, plain: a.plain + b.plain };
}

type PaidLifetime = Lifetime & { writeMultiplier: number };

/** The lifetimes that a request can pay for, shortest first. There are none where writes are free. */
export function lifetimesOf(profile: Profile): PaidLifetime[] {
  return profile.ruleSet.lifetimes(profile).filter((each): each is PaidLifetime => each.writeMultiplier !== undefined);
}

export function lifetimeNamed({ lifetimes }: Pick<CacheRules, "lifetimes">, name: string): Lifetime {
  return lifetimes.find((lifetime) => lifetime.name === name)!;
}

/** The price of a token written with this lifetime, as a multiple of the input price. */
export function writeMultiplier(profile: Profile, lifetime: string): number {
  return lifetimesOf(profile).find(({ name }) => name === lifetime)?.writeMultiplier ?? 1;
}

/** A million tokens at a placeholder price cost one unit. */
export type Currency = "usd" | "units";
export const PLACEHOLDER_PRICES = { input_price: 1, output_price: 1, read_multiplier: 0.1 };

/** The prices that neither the list nor the configuration gives. */
export function placeholdersIn({ listing, fixed }: Profile): PriceName[] {
  return listing ? [] : (["input_price", "output_price"] as const).filter((price) => fixed[price] === undefined);
}

export function currencyOf(profile: Profile): Currency {
  return placeholdersIn(profile).length > 0 ? "units" : "usd";
}

/** Units cannot be added to dollars, so a sum over both kinds is of the dollars alone. */
export function commonCurrency(all: readonly Currency[]): Currency {
  return all.includes("usd") ? "usd" : "units";
}

/** For sorting: dollars before units, and the most expensive first. */
export function byCost<T extends { currency: Currency }>(costOf: (each: T) => number): (a: T, b: T) => number {
  return (a, b) => Number(b.currency === "usd") - Number(a.currency === "usd") || costOf(b) - costOf(a);
}

/** What a listed price depends on. The default is the latest price of a short prompt on the standard tier. */
export interface PriceFactors {
  at?: number;
  /** A `service_tier`, or `batch`. */
  tier?: string;
  inputTokens?: number;
}

function rateFor({ listing }: Profile, { at = Date.now(), tier }: PriceFactors): Rate | undefined {
  return listing?.rates.findLast((rate) => rate.tier === tier && rate.from <= at);
}

/** If not, the standard price stands in for the tier's. */
export function isTierPriced(profile: Profile, { at, tier = "auto" }: PriceFactors): boolean {
  const { input_price, output_price } = profile.fixed;
  if (["auto", "default", "standard", "standard_only"].includes(tier)) return true;
  return (input_price ?? output_price) === undefined && rateFor(profile, { at, tier }) !== undefined;
}

/** The profile with the prices of one request. It is the same object where they are the same. */
export function pricedFor(profile: Profile, { at, tier, inputTokens = 0 }: PriceFactors = {}): Profile {
  if (!profile.listing) return profile;
  const rate = rateFor(profile, { at, tier });
  const listed = { ...rateFor(profile, { at })?.prices, ...rate?.prices };
  // Past a long-context threshold, the higher price applies to the whole request.
  const [input, output = 0, read] = [listed.input_mtok, listed.output_mtok, listed.cache_read_mtok].map((price) =>
    typeof price === "object" ? (price.tiers.findLast(({ start }) => inputTokens > start)?.price ?? price.base) : price,
  );
  if (!input) return profile;
  // A model with no listed price for reads gives no discount.
  const read_multiplier = Number(((read ?? input) / input).toPrecision(12));
  const prices = { input_price: input, output_price: output, read_multiplier, ...profile.fixed };
  const isSame = Object.entries(prices).every(([name, price]) => profile[name as keyof typeof prices] === price);
  return isSame ? profile : { ...profile, ...prices, tier: rate?.tier };
}

/** In the profile's currency, as are all costs. */
export function inputCost({ read, writes, plain }: Bill, profile: Profile): number {
  let asPlainTokens = read * profile.read_multiplier;
  for (const [lifetime, tokens] of Object.entries(writes)) asPlainTokens += tokens * writeMultiplier(profile, lifetime);
  return uncachedCost(asPlainTokens + plain, profile);
}

/** What a bill would have been less, had `tokens` more of it been read. */
export function lostCost(tokens: number, { writes, plain }: Bill, profile: Profile): number {
  // Longer lifetimes come earlier in the prompt, and plain tokens last.
  const rates = lifetimesOf(profile).map(({ name, writeMultiplier }) => [writes[name] ?? 0, writeMultiplier]);
  let [left, asPlainTokens] = [tokens, 0];
  for (const [billed, multiplier] of [...rates.toReversed(), [plain, 1]]) {
    asPlainTokens += Math.min(billed, left) * (multiplier - profile.read_multiplier);
    left = Math.max(0, left - billed);
  }
  return uncachedCost(asPlainTokens, profile);
}

export function outputCost(tokens: number, profile: Profile): number {
  return (tokens * profile.output_price) / TOKENS_PER_PRICE;
}

/** What the input would cost with no cache. */
export function uncachedCost(tokens: number, profile: Pick<Profile, "input_price">): number {
  return (tokens * profile.input_price) / TOKENS_PER_PRICE;
}

/** What a stored bill keeps of its profile, so that a later change of prices changes no report. */
export interface BilledPrice {
  currency: Currency;
  /** For a million plain tokens. The others are multiples of it. */
  input: number;
  read: number;
  writes: Record<string, number>;
}

export function billedPriceOf(profile: Profile): BilledPrice {
  const writes = Object.fromEntries(lifetimesOf(profile).map(({ name, writeMultiplier }) => [name, writeMultiplier]));
  return { currency: currencyOf(profile), input: profile.input_price, read: profile.read_multiplier, writes };
}

/** A bill in the shape of the Responses API. */
export interface Usage {
  /** Reads and writes included. */
  input_tokens: number;
  input_tokens_details: {
    cached_tokens: number;
    cache_write_tokens: number;
    /** A field for each lifetime of the profile. Left out where writes are free. */
    cache_write_tokens_details?: Record<`ttl_${string}_tokens`, number>;
  };
  /** Reasoning included. */
  output_tokens: number;
  output_tokens_details: { reasoning_tokens: number };
  total_tokens: number;
}

export function usageOf(
  bill: Bill,
  profile: Profile,
  { outputTokens, reasoningTokens }: { outputTokens: number; reasoningTokens: number },
): Usage {
  const inputTokens = inputTokensOf(bill);
  const byLifetime = lifetimesOf(profile).map(({ name }) => [`ttl_${name}_tokens`, bill.writes[name] ?? 0]);
  return {
    input_tokens: inputTokens,
    input_tokens_details: {
      cached_tokens: bill.read,
      cache_write_tokens: writtenTokens(bill),
      ...(byLifetime.length > 0 && { cache_write_tokens_details: Object.fromEntries(byLifetime) }),
    },
    output_tokens: outputTokens,
    output_tokens_details: { reasoning_tokens: reasoningTokens },
    total_tokens: inputTokens + outputTokens,
  };
}
