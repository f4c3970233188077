// Follows printed advice to the letter, as a user would. It shares no code with the product, and reads only the sentences.
import assert from "node:assert";

type Json = ReturnType<JSON["parse"]>;
type Api = "responses" | "chat" | "messages";

/** Where something is: `owner[key]`, which is a string or an object. */
interface Slot {
  owner: Json;
  key: string | number;
}

/** A request in the making. Paths are resolved before the first edit, since the advice names them as they were sent. */
class Request {
  readonly body: Json;
  readonly list: string;
  private readonly parts = new Map<string, Json>();
  /** The lists of parts that were strings, by where they stand. */
  private readonly strings: Slot[] = [];
  readonly marked = new Set<Json>();
  moved: Json;

  constructor(
    sent: Json,
    readonly api: Api,
  ) {
    const body = (this.body = structuredClone(sent));
    this.list = api === "responses" ? "input" : "messages";
    for (const name of ["instructions", "system"]) this.expand(body, name, name);
    if (typeof body.input === "string") {
      body.input = [{ role: "user", content: body.input }];
      this.expand(body.input[0], "content", "input");
    } else {
      body[this.list].forEach((item: Json, at: number) => {
        for (const key of ["content", "output"]) this.expand(item, key, `${this.list}[${at}].${key}`);
      });
    }
  }

  private expand(owner: Json, key: string, path: string) {
    if (typeof owner[key] === "string") {
      owner[key] = [this.text(owner[key])];
      this.strings.push({ owner, key });
      this.name(`\`${path}\``, owner[key][0]);
    } else owner[key]?.forEach((part: Json, at: number) => this.name(`\`${path}[${at}]\``, part));
  }

  text(text: string) {
    return { type: this.api === "responses" ? "input_text" : "text", text };
  }

  name(place: string, part: Json) {
    this.parts.set(place, part);
  }

  get messages(): Json[] {
    return this.body[this.list];
  }

  get lists(): Json[][] {
    const { instructions, system } = this.body;
    return [instructions, system, ...this.messages.map((item) => item.content ?? item.output)].filter(Boolean);
  }

  /** The parts that a place in the advice stands for. */
  at(place: string): Json[] {
    const all = this.messages
      .flatMap((item) => item.content ?? item.output ?? [])
      .filter((part) => part !== this.moved);
    const answers = this.messages.filter(({ role }) => role === "assistant").flatMap(({ content }) => content);
    const own = all.filter((part) => !answers.includes(part));
    const [, tool] = /^the tool "(.*)"$/.exec(place) ?? [];
    if (tool) return this.body.tools.filter(({ name }: Json) => name === tool);
    if (place.endsWith("except the assistant's and the request's last")) return this.moved ? [] : own.slice(0, -1);
    if (place.endsWith("except the assistant's and the moved text")) return this.moved ? own : [];
    if (place === "the last part before the moved text") return all.slice(-1);
    if (place === "the last part of the last message") return this.moved ? [this.moved] : all.slice(-1);
    if (place === "each part that has a marker now") {
      return this.lists.flat().filter((part) => part.cache_control ?? part.prompt_cache_breakpoint);
    }
    if (place === "each tool result") {
      const results = this.messages.filter(({ output, role }) => output ?? role === "tool");
      return [
        ...results.map((item) => (item.output ?? item.content).at(-1)),
        ...all.filter(({ tool_use_id }) => tool_use_id),
      ];
    }
    if (this.parts.has(place)) return [this.parts.get(place)];
    if (!place.includes("`")) throw new Error(`A user would not find ${place}.`);
    return place.split(" or ").flatMap((each) => this.parts.get(each) ?? []);
  }

  /** What nobody marked or split is a string again. */
  finished() {
    for (const { owner, key } of this.strings) {
      if (owner[key]?.length === 1 && Object.keys(owner[key][0]).length === 2) owner[key] = owner[key][0].text;
    }
    return this.body;
  }
}

const toolName = (tool: Json): string => tool.name ?? tool.function.name;
const sentences = (text: string) => text.split(/(?<=[.!?] |\n|, 2030 )/);
const field = (text: string) => JSON.parse(`{${text}}`);

