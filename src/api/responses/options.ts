// The options of `Responses` and of each call.
import type { Clock } from "../../clock.js";
import type { Api } from "../../billing/explain/allowed.js";
import type { Explainer } from "../../billing/explain/explainer.js";
import type { Model } from "../../models/model.js";
import type { Organization } from "../../organization.js";
import type { GrammarPool } from "../output/grammar/pool.js";
import type { BilledRequest } from "../../billing/usage/usage-log.js";
import type { GenerateOptions, TextGenerator, Job } from "./generation.js";
import type { BlobStore, ResponseStore } from "./response-store.js";

/** What `Responses` is built from. */
export interface ResponsesOptions {
  generator: TextGenerator;
  model: Pick<Model, "name" | "synthetic" | "tokenizer" | "chatFormat" | "stopTokens" | "thinks">;
  masterKey: Uint8Array;
  clock: Clock;
  /** Awaited once for each billed request, before its last event, also if it was cancelled after its first token. */
  onBilled: (record: BilledRequest) => Promise<void>;
  /** Where stored responses are kept. In memory by default. */
  blobs?: BlobStore;
  /** This runtime's number in a cluster. */
  node?: number;
}

/** What all requests share. */
export interface Services extends ResponsesOptions {
  blobs: BlobStore;
  explainer: Explainer;
  grammars: GrammarPool;
}

export interface CallOptions {
  /** Whom the call is for. Nothing is shared between organizations or regions. */
  organization?: Organization;
  signal?: AbortSignal;
  /** Adds `warmkv.explanation`: how each content part was billed, and why a miss missed. */
  explain?: boolean;
  /** @internal The API that the request was translated from, so that a fix asks only for what that one has. */
  api?: Api;
  /** @internal Adds the event `warmkv.input_billed` to a stream, just after the first token. */
  announceBill?: boolean;
  /** Sees the raw logits behind each token. */
  onLogits?: (logits: Float32Array) => void;
  /** @internal For Completions, which continue a raw prompt, by as few as 0 tokens. */
  completion?: { rawPrompt: Int32Array; max_output_tokens: number };
  /** @internal Sees each prompt token but the first, with the logits that predict it. No KV is then reused. */
  onPromptLogits?: GenerateOptions["onPromptLogits"];
  /** @internal Hears of memory that the answer's log-probabilities take, and throws if there is no room. */
  hold?: (bytes: number) => void;
  /** The `performance.now()` from which timings count. By default, the moment of the call. */
  receivedAt?: number;
  /** Sees the checked and rendered request before it is queued, and throws or rejects to refuse it. */
  admit?: (job: Job) => unknown;
  /** Copied to the request's billing record. */
  caller?: { apiKeyId?: string; extraChoice?: boolean };
}

/** A call's options with their defaults filled in. Disposal ends its claim on the memory budget. */
export type CallContext = CallOptions &
  Disposable & { organization: Organization; receivedAt: number; store: ResponseStore };
