// Gives prompts to requests that have text. One that continues a long conversation is rendered from where that ended.
import type { Layout } from "../../api/render/layout.js";
import type { ContentPart } from "../../api/render/rendered-prompt.js";
import type { PromptRenderer } from "../../api/render/renderer.js";
import { isMessage, isToolCall, isToolResult, itemIndexOf, type ResolvedItem } from "../../api/request/items.js";
import type { ResolvedRequest } from "../../api/request/request.js";
import { inputTokensOf } from "../../billing/cost.js";
import type { CacheRules, Profile } from "../../billing/profiles.js";
import type { Boundary } from "../../core/prompt/prompt.js";
import type { Organization } from "../../organization.js";
import { STAND_IN } from "../traces/opaque.js";
import { LONG_LIST, SharedList, withLists } from "../traces/shared-list.js";
import type { Remarks, TextRequest } from "../traces/trace.js";
import { frameAsVendor } from "./framing.js";
import { LoggedLengths } from "./logged-lengths.js";
import { OpaqueLengths } from "./opaque-lengths.js";
import type { Arrival } from "./scenario.js";

interface Settings {
  /** Whether prompts are framed as a vendor frames them, and not as warmkv does. */
  isHosted: boolean;
  /** Whether a logged total replaces the estimate. */
  trustsUsage: boolean;
  /** Whether each request is simulated under the rules that billed it. */
  hasOwnRules: boolean;
  /** Whether markers lose their own lifetimes, and so take the request's. */
  dropsLifetimes: boolean;
  /** Under the block rule, the tokens in a block. */
  blockTokens?: number;
}

interface Target {
  organization: Organization;
  profile: Profile;
  rules?: CacheRules;
}

/** What is kept of a long prompt, for the request that continues it. */
interface Rendered {
  source: TextRequest;
  /** All that shapes the prompt, but its items. */
  settings: object;
  hiddenTokens: number;
  /** As estimated, before they are fitted to the logged usage. */
  estimated: SharedList<ContentPart>;
  parts: SharedList<ContentPart>;
  boundaries: SharedList<Boundary>;
  hasOpaque: boolean;
}

/** The end of a message in an earlier prompt, up to which a new one is the same. */
interface Resumption {
  earlier: Rendered;
  item: number;
  part: number;
}

const OPAQUE =
  "It has an image, a file, a hosted tool, or encrypted or missing history. With no usage to measure it by, that counts as a few tokens, so the cost is too low.";
const RAN_TOOLS =
  "A hosted tool ran, so its usage sums several passes. All beyond the prompt is priced as plain input.";
const OTHER_TOKENIZER = "Its vendor publishes no tokenizer, so it is counted with OpenAI's, which gives fewer tokens.";
const TOO_SHORT =
  "Its text is under half of the tokens that were billed, so the log lacks a part of the prompt, such as its tools.";
const TOO_LONG = "Its text is over twice the tokens that were billed, so it is not the prompt that was sent.";
/** A vendor's own additions can double a short prompt. */
const SLACK_TOKENS = 500;

/** Requests must come in order of arrival. */
export class TextPrompts {
  private readonly lengths?: LoggedLengths;
  private readonly opaqueLengths = new OpaqueLengths();
  /** By the last item of its input. The turns of a chain share their items. */
  private readonly rendered = new WeakMap<ResolvedItem, Rendered>();

  constructor(
    private readonly renderer: PromptRenderer,
    private readonly settings: Settings,
    private readonly assumed: Remarks,
  ) {
    this.lengths = settings.isHosted && settings.trustsUsage ? new LoggedLengths() : undefined;
  }

  /** `request` is the source's, as it is sent to this target. The source is given back with the lengths of its opaque parts. */
  promptOf(logged: TextRequest, request: ResolvedRequest, target: Target): Pick<Arrival, "source" | "prompt"> {
    const { hasOwnRules, dropsLifetimes, blockTokens } = this.settings;
    const { organization, profile, rules } = target;
    const { input } = logged.request;
    const isLong = input.length >= LONG_LIST;
    const settings = [organization.id, profile.name, { ...request, input: null }];
    const from = isLong ? this.resumptionOf(input, settings) : undefined;
    const after = from?.earlier.estimated.at(from.part);

    const interval = blockTokens ?? profile.interval;
    const { source, estimate, opaque } = this.estimateOf(logged, request, { ...target, interval, from });
    const { hiddenTokens } = estimate;
    const hasOpaque = opaque.size > 0 || (from?.earlier.hasOpaque ?? false);
    this.remarkOn(source, profile, estimate.totalTokens, hasOpaque);

    const fitted =
      this.lengths?.fit(estimate, source, { opaque, interval, after, rules: hasOwnRules ? rules : undefined }) ??
      estimate;
    const marked = fitted.parts.map((part) => (dropsLifetimes && part.marker ? { ...part, marker: {} } : part));
    const kept = fitted.boundaries.filter(
      ({ end }, index, all) => !blockTokens || end % blockTokens === 0 || index === all.length - 1,
    );
    const { scope, totalTokens } = fitted;
    if (!isLong) return { source, prompt: { scope, hiddenTokens, totalTokens, parts: marked, boundaries: kept } };

    const sharedEnd = from?.earlier.parts.at(from.part)!.end ?? 0;
    const lists = from && {
      estimated: from.earlier.estimated.continued(from.part + 1, estimate.parts),
      parts: from.earlier.parts.continued(from.part + 1, marked),
      boundaries: from.earlier.boundaries.continued(
        from.earlier.boundaries.findLastIndex(({ end }) => end <= sharedEnd) + 1,
        kept,
      ),
    };
    const { estimated, parts, boundaries } = lists ?? {
      estimated: SharedList.of(estimate.parts),
      parts: SharedList.of(marked),
      boundaries: SharedList.of(kept),
    };
    if (from || input.every(isPlain)) {
      this.rendered.set(input.at(-1)!, { source, settings, hiddenTokens, estimated, parts, boundaries, hasOpaque });
    }
    return { source, prompt: withLists({ scope, hiddenTokens, totalTokens }, { parts, boundaries }) };
  }

