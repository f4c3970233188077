// A student's progress, kept in the browser.
import { useState } from "preact/hooks";
import type { Course } from "../../lesson-routes.js";
import type { StepResult } from "../../lesson-run.js";
import type { Lesson } from "../../lessons.js";
import { read, write } from "../storage.js";

const PREFIX = "warmkv-lesson:";
const CURRENT_ITEM = "warmkv-current-lesson";

/** What a student has done in one lesson. */
export interface Attempt {
  /** The index of a choice. */
  prediction?: number;
  /** A result has been shown, so the prediction can no longer change. */
  isLocked?: boolean;
  isFinished?: boolean;
  /** Of the latest complete run. */
  results?: StepResult[];
}

/** A prediction holds while the question does. Results hold until any of the lesson changes, or the setup does. */
interface Stored extends Attempt {
  question: string;
  run: string;
}

export interface Progress {
  of(lesson: Lesson): Attempt;
  record(lesson: Lesson, change: Attempt): void;
  /** Counts the times that all was forgotten. */
  restarts: number;
  startOver(): void;
}

export function useProgress({ lessons, setup }: Course): Progress {
  const stampsOf = ({ question, choices, revision }: Lesson): Stored => ({
    question: JSON.stringify([question, choices]),
    run: `${revision} ${setup}`,
  });
  function load(lesson: Lesson): Attempt {
    const [stored, now] = [read<Stored>(PREFIX + lesson.id), stampsOf(lesson)];
    if (stored?.question !== now.question) return {};
    return stored.run === now.run ? stored : { ...stored, results: undefined };
  }
  // Read once, since results are large. This copy also serves where the browser stores nothing.
  const [attempts] = useState(() => new Map<string, Attempt>());
  const [{ restarts }, setState] = useState({ restarts: 0 });

  function of(lesson: Lesson): Attempt {
    if (!attempts.has(lesson.id)) attempts.set(lesson.id, load(lesson));
    return attempts.get(lesson.id)!;
  }
  return {
    of,
    restarts,
    record(lesson, change) {
      const stored = { ...of(lesson), ...change, ...stampsOf(lesson) };
      attempts.set(lesson.id, stored);
      // Where storage is full, the prediction matters more than results that can be run again.
      if (!write(PREFIX + lesson.id, stored)) write(PREFIX + lesson.id, { ...stored, results: undefined });
      setState((last) => ({ ...last }));
    },
    startOver() {
      attempts.clear();
      for (const { id } of lessons) write(PREFIX + id, null);
      setState({ restarts: restarts + 1 });
    },
  };
}

/** The id of the lesson that was open last. */
export const lastOpened = {
  get: (): string | undefined => read(CURRENT_ITEM),
  set: (id: string): void => void write(CURRENT_ITEM, id),
};
