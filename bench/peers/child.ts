import { spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import { createInterface } from "node:readline";
import { WarmkvError } from "../../dist/errors.js";

const KEPT_CHARACTERS = 2000;

export const ENVIRONMENT = {
  HF_HUB_DISABLE_TELEMETRY: "1",
  ORT_DISABLE_TELEMETRY: "1",
  // PyTorch's threads would otherwise spin for 200 ms after their work, into the next contender's turn.
  KMP_BLOCKTIME: "20",
};

/** A process that ends with the harness, and whose last words are kept for an error message. */
export class Child implements AsyncDisposable {
  readonly process: ChildProcessWithoutNullStreams;
  /** Rejects when the process has ended. */
  readonly failure: Promise<never>;
  private readonly lines: AsyncIterator<string>;

  constructor(command: string, args: (string | number)[]) {
    this.process = spawn(command, args.map(String), { env: { ...process.env, ...ENVIRONMENT } });
    this.lines = createInterface(this.process.stdout)[Symbol.asyncIterator]();
    const kill = (): boolean => this.process.kill("SIGKILL");
    process.on("exit", kill);
    let said = "";
    this.process.stderr.on("data", (text) => (said = (said + text).slice(-KEPT_CHARACTERS)));
    this.failure = new Promise((_, reject) => {
      const fail = (cause: unknown): void => {
        process.off("exit", kill);
        reject(new WarmkvError(`${command} ended (${cause}):\n${said}`));
      };
      this.process.on("error", fail).on("close", (code, signal) => fail(signal ?? code));
    });
    this.failure.catch(() => {});
  }

  async nextLine(): Promise<string> {
    return (await this.lines.next()).value ?? this.failure;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.process.kill("SIGKILL");
    await this.failure.catch(() => {});
  }
}
