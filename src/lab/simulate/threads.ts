// Shares a sweep's runs between this thread and workers. Each takes the next run from one counter when it is free.
import { totalmem } from "node:os";
import { getHeapStatistics, serialize } from "node:v8";
import { Worker } from "node:worker_threads";
import { WarmkvError } from "../../errors.js";
import { packageFile } from "../../setup/folders.js";

export interface ThreadData {
  /** The task, serialized once for all the workers. */
  task: Uint8Array;
  counter: Int32Array;
}

export type ThreadReply<Outcome> = { index: number; outcome: Outcome } | { refusal: string };

/** A worker holds its own copy of the trace, and prompts and a cache that are larger still. */
const HEAPS_PER_WORKER = 4;
const MEMORY_SHARE = 0.5;

/** The indexes of the runs that fall to one thread. */
export function* takeRuns(counter: Int32Array, runs: number): Generator<number> {
  for (let index; (index = Atomics.add(counter, 0, 1)) < runs;) yield index;
}

interface SharedRuns<Outcome> {
  runs: number;
  threads: number;
  /** What a worker needs to play any run. It must be plain data. */
  task: () => unknown;
  /** Plays a run on this thread, which always gets the first. */
  play(index: number): Promise<Outcome>;
  onOutcome(outcome: Outcome, index: number): void;
}

/** This thread never waits for a worker to start, so a short sweep ends as soon as it would alone. */
export async function shareRuns<Outcome>({ runs, threads, task, play, onOutcome }: SharedRuns<Outcome>): Promise<void> {
  const counter = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT)).fill(1);
  const memory = MEMORY_SHARE * Math.min(totalmem(), process.constrainedMemory() || Infinity);
  const affordable = Math.floor(memory / (HEAPS_PER_WORKER * getHeapStatistics().used_heap_size));
  const workers = startWorkers(Math.min(threads - 1, runs - 1, affordable), task, counter);
  try {
    await new Promise<void>((resolve, reject) => {
      let left = runs;
      function finish(outcome: Outcome, index: number): void {
        onOutcome(outcome, index);
        if (--left === 0) resolve();
      }
      async function receive(reply: ThreadReply<Outcome>): Promise<void> {
        if ("refusal" in reply) throw new WarmkvError(reply.refusal);
        finish(reply.outcome, reply.index);
      }
      async function playOwn(): Promise<void> {
        finish(await play(0), 0);
        for (const index of takeRuns(counter, runs)) finish(await play(index), index);
      }
      for (const worker of workers) worker.on("message", (reply) => receive(reply).catch(reject)).on("error", reject);
      playOwn().catch(reject);
    });
  } finally {
    Atomics.store(counter, 0, runs);
    await Promise.all(workers.map((worker) => worker.terminate()));
  }
}

function startWorkers(count: number, task: () => unknown, counter: Int32Array): Worker[] {
  if (count < 1) return [];
  const bytes = serialize(task());
  const workerData: ThreadData = { task: new Uint8Array(new SharedArrayBuffer(bytes.length)), counter };
  workerData.task.set(bytes);
  // A thread takes compiled code only, and none of the flags that were meant for the main script.
  const script = packageFile("dist", "lab", "simulate", "worker.js");
  return Array.from({ length: count }, () => new Worker(script, { workerData, execArgv: [] }));
}
