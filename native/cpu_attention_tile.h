// The inner loops of cpu_attention.cc, a part of cpu_loops.h. As in FlashAttention, keys come a block at a time, and the
// sums so far are rescaled whenever a higher score turns up. Two classes lay the same arithmetic across the lanes
// in different ways, and give the same bits.

constexpr size_t BLOCK_KEYS = 64;
constexpr float NO_SCORE = -1e30;

// A partial result has headDim + 2 rows of V vectors: the weighted sum of the values, then these two.
enum { HIGHEST_SCORE, TOTAL_WEIGHT };

template <size_t V>
INLINE void clear(Floats (*partial)[V], size_t dim) {
  memset(partial, 0, (dim + 2) * sizeof partial[0]);
  for (size_t v = 0; v < V; v++) partial[dim + HIGHEST_SCORE][v] = splat(NO_SCORE);
}

INLINE void transpose(Words (&square)[LANES]) {
  UNROLLED for (size_t times = 1; times < LANES; times *= 2) {
    Words next[LANES];
    UNROLLED for (size_t i = 0; i < LANES / 2; i++) interleave(square[i], square[LANES / 2 + i], next + 2 * i);
    UNROLLED for (size_t i = 0; i < LANES; i++) square[i] = next[i];
  }
}

// Fetches the next block's keys and values side by side, since memory serves two streams faster than one.
struct NextBlock {
  Prefetcher keys, values;

  // After a tile's last block comes the first of the next KV head.
  template <class Kv>
  static INLINE NextBlock after(const Tile& tile, size_t first) {
    const size_t next = first + BLOCK_KEYS < tile.length() ? first + BLOCK_KEYS : tile.capacity, at = next * tile.headDim * sizeof(Kv);
    return {{static_cast<const char*>(tile.keys) + at}, {static_cast<const char*>(tile.values) + at}};
  }

  template <size_t BYTES>
  INLINE void advance() { keys.advance<BYTES / 2>(), values.advance<BYTES / 2>(); }
};

// out[i][v] = out[i][v] × keep[v] + the sum over j of a[i × rowStep + j × step] × b(j, v), for ROWS values of i.
// With no `keep`, what was in `out` is ignored. It fetches PACE bytes ahead for each j.
template <class Math, size_t ROWS, size_t PACE, size_t V, class Columns>
INLINE void multiplyRows(Floats (*out)[V], const Floats* keep, const Word* a, size_t rowStep, size_t step, Columns b, size_t length, NextBlock& ahead) {
  Floats sums[ROWS * V];
  UNROLLED for (size_t i = 0; i < ROWS * V; i++) sums[i] = keep ? out[i / V][i % V] * keep[i % V] : Floats{};
  for (size_t j = 0; j < length; j++, a += step) {
    ahead.advance<PACE>();
    Words column[V];
    UNROLLED for (size_t v = 0; v < V; v++) column[v] = b(j, v);
    UNROLLED for (size_t i = 0; i < ROWS * V; i++) sums[i] = Math::dot(column[i % V], a[i / V * rowStep] - Words{}, sums[i]);
  }
  UNROLLED for (size_t i = 0; i < ROWS * V; i++) out[i / V][i % V] = sums[i];
}

// Columns that are factors already.
template <size_t V>
struct Stored {
  const Words (*columns)[V];
  INLINE Words operator()(size_t j, size_t v) const { return columns[j][v]; }
};

// Values as columns. They are summed over keys, so a word of two holds the same value of two keys.
template <class Math, class Kv>
struct ValueRows {
  const Kv* rows;
  size_t count, dim;

  INLINE Words operator()(size_t j, size_t v) const {
    const Kv* first = rows + j * Math::PER_WORD * dim + v * LANES;
    if constexpr (sizeof(Kv) == sizeof(Word)) return (Words)load(first);
    else if constexpr (Math::PER_WORD == 1) return loadHalves(first) << 16;
    // A last key with no partner is paired with itself, and then has a weight of 0.
    else return loadHalves(first) | loadHalves(2 * j + 1 < count ? first + dim : first) << 16;
  }

