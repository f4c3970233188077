// The places in a request that can carry a marker, how each API writes one, and the steps that say so.
import { apiTerms, stepInWords, type Terms } from "../../billing/explain/advice.js";
import { allowedUnder } from "../../billing/explain/allowed.js";
import type { Profile } from "../../billing/profiles.js";
import { fieldsOf, objectsIn, type Fields } from "../traces/fields.js";
import {
  FIELD_NAMES,
  itemsOf,
  MOVED,
  named,
  OF_HISTORY,
  textIn,
  toolName,
  withFields,
  withItems,
  type Editable,
  type Part,
} from "./editable.js";

/** A rule that a program can follow for each request as it sends it, with no knowledge of later ones. */
export interface Marking {
  mode: "implicit" | "explicit";
  /** Of the implicit breakpoint. */
  ttl: string;
  /** A place is a path in the request as it was sent, or a description such as one of `PART_KINDS`. */
  markers: { place: string; ttl: string }[];
}

const MARKED_NOW = "each part that has a marker now";
const TOOL_RESULTS = "each tool result";
const LAST_PART = "the last part of the last message";
const BEFORE_MOVED = `the last part before ${MOVED}`;
const ALL_BUT_LAST = "each part of a message or tool result, except the assistant's and the request's last";
const ALL_BUT_MOVED = `each part of a message or tool result, except the assistant's and ${MOVED}`;
export const PART_KINDS = [MARKED_NOW, TOOL_RESULTS, LAST_PART, BEFORE_MOVED, ALL_BUT_LAST, ALL_BUT_MOVED];

/** Whether a marker can fall on an earlier turn of a chain. */
export function marksHistory({ markers }: Marking): boolean {
  const kinds = [MARKED_NOW, TOOL_RESULTS, ALL_BUT_LAST];
  return markers.some(({ place }) => kinds.includes(place) || place.endsWith(OF_HISTORY));
}

const MARKER_FIELDS = ["prompt_cache_breakpoint", "cache_control"];
const MARKABLE = ["input_text", "input_image", "text", "image_url", "image", "document", "tool_use", "tool_result"];

/** Routers take Anthropic's markers in a Chat request too. */
function usesCacheControl({ api }: Editable, { ruleSet }: Profile): boolean {
  return api === "messages" || (api === "chat" && ruleSet.vendor === "Anthropic");
}

/** For each part that can carry a marker, the places that match it, its own first. */
export function placesOf(request: Editable, { ruleSet }: Profile): Map<Part, string[]> {
  const places = new Map<Part, string[]>();
  const now = ({ fields }: Part): string[] => (hasMarker(fields) ? [MARKED_NOW] : []);
  for (const tool of ruleSet.marksAnyPart ? request.tools : []) {
    if (!tool.fields.defer_loading) places.set(tool, [`the tool ${JSON.stringify(toolName(tool))}`, ...now(tool)]);
  }

  const canBeMarked = (part: Part): boolean => MARKABLE.includes(String(part.fields.type)) && textIn(part) !== "";
  const last = request.items.flatMap(({ parts }) => parts).findLast(canBeMarked);
  for (const item of itemsOf(request)) {
    const isResult = item.key === "output" || item.fields.role === "tool";
    for (const part of item.parts.filter(canBeMarked)) {
      const isOwn = item !== request.head && item.fields.role !== "assistant";
      const kinds = [
        (part.fields.type === "tool_result" || (isResult && part === item.parts.at(-1))) && TOOL_RESULTS,
        part === request.items.at(-1)?.parts.at(-1) && (request.moved ? BEFORE_MOVED : LAST_PART),
        isOwn && (request.moved ? ALL_BUT_MOVED : part !== last && ALL_BUT_LAST),
      ];
      places.set(part, [part.place, ...now(part), ...kinds.filter((kind) => kind !== false)]);
    }
  }
  return places;
}

/** The longest lifetime among the markers at these places. */
export function lifetimeAt(places: string[], { markers }: Marking, lifetimes: string[]): string | undefined {
  return lifetimes.findLast((name) => markers.some(({ place, ttl }) => ttl === name && places.includes(place)));
}

export function hasMarker(fields: Fields): boolean {
  const isInResult = fields.type === "tool_result" && objectsIn(fields.content).some(hasMarker);
  return isInResult || MARKER_FIELDS.some((name) => fields[name]);
}

