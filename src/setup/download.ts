// One resumable, checksummed download, for model files and CUDA libraries alike.
import { createHash } from "node:crypto";
import { createReadStream, createWriteStream, statSync } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { pipeline } from "node:stream/promises";
import { WarmkvError } from "../errors.js";
import type { OnProgress } from "../progress.js";
import { causeOf, request, throwIfPassing, withRetries } from "./http.js";
import { makeOnce } from "./make-once.js";

const STALL_MS = 60_000;

export interface Download {
  url: string;
  /** The file appears here only when it is whole and checked. Until then it is `<path>.incomplete`. */
  path: string;
  /** What messages call the file. */
  name: string;
  bytes: number;
  /** In hex. Without it, only the size is checked. */
  sha256?: string;
  headers?: Record<string, string>;
  /** How long the server may send nothing. */
  stallMs?: number;
}

/** Fetches the file unless it is there already. Safe to interrupt, and to call from several processes at once. */
export function download(file: Download, onProgress?: OnProgress): Promise<void> {
  return makeOnce(file.path, async () => {
    const partial = `${file.path}.incomplete`;
    await fetchWithRetries(file, partial, onProgress);
    if (!(await isIntact(file, partial))) {
      await rm(partial);
      throw new WarmkvError(`${file.name} does not match its size and checksum, so it was discarded. Try again.`);
    }
    await rename(partial, file.path);
  });
}

async function fetchWithRetries(file: Download, partial: string, onProgress?: OnProgress): Promise<void> {
  let mostBytes = sizeOf(partial);
  function advanced(): boolean {
    const before = mostBytes;
    mostBytes = Math.max(mostBytes, sizeOf(partial));
    return mostBytes > before;
  }
  const attempt = async (): Promise<void> =>
    sizeOf(partial) < file.bytes ? fetchRest(file, partial, onProgress) : undefined;
  await withRetries(attempt, { onProgress, advanced }).catch((error) => {
    if (error instanceof WarmkvError) throw error;
    throw new WarmkvError(`Could not download ${file.name} (${causeOf(error)}). Run again to resume.`);
  });
}

async function fetchRest(file: Download, partial: string, onProgress?: OnProgress): Promise<void> {
  const resumeAt = sizeOf(partial);
  const headers = {
    ...file.headers,
    "accept-encoding": "identity",
    ...(resumeAt > 0 && { range: `bytes=${resumeAt}-` }),
  };
  const stall = new AbortController();
  const timer = setTimeout(() => stall.abort(new Error("the server stopped sending")), file.stallMs ?? STALL_MS);
  try {
    const response = await request(file.url, { headers, signal: stall.signal });
    if (!response.ok || !response.body) {
      await response.body?.cancel();
      const { host } = new URL(response.url);
      throwIfPassing(response, host);
      throw new WarmkvError(`Could not download ${file.name}: ${host} answered ${response.status}.`);
    }
    const resumed = response.status === 206; // a server may ignore the range and send everything
    let done = resumed ? resumeAt : 0;
    const count = async function* (chunks: AsyncIterable<Uint8Array>): AsyncIterable<Uint8Array> {
      for await (const chunk of chunks) {
        yield chunk;
        done += chunk.length;
        if (done > file.bytes) return; // already the wrong file, so do not let it fill the disk
        timer.refresh();
        onProgress?.({ message: `Downloading ${file.name}`, done, total: file.bytes });
      }
    };
    await pipeline(count(response.body), createWriteStream(partial, { flags: resumed ? "a" : "w" }));
  } catch (error) {
    // A full disk is no transient failure.
    if (!["open", "write"].includes((error as NodeJS.ErrnoException).syscall ?? "")) throw error;
    throw new WarmkvError(
      `Cannot write ${partial} (${causeOf(error)}). Free some space there, and run again to resume.`,
    );
  } finally {
    clearTimeout(timer);
  }
}

async function isIntact({ bytes, sha256 }: Download, path: string): Promise<boolean> {
  return sizeOf(path) === bytes && (!sha256 || (await digestOf(path, "sha256")).toString("hex") === sha256);
}

function sizeOf(path: string): number {
  return statSync(path, { throwIfNoEntry: false })?.size ?? 0;
}

/** `end` is the last byte. */
export type ByteRange = { start: number; end: number };

/** The hash of a file of any size. */
export async function digestOf(path: string, algorithm: "sha256" | "sha512", range?: ByteRange): Promise<Buffer> {
  const hash = createHash(algorithm);
  for await (const chunk of createReadStream(path, { ...range, highWaterMark: 1 << 20 })) hash.update(chunk);
  return hash.digest();
}
