// Two memory tiers, as on a GPU. Here both are ordinary memory.
import { randomBytes } from "node:crypto";
import { expect, onTestFinished, test } from "vitest";
import { HOUR_MS, ManualClock, MINUTE_MS } from "../../../src/clock.js";
import { lru } from "../../../src/core/cache/eviction/policy.js";
import { Sealer } from "../../../src/core/cache/sealer.js";
import { Store } from "../../../src/core/cache/store.js";
import { MemoryTier, TierIndex } from "../../../src/core/cache/tier.js";
import { openDevice } from "../../../src/core/device/open-device.js";

const TOKENS = 10;
const SHAPE = { tensors: 1, heads: 1, rowBytes: 16 };
const EXTENT_BYTES = TOKENS * 16 + 16;

/** A prompt is a word: each letter is an extent, whose KV is that letter over and over. Budgets are in extents. */
async function storeOf(gpu: number, host: number, policy = lru) {
  const { device } = await openDevice({ device: "cpu", backend: "auto", threads: 1 });
  onTestFinished(() => device.close());
  const clock = new ManualClock(0);
  const memory = (["gpu", "host"] as const).map(
    (name) => new TierIndex(new MemoryTier(name, device), { gpu, host }[name] * EXTENT_BYTES, policy),
  );
  const store = new Store(
    { memory },
    new Sealer(device, randomBytes(32), { weights: "w", format: "fp32", shape: SHAPE }),
    device,
    clock,
  );
  clock.onTick(() => store.expire());
  const slot = {
    ...SHAPE,
    memory: await device.allocate(1600, "device"),
    offset: 0,
    strideBytes: 1600,
    capacity: 100,
    cipher: "aes-256-gcm",
  };
  const cutsOf = (word: string) => [...word].map((_, i) => ({ id: word.slice(0, i + 1), end: (i + 1) * TOKENS }));
  const kvOf = (word: string) => Buffer.from([...word].map((letter) => letter.repeat(TOKENS * 16)).join(""));

  const keep = async (word: string, { minutes = 30, organization = "one" } = {}) => {
    await device.write({ ...slot, data: kvOf(word) });
    const links = cutsOf(word).map((cut) => ({
      ...cut,
      expiresAt: clock.now() + minutes * MINUTE_MS,
      memoryOnly: false,
    }));
    await store.retain({ scope: "scope", organization, links }, slot);
  };
  const read = async (word: string) => {
    await device.wipe(slot, 100);
    const lease = await store.lease(cutsOf(word), Infinity);
    const sound = await lease.open(slot);
    await lease.release();
    const [found, data] = [word.slice(0, lease.end / TOKENS), Buffer.alloc(lease.end * 16)];
    await device.read({ ...slot, data });
    expect(!sound || data.equals(kvOf(found))).toBe(true);
    return sound ? `${found} from ${lease.tier}` : "damaged";
  };
  const held = () =>
    memory.map((tierIndex) =>
      [...store.hierarchy.extents.values()]
        .filter((each) => tierIndex.has(each))
        .map(({ id }) => id)
        .sort(),
    );
  return { store, clock, device, keep, read, held, cutsOf };
}

test("a full tier demotes, the last one drops, and a hit is promoted", async () => {
  const { store, keep, read, held } = await storeOf(2, 2);
  for (const word of "abcde") await keep(word);
  expect(held()).toEqual([
    ["d", "e"],
    ["b", "c"],
  ]);
  expect([await read("a"), await read("c"), await read("e")]).toEqual([" from null", "c from host", "e from gpu"]);

  await keep("c");
  expect(await read("c")).toBe("c from gpu");
  expect(store.stats()).toMatchObject({ demotions: 4, promotions: 1, pins: 0 });
});

test("a chain longer than the fast tier spills into the next, and one longer than both keeps its start", async () => {
  const { keep, read, held } = await storeOf(2, 1);
  await keep("abcde");
  expect(held()).toEqual([["a", "ab"], ["abc"]]);
  expect(await read("abcde")).toBe("abc from host");
});

test("the tail leaves before its head, whatever the policy says", async () => {
  const headsFirst = () => {
    const policy = lru();
    return { ...policy, victims: (now: number) => [...policy.victims(now)].sort((a, b) => a.start - b.start) };
  };
  const { keep, held } = await storeOf(3, 0, headsFirst);
  await keep("abc");
  await keep("x");
  expect(held()).toEqual([["a", "ab", "x"], []]);
});

test("a head that is still being hit stays while its tail is pushed out of every tier", async () => {
  const { keep, read } = await storeOf(2, 2);
  await keep("pt");
  for (const word of "pwpxpypz") await keep(word);
  expect(await read("pt")).toBe("p from gpu");
});

test("what is being read is neither evicted nor expired", async () => {
  const { store, clock, keep, held, cutsOf } = await storeOf(1, 0);
  await keep("a");
  const lease = await store.lease(cutsOf("a"), Infinity);
  await keep("b");
  await clock.advance(HOUR_MS);
  expect(held()).toEqual([["a"], []]);
  await lease.release();
  await clock.advance(1);
  expect(held()).toEqual([[], []]);
});

test("a short-lived tail is freed alone, at its time and with no traffic", async () => {
  const { store, clock, keep, held } = await storeOf(1, 9);
  await keep("a", { minutes: 720 });
  await keep("abc");
  await clock.advance(30 * MINUTE_MS);
  expect(held()).toEqual([["a"], ["ab", "abc"]]);
  await clock.advance(1);
  expect(held()).toEqual([["a"], []]);
  await clock.advance(12 * HOUR_MS);
  expect(store.stats()).toMatchObject({ extents: 0, expirations: 3, tiers: { gpu: { bytes: 0 }, host: { bytes: 0 } } });
});

test("a chain goes when its root is 24 hours old, however often it was read, promoted or extended", async () => {
  const { store, clock, keep, read } = await storeOf(9, 9);
  await keep("a", { minutes: 720 });
  for (let hour = 1; hour <= 24; hour++) {
    await clock.advance(HOUR_MS);
    await store.demoteTo("host");
    await keep("ab", { minutes: 720 });
  }
  expect(await read("ab")).toBe("ab from gpu");
  await clock.advance(1);
  expect(store.stats().extents).toBe(0);
});

test("bytes swapped between two extents do not open, and sealing the same KV twice gives other bytes", async () => {
  const { store, device, keep, read } = await storeOf(9, 0);
  const sealedOf = (id: string) => {
    const extent = store.hierarchy.extents.get(id)!;
    const { tierIndex, sealing } = store.hierarchy.copyToRead(extent);
    return tierIndex.tier.get(extent.recordOf(sealing));
  };
  const bytesOf = async (id: string) => {
    const data = Buffer.alloc(EXTENT_BYTES);
    await device.read({ memory: await sealedOf(id), offset: 0, data });
    return data;
  };
  for (const word of "ab") await keep(word);
  const before = await bytesOf("b");
  await device.copy(await sealedOf("b"), await sealedOf("a"));
  expect([await read("b"), await read("b"), store.stats().failed_reads]).toEqual(["damaged", " from null", 1]);
  await keep("b");
  expect((await bytesOf("b")).equals(before)).toBe(false);
});

test("the organization that holds the most gives way", async () => {
  const { keep, held } = await storeOf(4, 0);
  await keep("a", { organization: "quiet" });
  for (const word of ["u", "v", "w", "x", "yyyyy"]) await keep(word, { organization: "busy" });
  expect(held()[0]).toEqual(["a", "y", "yy", "yyy"]);
});
