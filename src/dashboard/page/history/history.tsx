// The view over time: hit rate, cost and latency, what was lost and why, and the requests behind it.
import type { VNode } from "preact";
import { writtenTokens } from "../../../billing/cost.js";
import { CAUSE_TITLES, type MissCause } from "../../../billing/explain/explanation.js";
import type { HistoryView } from "../../history-view.js";
import { useCall } from "../client.js";
import { count, dayAndTime, keyName, milliseconds, money, percent, plural } from "../format.js";
import { Await, Card, Choice, Table } from "../parts.js";
import { filterOf, linkTo, SPANS, type Filter } from "./filter.js";
import { REFRESH_MS, Requests } from "./requests.js";
import { HitRate, hitRate, LostTokens, meanLatency, OtherTrends, type Shown } from "./trends.js";

export function History({ query }: { query: URLSearchParams }): VNode {
  const filter = filterOf(query);
  const { span, cache_key, at } = filter;
  const history = useCall<HistoryView>("dashboard/history", { span, cache_key, at }, REFRESH_MS);
  return (
    <div class="stack">
      <Filters filter={filter} view={history.value} />
      <Await loaded={history}>
        {(view) =>
          view.total.requests === 0 ? (
            <div class="empty">
              <h2>No requests in this span</h2>
              <p>
                Choose a longer span or another key, or send a request from the <a href="#/playground">playground</a>.
              </p>
            </div>
          ) : (
            <>
              <div class="pair">
                <HitRate view={view} filter={filter} />
                <LostTokens view={view} filter={filter} />
              </div>
              <Losses view={view} filter={filter} />
              <Requests key={linkTo(filter)} view={view} filter={filter} />
              <OtherTrends view={view} filter={filter} />
              <Keys view={view} filter={filter} />
            </>
          )
        }
      </Await>
    </div>
  );
}

function Filters({ filter, view }: { filter: Filter; view?: HistoryView }): VNode {
  const change = (fields: Partial<Filter>): void => location.assign(linkTo({ ...filter, ...fields }));
  /** "all" first, and the present choice even if it has no traffic. */
  function optionsOf<T>(
    chosen: T | undefined,
    others: T[] = [],
    nameOf: (value: T) => string,
  ): [T | undefined, string][] {
    const values = new Set([undefined, ...others, chosen]);
    return [...values].map((value) => [value, value === undefined ? "all" : nameOf(value)]);
  }
  function periodName(start: number): string {
    const sums = view?.buckets.find(({ start_ms }) => start_ms === start)?.sums;
    return `${dayAndTime(start, "short")}: ${sums ? `${percent(hitRate(sums))} hits` : "no requests"}`;
  }
  const keys = optionsOf(
    filter.cache_key,
    view?.keys.map(({ cache_key }) => cache_key),
    keyName,
  );
  const periods = optionsOf(filter.at, view?.buckets.map(({ start_ms }) => start_ms).reverse(), periodName);
  const seen = view?.buckets.flatMap(({ lost_tokens }) => Object.keys(lost_tokens) as MissCause[]);
  const causes = optionsOf(filter.cause, seen, (cause) => CAUSE_TITLES[cause]);

  function showKey(event: Event & { currentTarget: HTMLFormElement }): void {
    event.preventDefault();
    change({ cache_key: new FormData(event.currentTarget).get("key") as string });
  }
  return (
    <div class="row filters">
      <Choice label="Span" value={filter.span} options={SPANS} onChange={(span) => change({ span, at: undefined })} />
      <Choice label="Period" value={filter.at} options={periods} onChange={(at) => change({ at })} />
      <Choice label="Cause" value={filter.cause} options={causes} onChange={(cause) => change({ cause })} />
      <Choice
        label="Cache key"
        value={filter.cache_key}
        options={keys}
        onChange={(cache_key) => change({ cache_key })}
      />
      <form class="row" onSubmit={showKey}>
        <label class="field">
          <span>Another key</span>
          <input name="key" required />
        </label>
        <button>Show</button>
      </form>
    </div>
  );
}

function Losses({ view, filter }: Shown): VNode {
  const { losses, loss_count } = view;
  const aside = filter.at !== undefined && (
    <span class="note">
      {dayAndTime(filter.at, "short")} · <a href={linkTo({ ...filter, at: undefined })}>Show the whole span</a>
    </span>
  );
  return (
    <Card title="Why requests missed" aside={aside}>
      {losses.length === 0 ? (
        <p class="note">No miss was recorded.</p>
      ) : (
        <Table name="Losses by cause and cache key" columns={["Cause", "Cache key", "Requests", "Tokens", "Lost"]}>
          {losses.map(({ cause, cache_key, sums }) => (
            <tr aria-current={cause === filter.cause}>
              <th scope="row" class="wraps">
                <a href={linkTo({ ...filter, cause, cache_key })}>{CAUSE_TITLES[cause]}</a>
              </th>
              <td class="key">{cache_key === undefined ? "many" : keyName(cache_key)}</td>
              <td>{count(sums.requests)}</td>
              <td>{count(sums.lostTokens)}</td>
              <td class="wraps">{money(sums.lostCost, sums.currency)}</td>
            </tr>
          ))}
        </Table>
      )}
      <p class="note">
        {losses.length < loss_count && `These are the costliest ${losses.length} of ${count(loss_count)}. `}A new prefix
        loses nothing, since no earlier request had it. After a change, all that was cached counts as lost, which is the
        most that it can be.
      </p>
    </Card>
  );
}

function Keys({ view: { keys, key_count, unattributed }, filter }: Shown): VNode {
  const columns = [
    "Cache key",
    "Requests",
    "Hit rate",
    "Written",
    "Input cost",
    "Without caching",
    "Lost",
    "First token",
  ];
  const shown = keys.length < key_count ? `the busiest ${keys.length} of ` : "";
  return (
    <Card title="By cache key" aside={<span class="note">{shown + plural(key_count, "key")}</span>}>
      <Table name="Totals for each cache key" columns={columns}>
        {keys.map(({ cache_key, sums }) => (
          <tr>
            <th scope="row" class="key">
              <a href={linkTo({ ...filter, cache_key })}>{keyName(cache_key)}</a>
            </th>
            <td>{count(sums.requests)}</td>
            <td>{percent(hitRate(sums))}</td>
            <td>{count(writtenTokens(sums))}</td>
            <td>{money(sums.inputCost, sums.currency)}</td>
            <td>{money(sums.costWithoutCaching, sums.currency)}</td>
            <td>{money(sums.lostCost, sums.currency)}</td>
            <td>{milliseconds(meanLatency(sums))}</td>
          </tr>
        ))}
      </Table>
      {unattributed > 0 && (
        <p class="note">
          There were too many keys to keep apart, so {plural(unattributed, "request")} count only under “all”.
        </p>
      )}
    </Card>
  );
}
