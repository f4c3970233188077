// A response's bill and its time to first token.
import type { VNode } from "preact";
import type { ResponseReport } from "../../../api/responses/response.js";
import type { Sent } from "../../send.js";
import { count, decimal, milliseconds, money, saving } from "../format.js";
import { Table } from "../parts.js";
import { ratesOf } from "./prompt.js";

export function Bill({ sent }: { sent: Sent }): VNode {
  const { response, input_price, multipliers, cost_without_caching } = sent;
  const { input_cost, currency, explanation } = response.warmkv;
  return (
    <>
      <p class="headline">
        <b>{money(input_cost, currency)}</b> {saving(input_cost, cost_without_caching)}
      </p>
      <p class="note">for the input, against {money(cost_without_caching, currency)} without caching</p>
      <Table name="The bill's lines" columns={["Billed as", "Tokens", "Price"]}>
        {ratesOf(sent).map(({ key, name, style }) => (
          <tr>
            <th scope="row">
              <span class={`swatch fill ${style}`} />
              {name}
            </th>
            <td>{count(explanation.blocks.reduce((sum, { billed }) => sum + billed[key], 0))}</td>
            <td>× {multipliers[key] ?? 1}</td>
          </tr>
        ))}
      </Table>
      <p class="note">
        Plain input costs {money(input_price, currency)} for a million tokens.
        {currency === "units" && " This profile has no listed price, so its costs are not in dollars."}
      </p>
    </>
  );
}

const PHASES = ["queue", "prepare", "restore", "prefill"] as const;

function whatHappened({ reused_tokens, computed_tokens, tier, node }: ResponseReport): string {
  const restored = tier ? `${count(reused_tokens)} tokens restored from ${tier}` : "nothing restored";
  return `${restored}, ${count(computed_tokens)} computed${node ? `, on ${node}` : ""}`;
}

interface TimingProps {
  report: ResponseReport;
  uncached?: ResponseReport;
  /** Whether the uncached run is still to come. */
  isTiming: boolean;
}

export function Timing({ report, uncached, isTiming }: TimingProps): VNode {
  const missing = isTiming ? "…" : "–";
  const runs = [report, uncached].map((each) => each?.timings_ms);
  const longest = Math.max(...runs.map((timings) => timings?.first_token ?? 0));
  // Where nothing was restored, a ratio would only be noise.
  const ratio = uncached && report.tier && uncached.timings_ms.first_token / report.timings_ms.first_token;
  return (
    <>
      <p class="headline">
        <b>{milliseconds(report.timings_ms.first_token)}</b>{" "}
        {ratio && (ratio >= 1 ? `${decimal(ratio)}× faster` : `${decimal(1 / ratio)}× slower`)}
      </p>
      <p class="note">{whatHappened(report)}</p>
      <Table name="Time by phase" columns={["Phase", "This run", "Uncached"]}>
        {PHASES.map((phase) => (
          <tr>
            <th scope="row">
              <span class={`swatch fill ${phase}`} />
              {phase}
            </th>
            {runs.map((timings) => (
              <td>{timings ? milliseconds(timings[phase]) : missing}</td>
            ))}
          </tr>
        ))}
      </Table>
      <div class="bars">
        {runs.map((timings, index) => (
          <>
            <span>{index === 0 ? "This run" : "Uncached"}</span>
            <span class="band thin">
              {timings &&
                PHASES.map((phase) => (
                  <span class={`fill ${phase}`} style={{ width: `${(100 * timings[phase]) / longest}%` }} />
                ))}
            </span>
            <span>{timings ? milliseconds(timings.first_token) : missing}</span>
          </>
        ))}
      </div>
    </>
  );
}
