// A worker thread of a sweep: plays runs until none is left.
import { deserialize } from "node:v8";
import { parentPort, workerData } from "node:worker_threads";
import { Profiles } from "../../billing/profiles.js";
import { WarmkvError } from "../../errors.js";
import { loadPolicies } from "./policies.js";
import { Runs, type RunOutcome, type SweepTask } from "./sweep.js";
import { takeRuns, type ThreadData, type ThreadReply } from "./threads.js";

const { task, counter }: ThreadData = workerData;
const reply = (message: ThreadReply<RunOutcome>): void => parentPort!.postMessage(message);

try {
  const { trace, settings, policyNames }: SweepTask = deserialize(task);
  const profiles = new Profiles(settings.threads!.profiles);
  const runs = new Runs(trace, { ...settings, profiles, policies: await loadPolicies(policyNames) });
  for (const index of takeRuns(counter, runs.length)) reply({ index, outcome: (await runs.play(index)).outcome });
} catch (error) {
  if (!(error instanceof WarmkvError)) throw error;
  reply({ refusal: error.message });
}
