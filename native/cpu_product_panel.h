// The inner loops of cpu_product.cc, which includes this once for each instruction set, after defining LANES (floats
// in a vector), and the ROWS and VECTORS of sums that fit in the registers. Each output is summed in the order of its
// inputs, so it does not depend on the other rows or on the threads.
#include "cpu_vectors.h"

typedef uint32_t Pairs __attribute__((vector_size(4 * LANES), aligned(4)));

constexpr size_t TILE = VECTORS * LANES;

inline Floats silu(Floats x) {
  const Floats small = powerOfTwo((x < 0 ? x : -x) * std::numbers::log2e_v<float>);
  return (x < 0 ? x * small : x) / (1 + small);
}

// Stores one row's sums at `at`, as far as there are `columns` for them.
inline void store(const Product& p, size_t at, size_t columns, const Floats* sums) {
  for (size_t v = 0; v < VECTORS && v * LANES < columns; v++, at += LANES) {
    const size_t count = columns - v * LANES;
    const Floats result = p.isGate ? silu(sums[v]) : sums[v];
    if (count >= LANES) put(p.out + at, p.isGate ? result * load(p.gated + at) : result);
    else for (size_t i = 0; i < count; i++) p.out[at + i] = result[i] * (p.isGate ? p.gated[at + i] : 1);
  }
}

// COUNT rows from `row` on, or the fewer that are left, for the TILE outputs from `first` on.
// Meanwhile it fetches `pace` bytes from `ahead` on for each pair of inputs. Asking never faults.
template <int COUNT>
void multiplyTile(const Product& p, size_t row, size_t endRow, size_t first, const char* ahead, size_t pace) {
  if constexpr (COUNT > 1)
    if (endRow - row < COUNT) return multiplyTile<COUNT - 1>(p, row, endRow, first, ahead, pace);

  const size_t inputs = 2 * p.pairs;
  const float* in = p.in + row * inputs;
  const uint32_t* weights = p.weights + first / PANEL * p.pairs * PANEL + first % PANEL;
  Floats sums[COUNT * VECTORS] = {};
  for (size_t input = 0; input < inputs; input += 2, weights += PANEL, ahead += pace) {
    UNROLLED for (size_t at = 0; at < TILE * sizeof *weights; at += 64) __builtin_prefetch(ahead + at, 0, 2);
    UNROLLED for (int half = 0; half < 2; half++) {
      // A bf16 is the upper half of the fp32 of the same value.
      Floats widened[VECTORS];
      UNROLLED for (size_t v = 0; v < VECTORS; v++) {
        const Pairs pairs = reinterpret_cast<const Pairs*>(weights)[v];
        widened[v] = (Floats)(half ? pairs & 0xffff0000 : pairs << 16);
      }
      UNROLLED for (size_t at = 0; at < COUNT * VECTORS; at++) sums[at] += in[at / VECTORS * inputs + input + half] * widened[at % VECTORS];
    }
  }

  // A copy, since taking the address of `sums` would move it out of the registers.
  Floats results[COUNT * VECTORS];
  UNROLLED for (size_t at = 0; at < COUNT * VECTORS; at++) results[at] = sums[at];
  for (size_t i = 0; i < COUNT; i++) store(p, (row + i) * p.outputs + first, p.outputs - first, results + i * VECTORS);
}

// A thread mostly takes the next panel next, so that one is fetched at an even pace meanwhile.
void multiplyPanel(const Product& p, size_t firstRow, size_t endRow, size_t panel) {
  const size_t tiles = divideUp(endRow - firstRow, ROWS) * (PANEL / TILE), pace = PANEL * sizeof *p.weights / tiles;
  const size_t endOutput = std::min<size_t>((panel + 1) * PANEL, p.outputs);
  const char* ahead = reinterpret_cast<const char*>(p.weights + (panel + 1) * p.pairs * PANEL);
  for (size_t row = firstRow; row < endRow; row += ROWS) {
    for (size_t first = panel * PANEL; first < endOutput; first += TILE, ahead += pace * p.pairs)
      multiplyTile<ROWS>(p, row, endRow, first, ahead, pace);
  }
}
