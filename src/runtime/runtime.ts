// The core with a vendor's rules, a ledger and the Responses API in front of it.
import { EventEmitter } from "node:events";
import type { RenderedPrompt } from "../api/render/rendered-prompt.js";
import { PromptRenderer } from "../api/render/renderer.js";
import { compiledSchemas, type ResolvedRequest } from "../api/request/request.js";
import { invalidField } from "../api/request/validate.js";
import type { TextGenerator, Job, Outcome } from "../api/responses/generation.js";
import { Responses } from "../api/responses/responses.js";
import { currencyOf, inputCost, pricedFor } from "../billing/cost.js";
import { Ledger, MemoryRecords } from "../billing/ledger.js";
import { loadPriceList } from "../billing/price-list.js";
import { AUTOMATIC_PROFILE, cacheRulesOf, checkPrompt, Profiles } from "../billing/profiles.js";
import type { Plan } from "../billing/rules/rules.js";
import type { Balances } from "../billing/usage/balances.js";
import type { BilledRequest, UsageLog } from "../billing/usage/usage-log.js";
import { ManualClock, systemClock, type Clock } from "../clock.js";
import type { Config } from "../config.js";
import type { StoreStats } from "../core/cache/store.js";
import type { TierName } from "../core/cache/tier.js";
import { createCore, isolatedCore, type Core } from "../core/core.js";
import { generate, type Generation } from "../core/generate.js";
import { promptFromTokens } from "../core/prompt/prompt.js";
import type { DeviceInfo } from "../core/startup/start.js";
import { RequestError } from "../errors.js";
import type { Model } from "../models/model.js";
import type { Organization } from "../organization.js";
import { settingsOf, type RuntimeOptions } from "./options.js";
import { openStorage, type Storage } from "./storage.js";

export type { DeviceInfo };

/** Fetches and loads the model, and opens the device and the cache. If it fails, it leaves nothing open. */
export async function createRuntime(options: RuntimeOptions = {}): Promise<Runtime> {
  const { config, node, masterKey, clock = systemClock, ...settings } = settingsOf(options);
  profilesOf(config, settings.model); // a mistake in them is reported before the model is fetched
  let storage!: Storage;
  const core = await createCore({
    ...settings,
    clock,
    cache: config.cache,
    maxRequests: config.max_requests,
    whileLoading() {
      // So that no request waits for them.
      loadPriceList();
      compiledSchemas();
      return settings.whileLoading?.();
    },
    openStorage: async (device) => (storage = await openStorage(config, { device, clock, masterKey })),
  });
  return new Runtime(core, storage, { config, clock, node });
}

function profilesOf(config: Config, model?: string): Profiles {
  return new Profiles(config.profiles, model, undefined, config.default_profile);
}

/** With no request under way all of `requests`, and `cache.pins`, are 0. */
export interface RuntimeStats {
  requests: { active: number; in_slots: number; waiting_for_slot: number; claimed_prefixes: number };
  /** In the ledger. */
  entries: number;
  cache: StoreStats;
}

/** An empty cache with its own key, ledger and clock. Nothing that its requests read, write or cost shows outside. */
export interface Sandbox extends AsyncDisposable {
  clock: ManualClock;
  responses: Responses;
}

/** One model on one device, with its cache and its bills. `createRuntime` makes it. */
export class Runtime {
  readonly responses: Responses;
  readonly model: Model;
  readonly device: DeviceInfo;
  /** The most tokens of a prompt and its answer. */
  readonly context: number;
  readonly config: Config;
  readonly profiles: Profiles;
  readonly usage: UsageLog;
  readonly clock: Clock;
  readonly events = new EventEmitter<{ billed: [BilledRequest] }>();
  /** @internal */ readonly ledger: Ledger;
  /** @internal The rate limits' state. */ readonly balances: Balances;
  /** @internal Renders and generates, with no output parsing. */ readonly generator: TextGenerator;
  private readonly stopExpiring: () => void;

  /** @internal */
  constructor(
    /** For tools that measure or show the engine and the cache themselves. */ readonly core: Core,
    private readonly storage: Storage,
    { config, clock, node }: { config: Config; clock: Clock; node?: number },
  ) {
    const { model, masterKey } = core;
    const { records, usage, balances, blobs } = storage;
    this.model = model;
    this.device = core.deviceInfo;
    this.context = core.engine.context;
    this.config = config;
    this.profiles = profilesOf(config, model.name);
    this.usage = usage;
    this.clock = clock;
    this.ledger = new Ledger(records);
    this.balances = balances;
    this.generator = billedGenerator(core, this.ledger, this.profiles, clock);

    const onBilled = async (record: BilledRequest): Promise<void> => {
      await usage.append(record);
      this.events.emit("billed", record);
    };
    this.responses = new Responses({ generator: this.generator, model, masterKey, clock, onBilled, blobs, node });
    this.stopExpiring = clock.onTick(() => this.ledger.expire(clock.now()));
  }

  /** Why requests cannot be served now, or undefined if they can. The message may hold a path or an address. */
  problem(): { part: "device" | "storage"; message: string } | undefined {
    const { fault } = this.core.engine;
    const message = fault?.message ?? this.storage.problem();
    return message === undefined ? undefined : { part: fault ? "device" : "storage", message };
  }

  async stats(): Promise<RuntimeStats> {
    const { engine, queue, singleFlight, store } = this.core;
    return {
      requests: {
        active: queue.size,
        in_slots: engine.arena.inUse,
        waiting_for_slot: engine.arena.waiting,
        claimed_prefixes: singleFlight.size,
      },
      cache: store.stats(),
      entries: await this.ledger.size(),
    };
  }

