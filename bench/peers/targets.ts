import type { Contender, Field } from "./contender.js";
import type { Job, Row } from "./race.js";

export interface Verdict {
  target: string;
  ours_ms: number;
  limit_ms: number;
  /** A win over a handicapped peer is unproved. */
  outcome: "met" | "missed" | "unproved";
}

/** How many times as fast as llama.cpp's best setting our server is to be. */
const LEADS: Record<Field["device"], Partial<Record<Job, number>>> = {
  cpu: { rotating: 1.5, uncached: 1, decode: 1 },
  cuda: { rotating: 2 },
};

/** How many times as fast as any peer's fastest hit, resident or not, our library's is to be on a CPU. */
const HEADLINE_LEAD = 2;

/** For an H100 and the shape of Qwen3-0.6B: the most ms, by the prefix's length. */
const GPU_LIMITS: { kind: Row["kind"]; job: Job; ms: Record<number, number> }[] = [
  { kind: "library", job: "rotating", ms: { 2048: 1.8, 8192: 3, 32768: 7.5 } },
  { kind: "server", job: "rotating", ms: { 2048: 2.8, 8192: 4, 32768: 9 } },
  { kind: "library", job: "uncached", ms: { 8192: 40 } },
  { kind: "library", job: "decode", ms: { 2048: 1.7 } },
];

const START_MS = { cpu: 3000, cuda: 10_000 };

export const JOB_NAMES: Record<Job, string> = {
  uncached: "uncached",
  rotating: "hit, rotating",
  resident: "hit, resident",
  decode: "decoded token",
};

export function judge(device: Field["device"], rows: Row[], contenders: Omit<Contender, "ask" | symbol>[]): Verdict[] {
  const verdicts: Verdict[] = [];
  const hold = (target: string, ours_ms: number, limit_ms: number, isFair = true): void => {
    verdicts.push({
      target,
      ours_ms,
      limit_ms,
      outcome: ours_ms <= limit_ms ? (isFair ? "met" : "unproved") : "missed",
    });
  };
  const isFair = contenders.every(({ handicap }) => !handicap);

  for (const prefix of new Set(rows.map((row) => row.prefix_tokens))) {
    const timesOf = (kind: Row["kind"], job: Job): number[] =>
      rows.flatMap((row) => (row.prefix_tokens === prefix && row.kind === kind ? (row.p50_ms[job] ?? []) : []));
    for (const [job, lead] of Object.entries(LEADS[device]) as [Job, number][]) {
      const theirs = timesOf("llama.cpp", job);
      if (theirs.length === 0) continue;
      const [ours] = timesOf("server", job);
      const best = Math.min(...theirs);
      const speed = `${(best / ours).toFixed(2)} times llama.cpp's speed, ${lead} wanted`;
      hold(`${JOB_NAMES[job]} at ${prefix}: ${speed}`, ours, best / lead, isFair);
    }
    const peerHits = [...timesOf("in process", "rotating"), ...timesOf("llama.cpp", "resident")];
    if (device === "cpu" && peerHits.length > 0) {
      const [[ours], best] = [timesOf("library", "rotating"), Math.min(...peerHits)];
      const speed = `${(best / ours).toFixed(2)} times the fastest peer's speed, ${HEADLINE_LEAD} wanted`;
      hold(`library hit at ${prefix}: ${speed}`, ours, best / HEADLINE_LEAD, isFair);
    }
    for (const { kind, job, ms } of device === "cuda" ? GPU_LIMITS : []) {
      if (ms[prefix]) hold(`${JOB_NAMES[job]} at ${prefix}, ${kind}`, timesOf(kind, job)[0], ms[prefix]);
    }
  }
  hold("start to /health", contenders.find(({ kind }) => kind === "server")!.startMs!, START_MS[device]);
  return verdicts;
}
