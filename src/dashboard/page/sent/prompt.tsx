// Draws a prompt: its tokens by billing rate, and the lookup of its breakpoints.
import type { ComponentChildren, VNode } from "preact";
import type { ExplainedBoundary, Explanation } from "../../../billing/explain/explanation.js";
import { placeName } from "../../page-terms.js";
import type { Sent } from "../../send.js";
import { count, lifetimeWords, plural } from "../format.js";
import { inline } from "../parts.js";

/** The tokens that are spelt out at each end of a long run. */
const EDGE = 12;

const LOOKUPS: Record<LookupGroup[0]["lookup"], [sign: string, words: string]> = {
  found: ["✓", "a live entry: the hit"],
  absent: ["✕", "no entry"],
  expired: ["✕", "its entry has expired"],
  too_short: ["–", "under the minimum"],
  not_looked_up: ["–", "not looked up"],
};

/** The whole prompt, with a pin at each place where the lookup stopped. It is to scale, but for the shortest runs. */
export function PromptBar({ sent }: { sent: Sent }): VNode {
  const { explanation } = sent.response.warmkv;
  const runs = runsOf(sent);
  const groups = lookupsOf(explanation);
  const totals = [HIDDEN, ...ratesOf(sent)].map(({ key, name, style }) => {
    const tokens = runs.reduce((sum, run) => sum + (run.rate.key === key ? run.end - run.start : 0), 0);
    return { style, name, tokens };
  });
  return (
    <div class="prompt-bar">
      <div class="band" aria-hidden="true" style={{ "--runs": runs.length }}>
        {runs.map(({ rate, start, end }) => (
          <span class={`fill ${rate.style}`} style={{ flexGrow: end - start }}>
            {groups.map(([{ position, lookup }], index) => {
              const at = (explanation.hidden_tokens + position - start) / (end - start);
              return (
                at > 0 &&
                at <= 1 && (
                  <span class={`pin ${lookup}`} style={{ "--at": at, "--turn": index }}>
                    {LOOKUPS[lookup][0]}
                  </span>
                )
              );
            })}
          </span>
        ))}
      </div>
      <ul class="legend" aria-label="Tokens by how they are billed">
        {totals.map(({ style, name, tokens }) => (
          <li class={tokens === 0 ? "none" : undefined}>
            <span class={`swatch fill ${style}`} />
            {name} <b>{count(tokens)}</b>
          </li>
        ))}
      </ul>
    </div>
  );
}

export function Lookups({ sent }: { sent: Sent }): VNode {
  const { explanation } = sent.response.warmkv;
  const groups = lookupsOf(explanation);
  const isUpgrade = explanation.miss?.cause === "lifetime_upgraded";
  const howLong = (lifetime: string): string =>
    `write_${lifetime}` in sent.multipliers ? `for ${lifetimeWords(lifetime).noun}` : `with retention ${lifetime}`;
  if (groups.length === 0) return <p class="note">The prompt has no boundary to look up.</p>;
  return (
    <ol class="lookups" aria-label="The lookup, walking back">
      {groups.map((group, index) => {
        const [{ position, path, lookup, written }] = group;
        const further =
          group.length > 1 && ` and ${count(group.length - 1)} more, back to ${count(group.at(-1)!.position)}`;
        return (
          <li style={{ "--turn": index }}>
            <span class={`pin ${lookup}`} aria-hidden="true">
              {LOOKUPS[lookup][0]}
            </span>
            <span>
              Token {count(position)} <span class="place">in {placeName(path, explanation)}</span>
              {further}:{" "}
              <b>{lookup === "found" && isUpgrade ? "a live entry, but of a shorter lifetime" : LOOKUPS[lookup][1]}</b>
              {written && `. Written ${howLong(written)}`}
            </span>
          </li>
        );
      })}
    </ol>
  );
}

/** The prompt as the model saw it, token by token. */
export function Tokens({ sent }: { sent: Sent }): VNode {
  return (
    <div class="tokens" tabIndex={0} role="group" aria-label="The prompt's tokens">
      {runsOf(sent).map((run) => (
        <TokenRun run={run} tokens={sent.tokens.slice(run.start, run.end)} />
      ))}
    </div>
  );
}

function TokenRun({ run: { rate }, tokens }: { run: TokenSpan; tokens: string[] }): VNode {
  const cells = (some: string[]): VNode[] =>
    some.map((token) => <span class="token">{token.replaceAll("\n", "↵")}</span>);
  const skipped = tokens.length - 2 * EDGE;
  return (
    <span class={`run ${rate.style}`}>
      <span class="tag">{rate.name}</span>
      {skipped > EDGE
        ? [cells(tokens.slice(0, EDGE)), <i>… {plural(skipped, "token")} …</i>, cells(tokens.slice(-EDGE))]
        : cells(tokens)}
    </span>
  );
}

/** Why the request missed, and its fix. `children` are controls. */
export function Advice({ sent: { advice }, children }: { sent: Sent; children?: ComponentChildren }): VNode | null {
  return (
    advice && (
      <div class="advice">
        <p>
          <b>{advice.message}</b> {inline(advice.cure)}
        </p>
        {children}
      </div>
    )
  );
}

/** One way in which a token is billed. `key` is its field in an explanation, and `style` its CSS class. */
interface Rate {
  key: "read" | "plain" | `write_${string}`;
  name: string;
  style: string;
}

const HIDDEN = { key: "hidden", name: "hidden", style: "hidden" };

/** The profile's rates, in the order in which they can follow each other within a content part. */
export function ratesOf({ multipliers }: Sent): Rate[] {
  const writes = Object.keys(multipliers)
    .filter((key): key is `write_${string}` => key.startsWith("write_"))
    .map((key, index) => ({
      key,
      name: `${lifetimeWords(key.slice("write_".length)).adjective} write`,
      style: index === 0 ? "write" : "long-write",
    }));
  return [
    { key: "read", name: "read", style: "read" },
    ...writes.toReversed(),
    { key: "plain", name: "plain", style: "plain" },
  ];
}

/** Tokens of one content part that are billed alike. `start` and `end` count hidden tokens too. */
interface TokenSpan {
  rate: Rate | typeof HIDDEN;
  start: number;
  end: number;
}

function runsOf(sent: Sent): TokenSpan[] {
  const { hidden_tokens, blocks } = sent.response.warmkv.explanation;
  const rates = ratesOf(sent);
  const runs: TokenSpan[] = [{ rate: HIDDEN, start: 0, end: hidden_tokens }];
  for (const { billed } of blocks) {
    for (const rate of rates) {
      const start = runs.at(-1)!.end;
      runs.push({ rate, start, end: start + billed[rate.key] });
    }
  }
  return runs.filter(({ start, end }) => end > start);
}

/** Neighbouring boundaries with the same result, the last one first. */
type LookupGroup = ExplainedBoundary[];

/** The lookup, from the end of the prompt back to the hit, or to the start if there is none. */
function lookupsOf({ boundaries }: Explanation): LookupGroup[] {
  const groups: LookupGroup[] = [];
  for (const boundary of boundaries.toReversed()) {
    const last = groups.at(-1)?.[0];
    // An interval profile has a great many in one content part, and a long chat has a great many parts.
    const isAlike = last?.lookup === boundary.lookup && last.written === boundary.written;
    if (isAlike && (last.path === boundary.path || groups.length > 4)) groups.at(-1)!.push(boundary);
    else groups.push([boundary]);
    if (boundary.lookup === "found") break;
  }
  return groups;
}
