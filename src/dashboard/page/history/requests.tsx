// The requests behind the sums, each with the cause of its miss, and the comparison of two.
import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { inputTokensOf, writtenTokens } from "../../../billing/cost.js";
import { CAUSE_TITLES } from "../../../billing/explain/explanation.js";
import type { BilledRequest } from "../../../billing/usage/usage-log.js";
import type { PromptDiff, RequestsQuery, RequestsView } from "../../requests-view.js";
import { useCall } from "../client.js";
import { count, dayAndTime, keyName, milliseconds, plural } from "../format.js";
import { Await, Card, inline, Prose, Table } from "../parts.js";
import type { Shown } from "./trends.js";

export const REFRESH_MS = 5000;
const COLUMNS = [
  "Request",
  "Missed because",
  "Lost",
  "Cache key",
  "Profile",
  "Input",
  "Read",
  "Written",
  "Restored",
  "First token",
];

/** It is made anew when the filter changes, so no pick outlives its row. */
export function Requests({ view, filter: { at, cache_key, cause } }: Shown): VNode {
  const [page, setPage] = useState(0);
  const [picked, setPicked] = useState<string[]>([]);
  const [explained, setExplained] = useState<BilledRequest>();
  const period = at === undefined ? [view.start_ms, view.end_ms] : [at, at + view.bucket_ms];
  const query: RequestsQuery = { start_ms: period[0], end_ms: period[1], cache_key, cause, page };
  const live = useCall<RequestsView>("dashboard/requests", query, REFRESH_MS);
  // The rows stand still while one of them is in use.
  const shown = useRef(live);
  if (picked.length === 0 && !explained) shown.current = live;
  const billed =
    (at === undefined ? view.total : view.buckets.find(({ start_ms }) => start_ms === at)?.sums)?.requests ?? 0;

  function toggle(id: string): void {
    setExplained(undefined);
    setPicked(picked.includes(id) ? picked.filter((other) => other !== id) : [...picked.slice(-1), id]);
  }
  function show(request: BilledRequest | undefined, onPage = page): void {
    setExplained(request);
    setPicked([]);
    setPage(onPage);
  }
  const ids = explained ? [explained.comparedWith ?? [], explained.id].flat() : picked.length === 2 && picked;

  return (
    <Card
      title="Requests"
      aside={
        <span class="note">
          {[cause && CAUSE_TITLES[cause], at !== undefined && dayAndTime(at, "short")].filter(Boolean).join(" · ")}
        </span>
      }
    >
      <div aria-live="polite">
        {ids ? (
          <Comparison key={ids.join()} ids={ids} />
        ) : (
          <p class="note">Press a cause for its explanation and fix, or pick two requests to compare them.</p>
        )}
      </div>
      <Await loaded={shown.current}>
        {({ requests, skipped, count: listed }) => (
          <>
            <div class="tall">
              <Table name="The requests, latest first" columns={COLUMNS}>
                {requests.map((request) => (
                  <Row
                    key={request.id}
                    request={request}
                    isPicked={picked.includes(request.id)}
                    isExplained={request.id === explained?.id}
                    onPick={() => toggle(request.id)}
                    onExplain={() => show(request)}
                  />
                ))}
              </Table>
            </div>
            <div class="row">
              <button disabled={page === 0} onClick={() => show(undefined, page - 1)}>
                Newer
              </button>
              <button disabled={skipped + requests.length >= listed} onClick={() => show(undefined, page + 1)}>
                Older
              </button>
              <p class="note">
                {listed > 0 && `${count(skipped + 1)}–${count(skipped + requests.length)} of ${count(listed)}. `}
                {listed < (cause ? 1 : billed) &&
                  "Only this server's latest requests since it started are listed. The sums count them all."}
              </p>
            </div>
          </>
        )}
      </Await>
    </Card>
  );
}

interface RowProps {
  request: BilledRequest;
  isPicked: boolean;
  isExplained: boolean;
  onPick(): void;
  onExplain(): void;
}

function Row({ request, isPicked, isExplained, onPick, onExplain }: RowProps): VNode {
  const { id, at, cause, lostTokens, cacheKey, profile, bill, report } = request;
  return (
    <tr aria-current={isExplained}>
      <th scope="row">
        <label class="pick">
          <input type="checkbox" checked={isPicked} onChange={onPick} />
          {dayAndTime(at)} <code>{id.slice(-6)}</code>
        </label>
      </th>
      <td>
        {cause ? (
          <button class="link" onClick={onExplain}>
            {CAUSE_TITLES[cause]}
          </button>
        ) : (
          "–"
        )}
      </td>
      <td>{count(lostTokens ?? 0)}</td>
      <td class="key">{keyName(cacheKey)}</td>
      <td>{profile}</td>
      <td>{count(inputTokensOf(bill))}</td>
      <td>{count(bill.read)}</td>
      <td>{count(writtenTokens(bill))}</td>
      <td>{count(report.reused_tokens)}</td>
      <td>{milliseconds(report.timings_ms.first_token)}</td>
    </tr>
  );
}

function Comparison({ ids }: { ids: string[] }): VNode {
  return (
    <Await loaded={useCall<PromptDiff>("dashboard/diff", { ids })}>
      {({ requests, shared_tokens, first_difference, miss }) => {
        const advice = miss ? `${miss.message} ${miss.cure}` : "";
        if (shared_tokens === undefined)
          return (
            <div class="diff">
              <Prose text={advice} />
            </div>
          );
        const { bill, report } = requests[1];
        const sentences = [
          !first_difference && "One prompt starts with all of the other.",
          first_difference && miss?.cause !== "input_changed" && `They first differ at ${first_difference}.`,
          `The later was billed ${plural(bill.read, "token")} as a read, and restored ${count(report.reused_tokens)}.`,
          report.reused_tokens < bill.read && "The other tensors had been evicted.",
        ];
        const longest = Math.max(...requests.map(({ bill }) => inputTokensOf(bill)));
        const width = (tokens: number): { width: string } => ({ width: `${(100 * tokens) / longest}%` });
        return (
          <div class="diff">
            <p class="headline">
              <b>{plural(shared_tokens, "token")}</b> in common
            </p>
            <div class="bars">
              {requests.map(({ id, bill }, index) => (
                <>
                  <span>
                    {index === 0 ? "Earlier" : "Later"} <code>{id.slice(-6)}</code>
                  </span>
                  <span class="band thin">
                    {shared_tokens > 0 && <span class="fill read" style={width(shared_tokens)} />}
                    <span class="fill plain" style={width(inputTokensOf(bill) - shared_tokens)} />
                  </span>
                  <span>{count(inputTokensOf(bill) - shared_tokens)} of its own</span>
                </>
              ))}
            </div>
            <Prose text={sentences.filter(Boolean).join(" ")} />
            {advice && <p class="advice">{inline(advice)}</p>}
          </div>
        );
      }}
    </Await>
  );
}
