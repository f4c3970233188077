// One response from its first event to its last: generate, bill, store.
import { billedPriceOf, addBills, outputCost, usageOf } from "../../billing/cost.js";
import type { Bill, Plan } from "../../billing/rules/rules.js";
import { messageOf, RequestError } from "../../errors.js";
import { BYTES_PER_LOGPROB } from "../output/logprobs.js";
import { decodingOptions, summaryOptions, type DecodingOptions } from "../output/options.js";
import { OutputParser, type OutputDelta } from "../output/parser.js";
import { isToolCall, type ResolvedItem } from "../request/items.js";
import type { ResolvedRequest } from "../request/request.js";
import { activeTools, TOOL_SEARCH } from "../request/tools.js";
import { invalidField } from "../request/validate.js";
import { itemsOf, sealCompaction, type CompactionPlan } from "./compaction.js";
import { addReports, type Job, type Outcome, type Report } from "./generation.js";
import type { CallContext, Services } from "./options.js";
import { nodeName, withNodeTag } from "./nodes.js";
import { firstSnapshot, OutputWriter, randomId, wholeSeconds } from "./output-writer.js";
import type { Item } from "./response-store.js";
import type { BilledInput, Emit, Response, ResponseSnapshot } from "./response.js";
import { searchTools } from "./tool-search.js";

const MAX_SUMMARY_TOKENS = 512;
const MAX_SEARCHES = 3;

/** A request that has passed every check. */
export interface PreparedRequest {
  job: Job;
  /** The request's own input, with references filled in and without its history. */
  items: Item[];
  decoding: DecodingOptions;
  /** The conversation is summarized first, by this `job`. With `only`, nothing is answered after that. */
  compaction?: { plan: CompactionPlan; job: Job; only: boolean };
}

/** The sum over a response's generations. */
interface UsageTotal {
  bill: Bill;
  outputTokens: number;
  report: Report;
}

/** A response is one generation, unless it compacts the conversation or searches for tools. */
export class Run {
  private readonly snapshot: ResponseSnapshot;
  private readonly writer: OutputWriter;
  /** The first generation is the one that is explained, as it looked up the request's own prompt. */
  private billed?: { firstJob: Job; firstPlan: Plan; total: UsageTotal };
  private explained?: Omit<BilledInput, "usage">;
  private stopString?: string;
  private answerTokens = 0;
  private reasoningTokens = 0;
  private searches = 0;

  constructor(
    private readonly services: Services,
    private readonly prepared: PreparedRequest,
    private readonly call: CallContext,
    private readonly emit: Emit,
  ) {
    const id = randomId("resp");
    this.snapshot = firstSnapshot(
      services.node ? withNodeTag(id, services.node) : id,
      prepared.job,
      services.clock.now(),
    );
    this.writer = new OutputWriter(this.snapshot.id, emit);
  }

  /** Throws synchronously if the request is cancelled or the queue is full, so that no stream is opened for it. */
  start(): Promise<Response> {
    const { job, decoding, compaction } = this.prepared;
    this.call.signal?.throwIfAborted();
    this.emit({ type: "response.created", response: this.snapshot });
    this.emit({ type: "response.in_progress", response: this.snapshot });
    const isComplete = compaction
      ? this.summarize(compaction.job, compaction.plan).then(
          async (input) => compaction.only || this.answer(await this.prepare({ ...job.request, input }), decoding),
        )
      : this.answer(job, decoding);
    return isComplete
      .finally(() => this.recordBill())
      .then((complete) => this.finish(complete))
      .catch((error: unknown) => this.fail(error));
  }

  /** Resolves with the input that replaces the conversation. */
  private summarize(job: Job, { kept }: CompactionPlan): Promise<ResolvedItem[]> {
    const decoding = summaryOptions(job.request, this.services.model);
    let summary = "";
    const write = (output: OutputDelta): void => void (summary += output.type === "text" ? output.delta : "");
    return this.generate(job, decoding, MAX_SUMMARY_TOKENS, write).then(({ complete, tokens }) => {
      // The summary replaces the conversation for good, so one that the context cut short must not be used.
      if (!complete && tokens < MAX_SUMMARY_TOKENS) {
        const problem = `The context had room for only ${tokens} tokens of summary. Compact earlier, or shorten it.`;
        throw invalidField(["input"], problem, "context_length_exceeded");
      }
      const compacted = { ...kept, summary };
      const encrypted_content = sealCompaction(compacted, this.services.masterKey, job.organization);
      this.writer.add({ type: "compaction", encrypted_content });
      return itemsOf(compacted);
    });
  }

