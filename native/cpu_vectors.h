// Vectors of LANES values, for inner loops that are included once for each instruction set.
typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));

// 2^x for x <= 0, to within 2e-7. What could not matter is 0, which keeps slow denormals away.
inline Floats powerOfTwo(Floats x) {
  constexpr float ROUNDER = 12582912;  // adding 1.5 * 2^23 leaves the nearest integer in the low bits
  const Floats rounded = x + ROUNDER, f = x - (rounded - ROUNDER);
  const Floats high = ((f * 1.5403530e-4f + 1.3333558e-3f) * f + 9.6181291e-3f) * f + 5.5504109e-2f;
  const Floats y = ((high * f + 2.4022651e-1f) * f + 6.9314718e-1f) * f + 1.f;
  return x < -60 ? Floats{} : (Floats)((Ints)y + ((Ints)rounded << 23));
}

inline Floats load(const float* from) {
  Floats vector;
  memcpy(&vector, from, sizeof vector);
  return vector;
}

inline void put(float* to, Floats vector) { memcpy(to, &vector, sizeof vector); }
