// From a request's `model` to its profile, and from there to the cache rules for that request.
import { LRUCache } from "lru-cache";
import { z } from "zod";
import { contentPartsOf } from "../api/request/items.js";
import type { ResolvedRequest } from "../api/request/request.js";
import { invalidField } from "../api/request/validate.js";
import { HOUR_MS } from "../clock.js";
import { RequestError, WarmkvError } from "../errors.js";
import type { Organization } from "../organization.js";
import { lifetimesOf, PLACEHOLDER_PRICES, pricedFor } from "./cost.js";
import { listingOf } from "./price-list.js";
import { anthropic } from "./rules/anthropic.js";
import { breakpoints } from "./rules/breakpoints.js";
import { intervals } from "./rules/intervals.js";
import type { Bill, CacheRequest, CacheRules, Lifetime, Profile, PromptShape, RuleSet } from "./rules/rules.js";

export type { CacheRules, Profile };

const RULE_SETS = [breakpoints, intervals, anthropic];

/** With placeholders for the prices that `settings` lacks. */
function unlisted(name: string, ruleSet: RuleSet, settings: ReturnType<RuleSet["settingsFor"]>): Profile {
  return { ...PLACEHOLDER_PRICES, ...settings!, name, ruleSet, fixed: pricesIn(settings!) };
}

function pricesIn(settings: object): Profile["fixed"] {
  return Object.fromEntries(Object.entries(settings).filter(([key]) => key in PLACEHOLDER_PRICES));
}

function paidLifetimesIn(ruleSet: RuleSet): Lifetime[] {
  return ruleSet.models.slice(0, 1).flatMap((name) => lifetimesOf(unlisted(name, ruleSet, ruleSet.settingsFor(name))));
}

/** The lifetimes that the built-in profiles charge for. */
export const PAID_LIFETIMES = RULE_SETS.flatMap(paidLifetimesIn);
export const LIFETIMES: readonly string[] = [...new Set(PAID_LIFETIMES.map(({ name }) => name))];

/** Reports always have a field for each of these. Any other lifetime has one only where it was written. */
export const REPORTED_LIFETIMES = paidLifetimesIn(breakpoints).map(({ name }) => name);

/** A bill's writes as flat fields for JSON, such as `{ write_30m: 0, write_12h: 2000 }`. */
export function writeFields<Field extends string>(
  { writes }: Pick<Bill, "writes">,
  fieldOf: (lifetime: string) => Field,
): Record<Field, number> {
  const lifetimes = [...REPORTED_LIFETIMES, ...Object.keys(writes)];
  return Object.fromEntries(lifetimes.map((name) => [fieldOf(name), writes[name] ?? 0])) as Record<Field, number>;
}

/** The profile of the loaded model's own id, unless the configuration names another. */
export const DEFAULT_PROFILE = "gpt-6";
/** vLLM's automatic prefix caching. */
export const AUTOMATIC_PROFILE = "automatic";

/** No vendor's name comes near this, and each name that is accepted is stored with its bills. */
const MAX_NAME_LENGTH = 256;

/** The configuration's `profiles`: settings to change in a built-in profile, or a new one that `extends` another. */
export type ProfileOverrides = Record<string, { extends?: string } & Partial<RuleSettings> & Profile["fixed"]>;
type RuleSettings = NonNullable<ReturnType<(typeof RULE_SETS)[number]["settingsFor"]>>;

const anySetting: z.ZodRawShape = Object.assign({}, ...RULE_SETS.map(({ schema }) => schema.shape));
export const profileOverridesSchema = z.record(
  z.string().min(1),
  z.strictObject({ extends: z.string(), ...anySetting }).partial(),
) as z.ZodType<ProfileOverrides, ProfileOverrides>;

/** Finds the rules and prices for a request's `model`. */
export class Profiles {
  private readonly overrides: Map<string, ProfileOverrides[string]>;
  private readonly known: Set<string>;
  private readonly byModel = new LRUCache<string, Profile>({ max: 1024 });

  constructor(
    overrides: ProfileOverrides = {},
    private readonly loadedModelName?: string,
    private readonly ruleSets: readonly RuleSet[] = RULE_SETS,
    /** What the loaded model's id means. */
    private readonly defaultProfile: string = DEFAULT_PROFILE,
  ) {
    this.overrides = new Map(Object.entries(overrides));
    this.known = new Set([...ruleSets.flatMap(({ models }) => models), ...this.overrides.keys()]);
    // A mistake in the configuration is reported at start-up.
    for (const name of this.overrides.keys()) this.find(name);
    if (defaultProfile !== DEFAULT_PROFILE) this.get(defaultProfile);
  }

