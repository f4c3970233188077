// The commands that run a server: serve and learn.
import { randomBytes } from "node:crypto";
import { networkInterfaces } from "node:os";
import { Command, Option } from "commander";
import { checkHost } from "../api/server/access.js";
import type { ServerOptions } from "../api/server/server.js";
import { ManualClock } from "../clock.js";
import { parseConfig } from "../config.js";
import { WarmkvError } from "../errors.js";
import type { Recorder } from "../lab/record/recorder.js";
import type { RuntimeOptions } from "../runtime/options.js";
import { runtimeOptionsFrom, withRuntimeOptions, type RuntimeFlags } from "./options.js";
import { stderr } from "./output.js";
import { portNumber, positiveNumber } from "./parsers.js";

interface ServeFlags extends RuntimeFlags {
  host: string;
  port: number;
  clock: "system" | "manual";
  node?: number;
  profile?: string;
  record?: string;
  hash?: boolean;
}

export function serveCommand(): Command {
  const clock = new Option("--clock <kind>", "manual: time stands still until POST /warmkv/clock moves it");
  return withRuntimeOptions(new Command("serve").description("serve the model over OpenAI's HTTP API"))
    .option("--host <address>", "where to listen; any but loopback needs API keys in --config", "127.0.0.1")
    .option("--port <number>", "0 takes a free one", portNumber, 8080)
    .option("--profile <name>", "the rules for the loaded model's own id (default: gpt-6); automatic is vLLM's")
    .option("--node <number>", "this server's number in a cluster", positiveNumber)
    .option("--record <file>", "log each exchange, as warmkv record does")
    .option("--hash", "with --record: keep no text")
    .addOption(clock.choices(["system", "manual"]).default("system"))
    .action(serve);
}

async function serve({ host, port, clock, node, profile, record, hash, ...flags }: ServeFlags): Promise<void> {
  if (hash && record === undefined) throw new WarmkvError("--hash needs --record FILE.");
  const options = await runtimeOptionsFrom(flags);
  if (profile !== undefined) options.config = { ...options.config, default_profile: profile };
  // The server checks this too, but only after the model has been fetched.
  checkHost(host, parseConfig(options.config).organizations);
  const timed = { ...options, node, ...(clock === "manual" && { clock: new ManualClock() }) };
  await using recorder = record === undefined ? undefined : await openRecorder(record, hash);
  const onRequest: ServerOptions["onRequest"] = (request, response, { id, zero_data_retention }) => {
    if (!zero_data_retention) recorder?.tap(request, response, (timed.clock ?? Date).now(), id);
  };
  const server = { host, port, log: stderr, onRequest };
  await serveUntilStopped(timed, server, (url) => console.log(`warmkv is listening on ${url}`));
}

async function openRecorder(out: string, hash?: boolean): Promise<Recorder> {
  const { Recorder } = await import("../lab/record/recorder.js");
  return Recorder.open({ out, hash, print: console.error });
}

/** Loads the model and serves it, until a signal comes. */
async function serveUntilStopped(
  options: RuntimeOptions,
  serverOptions: ServerOptions,
  announce: (url: string) => void,
): Promise<void> {
  const { createRuntime } = await import("../runtime/runtime.js");
  const runtime = await createRuntime({ ...options, whileLoading: () => import("../api/server/server.js") });
  try {
    const { startServer } = await import("../api/server/server.js");
    const server = await startServer(runtime, serverOptions);
    const stop = nextSignal();
    announce(server.url);
    await stop;
    console.error("Finishing the requests under way. Press Ctrl+C again to stop at once.");
    await server.close();
  } finally {
    await runtime.close();
  }
}

/** Catches one signal only, so that a second ends the process as usual. */
export function nextSignal(): Promise<void> {
  return new Promise((resolve) => {
    const stop = (): void => {
      process.off("SIGINT", stop).off("SIGTERM", stop);
      resolve();
    };
    process.on("SIGINT", stop).on("SIGTERM", stop);
  });
}

interface LearnFlags extends RuntimeFlags {
  port: number;
  share?: boolean;
  lessons?: string;
  prepare?: boolean;
}

export function learnCommand(): Command {
  return withRuntimeOptions(new Command("learn").description("start the lessons and the playground for a class"))
    .option("--port <number>", "0 takes a free one", portNumber, 8080)
    .option("--share", "serve the local network too, with a link that holds a new API key")
    .option("--lessons <folder>", "add your own lessons")
    .option("--prepare", "fetch all that is needed offline, try every lesson, and stop")
    .action(learn);
}

async function learn({ port, share, lessons: folder, prepare, ...flags }: LearnFlags): Promise<void> {
  const { loadLessons } = await import("../dashboard/lessons.js");
  // An invalid lesson is reported before the model is fetched.
  const lessons = await loadLessons(folder);
  const options = { ...(await runtimeOptionsFrom(flags)), clock: new ManualClock() };
  if (prepare) {
    const { checkLessons } = await import("../dashboard/lesson-run.js");
    await checkLessons(options, lessons, console.log);
    return console.log("Ready. With the same options, warmkv learn now needs no network.");
  }

  const key = share ? randomBytes(12).toString("hex") : undefined;
  const server = { host: share ? "0.0.0.0" : "127.0.0.1", port, lessons: folder };
  await serveUntilStopped(key ? withClass(options, key) : options, server, (url) => {
    const linkOn = (host: string): string => `http://${host}:${new URL(url).port}/#/lessons${key ? `?key=${key}` : ""}`;
    console.log(`Open ${linkOn("127.0.0.1")}`);
    if (!share) return;
    const addresses = networkAddresses();
    for (const address of addresses) console.log(`For the class: ${linkOn(address)}`);
    if (addresses.length === 0) console.log("This machine is on no network, so the class cannot reach it.");
  });
}

function withClass(options: RuntimeOptions, key: string): RuntimeOptions {
  const organizations = [...(options.config?.organizations ?? []), { id: "class", api_keys: [key] }];
  return { ...options, config: { ...options.config, organizations } };
}

function networkAddresses(): string[] {
  const all = Object.values(networkInterfaces()).flatMap((addresses) => addresses ?? []);
  return all.filter(({ family, internal }) => family === "IPv4" && !internal).map(({ address }) => address);
}
