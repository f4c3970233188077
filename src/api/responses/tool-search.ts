// The tool search that the server runs.
import { timeSlicer } from "../../clock.js";
import type { FunctionTool, Tool } from "../request/tools.js";

const MAX_RESULTS = 5;
const STEM_LENGTH = 4;
const MAX_QUERY_CHARACTERS = 256;
/** How much of each description and list of parameters is indexed: for one tool, and for all together. */
const MAX_FIELD_CHARACTERS = 4096;
const MAX_INDEX_CHARACTERS = 400_000;

/** The deferred tools that best match the text in a search call's arguments, ranked by BM25. */
export async function searchTools(tools: FunctionTool[], searchArguments: unknown): Promise<Tool[]> {
  const { default: MiniSearch } = await import("minisearch");
  const index = new MiniSearch({ fields: ["name", "description", "parameters"], processTerm: withStem });
  const length = Math.min(MAX_FIELD_CHARACTERS, MAX_INDEX_CHARACTERS / tools.length);
  const pause = timeSlicer();
  for (const [id, { name, description, parameters }] of tools.entries()) {
    index.add({
      id,
      name: name.replace(/([a-z])([A-Z])/g, "$1 $2"),
      description: description?.slice(0, length),
      parameters: Object.keys(parameters?.properties ?? {})
        .join(" ")
        .slice(0, length),
    });
    await pause();
  }

  // A word that every tool has takes milliseconds, so each is searched alone. The scores of words add up.
  const scores = new Map<number, number>();
  for (const word of textIn(searchArguments)
    .slice(0, MAX_QUERY_CHARACTERS)
    .split(/[\s\p{P}]+/u)) {
    const found = index.search(word, { boost: { name: 2 } });
    for (const { id, score } of found) scores.set(id, (scores.get(id) ?? 0) + score);
    await pause();
  }
  const best = [...scores].sort(([, a], [, b]) => b - a).slice(0, MAX_RESULTS);
  return best.map(([id]) => tools[id].declared);
}

/** Lets "forecasts" find "forecast". A prefix or fuzzy search would take time in proportion to the whole index. */
function withStem(word: string): string[] {
  const term = word.toLowerCase();
  return term.length > STEM_LENGTH ? [term, term.slice(0, STEM_LENGTH)] : [term];
}

function textIn(value: unknown): string {
  if (typeof value === "string") return value;
  return typeof value === "object" && value !== null ? Object.values(value).map(textIn).join(" ") : "";
}
