// Matrix products on the CPU. ONNX Runtime's widen a bf16 checkpoint to fp32 when it is loaded, and a hit or a decoded
// token then mostly waits for twice the bytes. These widen the weights in the registers, which loses nothing.
#include "cpu_product.h"

#include <algorithm>
#include <cstring>
#include <numbers>
#include <stdexcept>

namespace {
constexpr size_t PANEL = 48;

#ifdef HAS_CPU_KERNELS
#pragma GCC push_options
#pragma GCC target("avx2,fma")
namespace avx2 {
constexpr size_t LANES = 8, ROWS = 5, VECTORS = 2;
#include "cpu_product_panel.h"
}  // namespace avx2
#pragma GCC target("avx512f,avx512dq")
namespace avx512 {
constexpr size_t LANES = 16, ROWS = 8, VECTORS = 3;
#include "cpu_product_panel.h"
}  // namespace avx512
#pragma GCC pop_options
#endif
}  // namespace

void multiplyOnCpu(const Product& product, size_t rows, unsigned threads, const ParallelFor& parallelFor) {
  if (product.panelWidth != PANEL) throw std::runtime_error("the weights are in panels of another width");
#ifdef HAS_CPU_KERNELS
  const auto multiplyPanel = widestVectors() == Vectors::avx512 ? avx512::multiplyPanel : avx2::multiplyPanel;
  // With too few panels to keep every thread busy, the rows are shared out as well.
  const size_t band = divideUp(divideUp(rows, divideUp(4 * threads, product.panels)), avx512::ROWS) * avx512::ROWS;
  parallelFor(divideUp(rows, band) * product.panels, [&](size_t task) {
    const size_t firstRow = task / product.panels * band;
    multiplyPanel(product, firstRow, std::min(rows, firstRow + band), task % product.panels);
  });
#endif
}
