// The results of a lesson's steps: each request, its bill and its time.
import type { VNode } from "preact";
import type { LessonBody } from "../../lesson-request.js";
import type { Exchange, StepResult } from "../../lesson-run.js";
import type { Lesson, LessonStep } from "../../lessons.js";
import { count, lifetimeWords, milliseconds, saving } from "../format.js";
import { Card, Failure, inline, Stat } from "../parts.js";
import { Advice, ratesOf, PromptBar, Tokens, Lookups } from "../sent/prompt.js";
import { BreakEvenChart } from "./charts.js";
import { TensorLab } from "./tensors.js";

interface StepsProps {
  lesson: Lesson;
  /** Of the steps that have run so far. */
  results: StepResult[];
}

export function Steps({ lesson, results }: StepsProps): VNode {
  const rows: VNode[][] = [];
  for (const index of results.keys()) {
    if (!lesson.steps[index].beside || index === 0) rows.push([]);
    rows.at(-1)!.push(<Step lesson={lesson} results={results} index={index} />);
  }
  return (
    <>
      {rows.map((row) => (
        <div class="steps">{row}</div>
      ))}
    </>
  );
}

export function Terms({ terms }: { terms: [term: string, meaning: string][] }): VNode | null {
  if (terms.length === 0) return null;
  return (
    <dl class="terms">
      {terms.map(([term, meaning]) => (
        <div>
          <dt>{inline(term)}</dt> <dd>{inline(meaning)}</dd>
        </div>
      ))}
    </dl>
  );
}

function Step({ lesson, results, index }: StepsProps & { index: number }): VNode {
  const [step, { exchange, tensors, break_even }] = [lesson.steps[index], results[index]];
  const title = `${index + 1}. ${step.say}`;
  const terms = <Terms terms={Object.entries(step.terms)} />;
  if (step.wait_minutes) {
    return (
      <div class="stack">
        <p class="interlude">{title}</p>
        {terms}
      </div>
    );
  }
  const hasOrganizations = lesson.steps.some(({ organization }) => organization !== step.organization);
  const other = step.against ? results[step.against - 1].exchange : undefined;
  return (
    <Card title={title}>
      {exchange && <Request body={exchange.body} sender={hasOrganizations ? step.organization : undefined} />}
      {terms}
      {exchange && <Outcome exchange={exchange} step={step} other={other} hasBill={lesson.bills} />}
      {tensors && <TensorLab first={tensors} />}
      {break_even && <BreakEvenChart {...break_even} />}
      {exchange?.surprises.length ? (
        <Failure error={new Error(`${exchange.surprises.join(" ")} Trust the run, and correct the lesson.`)} />
      ) : null}
    </Card>
  );
}

/** A content part of either API. */
interface Part {
  text?: string;
  prompt_cache_breakpoint?: { ttl?: string };
  cache_control?: { ttl?: string };
}

/** The request's settings and messages as a list, and as JSON. */
function Request({ body, sender }: { body: LessonBody; sender?: string }): VNode {
  const { model: _model, input, system, messages = [], ...settings } = body;
  const items = input ?? [...(system ? [{ role: "system", content: system }] : []), ...messages];
  const json = (value: unknown): VNode => <code>{JSON.stringify(value, null, 1).replace(/\n */g, " ")}</code>;
  const partOf = ({ text, prompt_cache_breakpoint, cache_control, ...others }: Part): VNode => {
    const marker = prompt_cache_breakpoint ?? cache_control;
    return (
      <>
        <span class="text">{text ?? json(others)}</span>
        {marker && <span class="mark">▼ marker{marker.ttl && ` for ${lifetimeWords(marker.ttl).noun}`}</span>}
      </>
    );
  };
  return (
    <div class="request">
      <ul aria-label="The request">
        {Object.entries({ ...(sender && { organization: sender }), ...settings }).map(([name, value]) => (
          <li>
            <span class="label">{name}</span>
            <span>{json(value)}</span>
          </li>
        ))}
        {items.map((item, index) => (
          <li>
            <span class="label">
              Message {index + 1}
              {item.role ? `, ${item.role}` : ""}
            </span>
            <span>{Array.isArray(item.content) ? item.content.map(partOf) : json(item)}</span>
          </li>
        ))}
      </ul>
      <details>
        <summary>As JSON</summary>
        <pre tabIndex={0}>{JSON.stringify(body, null, 2)}</pre>
      </details>
    </div>
  );
}

interface OutcomeProps {
  exchange: Exchange;
  step: LessonStep;
  /** The exchange of the step that `step` is compared `against`. */
  other?: Exchange;
  hasBill: boolean;
}

function Outcome({ exchange, step, other, hasBill }: OutcomeProps): VNode {
  const { last } = exchange;
  const { reused_tokens, computed_tokens, timings_ms } = last.response.warmkv;
  return (
    <>
      {step.times > 1 && (
        <p class="note">It is sent {step.times} times. The cost is that of all, and the rest is of the last.</p>
      )}
      {hasBill && <PromptBar sent={last} />}
      {hasBill && <Lookups sent={last} />}
      <dl class="stats">
        {hasBill && <Cost exchange={exchange} step={step} other={other} />}
        <Stat name="Tokens reused" value={count(reused_tokens)} note={`${count(computed_tokens)} computed`} />
        <Stat name="Time to first token" value={milliseconds(timings_ms.first_token)} />
      </dl>
      {step.expect.cause !== undefined && <Advice sent={last} />}
      {hasBill && (
        <details>
          <summary>Token by token</summary>
          <Tokens sent={last} />
        </details>
      )}
    </>
  );
}

function Cost({ exchange: { last, billed, cost }, step, other }: Omit<OutcomeProps, "hasBill">): VNode {
  const sum = ratesOf(last)
    .filter(({ key }) => key in billed)
    .map(({ key }) => count(billed[key]) + (key === "plain" ? "" : `\u00a0×\u00a0${last.multipliers[key]}`));
  const [name, baseline] = other
    ? [`step ${step.against}`, other.cost]
    : ["no caching", step.times * last.response.usage.input_tokens];
  return (
    <>
      <Stat
        name="Cost in plain tokens"
        value={count(cost)}
        note={cost === billed.plain ? undefined : sum.join(" + ")}
      />
      <Stat
        name={`Against ${name}`}
        value={saving(cost, baseline)}
        note={other ? `which costs ${count(baseline)}` : `${count(baseline)} tokens, all plain`}
      />
    </>
  );
}
