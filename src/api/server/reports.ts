// Usage and cost reports, in the shape of OpenAI's admin API.
import type { FastifyInstance, FastifyRequest } from "fastify";
import { z } from "zod";
import {
  billedPriceOf,
  inputTokensOf,
  PLACEHOLDER_PRICES,
  writtenTokens,
  type BilledPrice,
  type Currency,
} from "../../billing/cost.js";
import { DEFAULT_PROFILE, REPORTED_LIFETIMES, writeFields, type Profiles } from "../../billing/profiles.js";
import { addPriced, noPricedTotals, pricedTotalsOf, type PricedTotals } from "../../billing/usage/priced-totals.js";
import type { Dimension, UsageRow } from "../../billing/usage/usage-log.js";
import { HOUR_MS, MINUTE_MS } from "../../clock.js";
import type { Runtime } from "../../runtime/runtime.js";
import { invalidField, unsupported } from "../request/validate.js";
import { queryOf } from "./transport.js";

const wholeNumber = z
  .string()
  .regex(/^\d{1,15}$/, "Expected a whole number.")
  .transform(Number);

/** A name that appears once arrives as a string. */
function listOf<Item extends z.ZodType>(item: Item): z.ZodType<z.output<Item>[]> {
  return z.preprocess((value) => [value].flat(), z.array(item));
}

const BUCKET_WIDTHS = {
  "1m": { ms: MINUTE_MS, defaultLimit: 60, maxLimit: 1440 },
  "1h": { ms: HOUR_MS, defaultLimit: 24, maxLimit: 168 },
  "1d": { ms: 24 * HOUR_MS, defaultLimit: 7, maxLimit: 31 },
};
const COST_BUCKET_WIDTH = { ...BUCKET_WIDTHS["1d"], maxLimit: 180 };
type BucketWidth = typeof COST_BUCKET_WIDTH;

/** The names that `group_by` takes, with the usage log's dimension for each. A model's family is its profile. */
const DIMENSION_OF: Record<string, Dimension> = {
  model: "model",
  model_family: "profile",
  user_id: "user",
  prompt_cache_key: "cacheKey",
  api_key_id: "apiKeyId",
  service_tier: "serviceTier",
};
/** Groups of features that warmkv lacks, so that all requests have one label. */
const FIXED_LABELS = { project_id: null, batch: false, api_source: "unlabeled", completion_window: "unlabeled" };
const GROUPS = Object.keys({ ...DIMENSION_OF, ...FIXED_LABELS });

/** The start of the year 10000. A larger time was most likely given in milliseconds. */
const LAST_SECOND = 253_402_300_800;
const seconds = wholeNumber.pipe(z.number().max(LAST_SECOND, "Give the time in seconds since 1970, not milliseconds."));

const common = z.strictObject({
  start_time: seconds,
  end_time: seconds.optional(),
  page: seconds.optional(),
  limit: wholeNumber.pipe(z.number().min(1)).optional(),
  models: listOf(z.string()).optional(),
  user_ids: listOf(z.string()).optional(),
  prompt_cache_keys: listOf(z.string()).optional(),
  api_key_ids: listOf(z.string()).optional(),
  model_families: listOf(z.string().min(1)).optional(),
  api_source: z.enum(["agents_api", "unlabeled"]).optional(),
  batch: z.enum(["true", "false"]).optional(),
  project_ids: unsupported("There are no projects. Filter by 'api_key_ids'."),
});

const usageQuery = common.extend({
  bucket_width: z.enum(["1m", "1h", "1d"]).default("1d"),
  group_by: listOf(z.enum(GROUPS)).default([]),
});

const costQuery = common.extend({
  bucket_width: z.literal("1d").optional(),
  group_by: listOf(z.enum([...GROUPS, "line_item"])).default([]),
  line_items: listOf(z.string()).optional(),
});

type ReportQuery = z.output<typeof common> & { group_by: string[] };

/** The time range that one page of a report covers. */
interface Window {
  startMs: number;
  endMs: number;
  bucketMs: number;
  hasMore: boolean;
}

interface Page {
  object: "page";
  data: { object: "bucket"; start_time: number; end_time: number; results: object[] }[];
  has_more: boolean;
  next_page: string | null;
}

const roundDown = (ms: number, step: number): number => Math.floor(ms / step) * step;
const roundUp = (ms: number, step: number): number => Math.ceil(ms / step) * step;

