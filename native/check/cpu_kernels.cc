// Holds the CPU's kernels against plain loops in doubles, and against themselves in other chunks on other threads.
// Prints a digest of each precision's results, by which scripts/check-native.ts compares instruction sets.
#include <sched.h>

#include <bit>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <latch>
#include <random>
#include <tuple>

#include "../cpu_attention.h"
#include "../cpu_product.h"

namespace {
using Values = std::vector<float>;
std::mt19937 generator;
uint64_t digest;
bool bf16;

size_t between(size_t least, size_t most) { return least + generator() % (most - least + 1); }

// bf16 holds each of them exactly.
Values randomValues(size_t count, float largest = 1) {
  Values values(count);
  for (float& value : values) value = (int(between(0, 256)) - 128) * largest / 128;
  return values;
}

ThreadPool pools[] = {ThreadPool(1), ThreadPool(2), ThreadPool(3), ThreadPool(5)};

void require(bool holds, const char* what) {
  if (!holds) fprintf(stderr, "%s, in %s\n", what, bf16 ? "bf16" : "fp32"), exit(1);
}

// `compute` fills in the results for some rows.
void check(const std::vector<double>& expected, size_t rows, std::function<void(float* out, size_t first, size_t count, ThreadPool& pool)> compute) {
  Values whole(expected.size()), chunked(expected.size());
  compute(whole.data(), 0, rows, pools[0]);
  double wrong = 0, total = 0;
  for (size_t i = 0; i < whole.size(); i++) {
    wrong += std::pow(whole[i] - expected[i], 2), total += std::pow(expected[i], 2);
    digest = digest * 1000003 + std::bit_cast<uint32_t>(whole[i]);
  }
  require(std::sqrt(wrong / total) < (bf16 ? 0.01 : 1e-5), "the results are wrong");

  for (size_t first = 0, count; first < rows; first += count) {
    count = std::min(rows - first, between(0, 1) ? 1 : between(2, 40));
    compute(&chunked[first * whole.size() / rows], first, count, pools[between(0, 3)]);
  }
  require(chunked == whole, "the results depend on the chunks or the threads");
}

void write(const char* file, const Values& values) {
  std::ofstream(file, std::ios::binary).write(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
}

void checkProduct(const char* file) {
  const size_t rows = between(1, 30), inputs = between(1, 150), outputs = between(2, 120);
  const bool gated = between(0, 1), normed = between(0, 1), biased = between(0, 1), adds = between(0, 1);
  const size_t matrixRows = gated ? 2 * outputs : outputs, firstRows = gated ? outputs : between(1, outputs - 1);
  const Values in = randomValues(rows * inputs), matrix = randomValues(matrixRows * inputs), norm = randomValues(inputs);
  const Values bias = randomValues(matrixRows), residual = randomValues(rows * outputs);
  write(file, matrix);
  PanelMemory memory;
  const StoredMatrix first = {file, 0, firstRows, StoredMatrix::fp32};
  const StoredMatrix second = {file, firstRows * inputs * sizeof(float), matrixRows - firstRows, StoredMatrix::fp32};
  const Panels weights = memory.load({{first, second}, inputs, outputs, gated}, pools[1]);
  // Only another product can read a gated one's results, so they go through the identity matrix.
  Values ones(outputs * outputs);
  for (size_t i = 0; i < outputs; i++) ones[i * outputs + i] = 1;
  write(file, ones);
  const Panels identity = memory.load({{{file, 0, outputs, StoredMatrix::fp32}}, outputs, outputs, false}, pools[1]);

  std::vector<double> expected;
  for (size_t row = 0; row < rows; row++) {
    const auto linear = [&](size_t output) {
      double sum = 0, squares = 0;
      for (size_t i = 0; i < inputs; i++) {
        const double x = in[row * inputs + i];
        sum += x * (normed ? norm[i] : 1) * matrix[output * inputs + i], squares += x * x;
      }
      return sum / (normed ? std::sqrt(squares / inputs + 0.01) : 1) + (biased ? bias[output] : 0);
    };
    for (size_t output = 0; output < outputs; output++) {
      const double y = linear(output);
      expected.push_back((gated ? y / (1 + std::exp(-y)) * linear(outputs + output) : y) + (adds ? residual[row * outputs + output] : 0));
    }
  }
  check(expected, rows, [&](float* out, size_t first, size_t count, ThreadPool& pool) {
    Values operands(count * operandStep(outputs), NAN);
    const float* added = adds ? &residual[first * outputs] : nullptr;
    multiplyOnCpu({gated ? operands.data() : out, &in[first * inputs], nullptr, normed ? norm.data() : nullptr, biased ? bias.data() : nullptr,
                   gated ? nullptr : added, weights, count, 0.01},
                  kernelsFor(bf16), pool);
    if (gated) multiplyOnCpu({out, nullptr, operands.data(), nullptr, nullptr, added, identity, count, 0}, kernelsFor(bf16), pool);
  });
}

// The last `rows` of `tokens` are checked.
void checkAttention(size_t tokens, size_t rows, size_t dim, size_t kvHeads, size_t group, bool normed) {
  const size_t heads = kvHeads * group, step = (heads + 2 * kvHeads) * dim, half = dim / 2, past = tokens - rows;
  const Values qkv = randomValues(tokens * step, 2), norm = randomValues(2 * dim, 2), cos = randomValues(tokens * half), sin = randomValues(tokens * half);

  // Each token's heads of queries and of keys, normed and rotated.
  std::vector<double> rotated(qkv.begin(), qkv.end()), expected;
  for (size_t token = 0; token < tokens; token++) {
    for (size_t head = 0; head < heads + kvHeads; head++) {
      double *x = &rotated[token * step + head * dim], squares = 0;
      for (size_t d = 0; d < dim; d++) squares += x[d] * x[d];
      for (size_t d = 0; d < dim && normed; d++) x[d] *= norm[(head >= heads) * dim + d] / std::sqrt(squares / dim + 0.01);
      for (size_t d = 0, at = token * half; d < half; d++, at++)
        std::tie(x[d], x[half + d]) = std::pair(x[d] * cos[at] - x[half + d] * sin[at], x[half + d] * cos[at] + x[d] * sin[at]);
    }
  }
  for (size_t query = past * heads; query < tokens * heads; query++) {
    const size_t token = query / heads, head = query % heads;
    std::vector<double> sums(dim);
    double total = 0;
    for (size_t other = 0; other <= token; other++) {
      const double* key = &rotated[other * step + (heads + head / group) * dim];
      double score = 0;
      for (size_t d = 0; d < dim; d++) score += rotated[token * step + head * dim + d] * key[d];
      const double weight = std::exp(score / std::sqrt(dim));
      total += weight;
      for (size_t d = 0; d < dim; d++) sums[d] += weight * key[kvHeads * dim + d];
    }
    for (double sum : sums) expected.push_back(sum / total);
  }

  std::vector<uint32_t> cache(2 * kvHeads * tokens * dim);
  const auto attend = [&](float* out, size_t first, size_t count, const int32_t* wanted, ThreadPool& pool) {
    const int32_t last = first + count - 1;
    attendOnCpu({out, &qkv[first * step], cache.data(), &cache[cache.size() / 2], &last, cos.data(), sin.data(), normed ? &norm[0] : nullptr,
                 normed ? &norm[dim] : nullptr, wanted, bf16, 0.01, 1, count, heads, kvHeads, tokens, dim},
                kernelsFor(bf16), pool);
  };
  check(expected, rows, [&](float* out, size_t first, size_t count, ThreadPool& pool) {
    if (first == 0) {
      std::fill(cache.begin(), cache.end(), -1);  // NaN, which shows any read past the end
      const int32_t onlyRow = 0;
      if (past > 0) attend(Values(past * heads * dim).data(), 0, past, &onlyRow, pool);
    }
    attend(out, past + first, count, nullptr, pool);
  });
}

void checkHelperAvoidsCaller() {
  ThreadPool pool(2);
  std::latch bothBegun(2);  // so that neither thread takes the other's task
  int cores[2];
  pool.parallelFor(2, [&](size_t thread) {
    bothBegun.arrive_and_wait();
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    cores[thread] = CPU_COUNT(&allowed);
  });
  require(cores[1] == std::max(1, cores[0] - 1), "a helper may run on the caller's core");
}
}  // namespace

// The argument is a file that it may write.
int main(int, char** arguments) {
  checkHelperAvoidsCaller();
  for (bool each : {false, true}) {
    bf16 = each, digest = 0, generator.seed(1);
    for (int i = 0; i < 40; i++) checkProduct(arguments[1]);
    checkAttention(131, 131, 16, 2, 7, false);
    checkAttention(70, 70, 256, 1, 2, true);
    checkAttention(2 * SEGMENT_KEYS + 21, 45, 64, 1, 3, false);
    checkAttention(99, 40, 128, 2, 4, false);
    checkAttention(SEGMENT_KEYS + 9, 30, 96, 3, 1, true);
    printf("%016llx\n", static_cast<unsigned long long>(digest));
  }
}
