// The page's entry point: tabs, the address, and the form for an API key.
import { render, type VNode } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import type { Overview } from "../routes.js";
import { Cache } from "./cache.js";
import { hasKey, keyEvents, rememberKey, useCall } from "./client.js";
import { bytes } from "./format.js";
import { History } from "./history/history.js";
import { Lessons } from "./lessons/lessons.js";
import { Await, Card, Failure } from "./parts.js";
import { Playground } from "./playground/playground.js";
import { forgetSavedWork } from "./playground/saved.js";

const TABS = { playground: "Playground", cache: "The cache", history: "Over time", lessons: "Lessons" };
type Tab = keyof typeof TABS;

interface Address {
  tab: Tab;
  detail?: string;
  query: URLSearchParams;
  broughtKey: boolean;
}

/** Reads `#/tab/detail?query`. A `key` is taken out of the address at once, since that may be on a projector. */
function readAddress(): Address {
  const [path, search] = location.hash.split("?");
  const query = new URLSearchParams(search);
  const key = query.get("key");
  if (key) {
    rememberKey(key);
    query.delete("key");
    history.replaceState(null, "", query.size > 0 ? `${path}?${query}` : path);
  }
  const [, tab, detail] = path.split("/");
  return { tab: Object.hasOwn(TABS, tab) ? (tab as Tab) : "playground", detail, query, broughtKey: Boolean(key) };
}

/** A new key starts the page afresh, so nothing of one organization stays in view for another. */
function App(): VNode {
  const [address, setAddress] = useState(readAddress);
  const [session, setSession] = useState(0);
  const restart = (): void => setSession((count) => count + 1);
  useLayoutEffect(() => {
    addEventListener("hashchange", () => {
      const next = readAddress();
      if (next.broughtKey) restart();
      setAddress(next);
    });
  }, []);
  useEffect(() => void (document.title = `${TABS[address.tab]} · warmkv`), [address.tab]);

  function changeKey(key: string): void {
    rememberKey(key);
    if (!key) forgetSavedWork();
    restart();
  }
  return <Session key={session} address={address} onKey={changeKey} />;
}

function Session({ address: { tab, detail, query }, onKey }: { address: Address; onKey(key: string): void }): VNode {
  const overview = useCall<Overview>("dashboard/overview");
  const [isRefused, setRefused] = useState(false);
  useLayoutEffect(() => {
    const refuse = (): void => setRefused(true);
    keyEvents.addEventListener("refused", refuse);
    return () => keyEvents.removeEventListener("refused", refuse);
  }, []);

  return (
    <>
      <header class="top">
        <span class="brand">
          <b>warm</b>kv
        </span>
        <nav aria-label="Views">
          {Object.entries(TABS).map(([name, title]) => (
            <a href={`#/${name}`} aria-current={name === tab ? "page" : undefined}>
              {title}
            </a>
          ))}
        </nav>
        {overview.value && !isRefused && <Machine {...overview.value} />}
        {hasKey() && !isRefused && (
          <button class="quiet sign-out" onClick={() => onKey("")}>
            Sign out
          </button>
        )}
      </header>
      <main>
        <h1 class="unseen">{TABS[tab]}</h1>
        {isRefused ? (
          <KeyForm onKey={onKey} />
        ) : (
          <Await loaded={overview}>
            {(value) => (
              <>
                {/* Only hidden, so that a request under way outlasts a look at the cache. */}
                <div hidden={tab !== "playground"}>
                  <Playground overview={value} />
                </div>
                {tab === "cache" && <Cache overview={value} />}
                {tab === "history" && <History query={query} />}
                {tab === "lessons" && <Lessons id={detail} />}
              </>
            )}
          </Await>
        )}
      </main>
    </>
  );
}

function Machine({ model, device, bytes_per_token, organization }: Overview): VNode {
  const facts = [model, `${device.kind.toUpperCase()}, ${device.precision}`, `${bytes(bytes_per_token)} of KV a token`];
  return <p class="machine">{[...facts, ...(organization === "default" ? [] : [organization])].join(" · ")}</p>;
}

function KeyForm({ onKey }: { onKey(key: string): void }): VNode {
  const [key, setKey] = useState("");
  function submit(event: Event): void {
    event.preventDefault();
    onKey(key);
  }
  return (
    <div class="narrow">
      <Card title="This server needs a key">
        <p>Enter one of your organization's API keys, or open the link that your teacher gave you.</p>
        <form class="row" onSubmit={submit}>
          <label class="field grow">
            <span>API key</span>
            <input
              type="password"
              required
              autocomplete="off"
              value={key}
              onInput={(e) => setKey(e.currentTarget.value)}
            />
          </label>
          <button class="primary">Open</button>
        </form>
        {hasKey() && (
          <Failure
            error={new Error("That key is not one of this server's, or no longer is. Check it, or enter another.")}
          />
        )}
      </Card>
    </div>
  );
}

render(<App />, document.getElementById("app")!);
