// The charts over time. A click on a bar narrows the view to that period.
import { dot, gridY, rectX, rectY, ruleY, text, type Markish, type PlotOptions } from "@observablehq/plot";
import type { VNode } from "preact";
import { inputTokensOf, writtenTokens } from "../../../billing/cost.js";
import { CAUSE_TITLES, type MissCause } from "../../../billing/explain/explanation.js";
import type { Bill } from "../../../billing/rules/rules.js";
import type { PricedTotals } from "../../../billing/usage/priced-totals.js";
import type { Bucket, HistoryView } from "../../history-view.js";
import { count, dayAndTime, decimal, milliseconds, money, percent, plural, saving } from "../format.js";
import { Card, Chart } from "../parts.js";
import { linkTo, type Filter } from "./filter.js";

export interface Shown {
  view: HistoryView;
  filter: Filter;
}

export function hitRate(bill: Bill): number {
  return bill.read / Math.max(1, inputTokensOf(bill));
}

export function meanLatency({ firstTokenMs, requests }: PricedTotals): number {
  return firstTokenMs / Math.max(1, requests);
}

/** Two values that are written on a chart are at least this share of its width apart. */
const LABEL_GAP = 0.27;

interface Series {
  valueOf(sums: PricedTotals): number;
  format(value: number): string;
  /** For the axis and the values over the bars, if `format` is too long. */
  brief?(value: number): string;
  /** The colour of plain bars, or the marks that stand in for them. */
  bars: string | Markish;
  over?: Markish;
  domain?: [number, number];
}

/** A position within each bucket, from 0 at its start to 1 at its end. */
function within({ bucket_ms }: HistoryView, share: number): (bucket: Pick<Bucket, "start_ms">) => Date {
  return ({ start_ms }) => new Date(start_ms + share * bucket_ms);
}

function chartOf(
  { view, filter }: Shown,
  { valueOf, format, brief = format, bars, over, domain }: Series,
): PlotOptions {
  const { buckets, start_ms, end_ms } = view;
  const y = ({ sums }: Bucket): number => valueOf(sums);
  const bar = { x1: within(view, 0.1), x2: within(view, 0.9) };
  const chosen = buckets.filter((bucket) => bucket.start_ms === filter.at);
  // The chosen period first, then the latest, as far as there is room.
  const labelled: Bucket[] = [];
  for (const bucket of [...chosen, ...buckets.toReversed()]) {
    const isApart = (other: Bucket): boolean =>
      Math.abs(other.start_ms - bucket.start_ms) >= LABEL_GAP * (end_ms - start_ms);
    if (labelled.every(isApart)) labelled.push(bucket);
  }
  return {
    height: 150,
    marginLeft: 64,
    marginRight: 24,
    marginBottom: 24,
    marginTop: 22,
    x: {
      type: "time",
      domain: [new Date(start_ms), new Date(end_ms)],
      ticks: 4,
      tickFormat: filter.span === "month" ? "%-d %b" : "%H:%M",
    },
    y: {
      label: null,
      ticks: 3,
      tickSize: 0,
      nice: true,
      tickFormat: brief,
      domain: domain ?? (buckets.some(y) ? undefined : [0, 1]),
    },
    color: { type: "identity" },
    marks: [
      // Behind every period with traffic, so that a value of 0 does not look like none.
      rectX(buckets, { ...bar, fill: "var(--line)" }),
      gridY({ ticks: 3 }),
      typeof bars === "string" ? rectY(buckets, { ...bar, y, fill: bars }) : bars,
      over,
      ruleY([0]),
      rectX(chosen, { x1: within(view, 0), x2: within(view, 1), stroke: "var(--accent)", strokeWidth: 2 }),
      text(labelled, {
        x: within(view, 0.5),
        frameAnchor: "top",
        dy: -16,
        text: (each) => brief(y(each)),
        fill: "var(--ink)",
      }),
      rectX(buckets, {
        x1: within(view, 0),
        x2: within(view, 1),
        fill: "transparent",
        href: (bucket: Bucket) => linkTo({ ...filter, at: bucket.start_ms }),
        title: (each: Bucket) =>
          `${dayAndTime(each.start_ms, "short")}: ${format(y(each))}, ${plural(each.sums.requests, "request")}`,
      }),
    ],
  };
}