  /** Moves the cached tensors down to a tier, to measure a hit from there. What that tier cannot hold is lost. */
  demoteTo(tier: TierName): Promise<void> {
    return this.core.store.demoteTo(tier);
  }

  /** @internal On this runtime's engine, with room for the KV of about `tokens` tokens. */
  async sandbox(profiles: Profiles, tokens: number): Promise<Sandbox> {
    const clock = new ManualClock();
    const core = await isolatedCore(this.core, clock, tokens);
    const ledger = new Ledger(new MemoryRecords());
    clock.onTick(() => ledger.expire(clock.now()));
    const { model, masterKey, close } = core;
    const generator = billedGenerator(core, ledger, profiles, clock);
    const responses = new Responses({ generator, model, masterKey, clock, onBilled: async () => {} });
    return { clock, responses, [Symbol.asyncDispose]: () => close().finally(responses.close) };
  }

  /** Cancels the requests under way, finishes the writes to disk, and frees the device. */
  close(): Promise<void> {
    this.stopExpiring();
    this.responses.close();
    return this.core.close();
  }
}

/** Runs requests on the core with the ledger as their cache policy, so that only what was paid for is reused. */
function billedGenerator(core: Core, ledger: Ledger, profiles: Profiles, clock: Clock): TextGenerator {
  const { model, masterKey } = core;
  const { context } = core.engine;
  const { chatFormat, fingerprint: weights } = model;
  const renderer = chatFormat && new PromptRenderer({ ...model, chatFormat, context, masterKey, weights });
  return {
    context,
    async prepare(request, organization, receivedAt) {
      const named = profiles.get(request.model);
      // A raw prompt has no messages for a vendor's breakpoints to follow.
      const standard = request.rawPrompt ? profiles.get(AUTOMATIC_PROFILE) : named;
      checkBiases(request, model);
      const rules = cacheRulesOf(request, standard, organization);
      const prompt = request.rawPrompt
        ? rawPromptOf(core, request, organization, standard.interval)
        : await (renderer ?? refuseChat(model)).renderInSlices(request, {
            organization,
            interval: standard.interval,
            layout: rules.layout,
          });
      checkPrompt(prompt, rules);
      const inputTokens = prompt.totalTokens - prompt.hiddenTokens;
      const profile = pricedFor(standard, { at: clock.now(), tier: request.service_tier, inputTokens });
      return { request, organization, profile, rules, prompt, receivedAt };
    },
    generate(job, sink, { onCommitted, onBilled, ...options }) {
      const { request: sampling, organization, rules, prompt, receivedAt } = job;
      const policy = {
        plan: () => ledger.plan(prompt, rules, clock.now()),
        async commit(planned: Plan) {
          const plan = await ledger.commit(prompt, rules, clock.now(), planned);
          onCommitted?.(plan);
          return plan;
        },
      };
      let outcome!: Outcome;
      const onFinished = async (generation: Generation<Plan>): Promise<void> => {
        outcome = outcomeOf(generation, job, model);
        await onBilled?.(outcome);
      };
      const request = { prompt, tenant: organization.id, policy, sampling, sink, receivedAt, ...options };
      return generate(core, { ...request, onFinished }).then(() => outcome);
    },
  };
}

/** @internal */
export function refuseChat({ name, noChatFormat }: Model): never {
  const advice =
    "Use /v1/completions, choose a model that is tuned for chat, or put a chat_template.jinja beside its tokenizer.";
  throw new RequestError(`${name} takes no messages, as ${noChatFormat}. ${advice}`, {
    code: "invalid_value",
    param: "model",
  });
}

function checkBiases({ logit_bias }: ResolvedRequest, { config: { vocab } }: Model): void {
  const unknown = Object.keys(logit_bias ?? {}).find((token) => Number(token) >= vocab);
  if (unknown) throw invalidField(["logit_bias", unknown], `This model's token ids go from 0 to ${vocab - 1}.`);
}

/** One content part, hashed in blocks. */
function rawPromptOf(
  core: Core,
  request: ResolvedRequest,
  { id, region }: Organization,
  interval?: number,
): RenderedPrompt {
  const scope = JSON.stringify([id, region, request.model, request.prompt_cache_key]);
  const tokens = request.rawPrompt!;
  const prompt = promptFromTokens(core, tokens, { scope, blockSize: interval ?? tokens.length });
  const end = { id: prompt.boundaries.at(-1)?.id ?? prompt.scope, end: prompt.totalTokens };
  return {
    ...prompt,
    hiddenTokens: 0,
    parts: [{ ...end, path: "prompt", eligible: true, endsInitialDeveloperRun: false }],
  };
}

function outcomeOf(generation: Generation<Plan>, { prompt, profile }: Job, model: Model): Outcome {
  const { plan, reusedTokens, tier, timings, outputTokens, finish } = generation;
  const reused = Math.max(0, reusedTokens - prompt.hiddenTokens);
  const report = {
    model: model.name,
    profile: profile.name,
    reused_tokens: reused,
    computed_tokens: prompt.totalTokens - prompt.hiddenTokens - reused,
    tier: reused > 0 ? tier : null,
    timings_ms: timings,
    input_cost: inputCost(plan.bill, profile),
    currency: currencyOf(profile),
  };
  return { plan, report, outputTokens, finish };
}
