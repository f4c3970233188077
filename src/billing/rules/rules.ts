// The interface that a vendor's cache rules implement, and the data that they work on.
import type { ModelPrice } from "@pydantic/genai-prices";
import { z } from "zod";
import type { LayoutRules, RenderedPrompt } from "../../api/render/rendered-prompt.js";
import { retention } from "../../api/request/settings.js";
import type { RetainedPrefix } from "../../core/cache/sealer.js";
import type { Boundary, PrefixHash } from "../../core/prompt/prompt.js";
import type { MissCause } from "../explain/explanation.js";

/**
 * One vendor's cache rules: which prefixes are looked up and written, and how they are billed. Every method is pure.
 * To add a rule set, write one file in this folder and list it in `RULE_SETS`.
 */
export interface RuleSet<Settings = unknown> {
  vendor: string;
  /** The keys that the configuration may set in its profiles. It extends `commonSettings`. */
  schema: z.ZodObject;
  /** The built-in profiles: the names that `/v1/models` lists. `settingsFor` must know each. */
  models: readonly string[];
  /** By family and version, or undefined if other rules apply. `model` is in lower case, without a router's prefix. */
  settingsFor(model: string): Unpriced<CommonSettings & Settings> | undefined;
  /** Whether a request can place breakpoints of its own. */
  takesMarkers: boolean;
  /** Whether tools and tool calls can carry one too. */
  marksAnyPart?: boolean;
  /** Whether `tool_choice` has no way to allow only some of the tools. */
  lacksAllowedTools?: boolean;
  /** What the vendor calls a marker, a request's cache options and each mode, where OpenAI has other names. */
  terms?: Record<"marker" | "options" | CacheRules["mode"], string>;
  /** The words for those causes of a miss where OpenAI's are not true. */
  missMessages?(place: string, marker: string, rules: CacheRules<Settings>): MissMessages;
  /** Shortest first. */
  lifetimes(profile: Profile<Settings>): Lifetime[];
  /** Fills in the defaults for one request. */
  resolve(profile: Profile<Settings>, request: CacheRequest): Pick<CacheRules, "minimum" | "mode" | "ttl" | "layout">;
  /** Why the vendor would refuse the prompt's markers, if it would. */
  refusal?(prompt: PromptShape, rules: CacheRules<Settings>): string | undefined;
  /** Chooses what to look up and what to write, from the prompt alone. */
  select(prompt: PromptShape, rules: CacheRules<Settings>): Selection;
  /** Prices the prompt and updates the entries, given what the lookups found. `lookups` is ascending. */
  bill(lookups: readonly Lookup[], rules: CacheRules<Settings>, times: Times): Billing;
}

export type MissMessages = Partial<Record<MissCause, string>>;

/** The settings that every profile has. */
export const commonSettings = z.strictObject({
  /** Dollars for a million tokens. */
  input_price: z.number().nonnegative(),
  output_price: z.number().nonnegative(),
  /** The price of a read, as a multiple of the input price. */
  read_multiplier: z.number().nonnegative(),
  /** The shortest prefix that is cached, in visible tokens. */
  minimum_tokens: z.int().nonnegative(),
  /** The values of `prompt_cache_retention` that are accepted. */
  retentions: z.array(retention).min(1),
  /** Whether `configuration_update` items are accepted. */
  configuration_updates: z.boolean(),
});
type CommonSettings = z.infer<typeof commonSettings>;

/** The price list supplies the rest. A read multiplier that the vendor's guide states wins over the list's. */
export type Unpriced<Settings> = Omit<Settings, PriceName | "read_multiplier"> & { read_multiplier?: number };
export type PriceName = "input_price" | "output_price";

/** A model's entry in the price list. */
export interface Listing {
  id: string;
  rates: Rate[];
}

/** Dollars for a million tokens, from a time on. One with a `tier` holds only what differs from the standard price. */
export interface Rate {
  from: number;
  tier?: string;
  prices: ModelPrice;
}

/** The cache rules and prices of one model name. */
export type Profile<Settings = unknown> = CommonSettings &
  Settings & {
    name: string;
    ruleSet: RuleSet<Settings>;
    listing?: Listing;
    /** The service tier, or `batch`, whose listed prices these are. Unset for the standard ones. */
    tier?: string;
    /** The prices that the configuration or the rules set. The list does not change them. */
    fixed: Partial<Pick<CommonSettings, PriceName | "read_multiplier">>;
    /** If set, the prompt is also hashed at every multiple of this many tokens. */
    interval?: number;
  };

/** How long an entry lasts, and what writing one costs. */
export interface Lifetime {
  /** As a request spells it. It is also the key in `Bill.writes`. */
  name: string;
  /** The entry ends this long after its last read or write. */
  idleMs: number;
  /** It ends this long after it was written, however often it is read. */
  totalMs: number;
  /** A multiple of the input price. Left out if writing is free: such tokens are billed as plain input. */
  writeMultiplier?: number;
  /** Its tensors must never reach disk or another machine. */
  memoryOnly?: boolean;
}

