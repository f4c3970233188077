import { setTimeout as sleep } from "node:timers/promises";
import { median } from "simple-statistics";
import { WarmkvError } from "../../dist/errors.js";
import { timeBareHit } from "../../dist/lab/bench/bare-hit.js";
import type { LibraryTarget } from "../../dist/lab/bench/library-target.js";
import type { Document } from "../../dist/lab/bench/target.js";
import { prose } from "../../dist/lab/random.js";
import {
  DECODED,
  SAMPLES,
  say,
  SUFFIX,
  type Contender,
  type Job,
  type KernelBench,
  type KernelTimer,
  type Reply,
} from "./contender.js";

/** One more than llama.cpp is given slots. */
const PREFIXES = 2;
/** Lets the last contender finish wiping, and its threads stop spinning. */
const PAUSE_MS = 60;

/** The race at one length. */
export interface Heat {
  prefix: number;
  /** The hits of each kind. */
  runs: number;
  /** Uncached requests take most of a run's time, so a length may go without their median. */
  timesUncached: boolean;
}

/** One contender at one length. The times are in ms: to the first token, or for `decode` for each further one. */
export interface Row {
  contender: string;
  kind: Contender["kind"] | "bare" | "llama-bench";
  prefix_tokens: number;
  /** The fewest of any hit. */
  reused_tokens: number;
  p50_ms: Partial<Record<Job, number>>;
  samples_ms: Partial<Record<Job, number[]>>;
}

/** Only a job with enough samples gets a median. */
function rowOf(
  contender: string,
  kind: Row["kind"],
  { prefix }: Heat,
  samples_ms: Row["samples_ms"],
  reused_tokens = prefix,
): Row {
  const enough = Object.entries(samples_ms).filter(([, times]) => times.length >= SAMPLES);
  const p50_ms = Object.fromEntries(enough.map(([job, times]) => [job, median(times)]));
  return { contender, kind, prefix_tokens: prefix, reused_tokens, p50_ms, samples_ms };
}

/** Each contender must give the first one's greedy answer, uncached and from its cache. It is their warm-up too. */
export async function checkAnswers(contenders: Contender[], outputTokens: number): Promise<string> {
  const document = [`The lighthouse on Karrow Island was built in 1874 by Edith Marsh. ${prose("check", 900)}`];
  const probe = { document, question: "Who built the lighthouse on Karrow Island?", marked: true, outputTokens };
  let ours: Reply | undefined;
  for (const { name, ask } of contenders) {
    for (const { text, promptTokens } of [(ours ??= await ask(probe)), await ask(probe), await ask(probe)]) {
      if (text === ours.text && promptTokens === ours.promptTokens) continue;
      const [theirs, wanted] = [{ text, promptTokens }, ours].map((r) => `"${r.text}" to ${r.promptTokens} tokens`);
      throw new WarmkvError(`${name} answers ${theirs}, but warmkv ${wanted}. They do not run the same model.`);
    }
  }
  return ours!.text;
}

/** The contenders take turns at every request, so that a change in the machine's speed falls on all alike. */
export async function race(
  contenders: Contender[],
  ours: LibraryTarget,
  heat: Heat,
  benches: KernelBench[] = [],
): Promise<Row[]> {
  const { prefix, runs, timesUncached } = heat;
  const records = contenders.map((contender) => ({
    contender,
    samples: {} as Row["samples_ms"],
    reused: Infinity,
    lastMs: 0,
  }));
  let questions = 0;
  const askAll = async (job: Job, document: Document, only?: Contender["kind"]): Promise<void> => {
    const question = ours.question(`question ${questions++}`, SUFFIX);
    for (const record of records.filter(({ contender }) => !only || contender.kind === only)) {
      await sleep(PAUSE_MS);
      const { name, ask } = record.contender;
      const outputTokens = job === "decode" ? DECODED + 1 : 1;
      const reply = await ask({ document, question, marked: true, outputTokens });
      // An empty answer has no first token to time. The count tells, since a real token may spell no text.
      if (reply.outputTokens !== outputTokens) {
        throw new WarmkvError(`${name} gave ${reply.outputTokens} of ${outputTokens} tokens in the case "${job}".`);
      }
      const isHit = reply.reusedTokens >= prefix;
      if (isHit === (job === "uncached")) {
        throw new WarmkvError(`${name} reused ${reply.reusedTokens} of ${prefix} tokens in the case "${job}".`);
      }
      if (isHit) record.reused = Math.min(record.reused, reply.reusedTokens);
      // A server's tokens can arrive in bunches, so decoding is what a long answer adds to the one-token hit before it.
      const ms = job === "decode" ? (reply.totalMs - record.lastMs) / DECODED : reply.firstTokenMs;
      (record.samples[job] ??= []).push(ms);
      record.lastMs = reply.totalMs;
    }
  };

  say(`Prefix of ${prefix} tokens: uncached`);
  const documents: Document[] = [];
  while (documents.length < (timesUncached ? SAMPLES : PREFIXES)) {
    documents.unshift(await ours.document(`peers ${prefix} ${documents.length}`, prefix));
    await askAll("uncached", documents[0]);
  }

  const kernels: KernelRecord[] = [];
  for (const bench of benches) kernels.push(await prepareKernels(bench, heat));
  const timeKernels = async (job: "resident" | "decode"): Promise<void> => {
    for (const { timers, samples } of kernels) (samples[job] ??= []).push(await timers[job].takeTurn());
  };

  say(`Prefix of ${prefix} tokens: ${runs} rounds of hits`);
  const inPlace: number[] = [];
  for (let run = 0; run < runs; run++) {
    const document = documents[(run + 1) % PREFIXES];
    await timeKernels("resident");
    await askAll("rotating", document);
    // Only llama.cpp has a slot for the prefix to be left in. For the others this would be the same hit again.
    await askAll("resident", document, "llama.cpp");
    if (run < SAMPLES) {
      await timeKernels("decode");
      await askAll("decode", document);
    }
    await sleep(PAUSE_MS);
    inPlace.push(
      (await timeBareHit(ours, { document, question: ours.question("bare", SUFFIX), marked: true, outputTokens: 1 }))
        .in_place_ms,
    );
  }
  for (const timer of kernels.flatMap(({ timers }) => Object.values(timers))) await timer[Symbol.asyncDispose]();

  return [
    rowOf("warmkv unencrypted", "bare", heat, { resident: inPlace }),
    ...records.map(({ contender, samples, reused }) => rowOf(contender.name, contender.kind, heat, samples, reused)),
    ...kernels.map(({ name, samples }) => rowOf(name, "llama-bench", heat, samples)),
  ];
}

interface KernelRecord {
  name: string;
  samples: Row["samples_ms"];
  timers: Record<"resident" | "decode", KernelTimer>;
}

async function prepareKernels(bench: KernelBench, { prefix, runs, timesUncached }: Heat): Promise<KernelRecord> {
  const samples = timesUncached ? { uncached: await bench.timeUncached(prefix) } : {};
  const resident = await bench.prepare("resident", prefix, runs);
  return { name: bench.name, samples, timers: { resident, decode: await bench.prepare("decode", prefix, SAMPLES) } };
}