/** Usage is summed by the minute, so the window widens to whole minutes, and each bucket states what it covers. */
function windowOf(query: ReportQuery, width: BucketWidth, nowMs: number): Window {
  const { start_time, end_time, page = 0, limit = width.defaultLimit } = query;
  if (limit > width.maxLimit) throw invalidField(["limit"], `At this bucket width it is at most ${width.maxLimit}.`);
  if (end_time !== undefined && end_time <= start_time) throw invalidField(["end_time"], "It must follow start_time.");

  const startMs = roundDown(Math.max(start_time, page) * 1000, MINUTE_MS);
  const lastMs = end_time === undefined ? roundUp(nowMs + 1, width.ms) : roundUp(end_time * 1000, MINUTE_MS);
  const endMs = Math.max(startMs, Math.min(lastMs, roundDown(startMs, width.ms) + limit * width.ms));
  return { startMs, endMs, bucketMs: width.ms, hasMore: endMs < lastMs };
}

/** Buckets without traffic are listed too, so that a chart needs no gaps filled. */
function pageOf(window: Window, rows: UsageRow[], resultsOf: (rows: UsageRow[]) => object[]): Page {
  const { startMs, endMs, bucketMs, hasMore } = window;
  const data: Page["data"] = [];
  let next = 0;
  for (let from = startMs; from < endMs;) {
    const to = Math.min(roundUp(from + 1, bucketMs), endMs);
    const first = next;
    while (next < rows.length && rows[next].bucketStartMs < to) next++;
    const results = resultsOf(rows.slice(first, next));
    data.push({ object: "bucket", start_time: from / 1000, end_time: to / 1000, results });
    from = to;
  }
  return { object: "page", data, has_more: hasMore, next_page: hasMore ? String(endMs / 1000) : null };
}

export function reportRoutes(app: FastifyInstance, { usage, clock, profiles }: Runtime): void {
  async function rowsOf({ caller }: FastifyRequest, query: ReportQuery, window: Window): Promise<UsageRow[]> {
    if (query.batch === "true" || query.api_source === "agents_api") return [];
    return usage.totals({
      ...window,
      organization: caller.organization.id,
      groupBy: [
        ...new Set<Dimension>(["profile", "price", ...query.group_by.flatMap((name) => DIMENSION_OF[name] ?? [])]),
      ],
      only: {
        model: query.models,
        profile: query.model_families,
        user: query.user_ids,
        cacheKey: query.prompt_cache_keys,
        apiKeyId: query.api_key_ids,
      },
    });
  }

  app.get("/v1/organization/usage/completions", async (request) => {
    const query = queryOf(request, usageQuery);
    const window = windowOf(query, BUCKET_WIDTHS[query.bucket_width], clock.now());
    const rows = await rowsOf(request, query, window);
    return pageOf(window, rows, (bucket) => usageResults(bucket, query.group_by, profiles));
  });

  app.get("/v1/organization/costs", async (request) => {
    const query = queryOf(request, costQuery);
    const window = windowOf(query, COST_BUCKET_WIDTH, clock.now());
    // A line item is one kind of token on one model.
    const itemized = query.group_by.includes("line_item") || query.line_items !== undefined;
    const group_by = [...query.group_by, ...(itemized ? ["model"] : [])];
    const costsOf = (row: UsageRow): Cost[] => {
      const price = priceOf(row, profiles);
      const value = row.totals.inputCost + row.totals.outputCost;
      return itemized ? lineItems(row, price) : [{ row, value, currency: price.currency, quantity: 0 }];
    };
    const isWanted = ({ item }: Cost): boolean => query.line_items?.includes(item!.line_item) ?? true;
    const rows = await rowsOf(request, { ...query, group_by }, window);
    return pageOf(window, rows, (bucket) => costResults(bucket.flatMap(costsOf).filter(isWanted), query.group_by));
  });
}

/** Sums the rows that differ only in their price. */
function usageResults(rows: UsageRow[], groups: string[], profiles: Profiles): object[] {
  const sums = new Map<string, UsageRow & { totals: PricedTotals }>();
  for (const row of rows) {
    const key = JSON.stringify([labelsOf(row, groups), row.merged]);
    if (!sums.has(key)) sums.set(key, { ...row, totals: noPricedTotals() });
    addPriced(sums.get(key)!.totals, pricedTotalsOf(row.totals, priceOf(row, profiles)));
  }
  return Array.from(sums.values(), (row) => usageResult(row, groups));
}

