// The Responses API as a library: checks a request, expands its history, renders it, and starts its run.
import { getHeapStatistics } from "node:v8";
import { Explainer } from "../../billing/explain/explainer.js";
import { visible } from "../../billing/explain/digest.js";
import { runInSlices } from "../../clock.js";
import { MemoryBudget } from "../../core/admission.js";
import { RequestError } from "../../errors.js";
import { DEFAULT_ORGANIZATION } from "../../organization.js";
import { GrammarPool } from "../output/grammar/pool.js";
import { checkSchemas, decodingOptions } from "../output/options.js";
import { itemIndexOf, type ResolvedItem } from "../request/items.js";
import { parseRequestInSteps, type ParsedRequest, type ResponseRequest } from "../request/request.js";
import { RequestSize } from "../request/validate.js";
import { openCompaction, planCompaction } from "./compaction.js";
import type { CallContext, CallOptions, ResponsesOptions, Services } from "./options.js";
import { MemoryBlobStore, pageOf, ResponseStore, type Item, type ItemList, type ItemQuery } from "./response-store.js";
import type { CompactedResponse, DeletedResponse, Emit, Response, ResponseEvent, TokenCount } from "./response.js";
import { Run, type PreparedRequest } from "./run.js";

export type { CallOptions, ItemList, ItemQuery };
export type * from "./response.js";

/** Past this many unread events, deltas are joined, so a stream that nobody reads holds little but its text. */
const MAX_UNREAD_EVENTS = 256;

/** For the stored JSON that calls have open. As objects it takes up to five times as much. */
const OPENED_SHARE_OF_HEAP = 1 / 16;

/** Whatever it refuses is a `RequestError`. */
export class Responses {
  /** Stops the periodic expiry of stored responses and explanations. */
  readonly close: () => void;
  /** @internal What is remembered of recent requests. */ readonly explainer: Explainer;
  private readonly services: Services;
  private readonly opened = new MemoryBudget(getHeapStatistics().heap_size_limit * OPENED_SHARE_OF_HEAP);

  constructor({ blobs = new MemoryBlobStore(), ...options }: ResponsesOptions) {
    const { clock } = options;
    const explainer = (this.explainer = new Explainer(options));
    this.services = { ...options, blobs, explainer, grammars: new GrammarPool() };
    const stopTicks = clock.onTick(() => {
      explainer.forgetOld();
      return blobs.expire(clock.now());
    });
    this.close = () => {
      stopTicks();
      this.services.grammars.close();
    };
  }

  async create(request: ResponseRequest, options: CallOptions = {}): Promise<Response> {
    using call = this.begin(options);
    return await this.respond(await parse(request, call), call);
  }

  /** Rejects for all that can be refused up front. Leaving the loop early cancels the request. */
  async stream(request: ResponseRequest, options: CallOptions = {}): Promise<AsyncIterable<ResponseEvent>> {
    const call = this.begin(options);
    try {
      const prepared = await this.prepare(await parse(request, call), call);
      return streamOf(call.signal, (signal, emit) =>
        new Run(this.services, prepared, { ...call, signal }, emit).start().finally(call[Symbol.dispose]),
      );
    } catch (error) {
      call[Symbol.dispose]();
      throw error;
    }
  }

  async retrieve(id: string, options: CallOptions = {}): Promise<Response> {
    using call = this.begin(options);
    return await call.store.response(id);
  }

  async delete(id: string, options: CallOptions = {}): Promise<DeletedResponse> {
    using call = this.begin(options);
    await call.store.delete(id);
    return { id, object: "response.deleted", deleted: true };
  }

  /** One page of what a stored response was given, its history included. */
  async inputItems(id: string, query: ItemQuery = {}, options: CallOptions = {}): Promise<ItemList> {
    using call = this.begin(options);
    return pageOf(await call.store.inputOf(id), query);
  }

  /** The visible tokens of a request's prompt. Nothing is billed or cached. */
  async countTokens(request: ResponseRequest, options: CallOptions = {}): Promise<TokenCount> {
    using call = this.begin(options);
    const { prompt } = (await this.render(await parse(request, call), call)).job;
    return { object: "response.input_tokens", input_tokens: visible(prompt.totalTokens, prompt) };
  }

  /** Has the model summarize a conversation. Send the `output` as the start of the next `input`. */
  async compact(request: ResponseRequest, options: CallOptions = {}): Promise<CompactedResponse> {
    using call = this.begin(options);
    const parsed = await parse(request, call);
    const input = [...parsed.input, { type: "compaction_trigger" as const }];
    const { id, created_at, output, usage, warmkv } = await this.respond({ ...parsed, input, store: false }, call);
    return { id, object: "response.compaction", created_at, output, usage, warmkv };
  }

