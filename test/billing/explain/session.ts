import { Explainer } from "../../../src/billing/explain/explainer.js";
import { Ledger, MemoryRecords } from "../../../src/billing/ledger.js";
import { cacheRulesOf, checkPrompt, Profiles } from "../../../src/billing/profiles.js";
import { ManualClock } from "../../../src/clock.js";
import { DEFAULT_ORGANIZATION } from "../../../src/organization.js";
import { masterKey, newRenderer, resolved } from "../../api/render/helpers.js";

/** Text that makes a first developer message end at `tokens`. */
export const endingAt = (tokens, start = "") => start.padEnd(tokens - 8, "p");

/** The renderer, ledger and explainer, with no model behind them. */
export function newSession() {
  const clock = new ManualClock(0);
  const render = newRenderer();
  const ledger = new Ledger(new MemoryRecords());
  const explainer = new Explainer({ masterKey, clock });
  const profiles = new Profiles();
  clock.onTick(() => ledger.expire(clock.now()));
  let count = 0;

  async function send(fields, { against = undefined, api = undefined, organization = DEFAULT_ORGANIZATION } = {}) {
    const request = resolved(fields);
    const profile = profiles.get(request.model);
    const rules = cacheRulesOf(request, profile, organization);
    const prompt = render(fields, { organization, interval: profile.interval, layout: rules.layout });
    checkPrompt(prompt, rules);
    const plan = await ledger.commit(prompt, rules, clock.now(), await ledger.plan(prompt, rules, clock.now()));
    const subject = { request, organization, prompt, api };
    const id = `resp_${++count}`;
    const explanation = explainer.explain(subject, plan, { comparisonId: against });
    const diagnostics = against && explainer.diagnose(subject, plan, against);
    const loss = explainer.remember(id, subject, plan);
    return { id, ...explanation, diagnostics, loss, bill: plan.bill, subject, plan };
  }

  return { send, clock, explainer };
}