function usageResult(row: UsageRow & { totals: PricedTotals }, groups: string[]): object {
  const { read, plain, requests, ...totals } = row.totals;
  const inputTokens = inputTokensOf(row.totals);
  return {
    object: "organization.usage.completions.result",
    num_model_requests: requests,
    input_tokens: inputTokens,
    input_uncached_tokens: plain,
    input_cached_tokens: read,
    input_cache_write_tokens: writtenTokens(row.totals),
    ...writeFields(totals, (lifetime) => `input_cache_write_${lifetime}_tokens`),
    output_tokens: totals.outputTokens,
    ...labelsOf(row, groups),
    warmkv: {
      hit_rate: inputTokens > 0 ? read / inputTokens : null,
      reused_tokens: totals.reusedTokens,
      mean_first_token_ms: requests > 0 ? totals.firstTokenMs / requests : null,
      input_cost: totals.inputCost,
      output_cost: totals.outputCost,
      currency: totals.currency,
      unpriced_requests: totals.unpricedRequests,
      merged: row.merged,
    },
  };
}

interface Cost {
  row: UsageRow;
  value: number;
  currency: Currency;
  quantity: number;
  item?: { line_item: string; token_type: string; model: string };
}

/** Sums the costs that the report does not tell apart. */
function costResults(costs: Cost[], groups: string[]): object[] {
  const itemized = groups.includes("line_item");
  const sums = new Map<string, Cost>();
  for (const cost of costs) {
    const key = JSON.stringify([labelsOf(cost.row, groups), cost.row.merged, cost.currency, itemized && cost.item]);
    const { value = 0, quantity = 0 } = sums.get(key) ?? {};
    sums.set(key, { ...cost, value: value + cost.value, quantity: quantity + cost.quantity });
  }
  return Array.from(sums.values(), ({ row, value, currency, quantity, item }) => ({
    object: "organization.costs.result",
    amount: { value, currency },
    list_amount: { value, currency },
    ...labelsOf(row, groups),
    ...(itemized ? { ...item, quantity, quantity_unit: "tokens" } : { line_item: null }),
    warmkv: { merged: row.merged },
  }));
}

/** One model's cost by kind of token. What was charged is shared out, so that the lines add up. */
function lineItems(row: UsageRow, price: BilledPrice): Cost[] {
  const { totals } = row;
  const model = row.labels.model!;
  const writeLines = [...new Set([...REPORTED_LIFETIMES, ...Object.keys(totals.writes)])].map((lifetime) => ({
    type: `input_cache_write_${lifetime}`,
    quantity: totals.writes[lifetime] ?? 0,
    multiplier: price.writes[lifetime] ?? 1,
  }));
  const inputLines = [
    { type: "input", quantity: totals.plain, multiplier: 1 },
    { type: "input_cached", quantity: totals.read, multiplier: price.read },
    ...writeLines,
  ];
  const allWeight = inputLines.reduce((sum, { quantity, multiplier }) => sum + quantity * multiplier, 0);
  const lines = inputLines.map(({ type, quantity, multiplier }) => ({
    type,
    quantity,
    value: allWeight > 0 ? (totals.inputCost * (quantity * multiplier)) / allWeight : 0,
  }));
  return [...lines, { type: "output", quantity: totals.outputTokens, value: totals.outputCost }]
    .filter(({ quantity }) => quantity > 0)
    .map(({ type, quantity, value }) => ({
      row,
      currency: price.currency,
      value,
      quantity,
      item: { line_item: `${model}, ${type}_tokens`, token_type: type, model },
    }));
}

/** Every group's label, which is null unless the report is grouped by it. */
function labelsOf({ labels }: UsageRow, groups: string[]): object {
  const labelOf = (name: string): unknown =>
    labels[DIMENSION_OF[name]] ?? FIXED_LABELS[name as keyof typeof FIXED_LABELS];
  return Object.fromEntries(GROUPS.map((name) => [name, groups.includes(name) ? (labelOf(name) ?? null) : null]));
}

/** Format 1 stored no price. It had no price list either, so its bills were at the configured or placeholder prices. */
export function priceOf({ labels }: UsageRow, profiles: Profiles): BilledPrice {
  if (labels.price) return JSON.parse(labels.price);
  const profile = profiles.find(labels.profile!) ?? profiles.get(DEFAULT_PROFILE);
  return billedPriceOf({ ...profile, ...PLACEHOLDER_PRICES, ...profile.fixed, listing: undefined });
}