const STEPS: [RegExp, (requests: Request[], ...found: string[]) => void][] = [
  [/^Set `(.*?)` in the request/, (requests, json) => requests.forEach(({ body }) => Object.assign(body, field(json)))],
  [
    /^Put `(.*?)` on (.*?), in every request\.(?: A string takes no marker.*)?$/,
    (requests, json, place) => {
      for (const request of requests) {
        for (const part of request.at(place)) request.marked.add(Object.assign(part, field(json)));
      }
    },
  ],
  [
    /^Take the `(\w+)` off every (?:other )?part/,
    (requests, name) => {
      for (const { lists, marked } of requests)
        for (const part of lists.flat()) if (!marked.has(part)) delete part[name];
    },
  ],
  [/^Set (\w+) to "(\w+)", if your/, (requests, name, value) => requests.forEach(({ body }) => (body[name] = value))],
  [/Take the `(\w+)` off the request itself\.$/, (requests, name) => requests.forEach(({ body }) => delete body[name])],
  [/^Nothing is then cached/, () => {}],
  [
    /^`instructions` can only be a string, so leave it out, and send its parts as a developer message at the start/,
    (requests) => {
      for (const { body } of requests) {
        if (!body.previous_response_id) body.input.unshift({ role: "developer", content: body.instructions });
        delete body.instructions;
      }
    },
  ],
  [
    /^Sort `tools` by name/,
    (requests) =>
      requests.forEach(({ body }) => body.tools.sort((a: Json, b: Json) => (toolName(a) < toolName(b) ? -1 : 1))),
  ],
  [
    /^Keep `tools` unchanged\. Send all \d+ in every request, in this order: (.*?)\. Where .* as in `(.*)`/,
    (requests, names, example) => {
      const all = requests.flatMap(({ body }) => body.tools);
      const tools = names.split(", ").map((name) => all.find((tool) => toolName(tool) === name));
      for (const { body } of requests) {
        const choice = JSON.parse(example);
        const allowed = choice.allowed_tools ?? choice;
        const like = JSON.stringify(allowed.tools[0]);
        allowed.tools = body.tools.map((tool: Json) =>
          JSON.parse(like.replace(/"name":"\w+"/, `"name":"${toolName(tool)}"`)),
        );
        if (body.tools.length < tools.length) body.tool_choice = choice;
        body.tools = tools;
      }
    },
  ],
  [
    /^Keep (`.*`) the same in every request, .* Cut out the sentences that change, .*, and send them in a new (\w+) (?:message|block) at the end of/,
    (requests, place, role) => {
      const versions = requests.map((request) => sentences(request.at(place)[0].text));
      for (const [at, request] of requests.entries()) {
        const isFixed = (sentence: string) => versions.every((version) => version.includes(sentence));
        request.at(place)[0].text = versions[at].filter(isFixed).join("");
        request.moved = request.text(
          versions[at]
            .filter((each) => !isFixed(each))
            .join("")
            .trim(),
        );
        if (role === "text") request.messages.findLast((each) => each.role === "user").content.push(request.moved);
        else request.messages.push({ role, content: [request.moved] });
      }
    },
  ],
  [
    /^Split (`.*`) into two .* its first (\d+) characters, which end with (".*")\.$/,
    (requests, place, length, ending) => {
      for (const request of requests) {
        const [part] = request.at(place);
        const characters = Array.from<string>(part.text);
        const fixed = request.text(characters.splice(0, Number(length)).join(""));
        assert(fixed.text.endsWith(JSON.parse(ending)));
        part.text = characters.join("");
        const list = request.lists.find((each) => each.includes(part))!;
        list.splice(list.indexOf(part), 0, fixed);
        request.name(`the fixed part of ${place}`, fixed);
        request.name(`the rest of ${place}`, part);
      }
    },
  ],
  [
    /^Pad (.*?) with ([\d,]+) more tokens of useful fixed text, at its end\./,
    (requests, place, tokens) => {
      for (const part of requests.flatMap((request) => request.at(place)))
        part.text += "x".repeat(Number(tokens.replace(",", "")));
    },
  ],
  [
    /^Add a short fixed developer message after `tools`, .* It opens `\w+`, and may say "(.*)"/,
    (requests, text) => {
      for (const request of requests) {
        request.messages.unshift({ role: "developer", content: [request.text(text)] });
        request.name("that new developer message", request.messages[0].content[0]);
      }
    },
  ],
  [
    /^Send each addition to `(\w+(?:\[(\d+)\])?)` as a new message after it\.( A marker stays on the earlier text)?/,
    (requests, path, index, keepsMarker) => {
      const texts: string[] = [];
      for (const request of requests) {
        const [{ text, ...fields }] = request.messages[Number(index ?? 0)].content;
        texts.push(text.slice(texts.join("").length));
        const added = texts.map((each) => ({ role: "user", content: [request.text(each)] }));
        if (keepsMarker) Object.assign(added[0].content[0], fields);
        request.messages.splice(Number(index ?? 0), 1, ...added);
        added.forEach(({ content }, at) =>
          request.name(at === 0 ? `the first version of \`${path}\`` : `addition ${at} to \`${path}\``, content[0]),
        );
      }
    },
  ],
  [
    /^Keep `reasoning.effort` unchanged\. .* stays at "(\w+)", and `(.*?)` goes at the end of `input`, where the history/,
    (requests, fixed, update) => {
      const updates: [at: number, item: Json][] = [];
      let active = fixed;
      for (const { body } of requests) {
        const { effort } = body.reasoning;
        if (effort !== active) updates.unshift([body.input.length, JSON.parse(update.replace("…", effort))]);
        for (const [at, item] of updates) body.input.splice(at, 0, item);
        [active, body.reasoning.effort] = [effort, fixed];
      }
    },
  ],
  [
    /^Serialize (`.*`) the same way every time, as in the first request that has it/,
    (requests, places) => {
      for (const place of places.split(" and ")) {
        if (/^`(\w+\[\d+\]|system)`$/.test(place) && !requests[0].at(place)[0]) {
          const partsOf = ({ body }: Request) => body.system ?? (body.input ?? body.messages)[0].content;
          for (const parts of requests.map(partsOf))
            parts.forEach((part: Json, at: number) => (part.text = partsOf(requests[0])[at].text));
          continue;
        }
        const slotOf = (request: Request): Slot | undefined => {
          const [part] = request.at(place);
          if (part) return { owner: part, key: "text" };
          const keys = place.match(/\w+/g)!;
          const owner = keys.slice(0, -1).reduce((value, key) => value?.[key], request.body);
          return owner?.[keys.at(-1)!] === undefined ? undefined : { owner, key: keys.at(-1)! };
        };
        const [first, ...others] = requests.flatMap((request) => slotOf(request) ?? []);
        for (const { owner, key } of others) owner[key] = first.owner[first.key];
      }
    },
  ],
];

export function follow(steps: string[], bodies: object[], api: Api): object[] {
  const requests = bodies.map((body) => new Request(body, api));
  for (const step of steps) {
    const known = STEPS.filter(([pattern]) => pattern.test(step));
    if (known.length === 0) throw new Error(`A user would not know what to do: ${step}`);
    for (const [pattern, apply] of known) apply(requests, ...pattern.exec(step)!.slice(1));
  }
  return requests.map((request) => request.finished());
}