  /** At today's standard prices. `pricedFor` gives those of one request. */
  find(modelName: string): Profile | undefined {
    if (modelName.length > MAX_NAME_LENGTH) return undefined;
    if (!this.byModel.has(modelName)) this.byModel.set(modelName, this.resolve(modelName, []));
    return this.byModel.get(modelName);
  }

  get(modelName: string): Profile {
    const profile = this.find(modelName);
    if (profile) return profile;
    throw new RequestError(
      `The model "${modelName}" does not exist. Use one of ${this.names().join(", ")}, ` +
        `or add it under "profiles" in the configuration.`,
      { status: 404, code: "model_not_found", param: "model" },
    );
  }

  /** The names to offer as `model`: the loaded model's, then each profile's. */
  names(): string[] {
    return [...new Set([...(this.loadedModelName ? [this.loadedModelName] : []), ...this.known])];
  }

  /** The vendor's rules for a model, under the overrides of its own name or else of its family's. */
  private resolve(model: string, waiting: string[]): Profile | undefined {
    const isOwnId = model === this.loadedModelName && model !== this.defaultProfile;
    if (isOwnId && (!this.overrides.has(model) || waiting.includes(model)))
      return this.resolve(this.defaultProfile, waiting);
    const names = [...familyOf(model), ...familyOf(vendorName(model))];
    // An override with no `extends` changes what its name would mean without it.
    const name = names.find((each) => this.known.has(each) && !(this.overrides.has(each) && waiting.includes(each)));
    if (name === undefined || !this.overrides.has(name)) return this.builtIn(model, name);

    const { extends: asked, ...settings } = this.overrides.get(name)!;
    const chain = [...waiting, name];
    if (asked !== undefined && asked !== name && waiting.includes(asked)) {
      throw new WarmkvError(`These profiles extend each other in a cycle: ${[...chain, asked].join(" → ")}.`);
    }
    const isBuiltIn = asked === undefined && this.ruleSets.some(({ models }) => models.includes(name));
    const base = isBuiltIn ? this.builtIn(model, name) : this.resolve(asked ?? model, chain);
    if (!base) {
      const cause = asked ? `extends "${asked}", which does not exist` : `is new, so it needs "extends"`;
      throw new WarmkvError(`The profile "${name}" ${cause}. Extend one of ${[...this.known].join(", ")}.`);
    }

    const given = Object.entries(settings).filter(([, value]) => value !== undefined);
    const allowed = Object.keys(base.ruleSet.schema.shape);
    const unknown = given.find(([key]) => !allowed.includes(key));
    if (unknown) {
      throw new WarmkvError(
        `"profiles.${name}.${unknown[0]}" does not apply to the rules of ${base.name}, which take ${allowed.join(", ")}.`,
      );
    }
    const changes = Object.fromEntries(given);
    return { ...base, ...changes, name, fixed: { ...base.fixed, ...pricesIn(changes) } };
  }

  private builtIn(model: string, family?: string): Profile | undefined {
    const name = vendorName(model);
    for (const ruleSet of this.ruleSets) {
      const settings = ruleSet.settingsFor(name);
      if (!settings) continue;
      // No vendor sells the open-source engines' rule, so the price list is not loaded for it.
      const listing = name === AUTOMATIC_PROFILE ? undefined : listingOf(model);
      // The list has no price for a fine-tune's reads. OpenAI gives them the base model's discount.
      const base = listing?.id.startsWith("ft:") ? this.builtIn(name) : undefined;
      const inherited = base && { read_multiplier: base.read_multiplier };
      return pricedFor({ ...unlisted(family ?? name, ruleSet, { ...inherited, ...settings }), listing });
    }
    return undefined;
  }
}

/** Without a router's prefix (`openai/gpt-4o`), or what a fine-tune adds (`ft:gpt-4o:acme::id`). */
function vendorName(model: string): string {
  const name = model.slice(model.lastIndexOf("/") + 1).toLowerCase();
  return name.startsWith("ft:") ? name.split(":")[1] : name.replace(/^[a-z-]+:/, "");
}

/** A name and then its families, nearest first: `gpt-5-mini-2025-08-07`, ..., `gpt-5-mini`, `gpt-5`, `gpt`. */
function familyOf(name: string): string[] {
  return name.split("-").map((_, dropped, words) => words.slice(0, words.length - dropped).join("-"));
}

/** The cache rules for a Responses request. Throws a `RequestError` if it uses something that its profile lacks. */
export function cacheRulesOf(request: ResolvedRequest, profile: Profile, organization: Organization): CacheRules {
  const { prompt_cache_options: options } = request;
  const asked: CacheRequest = {
    mode: options?.mode,
    ttl: options?.ttl ?? undefined,
    retention: request.prompt_cache_retention ?? undefined,
    zeroDataRetention: organization.zero_data_retention,
    hasTools: request.tools.length > 0,
    hasSchema: request.text.format.type === "json_schema",
    effort: request.reasoning.effort,
    verbosity: request.text.verbosity,
  };
  const rules = resolveRules(profile, asked);
  checkMarkers(request, rules);
  checkSettings(request, profile);
  return rules;
}

