// `warmkv cluster up`: nodes, HAProxy and Valkey as child processes on loopback.
import { randomBytes } from "node:crypto";
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { nodeName } from "../../api/responses/nodes.js";
import type { Config } from "../../config.js";
import { freeHostBytes } from "../../core/device/memory.js";
import { WarmkvError } from "../../errors.js";
import { KEY_BYTES } from "../../keys.js";
import { MAX_DEFAULT_HOST_BYTES } from "../../core/startup/budgets.js";
import { haproxyConfig, LOOPBACK, type Topology } from "./haproxy.js";
import { Child, findProgram, freePorts, isListening, requirePrograms } from "./processes.js";
import { startRouteStep } from "./route-step.js";

interface UpOptions {
  nodes: number;
  port: number;
  overflowRpm: number;
  /** Whether to start one, if the configuration names none. */
  valkey: boolean;
  config: Config;
  /** `warmkv serve` with the flags that all nodes have. */
  serve: string[];
  say(line: string): void;
}

export interface RunningCluster {
  url: string;
  nodes: { name: string; url: string; pid: number }[];
  haproxy: { pid: number };
  valkey: { pid: number } | null;
}

/** Runs a whole cluster on loopback until `signal` ends it, and then leaves no process and no file behind. */
export async function runCluster(
  options: UpOptions,
  signal: AbortSignal,
  onReady: (cluster: RunningCluster) => void,
): Promise<void> {
  const { config, say } = options;
  const ownValkey = options.valkey && !config.valkey_url;
  requirePrograms(ownValkey ? ["haproxy", "valkey"] : ["haproxy"]);
  const env = { ...process.env, WARMKV_KEY: masterKeyFor(config) };
  await freePorts(options.port); // before a model is fetched
  const folder = await mkdtemp(join(tmpdir(), "warmkv-cluster-"));
  const nodes: Child[] = [];
  let valkey: Child | undefined;
  let stopRouter: (() => Promise<void>) | undefined;
  try {
    let { valkey_url } = config;
    if (ownValkey) {
      const [port] = await freePorts(0);
      const own = { port, password: randomHex(), dataFolder: config.data_dir && join(config.data_dir, "valkey") };
      [valkey, valkey_url] = [await startValkey(folder, own), valkeyUrl(own)];
    }

    // One at a time, so that each sizes its memory by what the others have left.
    const addresses: Topology["nodes"] = new Map();
    const host_bytes = Math.floor(Math.min(freeHostBytes() / 4 / options.nodes, MAX_DEFAULT_HOST_BYTES));
    for (let number = 1; number <= options.nodes; number++) {
      const name = nodeName(number);
      const file = join(folder, `${name}.json`);
      // Our own Valkey does not sync each write, so its nodes always get a folder for their bills.
      const data_dir = config.data_dir || ownValkey ? join(config.data_dir ?? folder, name) : undefined;
      const cache = { host_bytes, ...config.cache, ...(!config.data_dir && { disk_bytes: 0 }) };
      const own = { ...config, cache, data_dir, valkey_url };
      await writeFile(file, JSON.stringify(own), { mode: 0o600 });
      const onLine = (line: string): void => {
        const port = /^warmkv is listening on .*:(\d+)$/.exec(line)?.[1];
        if (port) addresses.set(number, { host: LOOPBACK, port: Number(port) });
        else if (!line.includes('"route":"/health"')) say(`${name} ${line}`);
      };
      const flags = ["--node", `${number}`, "--port", "0", "--config", file];
      nodes.push(new Child(name, [...options.serve, ...flags], { env, onLine }));
      await nodes.at(-1)!.until(() => addresses.has(number), signal);
    }

    const { url, haproxy, stop } = await startRouter(folder, config.organizations, { ...options, nodes: addresses });
    stopRouter = stop;
    for (const child of [...nodes, valkey]) {
      void child?.ended.then(() => signal.aborted || say(`${child.name} has stopped. The rest go on without it.`));
    }
    onReady({
      url,
      nodes: nodes.map(({ name, pid }, index) => ({
        name,
        url: `http://${LOOPBACK}:${addresses.get(index + 1)!.port}`,
        pid,
      })),
      haproxy: { pid: haproxy.pid },
      valkey: valkey ? { pid: valkey.pid } : null,
    });
    await haproxy.until(() => signal.aborted);
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    // The nodes finish their requests through HAProxy, and copy their last bills to Valkey.
    await Promise.all(nodes.map((node) => node.stop()));
    await Promise.all([stopRouter?.(), valkey?.stop()]);
    await rm(folder, { recursive: true, force: true });
  }
}

function masterKeyFor({ data_dir, valkey_url }: Config): string {
  const given = process.env.WARMKV_KEY;
  if (given !== undefined || !(data_dir || valkey_url)) return given ?? randomHex();
  throw new WarmkvError("A cluster with data_dir or valkey_url needs WARMKV_KEY. Make one with: openssl rand -hex 32");
}

function randomHex(): string {
  return randomBytes(KEY_BYTES).toString("hex");
}

/** HAProxy and Valkey must not inherit the master key. Their secrets are in files that only the user can read. */
const EMPTY_ENV = { env: {} };

interface Router {
  url: string;
  haproxy: Child;
  stop(): Promise<void>;
}

export async function startRouter(
  folder: string,
  organizations: Config["organizations"],
  { port: wanted, ...layout }: Pick<Topology, "nodes" | "overflowRpm"> & { port: number },
): Promise<Router> {
  const [port, stepPort, routedPort] = await freePorts(wanted, 0, 0);
  const file = join(folder, "haproxy.cfg");
  await writeFile(file, haproxyConfig({ ...layout, listen: { host: LOOPBACK, port }, stepPort, routedPort }));
  const stopStep = await startRouteStep(organizations, { stepPort, routedPort });
  // With -dR it fails on a port that is taken, where it would otherwise share it with another HAProxy.
  const haproxy = new Child("HAProxy", [findProgram("haproxy")!, "-db", "-dR", "-n", "2000", "-f", file], EMPTY_ENV);
  const stop = (): Promise<void> => haproxy.stop().finally(stopStep);
  await haproxy.until(() => isListening(routedPort)).catch((error) => stop().then(() => Promise.reject(error)));
  return { url: `http://${LOOPBACK}:${port}`, haproxy, stop };
}

interface ValkeyOptions {
  port: number;
  password: string;
  /** Where it saves what it holds, and finds it again. Without this it saves nothing. */
  dataFolder?: string;
  /** More lines for its configuration. */
  settings?: string[];
}

export function valkeyUrl({ port, password }: ValkeyOptions): string {
  return `redis://:${password}@${LOOPBACK}:${port}`;
}

export async function startValkey(folder: string, options: ValkeyOptions): Promise<Child> {
  const { port, password, dataFolder, settings = [] } = options;
  const file = join(folder, "valkey.conf");
  const lines = [`bind ${LOOPBACK}`, `port ${port}`, `requirepass ${password}`, dataFolder ? "save 60 1" : 'save ""'];
  await writeFile(file, `${[...lines, ...settings].join("\n")}\n`, { mode: 0o600 });
  if (dataFolder) await mkdir(dataFolder, { recursive: true, mode: 0o700 });
  let ready = false;
  const onLine = (line: string): void => void (ready ||= line.includes("Ready to accept connections"));
  const command = [findProgram("valkey")!, file, "--dir", dataFolder ?? folder];
  const valkey = new Child("Valkey", command, { ...EMPTY_ENV, onLine });
  await valkey.until(() => ready);
  return valkey;
}
