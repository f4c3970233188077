// Runs a lesson's steps in a sandbox.
import type { CallOptions } from "../api/responses/responses.js";
import { breakEvenTokens, paddingOf } from "../billing/break-even.js";
import { lifetimesOf } from "../billing/cost.js";
import { DEFAULT_PROFILE } from "../billing/profiles.js";
import { MINUTE_MS } from "../clock.js";
import { messageOf, WarmkvError } from "../errors.js";
import { DEFAULT_ORGANIZATION } from "../organization.js";
import type { RuntimeOptions } from "../runtime/options.js";
import { createRuntime, type Runtime, type Sandbox } from "../runtime/runtime.js";
import { bodyOf, filler, LESSON_PROFILES, requestOf, type LessonBody } from "./lesson-request.js";
import type { Lesson, LessonStep } from "./lessons.js";
import { send, type Sent } from "./send.js";
import { tensorsOf, type Tensors } from "./tensors.js";

const CHARTED_REQUESTS = 30;

export interface BreakEven {
  minimum: number;
  points: { ttl: string; requests: number; tokens: number }[];
}

/** A step's request, and what came of sending it as many `times` as the step says. */
export interface Exchange {
  /** With a short stand-in for each filler text. */
  body: LessonBody;
  last: Sent;
  /** The input tokens of all the requests, by rate. */
  billed: Record<string, number>;
  /** Their cost, as a multiple of one plain token's price. That needs no currency, and not every model has a price. */
  cost: number;
  /** How the last request differs from what the lesson expects. */
  surprises: string[];
}

/** A step that only waits has none of the optional fields. */
export interface StepResult {
  /** Of real time. */
  ms: number;
  exchange?: Exchange;
  tensors?: Tensors;
  break_even?: BreakEven;
}

/** Plays a lesson in a sandbox of its own, which is freed however the run ends. */
export async function* runLesson(runtime: Runtime, lesson: Lesson, options: CallOptions): AsyncGenerator<StepResult> {
  await using sandbox = await runtime.sandbox(LESSON_PROFILES, lesson.room_tokens);
  for (const step of lesson.steps) {
    const began = performance.now();
    const result = await play(step, runtime, sandbox, options);
    yield { ...result, ms: performance.now() - began };
  }
}

async function play(
  step: LessonStep,
  runtime: Runtime,
  sandbox: Sandbox,
  call: CallOptions,
): Promise<Partial<StepResult>> {
  if (step.tensors) return { tensors: await tensorsOf(runtime, step.tensors, call.signal) };
  if (step.break_even) return { break_even: breakEven() };
  if (!step.send) return sandbox.clock.advance(step.wait_minutes! * MINUTE_MS).then(() => ({}));

  const { tokenizer } = runtime.model;
  const request = requestOf(bodyOf(step.send, (topic, tokens) => filler(topic, tokens, tokenizer)));
  const options = { ...call, organization: { ...DEFAULT_ORGANIZATION, id: step.organization } };
  const all: Sent[] = [];
  while (all.length < step.times) all.push(await send({ responses: sandbox.responses, tokenizer }, request, options));

  const [last, billed] = [all.at(-1)!, tokensByRate(all)];
  const cost = Object.entries(billed).reduce((sum, [rate, tokens]) => sum + tokens * (last.multipliers[rate] ?? 1), 0);
  const body = bodyOf(step.send, (topic, tokens) => `‹${topic}: ${tokens.toLocaleString("en-US")} tokens›`);
  return { exchange: { body, last, billed, cost, surprises: surprisesOf(step.expect, last) } };
}

/** Leaves out the rates that no token has. */
function tokensByRate(all: Sent[]): Record<string, number> {
  const totals: Record<string, number> = {};
  for (const { billed } of all.flatMap(({ response }) => response.warmkv.explanation.blocks)) {
    for (const [rate, tokens] of Object.entries(billed)) if (tokens > 0) totals[rate] = (totals[rate] ?? 0) + tokens;
  }
  return totals;
}

function surprisesOf(expected: LessonStep["expect"], sent: Sent): string[] {
  const { warmkv } = sent.response;
  const billed = Object.keys(tokensByRate([sent])).filter((rate) => rate !== "plain");
  const facts = [
    ["billed", expected.billed?.toSorted(), billed.sort()],
    ["reused", expected.reused, warmkv.reused_tokens > 0],
    ["cause", expected.cause, warmkv.explanation.miss?.cause ?? null],
  ].map(([name, ...values]) => [name, ...values.map((value) => JSON.stringify(value))]);
  return facts
    .filter(([, wanted, found]) => wanted !== undefined && wanted !== found)
    .map(([name, wanted, found]) => `The lesson expects ${name} to be ${wanted}, and it is ${found}.`);
}

function breakEven(): BreakEven {
  const profile = LESSON_PROFILES.get(DEFAULT_PROFILE);
  const counts = Array.from({ length: CHARTED_REQUESTS }, (_, index) => index + 1);
  const points = lifetimesOf(profile).flatMap(({ name: ttl }) =>
    counts.map((requests) => ({ ttl, requests, tokens: breakEvenTokens(paddingOf(profile, ttl), requests) })),
  );
  return { minimum: profile.minimum_tokens, points };
}

/** Runs every lesson once. That fetches and builds all that a class needs, and shows that each lesson holds true. */
export async function checkLessons(
  options: RuntimeOptions,
  lessons: Lesson[],
  say: (line: string) => void,
): Promise<void> {
  const runtime = await createRuntime(options);
  try {
    for (const lesson of lessons)
      say(`${((await timeOf(runtime, lesson)) / 1000).toFixed(1).padStart(5)} s  ${lesson.title}`);
  } finally {
    await runtime.close();
  }
}

async function timeOf(runtime: Runtime, lesson: Lesson): Promise<number> {
  let [step, totalMs] = [1, 0];
  try {
    for await (const { ms, exchange } of runLesson(runtime, lesson, {})) {
      if (exchange?.surprises.length) throw new WarmkvError(exchange.surprises.join(" "));
      totalMs += ms;
      step++;
    }
  } catch (error) {
    if (!(error instanceof WarmkvError)) throw error;
    throw new WarmkvError(`Step ${step} of the lesson ${lesson.id} failed. ${messageOf(error)}`);
  }
  return totalMs;
}
