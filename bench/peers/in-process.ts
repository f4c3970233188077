// Peers that are libraries. Each runs in a script of its own that keeps every prefix's cache and times itself.
// A script prints its version, and then one line of JSON, a `Reply`, for each line of JSON that it reads.
import { join } from "node:path";
import { Child } from "./child.js";
import type { Contender, Field } from "./contender.js";
import { ensureOnnx, installPython, installTransformersJs } from "./install.js";

export async function pytorch(field: Field): Promise<Contender> {
  const { checkpoint, tokenizerFolder, device, precision, threads } = field;
  const args = [join(import.meta.dirname, "pytorch_peer.py"), checkpoint, tokenizerFolder, device, precision, threads];
  return converse("PyTorch transformers", new Child(await installPython(field), args));
}

export async function transformersJs(field: Field): Promise<Contender> {
  const script = join(import.meta.dirname, "transformers-js-peer.js");
  const args = [script, await installTransformersJs(), field.checkpoint, await ensureOnnx(field), field.threads];
  return converse("Transformers.js", new Child(process.execPath, args));
}

async function converse(name: string, child: Child): Promise<Contender> {
  return {
    name,
    about: await child.nextLine(),
    kind: "in process",
    async ask({ document: [document], question, outputTokens }) {
      const prefix = `<|im_start|>system\n${document}`;
      const suffix = `<|im_end|>\n<|im_start|>user\n${question}<|im_end|>\n<|im_start|>assistant\n`;
      child.process.stdin.write(`${JSON.stringify({ prefix, suffix, outputTokens })}\n`);
      return JSON.parse(await child.nextLine());
    },
    [Symbol.asyncDispose]: () => child[Symbol.asyncDispose](),
  };
}
