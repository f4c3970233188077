// What a request allows the model to generate: which tools, which JSON format, and when to stop.
import type { Model } from "../../models/model.js";
import { activeSettings, INCLUDE_LOGPROBS, type ResolvedRequest } from "../request/request.js";
import { activeTools, nameOf, TOOL_SEARCH, type FunctionTool } from "../request/tools.js";
import { invalidField } from "../request/validate.js";
import type { GrammarCaller, GrammarPool } from "./grammar/pool.js";

export interface OutputSchema {
  schema: Record<string, unknown>;
  /** Refuse a keyword that cannot be enforced. Otherwise it is dropped, and the model only reads it in the prompt. */
  strict: boolean;
  /** A call's arguments are an object within the call's text. An answer stands alone, and may also be an array. */
  role: "arguments" | "text";
  /** The model is used to a space before an answer. */
  afterSpace?: boolean;
  /** Allow only the shortest values. Random weights would never close a string or an array. */
  shortest: boolean;
  /** The request field that holds the schema. */
  param: string;
}

export interface CallableTool {
  name: string;
  parameters: OutputSchema;
  /** No further call may follow one to this tool. */
  isLastCall: boolean;
}

export interface DecodingOptions {
  /** The tools that the model may call. */
  tools: CallableTool[];
  /** The prompt lists tools, even if none may be called. */
  promptHasTools: boolean;
  mustCall: boolean;
  /** Text must be JSON that fits this. */
  format?: OutputSchema;
  mayReason: boolean;
  maxReasoningTokens?: number;
  /** Reasoning must leave room for an answer. */
  mustAnswer: boolean;
  stop: string[];
  ignoreEos: boolean;
  /** No stop token or stop string ends the output within this many tokens. */
  minTokens: number;
  /** The output continues a raw prompt: it is all text, and every token is reported. */
  raw: boolean;
  /** Report each token's log-probability, with this many alternatives. */
  topLogprobs?: number;
  /** Free text ends, as complete, after this many tokens. */
  maxTextTokens: number;
  /** The most likely token will be taken, so no other needs checking. */
  greedy: boolean;
}

const ANY_OBJECT = { type: "object" };
const NO_ARGUMENTS = { type: "object", additionalProperties: false };

/** Random weights never learn to stop. */
const SYNTHETIC_TEXT_TOKENS = 32;

type ModelTraits = Pick<Model, "synthetic" | "thinks" | "chatFormat">;

export function decodingOptions(request: ResolvedRequest, model: ModelTraits): DecodingOptions {
  const { callable, search, allows, mustCall } = activeTools(request);
  const choice = request.tool_choice;
  const isNamed = typeof choice !== "string" && choice.type !== "allowed_tools";
  const format = formatOf(request, model);
  const ignoreEos = request.ignore_eos && !format && !mustCall;
  const tools = callable.filter(allows).map((tool): CallableTool => ({
    name: tool.name,
    parameters: parametersOf(tool, request, model),
    isLastCall: !request.parallel_tool_calls || isNamed || model.synthetic || (!!search && tool.name === TOOL_SEARCH),
  }));
  const options = { ...summaryOptions(request, model), tools, mustCall, format, stop: request.stop, ignoreEos };
  if (!format && !mustCall) options.minTokens = request.min_tokens ?? 0;
  options.maxTextTokens = Math.max(options.maxTextTokens, options.minTokens);
  if (request.max_output_tokens !== null || ignoreEos) options.maxTextTokens = Infinity;
  if (request.top_logprobs > 0 || request.include.includes(INCLUDE_LOGPROBS))
    options.topLogprobs = request.top_logprobs;
  return { ...options, mustAnswer: mustCall || format !== undefined };
}

/** A summary is plain text, whatever the request asks of its answer. */
export function summaryOptions(request: ResolvedRequest, model: ModelTraits): DecodingOptions {
  return {
    tools: [],
    promptHasTools: activeTools(request).callable.length > 0,
    mustCall: false,
    mayReason: model.thinks && activeSettings(request).effort !== "none",
    maxReasoningTokens: request.reasoning.budget_tokens ?? undefined,
    mustAnswer: true,
    stop: [],
    ignoreEos: false,
    minTokens: 0,
    raw: request.rawPrompt !== undefined,
    maxTextTokens: model.synthetic ? SYNTHETIC_TEXT_TOKENS : Infinity,
    greedy: request.temperature === 0,
  };
}

/**
 * Rejects if the answer might need a schema that cannot be enforced. Only a grammar that is sure to be needed is
 * compiled now. Any other tool's waits until the model calls it, so that it does not delay the first token.
 */
export async function checkSchemas(options: DecodingOptions, pool: GrammarPool, caller: GrammarCaller): Promise<void> {
  const { tools, mustCall, format } = options;
  const certain = mustCall ? tools.length === 1 && tools[0].parameters : format;
  if (certain) await pool.check(caller, certain, "compile");
  for (const { parameters } of tools) if (parameters.strict) await pool.check(caller, parameters, "check");
}

function parametersOf(tool: FunctionTool, request: ResolvedRequest, model: ModelTraits): OutputSchema {
  return {
    schema: tool.parameters ?? NO_ARGUMENTS,
    strict: tool.strict === true,
    role: "arguments",
    shortest: model.synthetic,
    // Only an error needs it, and finding it for each of 2,000 tools would take a while.
    get param() {
      const index = request.tools.findIndex((declared) => nameOf(declared) === nameOf(tool.declared));
      if (index === -1) return "input";
      if (tool.declared.type === "namespace") return `tools[${index}].tools`;
      return `tools[${index}].${tool.isCustom ? "format" : "parameters"}`;
    },
  };
}

function formatOf(request: ResolvedRequest, model: ModelTraits): OutputSchema | undefined {
  const { format } = activeSettings(request);
  if (format.type === "text") return undefined;
  if (request.stop.length > 0) throw invalidField(["stop"], "A stop string would cut JSON short. Leave it unset.");
  const param = format === request.text.format ? "text.format.schema" : "input";
  const schema = format.type === "json_schema" ? format.schema : ANY_OBJECT;
  return {
    schema,
    strict: true,
    role: "text",
    afterSpace: model.chatFormat?.leadingSpace === "expected",
    shortest: model.synthetic,
    param,
  };
}