  /** Resolves with whether the answer is complete. */
  private answer(job: Job, decoding: DecodingOptions): Promise<boolean> {
    const { request } = job;
    const limit = request.prompt_cache_options?.prewarm
      ? 0
      : (request.max_output_tokens ?? Infinity) - this.answerTokens;
    const start = this.writer.items.length;
    // To the model a search is a function call. The client gets it as an item of its own type, not streamed.
    let searchJson: string | undefined;
    const { search, callable } = activeTools(request);
    const write = (output: OutputDelta): void => {
      const scored = output.type === "text" && output.logprobs?.length;
      if (scored) this.call.hold?.(scored * (1 + request.top_logprobs) * BYTES_PER_LOGPROB);
      if (output.type === "call" && output.name === TOOL_SEARCH && search) searchJson = "";
      if (searchJson === undefined) this.writer.write(output, callable);
      else if (output.type === "arguments") searchJson += output.delta;
    };
    return this.generate(job, decoding, limit, write).then(({ complete, tokens }) => {
      this.answerTokens += tokens;
      if (limit === 0) return true;
      if (complete && searchJson) return this.search(request, JSON.parse(searchJson), start);
      this.writer.end(complete ? "completed" : "incomplete");
      return complete;
    });
  }

  /** Hands the model's search to the client, or runs it and lets the model go on with the tools that it found. */
  private async search(request: ResolvedRequest, query: unknown, start: number): Promise<boolean> {
    const { search, deferred, allows } = activeTools(request);
    const { execution } = search!;
    const call_id = execution === "client" ? randomId("call") : null;
    const fields = { status: "completed", execution, call_id } as const;
    this.writer.add({ type: "tool_search_call", ...fields, arguments: query });
    if (execution === "client") return true;

    const tools = await searchTools(deferred.filter(allows), query);
    this.writer.add({ type: "tool_search_output", ...fields, tools });
    const written = this.writer.items.slice(start);
    if (written.some(isToolCall)) return true;
    if (this.answerTokens === request.max_output_tokens) return false;

    const next = { ...request, input: [...request.input, ...(written as ResolvedItem[])] };
    const decoding = decodingOptions(next, this.services.model);
    const maySearch =
      ++this.searches < Math.min(MAX_SEARCHES, request.max_tool_calls ?? Infinity) && !decoding.mustCall;
    const allowed = decoding.tools.filter(({ name }) => maySearch || name !== TOOL_SEARCH);
    const mustCall = decoding.mustCall && allowed.length > 0;
    return this.answer(await this.prepare(next), { ...decoding, tools: allowed, mustCall });
  }

  private prepare(request: ResolvedRequest): Promise<Job> {
    return this.services.generator.prepare(request, this.call.organization, performance.now());
  }

  private generate(
    job: Job,
    decoding: DecodingOptions,
    limit: number,
    onDelta: (delta: OutputDelta) => void,
  ): Promise<{ complete: boolean; tokens: number }> {
    const { generator, model, grammars } = this.services;
    const room = Math.max(generator.context - job.prompt.totalTokens, 1);
    const parser = new OutputParser({
      model,
      options: decoding,
      limit: Math.min(limit, room),
      grammars,
      caller: { organization: job.organization.id, scope: job.prompt.scope, signal: this.call.signal },
      onDelta,
    });
    const onBilled = async (outcome: Outcome): Promise<void> => {
      const total = addOutcome(this.billed?.total, outcome);
      this.billed = { firstJob: job, firstPlan: outcome.plan, ...this.billed, total };
    };
    const announce = (plan: Plan): void => {
      const usage = usageOf(plan.bill, job.profile, { outputTokens: 0, reasoningTokens: 0 });
      this.emit({ type: "warmkv.input_billed", usage, ...this.explain(job, plan) });
    };
    const { signal, onLogits, onPromptLogits, announceBill } = this.call;
    return generator
      .generate(job, parser, {
        signal,
        onLogits,
        onPromptLogits,
        onCommitted: announceBill ? announce : undefined,
        onBilled,
      })
      .finally(() => parser.end())
      .then(({ finish, outputTokens }) => {
        this.reasoningTokens += parser.reasoningTokens;
        this.stopString = parser.stopString;
        return { complete: finish === "done", tokens: outputTokens };
      });
  }

