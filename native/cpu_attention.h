#pragma once
#include "cpu_kernels.h"

// One layer's attention in fp32: `width` new tokens for each of `batch` sequences. The fields are the arguments
// of a Launch node, in order, and mean what they do for kernels/fused.cu's append.
struct Attention {
  float* out;        // [batch * width][heads][headDim]
  const float* qkv;  // [batch * width][heads + 2 * kvHeads][headDim]
  const int32_t* seqlens;
  const float *cos, *sin, *qNorm, *kNorm;
  float *keys, *values;  // [batch][kvHeads][capacity][headDim]
  uint64_t heads, epsilonBits, batch, kvHeads, capacity, headDim;
};

// Appends the new keys and values to the cache, then attends to all of it.
void attendOnCpu(const Attention& attention, size_t rows, unsigned threads, const ParallelFor& parallelFor);
