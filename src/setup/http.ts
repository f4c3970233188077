// Outgoing requests for downloads: through the proxy that the environment names, and again after a transient failure.
import { setTimeout } from "node:timers/promises";
import { messageOf, WarmkvError } from "../errors.js";
import type { OnProgress } from "../progress.js";

const variable = (name: string): string => process.env[name] ?? process.env[name.toUpperCase()] ?? "";

/** As in Python's HTTP clients. A name in `NO_PROXY` covers its subdomains too. */
function proxyFor({ protocol, hostname, port }: URL): string | undefined {
  const address = `${hostname}:${port || (protocol === "https:" ? 443 : 80)}`;
  const isExempt = variable("no_proxy")
    .toLowerCase()
    .split(/[\s,]+/)
    .map((entry) => entry.replace(/^\*?\./, ""))
    .some(
      (entry) =>
        entry === "*" ||
        [hostname, address].some(
          (host) => [entry, `[${entry}]`].includes(host) || (entry !== "" && host.endsWith(`.${entry}`)),
        ),
    );
  const proxy = (variable(`${protocol.slice(0, -1)}_proxy`) || variable("all_proxy")).trim();
  if (isExempt || proxy === "") return undefined;
  const url = proxy.includes("://") ? proxy : `http://${proxy}`;
  // The address is not quoted, as it may hold a password.
  if (!/^https?:/i.test(url) || !URL.canParse(url))
    throw new WarmkvError("The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY must be an http:// or https:// address.");
  return url;
}

export type RequestOptions = Pick<RequestInit, "method" | "redirect" | "signal"> & { headers: Record<string, string> };

/** Node's own `fetch` ignores the proxy variables. A redirect to another host chooses its proxy anew. */
export async function request(url: string | URL, options: RequestOptions): Promise<Response> {
  if (!["https_proxy", "http_proxy", "all_proxy"].some(variable)) return fetch(url, options);
  proxyFor(new URL(url)); // A wrong setting is reported as such, and not as a failed connection.
  const undici = await import("undici");
  const dispatcher = new undici.Agent({
    factory(origin) {
      const uri = proxyFor(new URL(origin));
      // Proxies commonly tunnel to port 443 alone, so plain HTTP is forwarded.
      return uri ? new undici.ProxyAgent({ uri, proxyTunnel: false }) : new undici.Pool(origin);
    },
  });
  return (await undici.fetch(url, { ...options, dispatcher })) as unknown as Response;
}

/** `fetch` itself says only "fetch failed". */
export function causeOf(error: unknown): string {
  const { cause } = error as Error;
  return (cause !== undefined && causeOf(cause)) || messageOf(error);
}

/** An answer that may be different in a moment. */
class PassingFailure extends Error {
  constructor(
    message: string,
    readonly waitSeconds?: number,
  ) {
    super(message);
  }
}

/** Throws what `withRetries` retries. The hub says how long its rate limit lasts in a header of its own. */
export function throwIfPassing({ status, headers }: Response, server: string): void {
  if (status !== 408 && status !== 429 && status < 500) return;
  const asked =
    /r=0\s*;\s*t=(\d+)/.exec(headers.get("ratelimit") ?? "")?.[1] ??
    /^\d+$/.exec(headers.get("retry-after") ?? "")?.[0];
  throw new PassingFailure(`${server} answered ${status}`, asked === undefined ? undefined : Number(asked) + 1);
}

/** Those of `huggingface_hub`. */
const BACKOFF_SECONDS = [1, 2, 4, 8, 8];
/** The hub counts requests over five minutes. A server that asks for much more is reported, not waited for. */
const LONGEST_WAIT_SECONDS = 600;
/** With no network, or nothing at the address, half a minute more would change nothing. */
const NO_CONNECTION = /^(ENOTFOUND|EAI_AGAIN|ECONNREFUSED|ENETUNREACH|EHOSTUNREACH)$|CERT/;

interface Retries {
  onProgress?: OnProgress;
  /** Whether the attempt that has just failed got further than those before it, which starts the count again. */
  advanced?: () => boolean;
}

/** Any error but a `WarmkvError` is taken to be the network's. */
export async function withRetries<T>(attempt: () => Promise<T>, { onProgress, advanced }: Retries): Promise<T> {
  for (let failures = 0; ;) {
    try {
      return await attempt();
    } catch (error) {
      if (error instanceof WarmkvError) throw error;
      if (advanced?.()) {
        failures = 0;
        continue;
      }
      const { code = "" } = ((error as Error).cause ?? {}) as NodeJS.ErrnoException;
      const seconds = (error instanceof PassingFailure && error.waitSeconds) || BACKOFF_SECONDS[failures];
      const retries = NO_CONNECTION.test(code) ? 1 : BACKOFF_SECONDS.length;
      if (++failures > retries || seconds > LONGEST_WAIT_SECONDS) throw error;
      onProgress?.({ message: `A download failed (${causeOf(error)}). Trying again in ${seconds} s.` });
      await setTimeout(1000 * seconds);
    }
  }
}