  // [words][dim]: where they lie if they are factors already, and else in `spare`.
  INLINE const Word* asFactors(Words* spare) const {
    if constexpr (sizeof(Kv) == sizeof(Word)) return reinterpret_cast<const Word*>(rows);
    Words* next = spare;
    for (size_t j = 0; j < divideUp(count, Math::PER_WORD); j++) {
      for (size_t v = 0; v < dim / LANES; v++) *next++ = (*this)(j, v);
    }
    return reinterpret_cast<const Word*>(spare);
  }
};

// Keys as factors: where they lie if the arithmetic takes their type, and else widened into `spare`.
template <class Math, class Kv>
INLINE const Word* keysAsFactors(const Kv* rows, size_t count, size_t dim, Words* spare) {
  if constexpr (sizeof(Kv) == sizeof(typename Math::Value)) return reinterpret_cast<const Word*>(rows);
  else for (size_t i = 0; i < count * dim / LANES; i++) spare[i] = loadHalves(rows + i * LANES) << 16;
  return reinterpret_cast<const Word*>(spare);
}

template <class Math>
INLINE void queryAsFactors(const Query& query, size_t dim, Word* to) {
  for (size_t d = 0; d < dim; d += LANES) Math::store(reinterpret_cast<typename Math::Value*>(to) + d, load(query.vector + d));
}

// So that no copy of cached KV outlives its request on a thread's stack.
INLINE void erase(void* copy, size_t bytes) {
  memset(copy, 0, bytes);
  asm volatile("" : : "r"(copy) : "memory");  // or the compiler would drop the stores
}

// For prefill, each lane is one query. So keys are read as they lie in the cache, and nothing is summed across a vector.
template <class Math, class Kv, size_t V>
class ManyQueries {
 public:
  explicit ManyQueries(const Tile& tile) : tile(tile), dim(tile.headDim) {
    for (size_t v = 0; v < V; v++) {
      Word factors[LANES][MAX_HEAD_DIM];
      for (size_t i = 0; i < LANES; i++) {
        const Query& query = tile.queries[std::min(v * LANES + i, tile.count - 1)];
        queryAsFactors<Math>(query, dim, factors[i]);
        positions[v][i] = query.position;
      }
      for (size_t j = 0, words = dim / Math::PER_WORD; j < words; j += LANES) {
        Words square[LANES];
        UNROLLED for (size_t i = 0; i < LANES; i++) square[i] = (Words)load(factors[i] + j);
        transpose(square);
        UNROLLED for (size_t i = 0; i < LANES; i++) queries[j + i][v] = square[i];
      }
    }
  }

  ~ManyQueries() { erase(spare, BLOCK_KEYS * dim * sizeof(typename Math::Value)); }

  void attend(size_t segment, Floats (*partial)[V]) {
    const size_t end = tile.endOf(segment);
    clear(partial, dim);
    for (size_t first = segment * SEGMENT_KEYS; first < end; first += BLOCK_KEYS) {
      const size_t count = std::min(BLOCK_KEYS, end - first);
      NextBlock ahead = NextBlock::after<Kv>(tile, first);
      score(static_cast<const Kv*>(tile.keys) + first * dim, count, ahead);
      if (first + count > size_t(tile.queries[0].position) + 1 || count % Math::PER_WORD) maskLaterKeys(first, count);
      weigh(count, partial[dim + HIGHEST_SCORE], partial[dim + TOTAL_WEIGHT]);
      addValues(static_cast<const Kv*>(tile.values) + first * dim, count, partial, ahead);
    }
  }

 private:
  static constexpr size_t ROWS = ATTENTION_ROWS[V - 1], WORD_BYTES = Math::PER_WORD * sizeof(Kv);

  INLINE void score(const Kv* rows, size_t count, NextBlock& ahead) {
    const Word* keys = keysAsFactors<Math>(rows, count, dim, spare);
    const size_t words = dim / Math::PER_WORD;
    size_t key = 0;
    for (; key + ROWS <= count; key += ROWS)
      multiplyRows<Math, ROWS, ROWS * WORD_BYTES>(scores + key, nullptr, keys + key * words, words, 1, Stored<V>{queries}, words, ahead);
    for (; key < count; key++) multiplyRows<Math, 1, 0>(scores + key, nullptr, keys + key * words, words, 1, Stored<V>{queries}, words, ahead);
  }