  /** Runs however the generation ended, also if it was cancelled or failed. */
  private async recordBill(): Promise<void> {
    if (!this.billed) return;
    const { explainer, clock, onBilled } = this.services;
    const { firstJob: job, firstPlan: plan, total } = this.billed;
    const { snapshot, call } = this;
    this.explain(job, plan);
    const loss = explainer.remember(snapshot.id, { ...job, api: call.api }, plan);
    await onBilled({
      ...total,
      id: snapshot.id,
      at: clock.now(),
      organization: job.organization.id,
      model: snapshot.model,
      profile: job.profile.name,
      price: JSON.stringify(billedPriceOf(job.profile)),
      inputCost: total.report.input_cost,
      outputCost: outputCost(total.outputTokens, job.profile),
      user: snapshot.user ?? snapshot.safety_identifier,
      cacheKey: snapshot.prompt_cache_key,
      apiKeyId: call.caller?.apiKeyId ?? null,
      serviceTier: snapshot.service_tier,
      extraChoice: call.caller?.extraChoice,
      ...loss,
    });
  }

  private explain(job: Job, plan: Plan): Omit<BilledInput, "usage"> {
    const { explainer } = this.services;
    const comparisonId = job.request.prompt_cache_options?.comparison_response_id;
    const { explain, api } = this.call;
    return (this.explained ??= {
      explanation: explain || comparisonId ? explainer.explain({ ...job, api }, plan, { comparisonId }) : undefined,
      diagnostics: comparisonId ? explainer.diagnose(job, plan, comparisonId) : undefined,
    });
  }

  private async finish(complete: boolean): Promise<Response> {
    const { reasoningTokens, stopString } = this;
    const { explanation, diagnostics } = this.explained!;
    const { bill, outputTokens, report } = this.billed!.total;
    const { node, clock } = this.services;
    const { job, items } = this.prepared;
    const output = this.writer.items;
    const hosted = activeTools(job.request).hosted.map(({ type }) => type);
    const response: Response = {
      ...this.snapshot,
      status: complete ? "completed" : "incomplete",
      completed_at: complete ? wholeSeconds(clock.now()) : null,
      incomplete_details: complete ? null : { reason: "max_output_tokens" },
      output,
      output_text: output.map((item) => (item.type === "message" ? item.content[0].text : "")).join(""),
      usage: usageOf(bill, job.profile, { outputTokens, reasoningTokens }),
      ...(diagnostics && { prompt_cache_diagnostics: diagnostics }),
      warmkv: {
        ...report,
        ...(node && { node: nodeName(node) }),
        ...(hosted.length > 0 && { unavailable_tools: hosted }),
        ...(stopString && { stop_string: stopString }),
        ...(explanation && { explanation }),
      },
    };
    if (response.store) await this.call.store.save(response, items);
    this.emit({ type: `response.${response.status}`, response, warmkv: response.warmkv });
    return response;
  }

  private fail(error: unknown): never {
    if (this.call.signal?.aborted) throw error;
    const { type, code, param } =
      error instanceof RequestError ? error : { type: "server_error", code: null, param: null };
    const reason = { code: code ?? type, message: messageOf(error) };
    this.emit({ type: "error", ...reason, param, error: { type, ...reason, param } });
    const response = { ...this.snapshot, status: "failed" as const, output: this.writer.items, error: reason };
    this.emit({ type: "response.failed", response });
    throw error;
  }
}

function addOutcome(total: UsageTotal | undefined, { plan: { bill }, outputTokens, report }: Outcome): UsageTotal {
  if (!total) return { bill, outputTokens, report };
  return {
    bill: addBills(total.bill, bill),
    outputTokens: total.outputTokens + outputTokens,
    report: addReports(total.report, report),
  };
}
