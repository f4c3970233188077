import type { Engine } from "../engine/engine.js";
import type { Sequence } from "../engine/sequence.js";
import type { Opening } from "../prompt/opening.js";
import type { Parts } from "./parts.js";

/** How far off a guess at a prompt's length may well be. */
const DOUBT = 0.15;

/**
 * The first chunk of a long prompt, which an idle GPU computes while the rest is tokenized and the request is checked.
 * It is only a bet: if no request has taken it over by the time it is done, it is wiped. So a refusal need not know of it.
 */
export class HeadStart {
  /** Resolves once it has been taken over or wiped. */
  readonly decided: Promise<void>;
  private readonly computed: Promise<unknown>;
  private isOpen = true;

  private constructor(
    private readonly engine: Engine,
    readonly sequence: Sequence,
    private readonly tokens: Int32Array,
  ) {
    this.computed = engine.feed(sequence, tokens, { wantsLogits: false });
    this.decided = Promise.allSettled([this.computed]).then(() => this.drop());
  }

  /** Nothing, unless the bet is a safe one: a chunk that is thrown away holds up whatever comes next. */
  static begin({ engine, store }: Parts, opening: Opening): HeadStart | undefined {
    const { arena, shapes } = engine;
    if (!shapes.headStart || arena.inUse > 0 || store.storedEnd(opening.knownCuts.slice(0, 1)) > 0) return undefined;
    const guess = opening.guess(shapes.headStart);
    if (!guess) return undefined;
    const [least, most] = [guess.likelyTotal * (1 - DOUBT), guess.likelyTotal * (1 + DOUBT)];
    const capacity = arena.capacityFor(most);
    if (arena.capacityFor(least) !== capacity || least > capacity) return undefined;
    return new HeadStart(engine, engine.beginAtOnce(capacity), guess.tokens);
  }

  /** Only for a miss that would get just such a slot. The caller must then dispose of the sequence. */
  takeOver({ tokens, restorable }: { tokens: number; restorable: number }): this | undefined {
    const fits = restorable === 0 && this.engine.arena.capacityFor(tokens) === this.sequence.slot.capacity;
    if (!this.isOpen || !fits) return void this.drop();
    this.isOpen = false;
    return this;
  }

  /** Waits for the chunk, and says how many of the prompt's `tokens` it has done. The last one is always left. */
  async agreesWith(tokens: Int32Array): Promise<number> {
    await this.computed;
    let same = 0;
    while (same < tokens.length - 1 && tokens[same] === this.tokens[same]) same++;
    return same;
  }

  /** Wipes and frees the slot, unless a request has it. A failing device is left for the next request to report. */
  private async drop(): Promise<void> {
    if (!this.isOpen) return;
    this.isOpen = false;
    await Promise.allSettled([this.sequence[Symbol.asyncDispose]()]);
  }
}
