// Reads a `tokenizer.json`, byte-level or SentencePiece-style, and tells its control tokens from its text.
import { z } from "zod";
import { runAtOnce, type Steps } from "../clock.js";
import { messageOf, WarmkvError } from "../errors.js";
import { byteLevel, METASPACE, sentencePiece, Vocabulary, type AlphabetOf, type BpeModel } from "./bpe.js";
import { TAGS } from "./chat-format.js";
import { readJson } from "./files.js";
import { addedTokenSplitter, byteLevelPipeline, flatten, prefixSpace } from "./pre-tokenizer.js";
import { sentencePiecePipeline, wordSplitter, type Pipeline } from "./pre-tokenizer.js";
import { addedTokenSchema, NO_SETTINGS, type AddedToken, type TokenizerSettings } from "./tokenizer-config.js";

/** What rendering and decoding need from a model's tokenizer. It keeps no text between calls. */
export interface Tokenizer {
  /** Users' text, as it continues other text. It never yields a control token, whatever the text spells. */
  encode(text: string): number[];
  /** The same tokens. A long prompt takes up to seconds, which would block a server. */
  encodeInSteps?(text: string): Steps<ArrayLike<number>>;
  /** Builds now the tables that the first text would have to wait for. */
  prepare?(): void;
  /** The id of a control token such as `<|im_start|>`, if the vocabulary has it. */
  control(name: string): number | undefined;
  /** What a token spells, which may be part of a UTF-8 character. A control token spells its name. */
  bytesOf(token: number): Uint8Array;
  isControl(token: number): boolean;
  /** See `LoadedTokenizer`. One that adds and strips no spaces needs none. */
  respace?(prompt: string): string;
}

/** A checkpoint's own tokenizer. */
export interface LoadedTokenizer extends Tokenizer {
  /** One more than its highest id. */
  size: number;
  controls: string[];
  /** A control token or an added word. */
  isAdded(token: number): boolean;
  /** The control tokens that it puts before a plain text, such as `<s>`. */
  bos: string[];
  /** The space that SentencePiece puts before a whole text, and takes off again in decoding. */
  spaceBefore(text: string): string;
  /** A whole prompt as transformers reads it: with the spaces that are added and stripped beside control tokens. */
  respace(prompt: string): string;
}

const UNSUPPORTED = "only BPE tokenizers are supported, byte-level as in Llama 3 or SentencePiece-style as in Llama 2";

/** Tables are indexed by id. The largest vocabularies have about 260,000. */
const MAX_ID = 4_000_000;

const NOT_AN_ID = `expected an id from 0 to ${MAX_ID}`;
const isId = (id: unknown): boolean => Number.isInteger(id) && Number(id) >= 0 && Number(id) <= MAX_ID;
const isText = (value: unknown): boolean => typeof value === "string";
const stepSchema = z.looseObject({ type: z.string() });
const noAffix = z.literal("", UNSUPPORTED).nullish();

const fileSchema = z.object({
  added_tokens: z.array(addedTokenSchema.extend({ id: z.number().refine(isId, NOT_AN_ID) })),
  normalizer: stepSchema.nullish(),
  pre_tokenizer: stepSchema.nullish(),
  post_processor: stepSchema.nullish(),
  decoder: stepSchema.nullish(),
  model: z.object({
    type: z.literal("BPE", UNSUPPORTED),
    // A schema for each entry would add a tenth of a second to every start.
    vocab: z
      .custom<Record<string, number>>((vocab) => vocab instanceof Object)
      .transform((vocab, context) => {
        const ids = new Map<string, number>();
        for (const spelling of Object.keys(vocab)) {
          const id = vocab[spelling];
          if (!isId(id)) {
            context.addIssue({ code: "custom", path: [spelling], message: NOT_AN_ID });
            break;
          }
          ids.set(spelling, id);
        }
        return ids;
      }),
    merges: z.custom<BpeModel["merges"]>(
      (merges) =>
        Array.isArray(merges) && merges.every((each) => isText(each) || (Array.isArray(each) && each.every(isText))),
      "expected pairs of strings",
    ),
    ignore_merges: z.boolean().optional(),
    unk_token: z.string().nullish(),
    fuse_unk: z.boolean().optional(),
    byte_fallback: z.boolean().optional(),
    dropout: z.literal(0, "dropout would give one text different tokens each time").nullish(),
    continuing_subword_prefix: noAffix,
    end_of_word_suffix: noAffix,
  }),
});

