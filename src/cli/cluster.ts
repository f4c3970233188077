import { availableParallelism } from "node:os";
import { Command } from "commander";
import { haproxyConfig, LOOPBACK, parseNodes, type InnerPorts } from "../backends/cluster/haproxy.js";
import { DEFAULT_OVERFLOW_RPM } from "../backends/cluster/route.js";
import type { RunningCluster } from "../backends/cluster/up.js";
import { WarmkvError } from "../errors.js";
import { checkHost } from "../api/server/access.js";
import { configFrom, modelFlagsOf, withRuntimeOptions, type RuntimeFlags } from "./options.js";
import { printJson } from "./output.js";
import { atMost, fixedPort, portNumber, positiveNumber } from "./parsers.js";
import { nextSignal } from "./serve.js";

/** Each node is a process with its own copy of the model. */
const MAX_LOCAL_NODES = 64;

interface FrontFlags {
  port: number;
  overflowRpm: number;
}
type StepFlags = InnerPorts & { config?: string };
type UpFlags = RuntimeFlags & FrontFlags & { nodes: number; valkey: boolean; json?: boolean };

export function clusterCommand(): Command {
  const up = withFront(withRuntimeOptions(new Command("up")))
    .description("run nodes, HAProxy and Valkey on loopback, until Ctrl+C")
    .option("--nodes <count>", "how many", atMost(MAX_LOCAL_NODES), 3)
    .option("--no-valkey", "each node caches and bills alone")
    .option("--json", "print the addresses and process ids as JSON")
    .action(runUp);
  const config = withStep(withFront(new Command("config")))
    .description("print HAProxy's configuration")
    .argument("<node...>", "each as NUMBER=HOST:PORT, with the number that it has as serve --node")
    .option("--host <address>", "where HAProxy listens; any but loopback needs API keys in --config", LOOPBACK)
    .action(printConfig);
  const route = withStep(new Command("route"))
    .description("run the step that works out each request's route, beside HAProxy")
    .action(runRouteStep);
  const cluster = new Command("cluster").description("serve from several nodes, behind HAProxy");
  return cluster.addCommand(up).addCommand(config).addCommand(route);
}

function withFront(command: Command): Command {
  const overflow = "requests a minute above which a route's conversations spread over the nodes";
  return command
    .option("--port <number>", "where callers reach HAProxy", portNumber, 8080)
    .option("--overflow-rpm <rate>", overflow, positiveNumber, DEFAULT_OVERFLOW_RPM);
}

function withStep(command: Command): Command {
  return command
    .option("--config <file>", "the nodes' configuration, for its organizations")
    .option("--step-port <number>", "on loopback, from HAProxy to the route step", fixedPort, 8081)
    .option("--routed-port <number>", "on loopback, from the route step back to HAProxy", fixedPort, 8082);
}

async function runUp(flags: UpFlags): Promise<void> {
  const threads = flags.threads ?? Math.max(1, Math.floor(availableParallelism() / flags.nodes));
  const passed = Object.entries(modelFlagsOf({ ...flags, threads })).flatMap(([name, value]) =>
    value === undefined ? [] : [`--${name}=${value}`],
  );
  const serve = [process.execPath, ...process.execArgv, process.argv[1], "serve", ...passed];
  const config = await configFrom(flags);
  const { runCluster } = await import("../backends/cluster/up.js");
  const stop = new AbortController();
  void nextSignal().then(() => stop.abort());
  process.once("SIGHUP", () => stop.abort()); // its terminal was closed
  await runCluster({ ...flags, config, serve, say: console.error }, stop.signal, flags.json ? printJson : announce);
}

function announce({ url, nodes, haproxy, valkey }: RunningCluster): void {
  console.log(`warmkv is listening on ${url} (HAProxy, process ${haproxy.pid})`);
  for (const node of nodes) console.log(`  ${node.name}  ${node.url} (process ${node.pid})`);
  if (valkey) console.log(`  Valkey (process ${valkey.pid})`);
}

async function printConfig(nodes: string[], flags: FrontFlags & StepFlags & { host: string }): Promise<void> {
  const { host, port, stepPort, routedPort } = flags;
  // HAProxy would hand the world to nodes that trust whoever reaches their loopback.
  checkHost(host, (await configFrom(flags)).organizations);
  if (new Set([port, stepPort, routedPort]).size < 3) {
    throw new WarmkvError(
      `--port, --step-port and --routed-port must differ, not be ${port}, ${stepPort} and ${routedPort}.`,
    );
  }
  process.stdout.write(haproxyConfig({ ...flags, listen: { host, port }, nodes: parseNodes(nodes) }));
}

async function runRouteStep(flags: StepFlags): Promise<void> {
  const { startRouteStep } = await import("../backends/cluster/route-step.js");
  const stop = await startRouteStep((await configFrom(flags)).organizations, flags);
  const stopped = nextSignal();
  console.log(`The route step is listening on ${LOOPBACK}:${flags.stepPort}`);
  await stopped.finally(stop);
}