  // A key that comes after a query gets a weight of exactly 0, and so changes no bit of its result.
  void maskLaterKeys(size_t first, size_t count) {
    for (size_t key = 0; key < divideUp(count, Math::PER_WORD) * Math::PER_WORD; key++) {
      for (size_t v = 0; v < V; v++) scores[key][v] = positions[v] < int32_t(first + key) - Ints{} ? splat(2 * NO_SCORE) : scores[key][v];
    }
  }

  void weigh(size_t count, Floats* highest, Floats* total) {
    Floats top[V], added[V] = {};
    UNROLLED for (size_t v = 0; v < V; v++) top[v] = highest[v];
    for (size_t key = 0; key < count; key++) {
      UNROLLED for (size_t v = 0; v < V; v++) top[v] = higherOf(scores[key][v], top[v]);
    }
    for (size_t key = 0; key < count; key += Math::PER_WORD) {
      UNROLLED for (size_t v = 0; v < V; v++) {
        const Floats ofWord[] = {scores[key][v], scores[key + Math::PER_WORD - 1][v]};
        const Words weight = weights[key / Math::PER_WORD][v] = Math::softmaxWeights(ofWord, top[v]);
        added[v] = Math::dot(weight, Math::ONES - Words{}, added[v]);
      }
    }
    UNROLLED for (size_t v = 0; v < V; v++) {
      keep[v] = powerOfTwo(highest[v] - top[v]);
      total[v] = multiplyAdd(total[v], keep[v], added[v]);
      highest[v] = top[v];
    }
  }

  INLINE void addValues(const Kv* rows, size_t count, Floats (*sums)[V], NextBlock& ahead) {
    const Word* values = ValueRows<Math, Kv>{rows, count, dim}.asFactors(spare);
    for (size_t d = 0; d < dim; d += ROWS)
      multiplyRows<Math, ROWS, ROWS * WORD_BYTES>(sums + d, keep, values + d, 1, dim, Stored<V>{weights}, divideUp(count, Math::PER_WORD), ahead);
  }

  const Tile& tile;
  const size_t dim;
  Words queries[MAX_HEAD_DIM][V], weights[BLOCK_KEYS][V], spare[BLOCK_KEYS * MAX_HEAD_DIM / LANES];
  Floats scores[BLOCK_KEYS][V], keep[V];
  Ints positions[V];
};

// Decoding has too few queries to fill the lanes, so these run along the keys, and then along a head's values.
template <class Math, class Kv, size_t QUERIES>
class FewQueries {
 public:
  static constexpr size_t V = LANES / 4, SPAN = V * LANES;

  static bool fits(const Tile& tile) { return LANES > 4 && tile.count <= QUERIES && tile.headDim % SPAN == 0; }

  explicit FewQueries(const Tile& tile) : tile(tile), dim(tile.headDim), words(dim / Math::PER_WORD) {
    for (size_t q = 0; q < QUERIES; q++) queryAsFactors<Math>(tile.queries[std::min(q, tile.count - 1)], dim, queries[q]);
  }

  ~FewQueries() { erase(columns, words * sizeof columns[0]); }

  void attend(size_t segment, Floats (*partial)[1]) {
    const size_t end = tile.endOf(segment);
    memset(sums, 0, dim / SPAN * sizeof sums[0]);
    for (size_t q = 0; q < QUERIES; q++) highest[q] = splat(NO_SCORE), total[q] = Floats{};
    for (size_t first = segment * SEGMENT_KEYS; first < end; first += BLOCK_KEYS) {
      const size_t count = std::min(BLOCK_KEYS, end - first);
      NextBlock ahead = NextBlock::after<Kv>(tile, first);
      score(static_cast<const Kv*>(tile.keys) + first * dim, count, ahead);
      for (size_t q = 0; q < QUERIES; q++) {
        for (size_t d = 0; d < dim; d += SPAN) ahead.advance<SPAN * sizeof(Kv) * BLOCK_KEYS / 4 / QUERIES>();
        weigh(q, first, count);
      }
      addValues(static_cast<const Kv*>(tile.values) + first * dim, count, ahead);
    }

    clear(partial, dim);
    for (size_t q = 0; q < QUERIES; q++) {
      for (size_t d = 0; d < dim; d++) partial[d][0][q] = sums[d / SPAN][q][d % SPAN / LANES][d % LANES];
      partial[dim + HIGHEST_SCORE][0][q] = highest[q][0], partial[dim + TOTAL_WEIGHT][0][q] = total[q][0];
    }
  }