/** The cache rules for a request of any API. */
function resolveRules(profile: Profile, request: CacheRequest): CacheRules {
  const { ruleSet } = profile;
  const { zeroDataRetention } = request;
  return { profile, lifetimes: ruleSet.lifetimes(profile), zeroDataRetention, ...ruleSet.resolve(profile, request) };
}

/**
 * For simulations: the rules with every write lasting `ms`. If the profile has a longer lifetime under that name, it
 * is used at its own price. Otherwise the default lifetime is stretched or shortened.
 */
export function withLifetime(rules: CacheRules, ms: number): CacheRules {
  const [shortest, ...longer] = lifetimesOf(rules.profile);
  const named = longer.find(({ name }) => name === `${ms / HOUR_MS}h`);
  if (named) return { ...rules, ttl: named.name };
  const ttl = shortest?.name ?? rules.ttl;
  const lifetimes = rules.lifetimes.map((each) =>
    each.name === ttl ? { ...each, idleMs: ms, totalMs: Math.max(ms, each.totalMs) } : each,
  );
  return { ...rules, ttl, lifetimes };
}

/** Refuses cache options and markers where the rules take none, or do not have the lifetime that they name. */
function checkMarkers({ model, input, tools, prompt_cache_options }: ResolvedRequest, rules: CacheRules): void {
  const { takesMarkers, marksAnyPart } = rules.profile.ruleSet;
  const lifetimes = rules.lifetimes.map(({ name }) => name);
  function check(path: (string | number)[], { ttl }: { ttl?: string | null }): void {
    if (!takesMarkers) {
      const [param, place] = [String(path.at(-1)), path.length > 1 ? ` in ${path[0]}[${path[1]}]` : ""];
      throw new RequestError(
        `Invalid '${param}'${place}. ${model} caches at fixed intervals, and takes only 'prompt_cache_key' and ` +
          "'prompt_cache_retention'. Remove the field, or use gpt-5.6 or later.",
        { code: "invalid_parameter", param },
      );
    }
    if (ttl && !lifetimes.includes(ttl)) throw invalidField([...path, "ttl"], `Allowed values: ${quoted(lifetimes)}.`);
  }

  if (prompt_cache_options) check(["prompt_cache_options"], prompt_cache_options);
  for (const [list, elements] of Object.entries({ tools, input })) {
    for (const [index, element] of elements.entries()) {
      const marker = "prompt_cache_breakpoint" in element && element.prompt_cache_breakpoint;
      if (!marker) continue;
      const path = [list, index, "prompt_cache_breakpoint"];
      if (!marksAnyPart)
        throw invalidField(path, "Allowed only on an input_text or input_image part.", "unknown_parameter");
      check(path, marker);
    }
  }
  for (const [index, item] of input.entries()) {
    for (const [at, part] of contentPartsOf(item).entries()) {
      const marker = part.type !== "output_text" && part.prompt_cache_breakpoint;
      const field = item.type === "message" ? "content" : "output";
      if (marker) check(["input", index, field, at, "prompt_cache_breakpoint"], marker);
    }
  }
}

/** Throws a `RequestError` if the rules refuse the markers where they fall in the prompt. */
export function checkPrompt(prompt: PromptShape, rules: CacheRules): void {
  const refusal = rules.profile.ruleSet.refusal?.(prompt, rules);
  if (refusal) throw new RequestError(refusal, { code: "invalid_parameter", param: "prompt_cache_breakpoint" });
}

function checkSettings({ model, input, prompt_cache_retention: retention }: ResolvedRequest, profile: Profile): void {
  if (retention && !profile.retentions.includes(retention)) {
    throw new RequestError(
      `Invalid 'prompt_cache_retention'. ${model} does not take "${retention}". ` +
        `Allowed values: ${quoted(profile.retentions)}.`,
      { code: "invalid_value", param: "prompt_cache_retention" },
    );
  }

  const update = input.findIndex((item) => item.type === "configuration_update");
  if (update >= 0 && !profile.configuration_updates) {
    throw new RequestError(
      `Invalid 'input[${update}].type'. ${model} does not take a configuration_update. ` +
        `Use gpt-6 or later, or change the top-level setting.`,
      { code: "invalid_value", param: `input[${update}].type` },
    );
  }
}

function quoted(values: readonly string[]): string {
  return values.map((value) => `"${value}"`).join(", ");
}
