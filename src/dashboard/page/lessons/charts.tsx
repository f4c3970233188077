import { gridY, line, ruleY, text, type PlotOptions } from "@observablehq/plot";
import type { VNode } from "preact";
import type { Lesson } from "../../lessons.js";
import type { BreakEven, Exchange, StepResult } from "../../lesson-run.js";
import { count, lifetimeWords, milliseconds } from "../format.js";
import { Card, Chart, Table } from "../parts.js";

const TABULATED = [2, 3, 4, 5, 10, 30];

const FIGURES = {
  cost: { title: "Cost in plain tokens, side by side", of: ({ cost }: Exchange) => cost, format: count },
  prefill: {
    title: "Prefill, side by side",
    of: ({ last }: Exchange) => last.response.warmkv.timings_ms.prefill,
    format: milliseconds,
  },
};

export function Comparison({ lesson, results }: { lesson: Lesson; results: StepResult[] }): VNode {
  const { title, of, format } = FIGURES[lesson.chart!];
  const bars = results.flatMap(({ exchange }, index) => (exchange ? { index, value: of(exchange) } : []));
  const most = Math.max(...bars.map(({ value }) => value));
  return (
    <Card title={title}>
      <div class="bars">
        {bars.map(({ index, value }) => (
          <>
            <span>
              {index + 1}. {lesson.steps[index].say}
            </span>
            <span class="band thin">
              <span class="fill prefill" style={{ width: `${(100 * value) / most}%` }} />
            </span>
            <span>{format(value)}</span>
          </>
        ))}
      </div>
    </Card>
  );
}

export function BreakEvenChart({ minimum, points }: BreakEven): VNode {
  const curves = [...new Set(points.map(({ ttl }) => ttl))].map((ttl, index) => ({
    isLong: index > 0,
    name: lifetimeWords(ttl).noun,
    own: points.filter((each) => each.ttl === ttl),
  }));
  const at = { x: "requests", y: "tokens" };
  const options: PlotOptions = {
    height: 300,
    marginLeft: 48,
    marginTop: 28,
    marginBottom: 40,
    x: { label: "requests" },
    y: { label: "prefix length: above a curve, padding pays", domain: [0, minimum] },
    marks: [
      gridY(),
      ruleY([0]),
      curves.flatMap(({ isLong, name, own }) => [
        line(own, {
          ...at,
          stroke: isLong ? "var(--long-write)" : "var(--write)",
          strokeWidth: 3,
          strokeDasharray: isLong ? "6 6" : undefined,
          clip: true,
        }),
        text([own[7]], { ...at, text: () => name, ...(isLong ? { dx: 40, dy: -10 } : { dx: -14, dy: 20 }) }),
      ]),
    ],
  };
  return (
    <>
      <Chart label="The break-even length falls as requests are added. The table has its values." options={options} />
      <Table name="Break-even lengths in tokens" columns={["Requests", ...TABULATED.map(String)]}>
        {curves.map(({ name, own }) => (
          <tr>
            <th scope="row">Written for {name}</th>
            {TABULATED.map((requests) => (
              <td>{count(own[requests - 1].tokens)}</td>
            ))}
          </tr>
        ))}
      </Table>
    </>
  );
}