function Trend({ title, note, series, shown, children }: TrendProps): VNode {
  return (
    <Card title={title}>
      <p class="headline">
        <b>{series.format(series.valueOf(shown.view.total))}</b> {note}
      </p>
      <Chart hasLinks label={`${title} over time`} options={chartOf(shown, series)} />
      {children}
    </Card>
  );
}

interface TrendProps {
  title: string;
  note: string;
  series: Series;
  shown: Shown;
  children?: VNode;
}

export function HitRate(shown: Shown): VNode {
  const series: Series = { valueOf: hitRate, format: percent, bars: "var(--read)", domain: [0, 1] };
  const note = `of the input tokens of ${plural(shown.view.total.requests, "request")}`;
  return (
    <Trend title="Hit rate" note={note} series={series} shown={shown}>
      <p class="note">Click a bar to see why. A grey bar had traffic, and a gap had none.</p>
    </Trend>
  );
}

export function OtherTrends(shown: Shown): VNode {
  const { total, buckets } = shown.view;
  const dollars = (amount: number): string => money(amount, total.currency);
  const isCounted = ({ currency }: PricedTotals): boolean => currency === total.currency;
  const costed = buckets.filter(({ sums }) => isCounted(sums));
  const cost: Series = {
    valueOf: (sums) => (isCounted(sums) ? sums.inputCost : 0),
    format: dollars,
    brief: (amount) => (total.currency === "usd" ? "$" : "") + decimal(amount),
    bars: "var(--plain)",
    over: dot(costed, { x: within(shown.view, 0.5), y: ({ sums }: Bucket) => sums.costWithoutCaching, r: 3 }),
  };
  const against = `${saving(total.inputCost, total.costWithoutCaching)}, against ○\u00a0${dollars(total.costWithoutCaching)} without caching${leftOut(total)}`;
  const writes: Series = { valueOf: writtenTokens, format: count, bars: "var(--write)" };
  const latency: Series = {
    valueOf: meanLatency,
    format: milliseconds,
    brief: (ms) => `${decimal(ms)} ms`,
    bars: "var(--long-write)",
  };
  return (
    <div class="trends">
      <Trend title="Writes" note="tokens" series={writes} shown={shown} />
      <Trend title="Input cost" note={against} series={cost} shown={shown} />
      <Trend title="Time to first token" note="on average" series={latency} shown={shown} />
    </div>
  );
}

function leftOut({ currency, unpricedRequests }: PricedTotals): string {
  return currency === "usd" && unpricedRequests > 0
    ? `, not counting ${plural(unpricedRequests, "request")} with no price`
    : "";
}

/** For the causes that lost most. The last is for all the others. */
const COLOURS = ["hidden", "write", "long-write", "alarm", "plain"].map((name) => `var(--${name})`);

export function LostTokens(shown: Shown): VNode {
  const { view } = shown;
  const pieces = view.buckets
    .flatMap(({ start_ms, lost_tokens }) =>
      Object.entries(lost_tokens).map(([cause, tokens]) => ({ start_ms, cause: cause as MissCause, tokens })),
    )
    .filter(({ tokens }) => tokens > 0);
  const totals = new Map<MissCause, number>();
  for (const { cause, tokens } of pieces) totals.set(cause, (totals.get(cause) ?? 0) + tokens);
  const ranked = [...totals.keys()].sort((a, b) => totals.get(b)! - totals.get(a)!);
  const names = ranked.map((cause) => CAUSE_TITLES[cause]);
  if (names.length > COLOURS.length) names.splice(COLOURS.length - 1, Infinity, "Other causes");

  const fill = ({ cause }: { cause: MissCause }): string =>
    COLOURS[Math.min(ranked.indexOf(cause), COLOURS.length - 1)];
  const bars = rectY(pieces, { x: within(view, 0.5), x1: within(view, 0.1), x2: within(view, 0.9), y: "tokens", fill });
  const note = `could have been read, which cost ${money(view.total.lostCost, view.total.currency)}${leftOut(view.total)}`;
  return (
    <Trend
      title="Lost tokens"
      note={note}
      series={{ valueOf: (sums) => sums.lostTokens, format: count, bars }}
      shown={shown}
    >
      <ul class="legend">
        {names.map((name, rank) => (
          <li>
            <span class="swatch" style={{ background: COLOURS[rank] }} />
            {name}
          </li>
        ))}
      </ul>
    </Trend>
  );
}