type TokenizerFile = z.infer<typeof fileSchema>;

/** What the model's own files say of its tokens. */
export interface ModelTokens {
  /** They count as control tokens if they are added tokens. */
  stopTokens: number[];
  vocab: number;
}

export async function readTokenizer(
  path: string,
  settings = NO_SETTINGS,
  model: ModelTokens = { stopTokens: [], vocab: Infinity },
): Promise<LoadedTokenizer> {
  const file = await readJson(path, fileSchema);
  try {
    return tokenizerOf(file, settings, model);
  } catch (error) {
    throw new WarmkvError(`Cannot use ${path}: ${messageOf(error)}.`, { cause: error });
  }
}

/** Spelled like `<|User|>` or `[INST]`, as no word or white space is. */
const MARKER = /^(<.+>|\[.+\])$/;

function tokenizerOf(
  file: TokenizerFile,
  settings: TokenizerSettings,
  { stopTokens, vocab }: ModelTokens,
): LoadedTokenizer {
  const isByteLevel = flatten(file.decoder).some(({ type }) => type === "ByteLevel");
  const pipeline = pipelineOf(file, isByteLevel, settings);
  // Fine-tunes often add a padding token without an embedding for it. Nothing is padded here.
  const { pad_token, eos_token } = settings.namedTokens;
  const added = addedTokensOf(file, settings).filter(
    ({ id, content }) => id < vocab || content !== pad_token || content === eos_token,
  );
  // Checkpoints often leave their markers unmarked, so that decoding keeps them. A caller must not forge those either.
  const isControl = ({ id, content, special }: AddedToken): boolean =>
    special ||
    TAGS.includes(content) ||
    stopTokens.includes(id) ||
    (MARKER.test(content) && settings.template?.text.includes(content) === true);
  const controls = added.filter(isControl);
  const words = added.filter((token) => !isControl(token));

  const controlIds = new Map(controls.map(({ content, id }) => [content, id]));
  const controlTokens = new Set(controlIds.values());
  const addedTexts = new Map(added.map((token) => [token.id, isControl(token) ? token.content : textOf(token)]));
  const vocabulary = onFirstUse(file.model, [...controlIds.keys()], isByteLevel ? byteLevel : sentencePiece);
  let highestId = -1;
  for (const id of file.model.vocab.values()) highestId = Math.max(highestId, id);
  for (const { id } of added) highestId = Math.max(highestId, id);
  const splitWords = wordSplitter(pipeline, words);

  function textOf({ content, normalized }: AddedToken): string {
    if (isByteLevel) return content;
    return (normalized && pipeline.prepend === "normalizer" ? " " : "") + content.replaceAll(METASPACE, " ");
  }

  return {
    size: 1 + highestId,
    controls: [...controlIds.keys()],
    bos: startTokensOf(file).filter((name) => controlIds.has(name)),
    spaceBefore(text) {
      const startsWithWord = words.some((word) => text.startsWith(addedTexts.get(word.id)!));
      return startsWithWord ? "" : prefixSpace(pipeline.prepend, text, true);
    },
    encode: (text) => runAtOnce(vocabulary().encode(splitWords(text))),
    encodeInSteps: (text) => vocabulary().encode(splitWords(text)),
    prepare: () => void vocabulary(),
    control: (name) => controlIds.get(name),
    isControl: (token) => controlTokens.has(token),
    isAdded: (token) => addedTexts.has(token),
    bytesOf: (token) => (addedTexts.has(token) ? Buffer.from(addedTexts.get(token)!) : vocabulary().bytesOf(token)),
    respace(prompt) {
      const pieces = addedTokenSplitter(controls.filter(({ content }) => prompt.includes(content)))(prompt);
      return Array.from(pieces, (piece, at) =>
        typeof piece === "string" ? prefixSpace(pipeline.prepend, piece, at === 0) + piece : piece.content,
      ).join("");
    },
  };
}

