// The page's calls to the server.
import { EventSourceParserStream } from "eventsource-parser/stream";
import { useEffect, useState } from "preact/hooks";

const KEY_ITEM = "warmkv-key";

/** A view that refreshes itself gives up after this long, so that a hung server leaves no stale figures. */
const REFRESH_TIMEOUT_MS = 10_000;

/** Fires `refused` when any call finds that the key is missing, wrong or revoked. */
export const keyEvents = new EventTarget();

/** The key stays in this tab, and goes nowhere but into the header of a call. An empty one signs out. */
export function rememberKey(key: string): void {
  sessionStorage.setItem(KEY_ITEM, key.trim());
}

export function hasKey(): boolean {
  return Boolean(sessionStorage.getItem(KEY_ITEM));
}

/** A GET, or with a body a POST. `path` starts from /warmkv/. */
export async function call<T>(path: string, body?: unknown, signal?: AbortSignal): Promise<T> {
  return (await request(path, body, signal)).json().catch(() => Promise.reject(unreachable()));
}

export async function stream<T>(
  path: string,
  body: unknown,
  signal: AbortSignal,
  take: (event: T) => void,
): Promise<void> {
  const text = (await request(path, body, signal)).body!.pipeThrough(new TextDecoderStream());
  const events = text.pipeThrough(new EventSourceParserStream()).getReader();
  for (;;) {
    const { value } = await events.read().catch(() => ({ value: undefined }));
    if (!value) throw unreachable();
    if (value.data === "[DONE]") return;
    take(JSON.parse(value.data));
  }
}

async function request(path: string, body: unknown, signal?: AbortSignal): Promise<Response> {
  const key = sessionStorage.getItem(KEY_ITEM) ?? "";
  // `fetch` throws on other characters, and no key has them.
  const headers = {
    "content-type": "application/json",
    ...(/^[!-~]+$/.test(key) && { authorization: `Bearer ${key}` }),
  };
  const options = { method: body === undefined ? "GET" : "POST", headers, body: JSON.stringify(body), signal };
  const response = await fetch(`/warmkv/${path}`, options).catch(() => Promise.reject(unreachable()));
  if (response.ok) return response;
  // An answer to an earlier key says nothing of the present one.
  if (response.status === 401 && key === (sessionStorage.getItem(KEY_ITEM) ?? ""))
    keyEvents.dispatchEvent(new Event("refused"));
  const refusal = await response.json().catch(() => undefined);
  throw new Error(refusal?.error?.message ?? `The server answered with status ${response.status}. Try again.`);
}

function unreachable(): Error {
  return new Error("The server does not answer. Check that warmkv is still running, then try again.");
}

export interface Loaded<T> {
  /** The latest answer. It stays while the next is on its way. */
  value?: T;
  error?: Error;
  reload(): void;
}

/** Calls the server now, and again `everyMs` after each answer for as long as the tab is in view. */
export function useCall<T>(path: string, body?: unknown, everyMs?: number): Loaded<T> {
  const [state, setState] = useState<Omit<Loaded<T>, "reload">>({});
  const [round, setRound] = useState(0);

  useEffect(() => {
    const left = new AbortController();
    let timer: number | undefined;
    async function load(): Promise<void> {
      const signal = everyMs ? AbortSignal.any([left.signal, AbortSignal.timeout(REFRESH_TIMEOUT_MS)]) : left.signal;
      const next = await call<T>(path, body, signal).then(
        (value) => ({ value, error: undefined }),
        (error: Error) => ({ error }),
      );
      if (left.signal.aborted) return;
      setState((last) => ({ ...last, ...next }));
      if (everyMs) loadLater();
    }
    function loadLater(): void {
      timer = window.setTimeout(() => (document.hidden ? loadLater() : load()), everyMs);
    }
    void load();
    return () => {
      left.abort();
      clearTimeout(timer);
    };
  }, [path, JSON.stringify(body), everyMs, round]);

  return { ...state, reload: () => setRound((count) => count + 1) };
}
