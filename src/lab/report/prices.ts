// How a report states the prices that it used, and where they came from.
import { placeholdersIn } from "../../billing/cost.js";
import { priceSource } from "../../billing/price-list.js";
import type { PriceName, Profile } from "../../billing/rules/rules.js";

export interface Prices extends Pick<Profile, "name" | "input_price" | "output_price" | "read_multiplier"> {
  /** The model's name in the price list, and the list with its date. Null if no price comes from there. */
  listed: { model: string; source: string } | null;
  /** Set if these are not the standard tier's prices. */
  tier?: string;
  /** Those that neither the list nor the configuration gives. */
  placeholders: PriceName[];
}

export function pricesOf(profile: Profile): Prices {
  const { name, tier, listing, fixed, input_price, output_price, read_multiplier } = profile;
  const isListed = listing && (fixed.input_price === undefined || fixed.output_price === undefined);
  const listed = isListed ? { model: listing.id, source: priceSource() } : null;
  return { name, tier, input_price, output_price, read_multiplier, listed, placeholders: placeholdersIn(profile) };
}

export function pricesLine(all: Prices[]): string {
  const sentences = [[...new Set(all.map(amountsOf))].join("; ")];
  const source = all.find(({ listed }) => listed)?.listed!.source;
  if (source) sentences.push(`Listed in ${source}`);
  if (all.some(({ placeholders }) => placeholders.length > 0)) {
    sentences.push(`Costs with no price are in units, not dollars. Set prices with --config, or name a listed model`);
  }
  return sentences.join(". ");
}

function amountsOf(prices: Prices): string {
  const { name, tier, listed, placeholders, read_multiplier } = prices;
  const amount = (price: PriceName): string => (placeholders.includes(price) ? "1 unit" : `$${prices[price]}`);
  return (
    `${listed?.model ?? name}${tier ? ` (${tier})` : ""}${placeholders.length > 0 ? ", which has no listed price," : ""} at ${amount("input_price")} in ` +
    `and ${amount("output_price")} out per million tokens, reads at ${Number(read_multiplier.toPrecision(3))}×`
  );
}
