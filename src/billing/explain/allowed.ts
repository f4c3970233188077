// What a fix may ask of a request: what its profile offers, as far as its API has fields for that.
import type { Profile } from "../rules/rules.js";

export type Api = "responses" | "chat" | "messages";

interface Allowed {
  /** Shortest first. Where there are no markers, these are retentions. */
  lifetimes: string[];
  configurationUpdates: boolean;
  /** Whether `tool_choice` can allow only some of the tools. */
  allowedTools: boolean;
}

export function allowedUnder(profile: Profile, api: Api = "responses"): Allowed {
  const { ruleSet, retentions, configuration_updates } = profile;
  const all = ruleSet.lifetimes(profile).map(({ name }) => name);
  // OpenAI's Chat Completions has only the shortest lifetime. Routers take Anthropic's in a Chat request.
  const paid = api === "chat" && ruleSet.vendor !== "Anthropic" ? all.slice(0, 1) : all;
  return {
    lifetimes: ruleSet.takesMarkers ? paid : all.filter((name) => retentions.some((each) => each === name)),
    configurationUpdates: configuration_updates && api === "responses",
    allowedTools: !ruleSet.lacksAllowedTools,
  };
}
