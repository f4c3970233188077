// The inner loops of cpu_product.cc, which includes this once for each instruction set, after defining LANES (floats
// in a vector) and ROWS (how many rows' sums fit in the registers). Each output is summed in the order of its inputs,
// so it does not depend on the other rows or on the threads.
typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef uint32_t Pairs __attribute__((vector_size(4 * LANES), aligned(4)));

constexpr size_t TILE = VECTORS * LANES;

// Walks through memory that is needed next, a step at a time. Asking never faults.
struct Prefetcher {
  const char* at;
  size_t step;

  template <int LINES>
  inline __attribute__((always_inline)) void advance() {
    for (int line = 0; line < LINES; line++) __builtin_prefetch(at + 64 * line, 0, 2);
    at += step;
  }
};

// COUNT rows from `row` on, or the fewer that are left, for the TILE outputs from `first` on.
template <int COUNT>
void multiplyTile(const Product& p, size_t row, size_t rows, size_t first, Prefetcher& prefetcher) {
  if constexpr (COUNT > 1)
    if (rows - row < COUNT) return multiplyTile<COUNT - 1>(p, row, rows, first, prefetcher);

  const size_t inputs = 2 * p.pairs;
  const float* in = p.in + row * inputs;
  const uint32_t* weights = p.weights + first / PANEL * p.pairs * PANEL + first % PANEL;
  Prefetcher ahead = prefetcher;
  Floats sums[COUNT * VECTORS] = {};
  for (size_t input = 0; input < inputs; input += 2, weights += PANEL) {
    ahead.advance<3>();
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++) {
      // A bf16 is the upper half of the fp32 of the same value.
      Floats widened[VECTORS];
#pragma GCC unroll 4
      for (size_t v = 0; v < VECTORS; v++) {
        const Pairs pairs = reinterpret_cast<const Pairs*>(weights)[v];
        widened[v] = (Floats)(half ? pairs & 0xffff0000 : pairs << 16);
      }
#pragma GCC unroll 32
      for (size_t at = 0; at < COUNT * VECTORS; at++) sums[at] += in[at / VECTORS * inputs + input + half] * widened[at % VECTORS];
    }
  }
  prefetcher = ahead;

  Floats results[COUNT * VECTORS];
#pragma GCC unroll 32
  for (size_t at = 0; at < COUNT * VECTORS; at++) results[at] = sums[at];
  for (size_t i = 0; i < COUNT; i++) {
    float* out = p.out + (row + i) * p.outputs + first;
    if (first + TILE <= p.outputs) memcpy(out, results + i * VECTORS, TILE * sizeof(float));
    else memcpy(out, results + i * VECTORS, (p.outputs - first) * sizeof(float));
  }
}

// A thread mostly takes the next panel next, so that one is fetched at an even pace meanwhile.
void multiplyPanel(const Product& p, size_t rows, size_t panel) {
  const size_t passes = divideUp(rows, ROWS) * (PANEL / TILE);
  Prefetcher prefetcher = {reinterpret_cast<const char*>(p.weights + (panel + 1) * p.pairs * PANEL), PANEL * sizeof(uint32_t) / passes};
  for (size_t row = 0; row < rows; row += ROWS) {
    for (size_t first = panel * PANEL; first < std::min((panel + 1) * PANEL, size_t(p.outputs)); first += TILE)
      multiplyTile<ROWS>(p, row, rows, first, prefetcher);
  }
}
