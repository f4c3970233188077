// The model's inner loops on a CPU. Their one source, cpu_loops.h, is compiled once for each instruction set.
//
// A cache hit must give the same bits as an uncached run, so a token's result may depend only on the tokens before it:
// never on the chunk size, the batch or the threads. Hence every sum has one fixed order, a vector's lanes never mix
// tokens, and the compiler may not fuse a multiplication with an addition (-ffp-contract=off).
#pragma once
#include <algorithm>
#include <cstddef>
#include <cstdint>

#define PRAGMA(text) _Pragma(#text)
// Only then does an array of vectors stay in the registers.
#define UNROLLED PRAGMA(GCC unroll 32)
#define INLINE inline __attribute__((always_inline))
// The functions between these two may use the named x86 extensions. Include the standard headers first.
#ifdef __clang__
#define BEGIN_TARGET(extensions) PRAGMA(clang attribute push(__attribute__((target(extensions))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(extensions) PRAGMA(GCC target(extensions))
#define END_TARGET
#endif

constexpr size_t divideUp(size_t a, size_t b) { return (a + b - 1) / b; }

// Aligned memory that lasts until this thread asks again. It is reused, since fresh pages would cost more than the work.
void* scratch(size_t bytes);

// The upper half of the fp32 of the same value.
using Bf16 = uint16_t;

// Rounds the bits of an fp32, or a vector of them, to the nearest bf16, ties to even.
template <class Bits>
INLINE Bits roundedToBf16(Bits bits) {
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// The outputs whose weights lie together, so that a product reads straight through them.
constexpr size_t PANEL = 48;

// A linear layer's matrix in bf16: [count][1, or 2 if gated][inputs / 2][PANEL] words, each the weights of two inputs.
struct Panels {
  const uint32_t* words;
  size_t inputs, outputs;
  bool gated;                    // SwiGLU: the panels of two matrices alternate, and the result is silu(first) × second
  const Panels* next = nullptr;  // the layer that runs after this one

  size_t count() const { return divideUp(outputs, PANEL); }
  size_t wordsEach() const { return divideUp(inputs, 2) * PANEL; }
  const uint32_t* at(size_t index) const { return words + index * (gated ? 2 : 1) * wordsEach(); }
};

// A linear layer with what surrounds it: out = residual + (rmsNorm(in) × weights + bias). Null parts are left out.
// Its operands are `in`, normed and in the arithmetic's type. A gated product's `out` is the next one's operands.
struct Product {
  float* out;             // [rows][outputs], or if gated [rows][operandStep(outputs)]
  const float* in;        // [rows][inputs], or null if the operands are given
  const void* operands;   // [rows][operandStep(inputs)] words
  const float* norm;      // [inputs]
  const float* bias;      // [outputs], or if gated [2][outputs]
  const float* residual;  // [rows][outputs]
  Panels weights;
  size_t rows;
  float epsilon;
};

// An odd number of cache lines, so that rows do not compete for the same sets of the cache.
constexpr size_t operandStep(size_t values) { return (divideUp(values, 16) | 1) * 16; }

// Keys are summed in segments of this many, counted from the start of the sequence, and then the segments in order.
constexpr size_t SEGMENT_KEYS = 512;
constexpr size_t MAX_HEAD_DIM = 256, MAX_TILE_VECTORS = 3, ALL_SEGMENTS = -1;

struct Query {
  float* vector;  // rotated, and scaled so that scores are powers of two. The result replaces it
  int32_t position;
};

// Some queries, in the order of their positions, that share the keys and values of one KV head.
struct Tile {
  const Query* queries;
  size_t count;
  const void *keys, *values;
  size_t headDim, capacity;  // the next KV head begins `capacity` rows on
  float* partials;  // [segments][headDim + 2][lanes of the tile] if its segments are separate tasks, else null

  size_t length() const { return queries[count - 1].position + 1; }
  size_t segments() const { return divideUp(length(), SEGMENT_KEYS); }
  size_t endOf(size_t segment) const { return std::min((segment + 1) * SEGMENT_KEYS, length()); }
};

struct Kernels {
  size_t lanes, rowsAtOnce;
  void (*prepareRow)(const Product&, size_t row, void* operands);
  // Meanwhile it fetches as many weights again from `ahead` on.
  void (*multiplyPanel)(const Product&, size_t firstRow, size_t endRow, size_t panel, const void* ahead);
  // One segment goes into the tile's partials. ALL_SEGMENTS gives the queries' results, from the partials if it has any.
  void (*attend)(const Tile&, size_t segment);
};

// src/core/device/addon-device.ts reads these numbers. With `none`, ONNX Runtime's kernels serve.
enum class Instructions { none, neon, avx2, avx512, avx512bf16 };

// The best that this processor has, unless WARMKV_INSTRUCTIONS names a lesser one.
Instructions bestInstructions();

// In fp32 all is exact. Otherwise KV is bf16, and so are the factors of each product if the processor can multiply them.
const Kernels& kernelsFor(bool bf16);

extern const Kernels NEON_KERNELS[2], AVX2_KERNELS[2], AVX512_KERNELS[2], AVX512_BF16_KERNELS;
