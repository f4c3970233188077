// Keeps the playground's work: through a reload, and through a mistake.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { read, write } from "../storage.js";

const PREFIX = "warmkv-playground:";
const MAX_UNDO_STEPS = 100;

/**
 * State that outlasts a reload. Each tab has its own, and a new tab starts with the latest of any.
 * The last element is false while the browser will not store the value.
 */
export function useSaved<T>(name: string, initial: () => T): [T, (value: T) => void, boolean] {
  const item = PREFIX + name;
  const [value, setValue] = useState<T>(() => read<T>(item, "sessionStorage") ?? read<T>(item) ?? initial());
  const [isSaved, setSaved] = useState(true);
  useLayoutEffect(() => {
    setSaved(write(item, value, "sessionStorage"));
    write(item, value);
  }, [value]);
  return [value, setValue, isSaved];
}

/** For signing out. The tab keeps its own copy, which it shows only to the same organization. */
export function forgetSavedWork(): void {
  for (const item of Object.keys(localStorage)) if (item.startsWith(PREFIX)) localStorage.removeItem(item);
}

export interface Undoable<T> {
  /** Successive edits that name the same `field`, as typing does, are undone as one. */
  edit(next: T, field?: string): void;
  /** Undefined when there is nothing to go to. */
  undo?: () => void;
  redo?: () => void;
}

export function useUndo<T>(value: T, setValue: (value: T) => void): Undoable<T> {
  const steps = useRef({ past: [] as T[], future: [] as T[], field: undefined as string | undefined }).current;
  const move = (from: T[], to: T[]): (() => void) | undefined => {
    if (from.length === 0) return undefined;
    return () => {
      to.push(value);
      steps.field = undefined;
      setValue(from.pop()!);
    };
  };
  return {
    edit(next, field) {
      if (field === undefined || field !== steps.field) steps.past = [...steps.past.slice(1 - MAX_UNDO_STEPS), value];
      steps.field = field;
      steps.future = [];
      setValue(next);
    },
    undo: move(steps.past, steps.future),
    redo: move(steps.future, steps.past),
  };
}
