// The routes that list the lessons and run one.
import { join, sep } from "node:path";
import { PassThrough } from "node:stream";
import type { FastifyInstance } from "fastify";
import { z } from "zod";
import { validate } from "../api/request/validate.js";
import { callOptionsFor, type RateLimits } from "../api/server/access.js";
import { errorBody, refusalFor } from "../api/server/errors.js";
import { sendEvents } from "../api/server/transport.js";
import { messageOf, RequestError } from "../errors.js";
import type { Runtime } from "../runtime/runtime.js";
import { packageManifest } from "../setup/folders.js";
import { JobQueue } from "./job-queue.js";
import { runLesson, type StepResult } from "./lesson-run.js";
import { QUICK_PROFILES } from "./lesson-request.js";
import { loadLessons, type Lesson } from "./lessons.js";

export interface Course {
  lessons: Lesson[];
  /** The profiles with a lowered minimum, by name. */
  profiles: Record<string, { extends: string; minimum_tokens: number }>;
  /** The version, model and precision. Results that a browser kept from another setup are not shown. */
  setup: string;
  /** Why the teacher's latest edit is not in `lessons`. */
  fault?: string;
}

export type LessonEvent =
  | { type: "waiting"; ahead: number }
  | { type: "started" }
  | { type: "step"; result: StepResult }
  | { type: "failed"; error: { message: string } };

const runQuery = z.strictObject({ lesson: z.string(), revision: z.string().optional() });

export function lessonRoutes(app: FastifyInstance, runtime: Runtime, limits: RateLimits, ownFolder?: string): void {
  const queue = new JobQueue();
  /** In order of arrival: how to tell each run under way or waiting how many are ahead of it. */
  const runs = new Set<(ahead: number) => void>();
  const setup = `${packageManifest().version}, ${runtime.model.name}, ${runtime.device.precision}`;
  let valid: Lesson[] | undefined;

  /** Reads a teacher's files anew, so that an edit needs no restart. A mistake in one does not stop the class. */
  async function course(): Promise<Course> {
    let fault: string | undefined;
    try {
      valid = await loadLessons(ownFolder);
    } catch (error) {
      // Students see this, and need not see where the teacher keeps the files.
      fault = ownFolder ? messageOf(error).replaceAll(join(ownFolder, sep), "") : messageOf(error);
    }
    return { lessons: (valid ??= await loadLessons()), profiles: QUICK_PROFILES, setup, fault };
  }

  app.get("/warmkv/dashboard/lessons", course);

  app.post("/warmkv/dashboard/run", async (request, reply) => {
    const { lesson: id, revision } = validate(runQuery, request.body);
    const lesson = (await course()).lessons.find((each) => each.id === id);
    if (!lesson) throw new RequestError("There is no such lesson. Reload the page.", { status: 404, param: "lesson" });
    if (revision && revision !== lesson.revision) {
      throw new RequestError("This lesson has been edited. Reload the page.", { status: 409, param: "revision" });
    }
    const options = callOptionsFor(reply, limits);

    // The run writes without waiting for its reader, so that one stalled browser cannot hold up the class.
    const events = new PassThrough({ objectMode: true });
    const emit = (event: LessonEvent): void => void events.write(event);
    let hasStarted = false;
    const tell = (ahead: number): void => void (hasStarted || emit({ type: "waiting", ahead }));
    function leave(): void {
      if (runs.delete(tell)) [...runs].forEach((other, ahead) => other(ahead));
    }
    async function run(): Promise<void> {
      hasStarted = true;
      emit({ type: "started" });
      for await (const result of runLesson(runtime, lesson!, options)) emit({ type: "step", result });
    }
    const running = queue
      .add(run, options)
      .catch((error) => options.signal?.aborted || emit({ type: "failed", ...errorBody(refusalFor(error, request)) }))
      .finally(() => (leave(), events.end()));
    tell(runs.size);
    runs.add(tell);
    options.signal?.addEventListener("abort", leave);
    await Promise.all([running, sendEvents(reply, events)]);
  });
}