export function unmarked(fields: Fields): Fields {
  if (!hasMarker(fields)) return fields;
  const kept = Object.fromEntries(Object.entries(fields).filter(([name]) => !MARKER_FIELDS.includes(name)));
  return fields.type === "tool_result" && Array.isArray(fields.content)
    ? { ...kept, content: fields.content.map(unmarked) }
    : kept;
}

/** With just the markers that `markerOn` gives. */
export function withoutMarkers(request: Editable, markerOn: (part: Part) => Fields = () => ({})): Editable {
  const mark = (part: Part): Part => ({ ...part, fields: { ...unmarked(part.fields), ...markerOn(part) } });
  const edited = withItems(request, (item) => ({
    ...item,
    fields: unmarked(item.fields),
    parts: item.parts.map(mark),
  }));
  return { ...edited, fields: unmarked(request.fields), tools: request.tools.map(mark) };
}

function markerOf(ttl: string, request: Editable, profile: Profile): Fields {
  return usesCacheControl(request, profile)
    ? { cache_control: { type: "ephemeral", ttl } }
    : { prompt_cache_breakpoint: { mode: "explicit", ttl } };
}

export function withMarking(request: Editable, marking: Marking, profile: Profile): Editable {
  const { mode, ttl } = marking;
  const [places, { lifetimes }] = [placesOf(request, profile), allowedUnder(profile, request.api)];
  const marked = withoutMarkers(request, (part) => {
    const lifetime = lifetimeAt(places.get(part) ?? [], marking, lifetimes);
    return lifetime ? markerOf(lifetime, request, profile) : {};
  });
  if (!usesCacheControl(request, profile)) {
    if (hasOptionsInForce(request, marking, profile)) return marked;
    return withFields(marked, {
      prompt_cache_options: { ...fieldsOf(request.fields.prompt_cache_options), mode, ttl },
    });
  }
  return mode === "implicit" ? withFields(marked, markerOf(ttl, request, profile)) : marked;
}

function hasOptionsInForce({ fields }: Editable, { mode, ttl }: Marking, profile: Profile): boolean {
  const options = fieldsOf(fields.prompt_cache_options);
  return (options.mode ?? "implicit") === mode && (options.ttl ?? allowedUnder(profile).lifetimes[0]) === ttl;
}

function asField(fields: Fields): string {
  return `\`${JSON.stringify(fields).slice(1, -1)}\``;
}

/** The words for the steps of an application whose first request this is. Its places are `named` already. */
export function termsFor(request: Editable, profile: Profile): Terms {
  return {
    ...apiTerms(profile, request.api),
    marker: named(...Object.keys(markerOf("", request, profile))),
    markerCode: (ttl) => asField(markerOf(ttl, request, profile)),
  };
}

export const TOP_LEVEL = "the request itself";

/** What to do to `requests`, which are not yet marked so. */
export function markingSteps(requests: Editable[], marking: Marking, profile: Profile): string[] {
  const [first] = requests;
  const { mode, ttl, markers } = marking;
  const terms = termsFor(first, profile);
  const unmark = (path: string): string => stepInWords({ action: "unmark", path }, terms);
  const steps: string[] = [];

  const places = requests.flatMap((request) => [...placesOf(request, profile)]);
  for (const { place, ttl } of markers) {
    const hasString = places.some(([{ isString }, own]) => isString && own.includes(place)) && place !== "instructions";
    const asList = `[{"type":"${FIELD_NAMES[first.api].text}","text":…}]`;
    const how = hasString ? ` A string takes no marker, so send it as \`${asList}\` and mark that part.` : "";
    steps.push(stepInWords({ action: "mark", path: named(place), ttl }, terms) + how);
  }
  const isMarked = (request: Editable): boolean =>
    [...request.tools, ...itemsOf(request).flatMap((item) => [item, ...item.parts])].some(({ fields }) =>
      hasMarker(fields),
    );
  if (requests.some(isMarked)) steps.push(unmark(markers.length > 0 ? "every other part" : "every part"));

  if (!usesCacheControl(first, profile)) {
    if (!requests.every((request) => hasOptionsInForce(request, marking, profile)))
      steps.push(`Set ${asField({ prompt_cache_options: { mode, ttl } })} in the request.`);
  } else if (mode === "implicit") {
    const isInForce = ({ fields }: Editable): boolean =>
      hasMarker(fields) && (fieldsOf(fields.cache_control).ttl ?? "5m") === ttl;
    if (!requests.every(isInForce)) steps.push(`Set ${asField(markerOf(ttl, first, profile))} in the request.`);
  } else if (requests.some(({ fields }) => hasMarker(fields))) steps.push(unmark(TOP_LEVEL));
  return steps;
}
