// Sums usage over several prices, without adding units to dollars.
import { commonCurrency, inputTokensOf, uncachedCost, type BilledPrice, type Currency } from "../cost.js";
import { addTotals, NO_TOTALS, type Totals } from "./usage-log.js";

export interface PricedTotals extends Totals {
  /** Had every input token been plain, at the prices of its time. */
  costWithoutCaching: number;
  currency: Currency;
  /** Those that cost units. Costs in dollars leave them out. */
  unpricedRequests: number;
}

const COSTS = ["inputCost", "outputCost", "lostCost", "costWithoutCaching"] as const;

export function noPricedTotals(): PricedTotals {
  return { ...NO_TOTALS, costWithoutCaching: 0, currency: "units", unpricedRequests: 0 };
}

export function pricedTotalsOf(totals: Totals, { input, currency }: BilledPrice): PricedTotals {
  const costWithoutCaching = uncachedCost(inputTokensOf(totals), { input_price: input });
  return { ...totals, costWithoutCaching, currency, unpricedRequests: currency === "units" ? totals.requests : 0 };
}

export function addPriced(sum: PricedTotals, more: PricedTotals): void {
  const currency = commonCurrency([sum.currency, more.currency]);
  const costs = COSTS.map(
    (cost) => (sum.currency === currency ? sum[cost] : 0) + (more.currency === currency ? more[cost] : 0),
  );
  addTotals(sum, more);
  for (const [index, cost] of COSTS.entries()) sum[cost] = costs[index];
  sum.currency = currency;
  sum.unpricedRequests += more.unpricedRequests;
}
