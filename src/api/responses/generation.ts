// What the Responses API needs from the runtime: render a request, and generate from it.
import type { Currency } from "../../billing/cost.js";
import type { Profile, CacheRules } from "../../billing/profiles.js";
import type { Plan } from "../../billing/rules/rules.js";
import { TIER_NAMES, type TierName } from "../../core/cache/tier.js";
import type { Timings } from "../../core/generate.js";
import type { Organization } from "../../organization.js";
import type { TokenSink } from "../../core/token-sink.js";
import type { RenderedPrompt } from "../render/rendered-prompt.js";
import type { ResolvedRequest } from "../request/request.js";

/** What really happened, as opposed to `usage`, which is the bill. A response's `warmkv` field. */
export interface Report {
  /** The weights that answered. */
  model: string;
  profile: string;
  /** Visible tokens whose KV was restored. */
  reused_tokens: number;
  computed_tokens: number;
  /** The slowest tier read. */
  tier: TierName | null;
  timings_ms: Timings;
  input_cost: number;
  currency: Currency;
}

/** For one answer that took several generations. The timings are those of the first. */
export function addReports(first: Report, next: Report): Report {
  return {
    ...first,
    reused_tokens: first.reused_tokens + next.reused_tokens,
    computed_tokens: first.computed_tokens + next.computed_tokens,
    tier: TIER_NAMES.findLast((name) => name === first.tier || name === next.tier) ?? null,
    input_cost: first.input_cost + next.input_cost,
  };
}

/** A request that has been checked and rendered. Nothing is billed or cached yet. */
export interface Job {
  request: ResolvedRequest;
  organization: Organization;
  profile: Profile;
  rules: CacheRules;
  prompt: RenderedPrompt;
  /** The `performance.now()` at which the caller handed over the text. */
  receivedAt: number;
}

export interface Outcome {
  /** The committed plan. */
  plan: Plan;
  report: Report;
  outputTokens: number;
  /** `done`: the sink ended it, or it was a prewarm. `length`: the limit or the context did. */
  finish: "done" | "length";
}

export interface GenerateOptions {
  signal?: AbortSignal;
  /** Sees the raw logits behind each token, for research and for checks. */
  onLogits?: (logits: Float32Array) => void;
  /** Sees each prompt token but the first, with the logits that predict it. */
  onPromptLogits?: (logits: Float32Array, token: number) => void;
  /** Called just after the first token, when the input's bill is settled. */
  onCommitted?: (plan: Plan) => void;
  /** Called once if the request was billed, also when it is then cancelled or fails. Awaited before the end. */
  onBilled?: (outcome: Outcome) => Promise<void>;
}

export interface TextGenerator {
  /** The most tokens that a prompt and its answer may have together. */
  readonly context: number;
  /** Rejects with a `RequestError` for whatever can be refused up front, except a full queue. */
  prepare(request: ResolvedRequest, organization: Organization, receivedAt: number): Promise<Job>;
  /** Throws synchronously when the queue is full. Rejects with the signal's reason if cancelled. */
  generate(job: Job, sink: TokenSink, options: GenerateOptions): Promise<Outcome>;
}
