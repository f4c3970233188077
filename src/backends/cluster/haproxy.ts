// HAProxy's configuration, and a model of its hash ring for the simulator.
import { isIPv6 } from "node:net";
import { crc32 } from "node:zlib";
import { MAX_NODE, nodeName, nodeTag } from "../../api/responses/nodes.js";
import { binarySearch } from "../../core/cache/eviction/policy.js";
import { WarmkvError } from "../../errors.js";
import { ROUTE_DIGITS } from "./route.js";

export const LOOPBACK = "127.0.0.1";
/** The first with `balance hash` on a variable. */
export const MIN_HAPROXY_VERSION = "2.6";
export const ROUTE_HEADER = "x-warmkv-route";
/** With so few in flight the bound on load would be 1 or 2, and would separate requests that share a prefix. */
const UNBOUNDED_IN_FLIGHT = 8;
/** Beyond those, no node takes more than this percentage of the average. */
const LOAD_BOUND = 150;
/** HAProxy gives a node 16 points on the ring for each unit of weight. A thousand keep its share within a few percent. */
const NODE_WEIGHT = 64;

interface Address {
  host: string;
  port: number;
}

/** On loopback, between HAProxy and the route step. */
export interface InnerPorts {
  stepPort: number;
  routedPort: number;
}

export interface Topology extends InnerPorts {
  listen: Address;
  /** By their numbers, which fix their places on the ring. */
  nodes: Map<number, Address>;
  overflowRpm: number;
}

/** The only user text that reaches the configuration, so nothing in it may be HAProxy syntax. */
function addressText({ host, port }: Address): string {
  const isPort = port >= 1 && port <= 65_535;
  if (isPort && isIPv6(host) && !host.includes("%")) return `[${host}]:${port}`;
  if (isPort && /^[a-z\d][\w.-]*$/i.test(host)) return `${host}:${port}`;
  throw new WarmkvError(
    `${JSON.stringify(`${host}:${port}`)} is not a host name or IP address with a port from 1 to 65535.`,
  );
}

/** Each is `NUMBER=HOST:PORT`. */
export function parseNodes(texts: string[]): Topology["nodes"] {
  const nodes: Topology["nodes"] = new Map();
  for (const text of texts) {
    const [, number, ipv6, name, port] = /^(\d+)=(?:\[(.+)\]|([^:]+)):(\d+)$/.exec(text.trim()) ?? [];
    if (!(Number(number) >= 1 && Number(number) <= MAX_NODE)) {
      const form = `NUMBER=HOST:PORT with the number (1 to ${MAX_NODE}) that it has as --node, such as 1=10.0.0.5:8080`;
      throw new WarmkvError(`${JSON.stringify(text)} is not a node. Write ${form}.`);
    }
    if (nodes.has(Number(number))) throw new WarmkvError(`Two nodes have the number ${number}. Give each its own.`);
    nodes.set(Number(number), { host: ipv6 ?? name, port: Number(port) });
  }
  return nodes;
}

