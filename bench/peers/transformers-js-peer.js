// Transformers.js with a kept cache for each prefix. in-process.ts starts it and describes its lines.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

/** The fastest of 256, 512 and all at once. */
const CHUNK = 512;

const [installed, checkpoint, exported, threads] = process.argv.slice(2);
const { AutoConfig, AutoModelForCausalLM, AutoTokenizer, DynamicCache, Tensor, env, ones } = createRequire(
  `${installed}/`,
)("@huggingface/transformers");
env.allowRemoteModels = false;
const tokenizer = await AutoTokenizer.from_pretrained(checkpoint);
const config = await AutoConfig.from_pretrained(checkpoint);
const session_options = { intraOpNumThreads: Number(threads), extra: { session: { force_spinning_stop: "1" } } };
const model = await AutoModelForCausalLM.from_pretrained(exported, {
  config,
  subfolder: "",
  dtype: "fp32",
  session_options,
});
const caches = new Map();

/** The export leaves the size of a head open, so the library cannot make this itself. */
function emptyCache() {
  const headSize = config.head_dim ?? config.hidden_size / config.num_attention_heads;
  const empty = new Tensor("float32", new Float32Array(), [1, config.num_key_value_heads, 0, headSize]);
  const names = model.sessions.model.inputNames.filter((name) => name.startsWith("past_key_values"));
  return new DynamicCache(Object.fromEntries(names.map((name) => [name, empty])));
}

/** Gives a new cache, and leaves the old one as it was. */
async function feed(tokens, cache = emptyCache()) {
  const outputs = await model.forward({
    input_ids: new Tensor("int64", BigInt64Array.from(tokens, BigInt), [1, tokens.length]),
    attention_mask: ones([1, cache.get_seq_length() + tokens.length]),
    past_key_values: cache,
  });
  const present = Object.entries(outputs).filter(([name]) => name.startsWith("present"));
  const logits = outputs.logits.data.subarray(-outputs.logits.dims.at(-1));
  return {
    cache: new DynamicCache(
      Object.fromEntries(present.map(([name, kv]) => [name.replace("present", "past_key_values"), kv])),
    ),
    token: logits.reduce((best, logit, token) => (logit > logits[best] ? token : best), 0),
  };
}

async function reply({ prefix, suffix, outputTokens }) {
  const began = performance.now();
  const encode = (text) => tokenizer.encode(text, { add_special_tokens: false });
  const reusedTokens = caches.get(prefix)?.get_seq_length() ?? 0;
  const [newPrefix, newSuffix] = [reusedTokens > 0 ? [] : encode(prefix), encode(suffix)];
  for (let at = 0; at < newPrefix.length; at += CHUNK) {
    caches.set(prefix, (await feed(newPrefix.slice(at, at + CHUNK), caches.get(prefix))).cache);
  }
  let step = await feed(newSuffix, caches.get(prefix));
  const first = performance.now();
  const answer = [step.token];
  while (answer.length < outputTokens) {
    step = await feed([step.token], step.cache);
    answer.push(step.token);
  }
  const times = { firstTokenMs: first - began, totalMs: performance.now() - began };
  const promptTokens = reusedTokens + newPrefix.length + newSuffix.length;
  return { text: tokenizer.decode(answer), promptTokens, reusedTokens, outputTokens: answer.length, ...times };
}

console.log(`@huggingface/transformers ${env.version}, an export by onnxruntime-genai, a kept cache`);
for await (const line of createInterface(process.stdin)) console.log(JSON.stringify(await reply(JSON.parse(line))));
