// Chooses where entries, usage, KV and stored responses are kept: in memory, in data_dir, in Valkey, or in both.
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import type { BlobStore } from "../api/responses/response-store.js";
import type { DataDir } from "../backends/disk/data-dir.js";
import { parseKey } from "../backends/disk/master-key.js";
import { BoundedUsageLog } from "../backends/sqlite-usage-log.js";
import { MemoryRecords } from "../billing/ledger.js";
import type { RecordStore } from "../billing/rules/rules.js";
import { MemoryBalances, type Balances } from "../billing/usage/balances.js";
import type { UsageLog } from "../billing/usage/usage-log.js";
import { ManualClock, type Clock } from "../clock.js";
import type { Config } from "../config.js";
import type { CacheStorage } from "../core/core.js";
import type { Device } from "../core/device/device.js";
import { WarmkvError } from "../errors.js";
import { KEY_BYTES } from "../keys.js";
import { configFolder } from "../setup/folders.js";

export interface Storage extends CacheStorage {
  records: RecordStore;
  usage: UsageLog;
  balances: Balances;
  /** For stored responses, if not in memory. */
  blobs?: BlobStore;
  /** Why bills cannot be written now, if so. It does no I/O, and clears without traffic. */
  problem(): string | undefined;
}

interface StorageOptions {
  device: Device;
  clock: Clock;
  /** In place of `WARMKV_KEY`. */
  masterKey?: Uint8Array;
}

export async function openStorage({ data_dir, valkey_url, cache }: Config, options: StorageOptions): Promise<Storage> {
  const hex = process.env.WARMKV_KEY;
  const given = options.masterKey ?? (hex === undefined ? undefined : parseKey(hex, "WARMKV_KEY"));
  if (valkey_url !== undefined && !given) {
    throw new WarmkvError("valkey_url needs WARMKV_KEY, the same on every node. Make one with: openssl rand -hex 32");
  }
  let disk: DataDir | undefined;
  let stopSavingClock: (() => void) | undefined;
  if (data_dir !== undefined) {
    const { openDataDir, resumeClock } = await import("../backends/disk/data-dir.js");
    disk = await openDataDir(data_dir, { given, file: join(configFolder(), "master.key") }, options.device);
    if (options.clock instanceof ManualClock) stopSavingClock = await resumeClock(disk.database, options.clock);
  }
  const local: Storage = {
    masterKey: disk?.masterKey ?? given ?? randomBytes(KEY_BYTES),
    records: disk?.records ?? new MemoryRecords(),
    usage: disk?.usage ?? new BoundedUsageLog(),
    balances: new MemoryBalances(),
    blobs: disk?.blobs,
    durable: disk && { tier: disk.tier, budget: cache.disk_bytes ?? disk.defaultBudget },
    problem: () => disk?.database.problem,
    async close() {
      stopSavingClock?.();
      await disk?.database.close();
    },
  };
  if (valkey_url === undefined) return local;
  try {
    const { joinValkey } = await import("../backends/valkey/join.js");
    const valkey = await joinValkey(valkey_url, { ...options, ...local, disk, sharedBytes: cache.shared_bytes });
    const problem = (): string | undefined => local.problem() ?? valkey.usage.problem();
    return { ...local, ...valkey, problem, close: () => valkey.close().finally(local.close) };
  } catch (error) {
    await local.close();
    throw error;
  }
}
