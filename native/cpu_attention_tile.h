// The inner loops of cpu_attention.cc, which includes this once for each instruction set, after defining LANES
// (floats in a vector) and BLOCK (rows of a product that fit in the registers).
// Both kernels go through the keys a few at a time, and rescale the sums so far whenever a higher score turns up.
#include "cpu_vectors.h"

// out[i] = out[i] * keep + the sum over j of a[i * rowStep + j * step] * b[j], for ROWS values of i.
// With no `keep`, what was in `out` is ignored. As many floats as it reads of `a` are fetched from `next` on.
template <int ROWS, int VECTORS>
inline void multiply(Floats (*out)[VECTORS], const Floats* keep, const float* a, size_t rowStep, size_t step,
                     const Floats (*b)[VECTORS], size_t length, const float* next) {
  Floats sums[ROWS * VECTORS] = {};
  for (size_t j = 0; j < length; j++, a += step) {
    prefetch(next + j * ROWS, ROWS);
    UNROLLED for (int at = 0; at < ROWS * VECTORS; at++) sums[at] += a[at / VECTORS * rowStep] * b[j][at % VECTORS];
  }
  UNROLLED for (int at = 0; at < ROWS * VECTORS; at++) {
    Floats& result = out[at / VECTORS][at % VECTORS];
    result = keep ? result * keep[at % VECTORS] + sums[at] : sums[at];
  }
}

// For a prefill, each lane is one query. So keys and values are read as they lie in the cache, one number at a time
// and with no repacking, and the softmax never has to sum across a vector.
template <int VECTORS>
void attendMany(const Tile& tile) {
  const size_t dim = tile.headDim;
  Floats queries[MAX_HEAD_DIM][VECTORS], sums[MAX_HEAD_DIM][VECTORS], scores[KEYS_AT_ONCE][VECTORS];
  Floats highest[VECTORS], total[VECTORS] = {}, keep[VECTORS];
  Ints positions[VECTORS];
  for (size_t lane = 0; lane < VECTORS * LANES; lane++) {
    const Query& query = tile.queries[std::min(lane, tile.count - 1)];
    positions[lane / LANES][lane % LANES] = query.position;
    highest[lane / LANES][lane % LANES] = NO_SCORE;
    for (size_t d = 0; d < dim; d++) queries[d][lane / LANES][lane % LANES] = query.vector[d];
  }
  memset(sums, 0, dim * sizeof sums[0]);

  for (size_t first = tile.firstKey; first < tile.endKey; first += KEYS_AT_ONCE) {
    const size_t count = std::min(KEYS_AT_ONCE, tile.endKey - first);
    const float *keys = tile.keys + first * dim, *values = tile.values + first * dim;
    size_t key = 0;
    for (; key + BLOCK <= count; key += BLOCK) multiply<BLOCK>(scores + key, nullptr, keys + key * dim, dim, 1, queries, dim, values + key * dim);
    for (; key < count; key++) multiply<1>(scores + key, nullptr, keys + key * dim, dim, 1, queries, dim, values + key * dim);

    for (int v = 0; v < VECTORS; v++) {
      Floats top = highest[v], added = {};
      for (key = 0; key < count; key++) {
        const Floats score = scores[key][v] = positions[v] < int32_t(first + key) ? Floats{} + 2 * NO_SCORE : scores[key][v];
        top = score > top ? score : top;
      }
      for (key = 0; key < count; key++) added += scores[key][v] = powerOfTwo(scores[key][v] - top);
      keep[v] = powerOfTwo(highest[v] - top);
      total[v] = total[v] * keep[v] + added;
      highest[v] = top;
    }
    for (size_t d = 0; d < dim; d += BLOCK) multiply<BLOCK>(sums + d, keep, values + d, 1, dim, scores, count, keys + KEYS_AT_ONCE * (dim + d));
  }

  for (size_t lane = 0; lane < tile.count; lane++) {
    float* partial = tile.partials + lane * (dim + 2);
    for (size_t d = 0; d < dim; d++) partial[d] = sums[d][lane / LANES][lane % LANES];
    partial[dim] = highest[lane / LANES][lane % LANES];
    partial[dim + 1] = total[lane / LANES][lane % LANES];
  }
}

