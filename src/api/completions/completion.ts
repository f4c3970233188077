// Runs a request's choices. Each is one Responses call on a raw prompt, and so is queued, cached and billed like any other.
import { runAsStep } from "../../clock.js";
import { logprobsOf } from "../../core/engine/logprobs.js";
import type { Runtime } from "../../runtime/runtime.js";
import { chatUsageOf, logprobsIn } from "../chat/completion.js";
import { optionsOf } from "../chat/route.js";
import { spellLogprobs } from "../output/logprobs.js";
import { addReports } from "../responses/generation.js";
import type { CallOptions, Response, ResponseEvent, ResponseSnapshot } from "../responses/responses.js";
import { ChoiceWriter, type Choice, type Echo } from "./choice.js";
import type { RawPrompt, RawPromptEncoder } from "./prompts.js";
import { settingsOf, type CompletionsRequest } from "./schema.js";

/** The prompts of one request that run together, and so decode as a batch. */
const PROMPTS_AT_ONCE = 8;

/** One choice's Responses call. */
interface Call {
  index: number;
  arguments: Parameters<Runtime["responses"]["create"]>;
  writer: ChoiceWriter;
}

interface StartedCall extends Call {
  events: AsyncIterable<ResponseEvent>;
}

/** One request's choices: `n` for each prompt. */
export class Completion {
  /** By index. */
  private readonly responses: Response[] = [];

  constructor(
    private readonly runtime: Runtime,
    private readonly encoder: RawPromptEncoder,
    private readonly request: CompletionsRequest,
    private readonly prompts: RawPrompt[],
    private readonly options: CallOptions,
  ) {}

  async whole(): Promise<object> {
    const choices: Choice[] = [];
    const run = async ({ index, writer, ...call }: Call): Promise<void> => {
      const response = (this.responses[index] = await this.runtime.responses.create(...call.arguments));
      const write = (): Choice => writer.write(response.output_text, logprobsIn(response), response);
      choices[index] = await runAsStep(this.options.organization!.id, write);
    };
    for (const batch of this.batches()) await Promise.all(batch.map(run));
    return { ...headerOf(this.responses[0]), choices, ...this.totals() };
  }

  /** The first batch starts at once, so that a refusal comes before any header is sent. */
  async stream(): Promise<AsyncIterable<object>> {
    const batches = this.batches();
    return this.chunks(batches, await this.startNext(batches));
  }

  private startNext(batches: Iterator<Call[], void>): Promise<StartedCall[]> {
    const batch = batches.next().value ?? [];
    return Promise.all(
      batch.map(async (call) => ({ ...call, events: await this.runtime.responses.stream(...call.arguments) })),
    );
  }

  /** One whole choice after another. */
  private async *chunks(batches: Iterator<Call[], void>, first: StartedCall[]): AsyncGenerator<object, void, void> {
    const withUsage = this.request.stream_options?.include_usage === true;
    let header: object | undefined;
    let unfinished = this.prompts.length * this.request.n;
    for (let batch = first; batch.length > 0; batch = await this.startNext(batches)) {
      for (const { index, writer, events } of batch) {
        for await (const event of events) {
          if (event.type === "error") return yield { error: event.error };
          if (event.type === "response.created")
            header ??= { ...headerOf(event.response), ...(withUsage && { usage: null }) };
          if (event.type === "response.output_text.delta")
            yield { ...header, choices: [writer.write(event.delta, event.logprobs)] };
          if (event.type !== "response.completed" && event.type !== "response.incomplete") continue;
          const ending = { ...header, choices: [writer.write("", [], (this.responses[index] = event.response))] };
          yield --unfinished === 0 && !withUsage ? { ...ending, warmkv: this.totals().warmkv } : ending;
        }
      }
    }
    if (withUsage) yield { ...header, choices: [], ...this.totals() };
  }

  /** A prompt's first choice pays for it and scores it, so the others wait for a later batch. */
  private *batches(): Generator<Call[], void, void> {
    const { request, prompts, runtime } = this;
    const size = Math.min(PROMPTS_AT_ONCE, runtime.config.max_requests);
    for (let start = 0; start < prompts.length; start += size) {
      const batch = prompts.slice(start, start + size).map((prompt) => ({ prompt, ...this.echoOf(prompt) }));
      for (let choice = 0; choice < request.n; choice++) {
        yield batch.map(({ prompt, echo, onPromptLogits }, i) => {
          const index = (start + i) * request.n + choice;
          const completion = { rawPrompt: prompt.tokens, max_output_tokens: request.max_tokens };
          const options = { ...optionsOf(choice, { ...this.options, onPromptLogits }), completion };
          const writer = new ChoiceWriter(index, request.logprobs != null, echo);
          return { index, writer, arguments: [settingsOf(request, choice), options] };
        });
      }
    }
  }

  private echoOf(prompt: RawPrompt): Pick<CallOptions, "onPromptLogits"> & { echo?: Echo } {
    const { echo: isEchoed, logprobs: alternatives } = this.request;
    if (!isEchoed) return {};
    const echo: Echo = { text: this.encoder.textOf(prompt), logprobs: [] };
    if (alternatives == null) return { echo };
    const { tokenizer } = this.runtime.model;
    const { token, bytes } = spellLogprobs(tokenizer, { token: prompt.tokens[0], logprob: 0, top: [] });
    echo.logprobs.push({ token, bytes, logprob: null });
    return {
      echo,
      onPromptLogits: (logits, next) =>
        echo.logprobs.push(spellLogprobs(tokenizer, logprobsOf(logits, next, alternatives))),
    };
  }

  /** Sums over the prompts. */
  private totals(): { usage: object; warmkv: Response["warmkv"] } {
    const firsts = this.responses.filter((_, index) => index % this.request.n === 0);
    const warmkv = firsts.map((each) => each.warmkv).reduce(addReports);
    return { usage: chatUsageOf(firsts, this.responses), warmkv };
  }
}

function headerOf({ id, created_at, model }: ResponseSnapshot): object {
  return { id: id.replace("resp_", "cmpl-"), object: "text_completion", created: created_at, model };
}