/** What a rule set sees of a request, whichever API it came through. */
export interface CacheRequest {
  mode?: CacheRules["mode"];
  /** The lifetime or the retention that the request names. */
  ttl?: string;
  retention?: string;
  zeroDataRetention: boolean;
  hasTools: boolean;
  hasSchema: boolean;
  effort: string;
  verbosity: string;
}

/** A profile's rules as they apply to one request. It holds no text. */
export interface CacheRules<Settings = unknown> {
  profile: Profile<Settings>;
  lifetimes: readonly Lifetime[];
  /** The shortest prefix that is cached, in visible tokens. */
  minimum: number;
  /** Whether the rules place breakpoints themselves, or use only the request's markers. */
  mode: "implicit" | "explicit";
  /** The lifetime of a breakpoint that names none. */
  ttl: string;
  layout?: LayoutRules;
  zeroDataRetention: boolean;
}

/** What a rule set sees of a prompt: positions, hashes and markers, but no text. */
export type PromptShape = Pick<RenderedPrompt, "hiddenTokens" | "totalTokens" | "parts" | "boundaries">;

/** The ledger applies the minimum itself, and looks up every boundary that is to be written. */
export interface Selection {
  /** The boundaries at which these rules could place a breakpoint, ascending. */
  boundaries: readonly Boundary[];
  isLookedUp: (end: number) => boolean;
  /** The lifetime to write there, if any. */
  ttlAt: (end: number) => string | undefined;
}

/** A boundary that was looked up. */
export interface Lookup extends Boundary {
  /** Its position without the hidden tokens. The minimum and the bill count these. */
  visible: number;
  /** The lifetime to write, if it was selected for writing. */
  ttl: string | undefined;
  /** Its entry, unless there is none or it has expired. */
  live: Entry | undefined;
}

export interface Times {
  /** An entry is read if it was live at this time. */
  lookedUpAt: number;
  /** Lifetimes run from this time. */
  now: number;
}

export interface Billing {
  /** In order of precedence: each token is billed by the first charge that includes it, or else as plain input. */
  charges: Charge[];
  /** The entry after the request, if there is one. `written` names the lifetime of a write, and a renewal has none. */
  update(lookup: Lookup): { entry: Entry; written?: string } | undefined;
}

/** A price for the visible tokens up to `end`. */
export type Charge = { type: "read"; end: number } | { type: "write"; end: number; lifetime: string };

/** Visible input tokens by how they are billed. The parts add up to `usage.input_tokens`. */
export interface Bill {
  read: number;
  /** By the lifetime's name. A lifetime with no tokens is left out. */
  writes: Readonly<Record<string, number>>;
  plain: number;
}

/** The result of applying the rules to one request. */
export interface Plan {
  rules: CacheRules;
  bill: Bill;
  /** The charges that make up the bill, ascending. Each starts where the one before it ends. */
  charges: Charge[];
  /** The boundaries that were looked up, ascending. */
  lookedUp: Boundary[];
  /** The position of the longest live one, or 0. Tensors are reused up to here and no further. */
  reusableEnd: number;
  /** Every entry that this request writes, or looked up and found live, ascending. */
  retained: RetainedPrefix[];
  /** Every boundary that the rules considered, ascending. */
  boundaries: BoundaryLookup[];
  lookedUpAt: number;
  /** The entries that were live then. The request may read them however long its prefill takes. */
  found: ReadonlyMap<PrefixHash, Entry>;
}

/** What happened at one boundary. */
export interface BoundaryLookup extends Boundary {
  /** An entry is `expired` only until the next sweep, and `absent` from then on. */
  lookup: "not_looked_up" | "too_short" | "found" | "expired" | "absent";
  /** The lifetime with which the request wrote its entry. A renewal is not a write. */
  written?: string;
  /** When its entry ends after this request, if the request retains it. */
  expiresAt?: number;
}

/** A prefix that is billed as a read. Times are inclusive. These names are part of the stored format. */
export interface Entry {
  readonly expiresAt: number;
  /** The end of a lifetime that reads do not renew, if one was paid for. */
  readonly longUntil?: number;
  /** The name of the lifetime that it was written with, and when, for rules that need them. */
  readonly retention?: string;
  readonly writtenAt?: number;
}

export interface Change {
  id: PrefixHash;
  /** What must be stored now, compared field by field. */
  expected: Entry | undefined;
  /** What to store instead. It never expires sooner than `expected`. Without it, the entry is only compared. */
  next: Entry | undefined;
}

/** Where entries are kept. A store knows no cache rules, so bills are the same with every store. */
export interface RecordStore {
  /** One result for each id, in order. An entry that has expired is returned until `expire` removes it. */
  get(ids: readonly PrefixHash[]): Promise<(Entry | undefined)[]>;
  /** Makes all the changes at once, or none and returns false if any entry is not as expected. */
  compareAndSet(changes: readonly Change[]): Promise<boolean>;
  /** Removes every entry with `expiresAt < now`. It is called each second, so it must be cheap when none is due. */
  expire(now: number): Promise<void>;
  size(): Promise<number>;
}
