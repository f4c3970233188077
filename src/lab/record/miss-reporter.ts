// Describes each exchange as it ends: what was read from the cache and, after a miss, its cause and cost.
import { randomBytes } from "node:crypto";
import { currencyOf, inputCost, inputTokensOf, lostCost } from "../../billing/cost.js";
import { adviceFor, apiTerms } from "../../billing/explain/advice.js";
import { Explainer } from "../../billing/explain/explainer.js";
import { CAUSE_TITLES, type Miss } from "../../billing/explain/explanation.js";
import { Ledger, MemoryRecords } from "../../billing/ledger.js";
import { Profiles } from "../../billing/profiles.js";
import type { Bill } from "../../billing/rules/rules.js";
import { ManualClock, MINUTE_MS } from "../../clock.js";
import type { Config } from "../../config.js";
import { WarmkvError } from "../../errors.js";
import { KEY_BYTES } from "../../keys.js";
import { inSentTerms } from "../advise/sent-paths.js";
import { count, money, printable } from "../report/report.js";
import { arrivalMaker, loadCounter } from "../simulate/prepare.js";
import type { TextArrival } from "../simulate/simulate.js";
import { Histories, type Turn } from "../traces/history.js";
import { isCountedInBytes } from "../traces/log.js";
import { recordOf } from "../traces/record.js";
import type { Line } from "./line.js";

/** Our count of a hosted model's prefix may be off by this share of the prompt. */
const COUNT_TOLERANCE = 0.1;

/** Plays the traffic through the ledger and the explainer. The usage that came back has the last word on what was read. */
export class MissReporter {
  private readonly histories = new Histories();
  private readonly ledger = new Ledger(new MemoryRecords());
  private readonly clock = new ManualClock(0);
  private readonly explainer = new Explainer({ masterKey: randomBytes(KEY_BYTES), clock: this.clock });
  private sweptAt = 0;
  private isInBytes?: boolean;

  private constructor(private readonly arrivalOf: Record<"hosted" | "bytes", ReturnType<typeof arrivalMaker>>) {}

  static async create(config: Config): Promise<MissReporter> {
    const rules = { profiles: new Profiles(config.profiles), organizations: config.organizations };
    return new MissReporter({
      hosted: arrivalMaker({ ...rules, counter: await loadCounter("o200k_base") }),
      bytes: arrivalMaker({ ...rules, counter: await loadCounter("bytes") }),
    });
  }

  async describe(line: Line, number: number): Promise<string> {
    const head = `#${number} ${typeof line.request.model === "string" ? line.request.model.slice(0, 100) : line.url}`;
    const lines = await this.linesOf(line, number).catch((error) => {
      if (!(error instanceof WarmkvError)) throw error;
      return [`recorded, but not explained. ${error.message}`];
    });
    return [`${head}: ${lines[0]}`, ...lines.slice(1)].map(printable).join("\n    ");
  }

  private async linesOf(line: Line, number: number): Promise<string[]> {
    const record = recordOf(line, number);
    if (record.reply.failed) return [`failed, with status ${line.status_code}.`];
    if (!record.request) throw new WarmkvError(record.unreadable ?? "It has no prompt.");

    const { clock, ledger, explainer } = this;
    // Exchanges come in the order in which they end, and the ledger's time cannot go back.
    await clock.advance(Math.max(0, Date.parse(line.timestamp) - clock.now()));
    const now = clock.now();
    if (now - this.sweptAt > MINUTE_MS) await ledger.expire((this.sweptAt = now));

    this.histories.add(record as Turn);
    const source = this.histories.requestOf(record as Turn, now);
    // As in a whole log, one line that is not in bytes settles it.
    if (this.isInBytes !== false) this.isInBytes = isCountedInBytes(record) ?? this.isInBytes;
    const arrival = this.arrivalOf[this.isInBytes ? "bytes" : "hosted"](source) as TextArrival;
    const { prompt, rules } = arrival;
    const plan = await ledger.commit(prompt, rules, now, await ledger.plan(prompt, rules, now));
    const rendered = { ...arrival, request: source.request, api: source.sent?.api };
    const { miss } = explainer.explain(rendered, plan);
    explainer.remember(String(number), rendered, plan);
    return [...wordsFor(arrival, plan.bill, miss), ...record.warnings];
  }
}

function wordsFor({ source, profile, rules, prompt }: TextArrival, predicted: Bill, miss: Miss | null): string[] {
  const bill = source.logged?.bill ?? predicted;
  const input = inputTokensOf(bill);
  const amount = (cost: number): string => money(cost, currencyOf(profile));
  const lost = (tokens: number): string => `${count(tokens)} tokens and ${amount(lostCost(tokens, bill, profile))}`;
  const basis = source.logged ? "" : " Predicted, since the response has no usage.";
  const figures = `${count(bill.read)} of ${count(input)} input tokens read, ${amount(inputCost(bill, profile))}.${basis}`;

  const gap = predicted.read - bill.read;
  if (gap > COUNT_TOLERANCE * input) {
    return [
      figures,
      `Miss: ${lost(gap)} lost. By the rules of ${profile.name} this prefix was cached, ` +
        "so the server evicted it, routed the request elsewhere, or follows other rules.",
    ];
  }
  // A longer read is of a prefix that was cached before the recording began.
  if (!miss || -gap > COUNT_TOLERANCE * input) return [figures];
  const where = miss.path === null ? "" : ` at ${inSentTerms(miss.path, source)}`;
  const cost = miss.lost_tokens > 0 ? ` Up to ${lost(miss.lost_tokens)} lost.` : "";
  const terms = { ...apiTerms(profile, source.sent?.api), place: (path: string) => inSentTerms(path, source) };
  const { cure } = adviceFor({ ...miss, hiddenTokens: prompt.hiddenTokens }, rules, terms);
  const fix = miss.cause !== "first_request" && miss.fix.length > 0 ? [`Fix: ${cure}`] : [];
  return [figures, `Miss: ${CAUSE_TITLES[miss.cause]}${where}.${cost}`, ...fix];
}
