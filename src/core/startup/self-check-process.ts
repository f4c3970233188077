// The GPU's side of the self-check. It runs as a child process, because a bad kernel can crash or hang a process, and
// CUDA cannot be used again in one that has had an illegal access.
import { once } from "node:events";
import { messageOf, WarmkvError } from "../../errors.js";
import { loadModel } from "../../models/load.js";
import { DeviceError } from "../device/device.js";
import { openDevice } from "../device/open-device.js";
import type { CheckReply, CheckTask } from "./gpu-fallback.js";
import { loadEngine } from "./load-engine.js";
import { checkCipher, logitsOnEachPath, type PathLogits } from "./self-check.js";

async function run({ features, engine: request }: CheckTask): Promise<PathLogits[]> {
  const { device } = await openDevice({ device: "cuda", backend: "addon", features });
  if (!request) return checkCipher(device).then(() => []);
  const model = await loadModel(request.model, request);
  const { engine } = await loadEngine(device, model, request);
  return logitsOnEachPath(device, engine, model);
}

// Nothing is left to clean up, and a driver that has failed may hang in its exit handlers.
const exit = (): boolean => process.kill(process.pid, "SIGKILL");
process.on("disconnect", exit);

const [task] = (await once(process, "message")) as [CheckTask];
const reply: CheckReply = await run(task).then(
  (results) => ({ results }),
  (error) => ({
    error: messageOf(error),
    isUserError: error instanceof WarmkvError && !(error instanceof DeviceError),
  }),
);
process.send!(reply, exit);