  private async respond(request: ParsedRequest, call: CallContext): Promise<Response> {
    return new Run(this.services, await this.prepare(request, call), call, () => {}).start();
  }

  /** Makes every check that needs no model. */
  private async prepare(parsed: ParsedRequest, call: CallContext): Promise<PreparedRequest> {
    const { generator, model, grammars } = this.services;
    const { job, items } = await this.render(parsed, call);
    const { request, prompt } = job;
    const decoding = decodingOptions(request, model);

    const only = items.at(-1)?.type === "compaction_trigger";
    const plan = (only || request.context_management.length > 0) && planCompaction(job, only, generator.context);
    const compaction = plan
      ? { plan, only, job: await generator.prepare(plan.request, call.organization, call.receivedAt) }
      : undefined;

    if (!request.prompt_cache_options?.prewarm && !only)
      await checkSchemas(decoding, grammars, {
        organization: call.organization.id,
        scope: prompt.scope,
        signal: call.signal,
      });
    call.signal?.throwIfAborted();
    await call.admit?.(job);
    return { job, items, decoding, compaction };
  }

  /** Puts the history before the input, and renders both. */
  private async render(parsed: ParsedRequest, call: CallContext): Promise<Pick<PreparedRequest, "job" | "items">> {
    const { generator, model, masterKey } = this.services;
    const { history, items } = await call.store.expand(parsed);
    let input: (Item | ResolvedItem)[] = [...history, ...items];
    try {
      if (input.some(({ type }) => type === "compaction" || type === "compaction_trigger")) {
        input = openCompaction(input as Item[], masterKey, call.organization);
        new RequestSize("A request with its compacted history").add({ ...parsed, input });
      }
      const request = {
        ...parsed,
        model: parsed.model ?? model.name,
        input: input as ResolvedItem[],
        ...call.completion,
      };
      return { job: await generator.prepare(request, call.organization, call.receivedAt), items };
    } catch (error) {
      throw withCallersIndex(error, input, items);
    }
  }

  private begin(options: CallOptions): CallContext {
    const { organization = DEFAULT_ORGANIZATION, receivedAt = performance.now() } = options;
    const memory = this.opened.reserve(organization.id);
    const store = new ResponseStore(this.services, organization, memory);
    return { ...options, organization, receivedAt, store, [Symbol.dispose]: memory[Symbol.dispose] };
  }
}

function parse(request: ResponseRequest, { organization }: CallContext): Promise<ParsedRequest> {
  return runInSlices(organization.id, parseRequestInSteps(request));
}

/** History and compaction shift the items, so an error about `input[7]` may be about the caller's `input[0]`. */
function withCallersIndex(error: unknown, input: (Item | ResolvedItem)[], items: Item[]): unknown {
  if (!(error instanceof RequestError) || !error.param) return error;
  const ownIndex = items.indexOf(input[itemIndexOf(error.param)] as Item);
  return ownIndex >= 0 ? error.withParam(error.param.replace(/\d+/, `${ownIndex}`)) : error;
}

/** Starts a run and buffers its events, so that generation never waits for the reader. */
function streamOf(
  callerSignal: AbortSignal | undefined,
  start: (signal: AbortSignal, emit: Emit) => Promise<Response>,
): AsyncIterable<ResponseEvent> {
  const readerLeft = new AbortController();
  const signal = callerSignal ? AbortSignal.any([callerSignal, readerLeft.signal]) : readerLeft.signal;
  // Not `events.on`, whose set-up would add a tenth of a millisecond to every hit.
  const unread: Parameters<Emit>[0][] = [];
  let wake: (() => void) | undefined;
  const emit: Emit = (event) => {
    const last = unread.at(-1);
    if (unread.length >= MAX_UNREAD_EVENTS && "delta" in event && last?.type === event.type) {
      last.delta += event.delta;
      if ("logprobs" in last && "logprobs" in event) for (const each of event.logprobs) last.logprobs.push(each);
    } else unread.push(event);
    wake?.();
  };

  // A failure arrives as events. A cancellation is thrown from the reader's loop.
  let cancellation: unknown;
  let ended = false;
  void start(signal, emit)
    .catch(() => (cancellation = signal.reason))
    .then(() => {
      ended = true;
      wake?.();
    });

  return (async function* () {
    let sequence_number = 0;
    try {
      while (unread.length > 0 || !ended) {
        if (unread.length > 0) yield { ...unread.shift()!, sequence_number: sequence_number++ };
        else await new Promise<void>((resolve) => (wake = resolve));
      }
    } finally {
      readerLeft.abort();
    }
    if (cancellation !== undefined) throw cancellation;
  })();
}