 private:
  // This waits for memory, and prefetches do less good in bursts. So each stage fetches a part of the next block:
  // a quarter each for transposing, scoring and adding the values, and an eighth each for weighing and adding the weights.
  static constexpr size_t PACE = SPAN * Math::PER_WORD * sizeof(Kv) / 2;

  struct Ones {
    INLINE Words operator()(size_t, size_t) const { return Math::ONES - Words{}; }
  };

  // Which key of a span is in a lane of vector `v`. Two keys that will share a word are in the same lane.
  template <class Lane>
  static INLINE Lane keyIn(int v, Lane lane) {
    constexpr int PER_WORD = Math::PER_WORD;
    return PER_WORD * (v / PER_WORD * int(LANES) + lane) + v % PER_WORD;
  }

  // Keys are transposed as they lie, and widened only then.
  INLINE void score(const Kv* rows, size_t count, NextBlock& ahead) {
    constexpr size_t PARTS = sizeof(typename Math::Value) / sizeof(Kv);
    const Word* keys = reinterpret_cast<const Word*>(rows);
    const size_t step = words / PARTS;
    for (size_t span = 0; span * SPAN < count; span++) {
      for (int v = 0; v < int(V); v++) {
        for (size_t j = 0; j < step; j += LANES) {
          Words square[LANES];
          UNROLLED for (size_t i = 0; i < LANES; i++) square[i] = (Words)load(keys + std::min(span * SPAN + keyIn(v, i), count - 1) * step + j);
          ahead.advance<sizeof square / 2>();
          transpose(square);
          UNROLLED for (size_t i = 0; i < LANES * PARTS; i++) columns[j * PARTS + i][v] = PARTS == 1 ? square[i] : Math::operand(square[i / PARTS], i % PARTS);
        }
      }
      multiplyRows<Math, QUERIES, PACE>(scores[span], nullptr, queries[0], MAX_HEAD_DIM, 1, Stored<V>{columns}, words, ahead);
    }
  }

  void weigh(size_t q, size_t first, size_t count) {
    const int32_t lastKey = tile.queries[std::min(q, tile.count - 1)].position - int32_t(first);
    Ints lanes;
    UNROLLED for (size_t i = 0; i < LANES; i++) lanes[i] = i;
    Floats top = highest[q];
    for (size_t span = 0; span * SPAN < count; span++) {
      UNROLLED for (int v = 0; v < int(V); v++) {
        Floats& score = scores[span][q][v];
        score = keyIn(v, lanes) > lastKey - int32_t(span * SPAN) - Ints{} ? splat(2 * NO_SCORE) : score;
        top = higherOf(score, top);
      }
    }
    top = highestLane(top);
    Words* next = weights[q];
    for (size_t span = 0; span * SPAN < count; span++) {
      UNROLLED for (size_t v = 0; v < V; v += Math::PER_WORD) *next++ = Math::softmaxWeights(&scores[span][q][v], top);
    }
    keep[q] = powerOfTwo(highest[q] - top), highest[q] = top;
  }

  // In every lane.
  static INLINE Floats highestLane(Floats values) {
    UNROLLED for (size_t left = LANES; left > 1; left /= 2) {
      Words halves[2];
      interleave((Words)values, (Words)values, halves);
      values = higherOf((Floats)halves[0], (Floats)halves[1]);
    }
    return values;
  }

