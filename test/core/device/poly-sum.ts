// Poly1305's last reduction matters only for a few sums in 2^130, so random messages never test it.
import { createCipheriv, randomFillSync } from "node:crypto";

export const PRIME = 2n ** 130n - 5n;
const TOP_BIT = 2n ** 128n;
const MESSAGE = 65_536;

const numberOf = (bytes: Buffer) => BigInt(`0x${Buffer.from(bytes).reverse().toString("hex")}`);
const reduced = (value: bigint) => ((value % PRIME) + PRIME) % PRIME;

function power(base: bigint, exponent: bigint): bigint {
  if (exponent === 0n) return 1n;
  return reduced(power(reduced(base * base), exponent / 2n) * (exponent % 2n ? base : 1n));
}

/** A first message's ciphertext, nearly all ones so as to carry the most, whose last 16 bytes bring it to `sum`. */
export function withPolySum(key: Uint8Array, sum: bigint) {
  const keystream = createCipheriv("chacha20", key, Buffer.alloc(16)).update(Buffer.alloc(16));
  const r = numberOf(keystream) & 0x0ffffffc0ffffffc0ffffffc0fffffffn;
  const inverse = power(r, PRIME - 2n);
  const lengths = TOP_BIT + (BigInt(MESSAGE) << 64n);
  const ciphertext = Buffer.alloc(MESSAGE, 0xff);
  // Counting through one byte would move `last` by a fixed step, and for some keys never into range.
  for (; ; randomFillSync(ciphertext, 0, 16)) {
    let before = 0n;
    for (let at = 0; at < MESSAGE - 16; at += 16) {
      before = reduced((before + TOP_BIT + numberOf(ciphertext.subarray(at, at + 16))) * r);
    }
    const last = reduced((sum * inverse - lengths) * inverse - before - TOP_BIT);
    if (last >= TOP_BIT) continue; // three times in four
    ciphertext.set(Buffer.from(last.toString(16).padStart(32, "0"), "hex").reverse(), MESSAGE - 16);
    return ciphertext;
  }
}