export function haproxyConfig({ listen, nodes, overflowRpm, stepPort, routedPort }: Topology): string {
  const each = (line: (name: string, node: number) => string): string =>
    Array.from(nodes.keys(), (node) => `    ${line(nodeName(node), node)}`).join("\n");
  const server = (name: string, node: number): string =>
    `server ${name} ${addressText(nodes.get(node)!)} id ${node} weight ${NODE_WEIGHT}`;
  const failure = (status: number, message: string): string => {
    const body = JSON.stringify({ error: { message, type: "server_error", param: null, code: "node_unavailable" } });
    return `http-error status ${status} content-type application/json string '${body}'`;
  };

  return `# Written by warmkv cluster config. It needs warmkv cluster route on the same host.
.if version_before(${MIN_HAPROXY_VERSION})
    .alert "warmkv needs HAProxy ${MIN_HAPROXY_VERSION} or later."
.endif

defaults
    mode http
    option http-no-delay      # each token goes out at once
    option abortonclose       # a caller who leaves cancels the request
    option http-server-close
    retries 3                 # of connecting only, so no request is billed twice
    option redispatch 1
    timeout connect 2s
    timeout http-request 2m
    timeout client 1h
    timeout server 1h
    ${failure(502, "The node failed while it had this request. Send it again.")}
    ${failure(503, "No node, or the route step, can be reached. Try again shortly.")}
    ${failure(504, "The node sent nothing for an hour. Send the request again.")}

frontend callers
    bind ${addressText(listen)}
    # What has no prompt stays with one node for each caller, so a dashboard sees one cache.
    http-request set-var-fmt(txn.key) %[src]
    http-request set-var(txn.origin) path,field(2,_),bytes(0,${nodeTag(1).length}) if { path_sub /resp_ }
    use_backend route_step if METH_POST { path_sub /v1/ }
    default_backend nodes

backend route_step
    server step ${LOOPBACK}:${stepPort}

frontend routed
    bind ${LOOPBACK}:${routedPort}
    stick-table type string len ${ROUTE_DIGITS} size 1m expire 2m store http_req_rate(1m)
    http-request set-var(txn.key) req.hdr(${ROUTE_HEADER}),field(1,.)
    http-request set-var(txn.origin) req.hdr(${ROUTE_HEADER}),field(3,.)
    http-request track-sc0 var(txn.key)
    # A busy route is hashed by conversation.
    http-request set-var(txn.key) req.hdr(${ROUTE_HEADER}),field(2,.) if { sc0_http_req_rate gt ${overflowRpm} }
    http-request del-header ${ROUTE_HEADER}
    use_backend nodes if { var(txn.origin) -m len gt 0 } || { be_conn(nodes) lt ${UNBOUNDED_IN_FLIGHT} }
    default_backend bounded_nodes

backend nodes
    balance hash var(txn.key)
    hash-type consistent crc32
    option httpchk
    http-check send meth GET uri /health ver HTTP/1.1 hdr host localhost
    timeout check 10s
    default-server check inter 1s fall 2 rise 1
    # A request that refers to a response goes to the node that made it, while that node is up.
${each((name, node) => `use-server ${name} if { var(txn.origin) -m str ${nodeTag(node)} }`)}
${each(server)}

backend bounded_nodes
    balance hash var(txn.key)
    hash-type consistent crc32
    hash-balance-factor ${LOAD_BOUND}
${each((name, node) => `${server(name, node)} track nodes/${name}`)}
`;
}

const POINTS = 16 * NODE_WEIGHT;
const POINTS_PER_ID = 4096;

/** Consistent hashing as HAProxy 2 does it, for the simulator: a key belongs to the node with the nearest point. */
export class Ring {
  /** Each is a place times 2^16 plus a node's number, ascending. */
  private readonly points: Float64Array;

  /** The nodes are numbered from 1. */
  constructor(nodes: number) {
    this.points = Float64Array.from({ length: nodes * POINTS }, (_, index) => {
      const node = 1 + Math.floor(index / POINTS);
      return scatter(node * POINTS_PER_ID + (index % POINTS)) * 2 ** 16 + node;
    }).sort();
  }

  nodeFor(key: string): number {
    const { points } = this;
    const place = crc32(key);
    const next = binarySearch(points.length, (index) => points[index] >= place * 2 ** 16);
    const [before, after] = [points.at(next - 1)!, points[next % points.length]];
    const placeOf = (point: number): number => Math.floor(point / 2 ** 16);
    return ((place - placeOf(before)) >>> 0 <= (placeOf(after) - place) >>> 0 ? before : after) % 2 ** 16;
  }
}

/** Bob Jenkins's six-step integer hash, times the prime that HAProxy adds. */
function scatter(value: number): number {
  let bits = (value + 0x7ed55d16 + (value << 12)) | 0;
  bits = bits ^ 0xc761c23c ^ (bits >>> 19);
  bits = (bits + 0x165667b1 + (bits << 5)) | 0;
  bits = (bits + 0xd3a2646c) ^ (bits << 9);
  bits = (bits + 0xfd7046c5 + (bits << 3)) | 0;
  bits = bits ^ 0xb55a4f09 ^ (bits >>> 16);
  return Math.imul(bits, 3_221_225_473) >>> 0;
}