  INLINE void addValues(const Kv* rows, size_t count, NextBlock& ahead) {
    const Word* factors = reinterpret_cast<const Word*>(weights);
    const size_t length = divideUp(count, Math::PER_WORD);
    Floats unscaled[V];
    UNROLLED for (size_t v = 0; v < V; v++) unscaled[v] = splat(1);
    for (size_t span = 0; span < dim / SPAN; span++) {
      UNROLLED for (size_t i = 0; i < QUERIES * V; i++) sums[span][i / V][i % V] *= keep[i / V];
      multiplyRows<Math, QUERIES, PACE>(sums[span], unscaled, factors, BLOCK_KEYS, 1, ValueRows<Math, Kv>{rows + span * SPAN, count, dim}, length, ahead);
    }
    Floats added[QUERIES][1];
    multiplyRows<Math, QUERIES, PACE / 2>(added, nullptr, factors, BLOCK_KEYS, 1, Ones{}, length, ahead);
    for (size_t q = 0; q < QUERIES; q++) total[q] = multiplyAdd(total[q], keep[q], added[q][0]);
  }

  const Tile& tile;
  const size_t dim, words;
  Word queries[QUERIES][MAX_HEAD_DIM];
  Words columns[MAX_HEAD_DIM][V], weights[QUERIES][BLOCK_KEYS / LANES];
  Floats scores[BLOCK_KEYS / SPAN][QUERIES][V], sums[MAX_HEAD_DIM / SPAN][QUERIES][V];
  Floats highest[QUERIES], total[QUERIES], keep[QUERIES];  // the same in every lane
};

// Adds a segment's result to that of the segments before it.
template <size_t V>
INLINE void merge(Floats (*whole)[V], const Floats (*segment)[V], size_t dim) {
  for (size_t v = 0; v < V; v++) {
    Floats& highest = whole[dim + HIGHEST_SCORE][v];
    const Floats top = higherOf(segment[dim + HIGHEST_SCORE][v], highest);
    const Floats keep = powerOfTwo(highest - top), take = powerOfTwo(segment[dim + HIGHEST_SCORE][v] - top);
    for (size_t d = 0; d < dim + 2; d++) whole[d][v] = multiplyAdd(whole[d][v], keep, segment[d][v] * take);
    highest = top;
  }
}

template <size_t V>
INLINE auto partialOf(const Tile& tile, size_t segment) {
  return reinterpret_cast<Floats(*)[V]>(tile.partials) + segment * (tile.headDim + 2);
}

template <class Queries, size_t V>
void attendWith(const Tile& tile, size_t onlySegment) {
  if (onlySegment != ALL_SEGMENTS) return Queries(tile).attend(onlySegment, partialOf<V>(tile, onlySegment));

  const size_t dim = tile.headDim;
  Floats whole[MAX_HEAD_DIM + 2][V], partial[MAX_HEAD_DIM + 2][V];
  clear(whole, dim);
  if (tile.partials) {
    for (size_t segment = 0; segment < tile.segments(); segment++) merge(whole, partialOf<V>(tile, segment), dim);
  } else {
    Queries queries(tile);
    for (size_t segment = 0; segment < tile.segments(); segment++) queries.attend(segment, partial), merge(whole, partial, dim);
  }

  for (size_t v = 0; v < V; v++) {
    const Floats scale = 1 / whole[dim + TOTAL_WEIGHT][v];
    for (size_t d = 0; d < dim; d += LANES) {
      Words square[LANES];
      UNROLLED for (size_t i = 0; i < LANES; i++) square[i] = (Words)(whole[d + i][v] * scale);
      transpose(square);
      for (size_t i = 0; i < LANES && v * LANES + i < tile.count; i++) put(tile.queries[v * LANES + i].vector + d, (Floats)square[i]);
    }
  }
}

template <class Math, class Kv>
void attend(const Tile& tile, size_t onlySegment) {
  if (FewQueries<Math, Kv, 3>::fits(tile)) attendWith<FewQueries<Math, Kv, 3>, 1>(tile, onlySegment);
  else if (FewQueries<Math, Kv, 4>::fits(tile)) attendWith<FewQueries<Math, Kv, 4>, 1>(tile, onlySegment);
  else if (tile.count <= LANES) attendWith<ManyQueries<Math, Kv, 1>, 1>(tile, onlySegment);
  else if (tile.count <= 2 * LANES) attendWith<ManyQueries<Math, Kv, 2>, 2>(tile, onlySegment);
  else attendWith<ManyQueries<Math, Kv, 3>, 3>(tile, onlySegment);
}
