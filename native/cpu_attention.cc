// Attention on the CPU. ONNX Runtime's reads and repacks a head's keys once for each query head that shares them,
// which is most of the cost of a hit or a decoded token on a long prefix. This reads them once for the whole group.
#include "cpu_attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <numbers>
#include <vector>

namespace {
[[maybe_unused]] constexpr size_t MAX_HEAD_DIM = 256, KEYS_AT_ONCE = 64, FEWEST_KEYS_TO_SPLIT = 256;
constexpr float NO_SCORE = -1e30;

struct Query {
  float* vector;  // turned, and scaled so that scores are powers of two
  int32_t position;
};

// Some queries of one KV head against some of its keys: one thread's task.
struct Tile {
  const Query* queries;
  size_t count;
  const float *keys, *values;
  size_t firstKey, endKey, headDim;
  float* partials;  // for each query: the weighted sum of the values, the highest score, and the sum of the weights
};

struct Kernel {
  void (*attend)(const Tile&);
  size_t queriesAtOnce;
};

// Asking never faults, even past the end of the cache.
[[maybe_unused]] inline __attribute__((always_inline)) void prefetch(const float* from, size_t floats) {
  for (size_t at = 0; at < floats; at += 16) __builtin_prefetch(from + at, 0, 2);
}

#ifdef HAS_CPU_KERNELS
#pragma GCC push_options
#pragma GCC target("avx2,fma")
namespace avx2 {
constexpr size_t LANES = 8, BLOCK = 4;
#include "cpu_attention_tile.h"
}  // namespace avx2
#pragma GCC target("avx512f,avx512dq")
namespace avx512 {
constexpr size_t LANES = 16, BLOCK = 8;
#include "cpu_attention_tile.h"
}  // namespace avx512
#pragma GCC pop_options

const Kernel* bestKernel() { return widestVectors() == Vectors::avx512 ? &avx512::KERNEL : &avx2::KERNEL; }
#else
const Kernel* bestKernel() { return nullptr; }
#endif

// Norms a query or key if the model does, scales it, and turns each pair of its values by the position's angle.
void turn(const Attention& a, float* to, const float* from, const float* norm, size_t position, float scale) {
  const size_t half = a.headDim / 2;
  if (a.epsilonBits) {
    float squares = 0;
    for (size_t d = 0; d < a.headDim; d++) squares += from[d] * from[d];
    scale /= std::sqrt(squares / a.headDim + std::bit_cast<float>(uint32_t(a.epsilonBits)));
  }
  for (size_t d = 0; d < half; d++) {
    const float x = from[d] * scale * (a.epsilonBits ? norm[d] : 1), y = from[half + d] * scale * (a.epsilonBits ? norm[half + d] : 1);
    const float cos = a.cos[position * half + d], sin = a.sin[position * half + d];
    to[d] = x * cos - y * sin;
    to[half + d] = y * cos + x * sin;
  }
}

// Joins the results of a query's runs of keys, which lie `step` apart.
void join(float* out, const float* partials, size_t runs, size_t step, size_t dim) {
  float highest = NO_SCORE, total = 0;
  for (size_t run = 0; run < runs; run++) highest = std::max(highest, partials[run * step + dim]);
  for (size_t run = 0; run < runs; run++) total += partials[run * step + dim + 1] * std::exp2(partials[run * step + dim] - highest);
  std::fill_n(out, dim, 0.f);
  for (size_t run = 0; run < runs; run++, partials += step) {
    const float weight = std::exp2(partials[dim] - highest) / total;
    for (size_t d = 0; d < dim; d++) out[d] += partials[d] * weight;
  }
}
}  // namespace

void attendOnCpu(const Attention& a, size_t rows, unsigned threads, const ParallelFor& parallelFor) {
  const Kernel& kernel = *bestKernel();
  const size_t dim = a.headDim, width = rows / a.batch, group = a.heads / a.kvHeads;
  const size_t strips = a.batch * a.kvHeads, perStrip = width * group, tiles = divideUp(perStrip, kernel.queriesAtOnce);
  const auto outOf = [&](size_t row, size_t head) { return a.out + (row * a.heads + head) * dim; };

  // Listed by KV head. The turned queries wait in `out` until their results replace them.
  std::vector<Query> queries(strips * perStrip);
  parallelFor(a.batch * width, [&](size_t row) {
    const size_t slot = row / width, position = a.seqlens[slot] + 1 - width + row % width;
    const float* in = a.qkv + row * (a.heads + 2 * a.kvHeads) * dim;
    for (size_t head = 0; head < a.heads; head++) {
      turn(a, outOf(row, head), in + head * dim, a.qNorm, position, std::numbers::log2e / std::sqrt(dim));
      queries[(slot * a.kvHeads + head / group) * perStrip + row % width * group + head % group] = {outOf(row, head), int32_t(position)};
    }
    for (size_t head = 0; head < a.kvHeads; head++) {
      const size_t cached = ((slot * a.kvHeads + head) * a.capacity + position) * dim;
      turn(a, a.keys + cached, in + (a.heads + head) * dim, a.kNorm, position, 1);
      std::copy_n(in + (a.heads + a.kvHeads + head) * dim, dim, a.values + cached);
    }
  });

  // With too few tiles to keep every thread busy, the keys are shared out as well.
  const size_t longest = *std::max_element(a.seqlens, a.seqlens + a.batch) + 1;
  const size_t runs = threads == 1 ? 1 : std::min(divideUp(2 * threads, strips * tiles), divideUp(longest, FEWEST_KEYS_TO_SPLIT));
  const size_t runStep = queries.size() * (dim + 2);
  const std::unique_ptr<float[]> partials(new float[runs * runStep]);
  parallelFor(strips * tiles * runs, [&](size_t task) {
    const size_t run = task % runs, strip = task / runs / tiles, skipped = task / runs % tiles * kernel.queriesAtOnce;
    const size_t first = strip * perStrip + skipped, count = std::min(kernel.queriesAtOnce, perStrip - skipped);
    const size_t keys = queries[first + count - 1].position + 1, cached = strip * a.capacity * dim;
    kernel.attend({&queries[first], count, a.keys + cached, a.values + cached, keys * run / runs, keys * (run + 1) / runs, dim,
                   &partials[run * runStep + first * (dim + 2)]});
  });
  for (size_t i = 0; i < queries.size(); i++) join(queries[i].vector, &partials[i * (dim + 2)], runs, runStep, dim);
}
