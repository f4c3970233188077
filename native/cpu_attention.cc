// Attention on the CPU. ONNX Runtime's reads and repacks a head's keys once for each query head that shares them,
// which is most of the cost of a hit or a decoded token on a long prefix. This reads them once for the whole group.
#include "cpu_attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

namespace {
// The vectors that every processor has.
typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
typedef uint32_t FourWords __attribute__((vector_size(16)));
typedef Bf16 FourHalves __attribute__((vector_size(8), aligned(2), may_alias));

const Four* fours(const float* values) { return reinterpret_cast<const Four*>(values); }

// Norms a query or key if the model does, scales it, and rotates each pair of its values by the position's angle (RoPE).
void rotate(const Attention& a, float* to, const float* from, const float* norm, size_t position, float scale) {
  const size_t half = a.headDim / 8;
  const Four *in = fours(from), *cos = fours(a.cos) + position * half, *sin = fours(a.sin) + position * half;
  if (norm) {
    Four squares = {};
    for (size_t i = 0; i < 2 * half; i++) squares += in[i] * in[i];
    scale /= std::sqrt((squares[0] + squares[1] + squares[2] + squares[3]) / a.headDim + a.epsilon);
  }
  for (size_t i = 0; i < half; i++) {
    Four x = in[i] * scale, y = in[half + i] * scale;
    if (norm) x *= fours(norm)[i], y *= fours(norm)[half + i];
    reinterpret_cast<Four*>(to)[i] = x * cos[i] - y * sin[i];
    reinterpret_cast<Four*>(to)[half + i] = y * cos[i] + x * sin[i];
  }
}

// A strip is one KV head of one sequence.
void* rowOf(const Attention& a, void* cache, size_t strip, size_t position) {
  return static_cast<char*>(cache) + (strip * a.capacity + position) * a.headDim * (a.bf16 ? sizeof(Bf16) : sizeof(float));
}

void writeRow(const Attention& a, void* to, const float* values) {
  if (!a.bf16) return void(memcpy(to, values, a.headDim * sizeof *values));
  for (size_t i = 0; i < a.headDim / 4; i++)
    static_cast<FourHalves*>(to)[i] = __builtin_convertvector(roundedToBf16((FourWords)fours(values)[i]), FourHalves);
}

int32_t positionOf(const Attention& a, size_t row) { return a.seqlens[row / a.width] + 1 - a.width + row % a.width; }

// Caches a token's keys and values. Its rotated queries wait in `out` until their results replace them.
void append(const Attention& a, size_t row) {
  const size_t dim = a.headDim, position = positionOf(a, row);
  const float *queries = a.qkv + row * (a.heads + 2 * a.kvHeads) * dim, *keys = queries + a.heads * dim, *values = keys + a.kvHeads * dim;
  for (size_t head = 0; head < a.heads; head++)
    rotate(a, a.out + (row * a.heads + head) * dim, queries + head * dim, a.qNorm, position, std::numbers::log2e / std::sqrt(dim));
  for (size_t head = 0, strip = row / a.width * a.kvHeads; head < a.kvHeads; head++, strip++) {
    float key[MAX_HEAD_DIM];
    rotate(a, key, keys + head * dim, a.kNorm, position, 1);
    writeRow(a, rowOf(a, a.keys, strip, position), key);
    writeRow(a, rowOf(a, a.values, strip, position), values + head * dim);
  }
}

// Strip by strip.
std::vector<Query> listQueries(const Attention& a) {
  const size_t group = a.heads / a.kvHeads, rows = a.wanted ? 1 : a.width;
  std::vector<Query> queries;
  queries.reserve(a.batch * rows * a.heads);
  for (size_t strip = 0; strip < a.batch * a.kvHeads; strip++) {
    const size_t sequence = strip / a.kvHeads, first = a.wanted ? a.wanted[sequence] : sequence * a.width;
    for (size_t row = first; row < first + rows; row++) {
      const int32_t position = positionOf(a, row);
      for (size_t i = 0, head = strip % a.kvHeads * group; i < group; i++) queries.push_back({a.out + (row * a.heads + head + i) * a.headDim, position});
    }
  }
  return queries;
}

// Cuts each strip's queries into as few tiles as hold them, of about equal numbers of vectors.
std::vector<Tile> listTiles(const Attention& a, const std::vector<Query>& queries, size_t lanes) {
  const size_t strips = a.batch * a.kvHeads, perStrip = queries.size() / strips;
  const size_t vectors = divideUp(perStrip, lanes), count = divideUp(vectors, MAX_TILE_VECTORS);
  std::vector<Tile> tiles;
  for (size_t strip = 0; strip < strips; strip++) {
    for (size_t i = 0; i < count; i++) {
      const size_t first = vectors * i / count * lanes, end = std::min(perStrip, vectors * (i + 1) / count * lanes);
      tiles.push_back({&queries[strip * perStrip + first], end - first, rowOf(a, a.keys, strip, 0), rowOf(a, a.values, strip, 0), a.headDim, a.capacity, nullptr});
    }
  }
  return tiles;
}

// Makes each segment of each tile a task of its own. They are added up later, in the same order as ever.
void attendBySegments(std::vector<Tile>& tiles, const Kernels& kernels, ThreadPool& pool) {
  std::vector<std::pair<const Tile*, size_t>> tasks;
  for (auto& tile : tiles) {
    for (size_t segment = 0; segment < tile.segments(); segment++) tasks.emplace_back(&tile, segment);
  }
  const size_t floatsEach = (tiles[0].headDim + 2) * MAX_TILE_VECTORS * kernels.lanes;
  auto* next = static_cast<float*>(scratch(tasks.size() * floatsEach * sizeof(float)));
  for (auto& tile : tiles) tile.partials = next, next += tile.segments() * floatsEach;
  pool.parallelFor(tasks.size(), [&](size_t task) { kernels.attend(*tasks[task].first, tasks[task].second); });
}
}  // namespace

void attendOnCpu(const Attention& a, const Kernels& kernels, ThreadPool& pool) {
  pool.parallelFor(a.batch * a.width, [&](size_t row) { append(a, row); });
  const std::vector<Query> queries = listQueries(a);
  std::vector<Tile> tiles = listTiles(a, queries, kernels.lanes);
  // If the tiles are few and would leave a thread idle, the keys are shared out as well.
  if (tiles.size() % pool.threads != 0 && tiles.size() < 8 * pool.threads) attendBySegments(tiles, kernels, pool);
  pool.parallelFor(tiles.size(), [&](size_t tile) { kernels.attend(tiles[tile], ALL_SEGMENTS); });
}
