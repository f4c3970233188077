import { createCipheriv, createDecipheriv, type CipherGCMTypes } from "node:crypto";
import type { Cipher } from "./device.js";
import { MESSAGE_BYTES, TAG_BYTES } from "./layout.js";

// The sealed format of layout.ts, by `node:crypto`. The addon, on a CPU and on a GPU, must match this byte for byte.

const OPTIONS = { authTagLength: TAG_BYTES };
/** Node's typings have an overload for each cipher and none for a union. Both have the same methods. */
type Aead = CipherGCMTypes;

interface CipherMessage {
  nonce: Buffer;
  plain: Uint8Array;
  ciphertext: Uint8Array;
  tag: Uint8Array;
}

function* messagesOf(plain: Uint8Array, sealed: Uint8Array): Generator<CipherMessage> {
  for (let index = 0; index * MESSAGE_BYTES < plain.length; index++) {
    const [start, end] = [index * MESSAGE_BYTES, Math.min((index + 1) * MESSAGE_BYTES, plain.length)];
    const tagAt = plain.length + index * TAG_BYTES;
    const nonce = Buffer.alloc(12);
    nonce.writeUInt32LE(index);
    yield {
      nonce,
      plain: plain.subarray(start, end),
      ciphertext: sealed.subarray(start, end),
      tag: sealed.subarray(tagAt, tagAt + TAG_BYTES),
    };
  }
}

export function sealInto(sealed: Uint8Array, algorithm: Cipher, key: Uint8Array, plain: Uint8Array): void {
  for (const message of messagesOf(plain, sealed)) {
    const cipher = createCipheriv(algorithm as Aead, key, message.nonce, OPTIONS);
    message.ciphertext.set(cipher.update(message.plain));
    cipher.final();
    message.tag.set(cipher.getAuthTag());
  }
}

/** False if a tag is wrong. That message's part of `plain` is left as it was. */
export function openInto(plain: Uint8Array, algorithm: Cipher, key: Uint8Array, sealed: Uint8Array): boolean {
  let authentic = true;
  for (const message of messagesOf(plain, sealed)) {
    const decipher = createDecipheriv(algorithm as Aead, key, message.nonce, OPTIONS).setAuthTag(message.tag);
    const opened = decipher.update(message.ciphertext);
    try {
      decipher.final();
      message.plain.set(opened);
    } catch {
      authentic = false;
    }
    opened.fill(0);
  }
  return authentic;
}