/** The file's own vocabulary and merges, tens of megabytes, are let go once the tables are built. */
function onFirstUse(model: BpeModel | undefined, controls: string[], alphabet: AlphabetOf): () => Vocabulary {
  let vocabulary: Vocabulary;
  return () => {
    if (model) [vocabulary, model] = [new Vocabulary(model, controls, alphabet), undefined];
    return vocabulary;
  };
}

function pipelineOf(file: TokenizerFile, isByteLevel: boolean, { llamaPrepend }: TokenizerSettings): Pipeline {
  const [normalizers, preTokenizers] = [file.normalizer, file.pre_tokenizer].map(flatten);
  if (isByteLevel) return byteLevelPipeline(normalizers, preTokenizers);
  const spellings = [...file.model.vocab.keys()];
  if (!llamaPrepend) return sentencePiecePipeline(normalizers, preTokenizers, spellings);
  const metaspace = { type: "Metaspace", replacement: METASPACE, prepend_scheme: llamaPrepend, split: false };
  return sentencePiecePipeline([], [metaspace], spellings);
}

/** Those of `tokenizer.json`, with what `tokenizer_config.json` says of them and adds to them. */
function addedTokensOf({ added_tokens, model }: TokenizerFile, settings: TokenizerSettings): AddedToken[] {
  const added = new Map(added_tokens.map((token) => [token.content, token]));
  const idOf = (content: string): number | undefined => added.get(content)?.id ?? model.vocab.get(content);
  let taken: Set<number> | undefined;
  for (const token of settings.addedTokens) {
    const { id, content } = token;
    const inFile = idOf(content);
    const isTaken =
      inFile === undefined &&
      (taken ??= new Set([...added_tokens.map((each) => each.id), ...model.vocab.values()])).has(id);
    if (isTaken || (inFile ?? id) !== id || !isId(id))
      throw new Error(`tokenizer_config.json gives ${content} the id ${id}, and this file does not`);
    added.set(content, { ...token, special: token.special || added.get(content)?.special === true });
  }
  for (const content of settings.specialTokens) {
    const id = idOf(content);
    if (id !== undefined)
      added.set(content, { ...addedTokenSchema.parse({ content }), ...added.get(content), id, special: true });
  }
  return [...added.values()].filter(({ content }) => content !== "");
}

/** What the post-processor's template for one text puts before that text. */
function startTokensOf({ post_processor }: TokenizerFile): string[] {
  const template = flatten(post_processor).find(({ type }) => type === "TemplateProcessing");
  const pieces = (template?.single ?? []) as { SpecialToken?: { id: string } }[];
  const text = pieces.findIndex(({ SpecialToken }) => !SpecialToken);
  return pieces.slice(0, text).map(({ SpecialToken }) => SpecialToken!.id);
}

const CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
const FIRST_CONTROL = 256;
const FIRST_SPARE = FIRST_CONTROL + CONTROLS.length;
const PRINTABLE = { first: 0x20, count: 95 };

/**
 * The synthetic models' tokenizer: ids 0 to 255 are bytes, and ChatML's control tokens follow. The rest of a
 * vocabulary spells the printable ASCII characters over and over, so that a random answer can be read.
 */
export const byteTokenizer: Tokenizer = {
  encode: (text) => Array.from(Buffer.from(text)),
  *encodeInSteps(text) {
    yield;
    return Buffer.from(text);
  },
  control: (name) => (CONTROLS.includes(name) ? FIRST_CONTROL + CONTROLS.indexOf(name) : undefined),
  isControl: (token) => token >= FIRST_CONTROL && token < FIRST_SPARE,
  bytesOf(token) {
    if (token < FIRST_CONTROL) return Uint8Array.of(token);
    if (token < FIRST_SPARE) return new TextEncoder().encode(CONTROLS[token - FIRST_CONTROL]);
    return Uint8Array.of(PRINTABLE.first + ((token - FIRST_SPARE) % PRINTABLE.count));
  },
};
