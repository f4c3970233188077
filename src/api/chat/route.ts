// POST /v1/chat/completions. It has no path of its own to the model: each choice is one Responses call.
import type { FastifyInstance } from "fastify";
import { runInSlices } from "../../clock.js";
import { invalidField } from "../request/validate.js";
import type { CallOptions, Response, ResponseEvent, Responses } from "../responses/responses.js";
import { callOptionsFor, type RateLimits } from "../server/access.js";
import { sendEvents } from "../server/transport.js";
import { chunksOf, completionOf } from "./completion.js";
import { compiledChatSchemas, parseChatInSteps } from "./schema.js";
import { inChatTerms, toResponseRequest } from "./translate.js";

export function chatRoute(app: FastifyInstance, responses: Responses, limits: RateLimits): void {
  compiledChatSchemas(); // now, so that no request waits for it
  app.post("/v1/chat/completions", async ({ body, caller }, reply) => {
    const options: CallOptions = { ...callOptionsFor(reply, limits), api: "chat" };
    const chat = await runInSlices(caller.organization.id, parseChatInSteps(body));
    if (chat.top_logprobs && !chat.logprobs) throw invalidField(["top_logprobs"], "It needs 'logprobs' to be true.");
    const argumentsOf = (choice: number): Parameters<Responses["create"]> => [
      toResponseRequest(chat, choice),
      optionsOf(choice, options),
    ];
    async function* allChoices(first: AsyncIterable<ResponseEvent>): AsyncGenerator<ResponseEvent> {
      yield* first;
      for (let choice = 1; choice < chat.n; choice++) yield* await responses.stream(...argumentsOf(choice));
    }

    try {
      // The first choice starts at once, so that a refusal comes before any header is sent.
      if (chat.stream)
        return await sendEvents(reply, chunksOf(chat, allChoices(await responses.stream(...argumentsOf(0)))));
      const choices: Response[] = [];
      while (choices.length < chat.n) choices.push(await responses.create(...argumentsOf(choices.length)));
      return completionOf(chat, choices);
    } catch (error) {
      throw inChatTerms(error, chat);
    }
  });
}

/** Only the first choice pays for the input, in money and against the rate limits. */
export function optionsOf(choice: number, options: CallOptions): CallOptions {
  if (choice === 0) return options;
  const { organization, signal, hold, api, caller } = options;
  return { organization, signal, hold, api, caller: { ...caller, extraChoice: true } };
}