  /** Of what follows `from`. `opaque` has the paths of the parts whose length is not known. */
  private estimateOf(
    source: TextRequest,
    request: ResolvedRequest,
    { organization, profile, rules, interval, from }: Target & { interval?: number; from?: Resumption },
  ): { source: TextRequest; estimate: Arrival["prompt"]; opaque: Set<string> } {
    const { opaqueLengths } = this;
    const shown = from ? { ...request, input: itemsFrom(request.input, from.item) } : request;
    const standInsAt = new Map<string, string[]>();
    const reframe = (layout: Layout): void => {
      if (this.settings.isHosted) frameAsVendor(layout, { ...source, request: shown }, profile);
      if (from) keepOnlyNew(layout, from.item);
      for (const part of layout.parts) {
        const found = part.text.match(STAND_IN);
        if (!found) continue;
        standInsAt.set(part.path, found);
        part.text = opaqueLengths.padded(part.text);
      }
    };
    const after = from?.earlier.estimated.at(from.part);
    const render = (): Arrival["prompt"] => {
      const prompt = this.renderer.render(shown, { organization, interval, layout: rules?.layout, reframe, after });
      return { ...prompt, hiddenTokens: from?.earlier.hiddenTokens ?? prompt.hiddenTokens };
    };

    opaqueLengths.adopt(source.opaqueTokens);
    let estimate = render();
    if (standInsAt.size === 0) return { source, estimate, opaque: new Set() };
    const standIns = [...standInsAt.values()].flat();
    // Where whole prompts are fitted to their usage, that gives these parts their tokens too.
    const usage = this.lengths || source.ranTools ? undefined : source.logged;
    const missing = usage && inputTokensOf(usage.bill) - (estimate.totalTokens - estimate.hiddenTokens);
    if (opaqueLengths.measure(standIns, missing)) estimate = render();
    const unknown = [...standInsAt].filter(([, found]) => !found.every((each) => opaqueLengths.isKnown(each)));
    return {
      source: { ...source, opaqueTokens: opaqueLengths.of(standIns) },
      estimate,
      opaque: new Set(unknown.map(([path]) => path)),
    };
  }

  private resumptionOf(input: ResolvedItem[], settings: object): Resumption | undefined {
    const last = input.findLastIndex((item) => this.rendered.has(item));
    const earlier = this.rendered.get(input[last]);
    if (!earlier || JSON.stringify(earlier.settings) !== JSON.stringify(settings)) return undefined;
    const [before, added] = [earlier.source.request.input, input.slice(last + 1)];
    if (before.length !== last + 1 || !before.every((item, index) => item === input[index])) return undefined;
    if (!added.every(isPlain)) return undefined;

    // What follows the last item decides whether it ends a message. A new question drops the reasoning since the last.
    const asks = added.some((item) => isMessage(item, "user"));
    const part = earlier.estimated.findLastIndex(({ path, eligible }) => {
      const index = itemIndexOf(path);
      return eligible && index < last && (isMessage(input[index], "user") || (!asks && isToolResult(input[index])));
    });
    if (part < 0) return undefined;
    const item = itemIndexOf(earlier.estimated.at(part)!.path);
    const rest = input.slice(item + 1);
    const calls = new Set(rest.filter(isToolCall).map(({ call_id }) => call_id));
    const needsEarlierCall = rest.some((each) => isToolResult(each) && each.call_id && !calls.has(each.call_id));
    return needsEarlierCall ? undefined : { earlier, item, part };
  }

  private remarkOn(
    { line, logged, ranTools, isHashed }: TextRequest,
    profile: Profile,
    tokens: number,
    hasOpaque: boolean,
  ): void {
    const { assumed } = this;
    if (!this.lengths || !logged) {
      if (hasOpaque) assumed.warn(OPAQUE, line);
      if (this.settings.isHosted && profile.ruleSet.vendor !== "OpenAI") assumed.add(OTHER_TOKENIZER, line);
      return;
    }
    if (ranTools) assumed.add(RAN_TOOLS, line);
    const share = isHashed ? 1 : (tokens + SLACK_TOKENS) / (inputTokensOf(logged.bill) + SLACK_TOKENS);
    if (share < 0.5 && !hasOpaque && !ranTools) assumed.warn(TOO_SHORT, line);
    if (share > 2) assumed.warn(TOO_LONG, line);
  }
}

/** It does not change the tools or the settings, so later items render the same without it. */
function isPlain(item: ResolvedItem): boolean {
  return (
    item.type === "message" ||
    item.type === "reasoning" ||
    item.type === "compaction" ||
    isToolCall(item) ||
    isToolResult(item)
  );
}

/** The first is there only so that the second is framed as following it. */
function itemsFrom(input: ResolvedItem[], first: number): ResolvedItem[] {
  const item = input[first];
  return [isToolResult(item) ? { ...item, call_id: null } : item, ...input.slice(first + 1)];
}

/** Leaves the parts after the first item, with the paths that they have in the whole request. */
function keepOnlyNew(layout: Layout, firstItem: number): void {
  layout.parts = layout.parts.slice(layout.parts.findLastIndex(({ path }) => path.startsWith("input[0]")) + 1);
  for (const part of layout.parts) part.path = part.path.replace(/\d+/, (index) => String(firstItem + Number(index)));
  layout.hidden = { frame: "", text: "" };
  layout.firstMessage = undefined;
}
