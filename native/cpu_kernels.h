// What the CPU's own kernels share. Their inner loops are compiled once for each instruction set.
#pragma once
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>

#if defined(__x86_64__) && !defined(__clang__)
#define HAS_CPU_KERNELS
#endif

// Only then does an array of vectors stay in the registers.
#define UNROLLED _Pragma("GCC unroll 32")

using Task = std::function<void(size_t index)>;
using ParallelFor = std::function<void(size_t count, const Task& task)>;

// With `none`, ONNX Runtime's kernels serve.
enum class Vectors { none, avx2, avx512 };

inline Vectors widestVectors() {
#ifdef HAS_CPU_KERNELS
  // The variable lets the tests run the narrower kernels on a processor that has both.
  static const bool mayUseAvx512 = !getenv("WARMKV_NO_AVX512");
  if (mayUseAvx512 && __builtin_cpu_supports("avx512dq")) return Vectors::avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return Vectors::avx2;
#endif
  return Vectors::none;
}

inline size_t divideUp(size_t a, size_t b) { return (a + b - 1) / b; }
