// The playground: hold a conversation, and see each request's prompt, bill and timing.
import type { VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Overview } from "../../routes.js";
import { plural } from "../format.js";
import { Card, Failure, Waiting } from "../parts.js";
import { Bill, Timing } from "../sent/figures.js";
import { Advice, PromptBar, Tokens, Lookups } from "../sent/prompt.js";
import { applyFix } from "./apply-fix.js";
import { Code } from "./code.js";
import { firstDraft, withAnswer, type Draft } from "./draft.js";
import { Editor } from "./editor.js";
import { useSaved, useUndo } from "./saved.js";
import { useSender, type Result, type Sender } from "./sender.js";

export function Playground({ overview }: { overview: Overview }): VNode {
  const { organization, profiles } = overview;
  const [draft, setDraft, isSaved] = useSaved(`draft:${organization}`, () => firstDraft(overview));
  const { edit, undo, redo } = useUndo(draft, setDraft);
  const sender = useSender(organization);
  const { result, doing, failure } = sender;
  // A saved draft may name a profile that the server no longer has.
  const profile = profiles.find(({ name }) => name === draft.profile) ?? profiles[0];
  const [editor, results] = [useRef<HTMLDivElement>(null), useRef<HTMLDivElement>(null)];

  useLayoutEffect(() => {
    const { top } = results.current!.getBoundingClientRect();
    if (doing === "timing" && (top < 0 || top > innerHeight / 2)) results.current!.scrollIntoView();
  }, [doing]);

  const isReplying = useRef(false);
  useLayoutEffect(() => {
    if (isReplying.current) [...editor.current!.querySelectorAll<HTMLElement>(".message textarea")].at(-1)!.focus();
    isReplying.current = false;
  });
  function reply(): void {
    isReplying.current = true;
    edit(withAnswer(draft, result!.sent.response.output));
  }

  const controls = (
    <span>
      <button class="quiet" disabled={!undo} onClick={undo}>
        Undo
      </button>
      <button class="quiet" disabled={!redo} onClick={redo}>
        Redo
      </button>
      <button class="quiet" onClick={() => edit(firstDraft(overview))}>
        Start over
      </button>
    </span>
  );
  const isEdited = result !== undefined && JSON.stringify(draft) !== JSON.stringify(result.draft);
  return (
    <div class="columns">
      <div class="editor" ref={editor}>
        <Card title="Request" aside={controls}>
          <Editor draft={draft} profile={profile} overview={overview} onChange={edit} />
          <div class="row send">
            <button class="primary" aria-disabled={doing === "sending"} onClick={() => sender.send(draft, profile)}>
              Send
            </button>
            {doing && <button onClick={sender.cancel}>Cancel</button>}
            <Waiting>{statusOf(sender, isEdited)}</Waiting>
          </div>
          {failure instanceof Error && <Failure error={failure} />}
          {!isSaved && (
            <p class="note">
              This draft is too large for the browser to keep, so a reload would lose your latest edits.
            </p>
          )}
        </Card>
      </div>
      <div class="stack" ref={results}>
        {result && (isEdited || failure) && (
          <p class="stale">
            This result is of an earlier request.{" "}
            {failure ? "The latest one did not finish." : "Send the edited one to see what changes."}
          </p>
        )}
        {result ? (
          <Outcome
            key={result.sent.response.id}
            result={result}
            isTiming={doing === "timing"}
            synthetic={overview.synthetic}
            onFix={isEdited ? undefined : edit}
            onReply={endsAlike(draft, result.draft) ? reply : undefined}
          />
        ) : (
          <Invitation />
        )}
        <Code draft={draft} profile={profile} />
      </div>
    </div>
  );
}

/** An answer can follow only the message that it answered. */
function endsAlike(one: Draft, other: Draft): boolean {
  return one.messages.at(-1)?.id === other.messages.at(-1)?.id;
}

function statusOf({ doing, failure, result }: Sender, isEdited: boolean): string | undefined {
  if (doing) return doing === "sending" ? "Running the model…" : "Timing it without the cache…";
  if (failure === "cancelled") return "Cancelled. It is billed if it had reached its first token.";
  if (!result || failure || isEdited) return undefined;
  return `${plural(result.sent.response.usage.input_tokens_details.cached_tokens, "token")} read.`;
}

function Invitation(): VNode {
  return (
    <div class="empty">
      <h2>Send the request twice</h2>
      <p>The first time, the model computes the whole prompt, and the cache is written. The second time, it is read.</p>
      <p>
        Then change the question, or the first word of the rules, and see what is still read. Or reply to the answer,
        and watch the cached prefix grow.
      </p>
    </div>
  );
}

interface OutcomeProps {
  result: Result;
  isTiming: boolean;
  synthetic: boolean;
  /** Undefined once the draft has moved on. */
  onFix?(fixed: Draft): void;
  onReply?(): void;
}

function Outcome({ result, isTiming, synthetic, onFix, onReply }: OutcomeProps): VNode {
  const { draft, sent, earlier, uncached, timingError } = result;
  const { output, output_text, usage, warmkv, status } = sent.response;
  const others = output.flatMap((item) => {
    if (item.type === "reasoning") return item.summary.map(({ text }) => `(thinking) ${text}`);
    return item.type === "function_call" ? `${item.name}(${item.arguments})` : [];
  });
  const fixed = applyFix(draft, warmkv.explanation.miss?.fix ?? [], { earlier, padding: sent.padding });
  const notes = [
    status === "incomplete" && `It was cut off at ${plural(usage.output_tokens, "token")}.`,
    synthetic && "This model's weights are random, so its text means nothing. Its times are real.",
  ].filter(Boolean);
  return (
    <>
      <Card
        title="Answer"
        aside={
          <button disabled={!onReply} onClick={onReply}>
            Keep it and reply
          </button>
        }
      >
        <p class="answer" tabIndex={0}>
          {[...others, output_text].join("\n").trim()}
        </p>
        {notes.length > 0 && <p class="note">{notes.join(" ")}</p>}
      </Card>
      <Card title="Prompt" aside={<span class="note">{plural(usage.input_tokens, "input token")}</span>}>
        <PromptBar sent={sent} />
        <Advice sent={sent}>
          {fixed && (
            <button disabled={!onFix} onClick={() => onFix!(fixed)}>
              Apply this fix
            </button>
          )}
        </Advice>
        <Lookups sent={sent} />
        <Tokens sent={sent} />
      </Card>
      <div class="pair">
        <Card title="Time to first token">
          <Timing report={warmkv} uncached={uncached} isTiming={isTiming} />
          {timingError && (
            <p class="note">The request succeeded, but timing it without the cache did not. {timingError}</p>
          )}
        </Card>
        <Card title="Bill">
          <Bill sent={sent} />
        </Card>
      </div>
    </>
  );
}