inline Ints laneNumbers() {
  Ints numbers = {};
  UNROLLED for (size_t lane = 0; lane < LANES; lane++) numbers[lane] = lane;
  return numbers;
}

inline float highestOf(Floats values) {
  UNROLLED for (int32_t apart = 1; apart < int32_t(LANES); apart *= 2) {
    const Floats others = __builtin_shuffle(values, laneNumbers() ^ apart);
    values = others > values ? others : values;
  }
  return values[0];
}

// A query's scores for the LANES keys from `keys` on, of which only `count` may be read.
inline __attribute__((always_inline)) Floats scoresOf(const float* query, const float* keys, size_t count, size_t dim) {
  Floats sums[LANES] = {};
  for (size_t d = 0; d < dim; d += LANES) {
    UNROLLED for (size_t key = 0; key < LANES; key++) sums[key] += load(query + d) * load(keys + std::min(key, count - 1) * dim + d);
  }
  // Adding neighbours, again and again, leaves the total of each vector in a lane of its own.
  const Ints even = 2 * laneNumbers();
  UNROLLED for (size_t left = LANES / 2; left > 0; left /= 2) {
    UNROLLED for (size_t i = 0; i < left; i++)
      sums[i] = __builtin_shuffle(sums[2 * i], sums[2 * i + 1], even) + __builtin_shuffle(sums[2 * i], sums[2 * i + 1], even + 1);
  }
  return sums[0];
}

// Takes `count` more keys into one query's partial result. Each lane of `totals` sums the weights of its own keys.
inline __attribute__((always_inline)) void addKeys(float* sums, Floats& totals, const float* query, const float* keys,
                                                   const float* values, int32_t count, size_t dim) {
  float& highest = sums[dim];
  const Floats scores = scoresOf(query, keys, count, dim);
  const float top = std::max(highest, highestOf(scores)), keep = top == highest ? 1 : std::exp2(highest - top);
  const Floats weights = laneNumbers() < count ? powerOfTwo(scores - top) : Floats{};
  highest = top, totals = totals * keep + weights;
  for (size_t d = 0; d < dim; d += LANES) {
    Floats sum = load(sums + d) * keep;
    UNROLLED for (int32_t key = 0; key < count; key++) sum += weights[key] * load(values + key * dim + d);
    put(sums + d, sum);
  }
}

// For decoding there are too few queries to fill the lanes, so the lanes run along the keys and values instead.
void attendFew(const Tile& tile) {
  const size_t dim = tile.headDim;
  Floats totals[LANES / 2] = {};
  std::fill_n(tile.partials, tile.count * (dim + 2), 0.f);
  for (size_t q = 0; q < tile.count; q++) tile.partials[q * (dim + 2) + dim] = NO_SCORE;

  const size_t share = LANES * dim / tile.count;
  for (size_t first = tile.firstKey; first < tile.endKey; first += LANES) {
    const float *keys = tile.keys + first * dim, *values = tile.values + first * dim;
    for (size_t q = 0; q < tile.count; q++) {
      const size_t ahead = 2 * LANES * dim + q * share;
      prefetch(keys + ahead, share), prefetch(values + ahead, share);
      const auto& [query, position] = tile.queries[q];
      const int32_t count = std::min<int32_t>(tile.endKey, position + 1) - int32_t(first);
      float* sums = tile.partials + q * (dim + 2);
      if (count >= int32_t(LANES)) addKeys(sums, totals[q], query, keys, values, LANES, dim);
      else if (count > 0) addKeys(sums, totals[q], query, keys, values, count, dim);
    }
  }
  for (size_t q = 0; q < tile.count; q++) {
    for (size_t lane = 0; lane < LANES; lane++) tile.partials[q * (dim + 2) + dim + 1] += totals[q][lane];
  }
}

void attend(const Tile& tile) {
  if (tile.count <= LANES / 2 && tile.headDim % LANES == 0) attendFew(tile);
  else if (tile.count <= LANES) attendMany<1>(tile);
  else if (tile.count <= 2 * LANES) attendMany<2>(tile);
  else attendMany<3>(tile);
}

constexpr Kernel KERNEL = {attend, 3 * LANES};
