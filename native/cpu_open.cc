// ChaCha20-Poly1305 (RFC 8439, no associated data) in one pass over memory. OpenSSL makes two, and its ChaCha20 has too
// few independent operations to fill a wide core. This only opens: all that is sealed on a CPU is sealed by OpenSSL,
// so every hit holds the one against the other.
#include "cpu_open.h"

#include <openssl/crypto.h>

#include <cstring>

#include "cpu_kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

bool canOpenInOnePass() {
  static const bool can = bestInstructions() >= Instructions::avx512 && __builtin_cpu_supports("avx512ifma");
  return can;
}

BEGIN_TARGET("avx512f,avx512dq,avx512ifma")
namespace {
typedef uint32_t Words __attribute__((vector_size(64), aligned(1), may_alias));
typedef uint64_t Longs __attribute__((vector_size(64), aligned(1), may_alias));

constexpr Words LANE = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
constexpr uint64_t LOW_44 = (1ull << 44) - 1, LOW_42 = (1ull << 42) - 1;

// Eight numbers modulo 2^130 - 5, in limbs of 44, 44 and 42 bits. The spare bits let sums skip their carries.
struct Field {
  Longs limb[3];
};

INLINE Field field(Longs low, Longs high, uint64_t bit128) {
  return {{low & LOW_44, (low >> 44 | high << 20) & LOW_44, high >> 24 | bit128 << 40}};
}

// A factor that serves many times. What passes the last limb is worth 2^132, which is 20, so it keeps those multiples too.
struct Factor {
  uint64_t limb[5];
};

INLINE Factor factor(const Field& f) { return {{20 * f.limb[1][0], 20 * f.limb[2][0], f.limb[0][0], f.limb[1][0], f.limb[2][0]}}; }

// A sum of products, which is reduced only once. The multiplier takes 52 bits of each limb, and gives two halves of 52.
struct Sum {
  Field low = {}, high = {};

  INLINE Sum& add(const Field& a, const Factor& b) {
    UNROLLED for (int j = 0; j < 3; j++) {
      UNROLLED for (int i = 0; i < 3; i++) {
        const __m512i x = (__m512i)a.limb[j], y = _mm512_set1_epi64(b.limb[2 + i - j]);
        low.limb[i] = (Longs)_mm512_madd52lo_epu64((__m512i)low.limb[i], x, y);
        high.limb[i] = (Longs)_mm512_madd52hi_epu64((__m512i)high.limb[i], x, y);
      }
    }
    return *this;
  }

  INLINE Field reduced() const {
    const Longs second = low.limb[1] + (low.limb[0] >> 44) + (high.limb[0] << 8), third = low.limb[2] + (second >> 44) + (high.limb[1] << 8);
    const Longs over = (third >> 42) + (high.limb[2] << 10), first = (low.limb[0] & LOW_44) + over + (over << 2);
    return {{first & LOW_44, (second & LOW_44) + (first >> 44), third & LOW_42}};
  }
};

// Sixteen ChaCha20 blocks. Each vector holds one word of all of them or, once transposed, one whole block.
typedef Words Blocks[16];

// Two sets fill the registers, and give eight independent quarter rounds.
constexpr size_t SETS = 2, BATCH_LINES = 16 * SETS;

INLINE Words initialWord(const uint32_t start[16], uint32_t counter, int word) { return word == 12 ? LANE + counter : Words{} + start[word]; }

// The twenty rounds of the blocks from `counter` on. Meanwhile it fetches a batch from `sealed`, and the `lines` that
// one is written to. Inlined, it would have to share the registers.
__attribute__((noinline)) void runRounds(Blocks out[SETS], const uint32_t start[16], uint32_t counter, const uint8_t* sealed, uint8_t* const* lines) {
  Blocks x[SETS];
  UNROLLED for (size_t i = 0; i < BATCH_LINES; i++) x[i / 16][i % 16] = initialWord(start, counter + i / 16 * 16, i % 16);
  for (size_t step = 0; step < 10; step++) {
    // Down the columns of each 4 x 4 state, and then with a slant of 1 along its diagonals.
    UNROLLED for (size_t quarter = 0; quarter < 8 * SETS; quarter++) {
      const size_t set = quarter / 4 % SETS, slant = quarter / 4 / SETS, line = step * BATCH_LINES / 10 + quarter / 4;
      const auto mix = [&](int sum, int added, int turned, int by) __attribute__((always_inline)) {
        const auto at = [&](int row) -> Words& { return x[set][4 * row + (quarter + slant * row) % 4]; };
        at(sum) += at(added), at(turned) ^= at(sum);
        at(turned) = at(turned) << by | at(turned) >> (32 - by);
      };
      mix(0, 1, 3, 16), mix(2, 3, 1, 12), mix(0, 1, 3, 8), mix(2, 3, 1, 7);
      if (quarter % 4 == 0) __builtin_prefetch(sealed + line * LINE_BYTES);
      if (quarter % 4 == 2) __builtin_prefetch(lines[line], 1);
    }
  }
  UNROLLED for (size_t i = 0; i < BATCH_LINES; i++) out[i / 16][i % 16] = x[i / 16][i % 16];
}

// The keystream of a set whose rounds have been run.
INLINE void keystreamOf(Blocks x, const Blocks mixed, const uint32_t start[16], uint32_t counter) {
  UNROLLED for (int i = 0; i < 16; i++) x[i] = mixed[i] + initialWord(start, counter, i);
  // The transposition: within each quarter of the vectors, and then among the quarters.
  UNROLLED for (int step = 0; step < 4; step++) {
    const int apart = step < 2 ? 2 - step : 1 << step;
    UNROLLED for (int i = 0; i < 16; i++) {
      if (i & apart) continue;
      const __m512i a = (__m512i)x[i], b = (__m512i)x[i + apart];
      x[i] = (Words)(apart < 4 ? _mm512_maskz_unpacklo_epi32(-1, a, b) : _mm512_maskz_shuffle_i32x4(-1, a, b, 0x88));
      x[i + apart] = (Words)(apart < 4 ? _mm512_maskz_unpackhi_epi32(-1, a, b) : _mm512_maskz_shuffle_i32x4(-1, a, b, 0xdd));
    }
  }
}

// The eight 16-byte pieces of two lines: those of the first in the even lanes, and those of the second in the odd.
INLINE Field piecesOf(const Longs* pair) {
  const __m512i a = (__m512i)pair[0], b = (__m512i)pair[1];
  return field((Longs)_mm512_maskz_unpacklo_epi64(-1, a, b), (Longs)_mm512_maskz_unpackhi_epi64(-1, a, b), 1);
}

// (h mod 2^130 - 5) + s, mod 2^128, without a branch on h. Needs h < 2 * (2^130 - 5).
unsigned __int128 finish(const Field& h, uint64_t sLow, uint64_t sHigh) {
  using Wide = unsigned __int128;
  const uint64_t a = h.limb[0][0], b = h.limb[1][0], c = h.limb[2][0];
  const uint64_t over = (((((a + 5) >> 44) + b) >> 44) + c) >> 42;
  return a + 5 * over + (Wide(b) << 44) + (Wide(c) << 88) + sLow + (Wide(sHigh) << 64);
}
}  // namespace

bool openInOnePass(const uint8_t key[32], uint32_t nonce, const uint8_t* sealed, const uint8_t* tag, uint8_t* const lines[LINES]) {
  uint32_t start[16] = {0x61707865, 0x3320646e, 0x79622d32, 0x6b206574};
  memcpy(start + 4, key, 32);
  start[13] = nonce;
  alignas(64) Blocks mixed[SETS], first;
  runRounds(mixed, start, 0, sealed, lines);
  keystreamOf(first, mixed[0], start, 0);
  const Longs macKey = (Longs)first[0];
  Field power = field(Longs{} + (macKey[0] & 0x0ffffffc0fffffff), Longs{} + (macKey[1] & 0x0ffffffc0ffffffc), 0);
  const Factor r = factor(power);
  for (int squarings = 0; squarings < 3; squarings++) power = Sum().add(power, factor(power)).reduced();
  constexpr size_t PAIRS = BATCH_LINES / 2;
  Factor powers[PAIRS + 1];  // of r^8
  for (size_t i = 1; i <= PAIRS; i++) powers[i] = factor(power), power = Sum().add(power, powers[1]).reduced();

  // A lane takes every eighth piece, so Poly1305 is eight Horner chains, each of which takes a batch at a step.
  Field chains = {};
  for (size_t line = 0; line < LINES; line += BATCH_LINES) {
    const Longs* in = reinterpret_cast<const Longs*>(sealed) + line;
    runRounds(mixed, start, 1 + line, sealed + (line + 2 * BATCH_LINES) * LINE_BYTES, lines + line);
    Sum sum = {piecesOf(in + 2 * (PAIRS - 1))};
    for (size_t i = 0; i < PAIRS - 1; i++) sum.add(piecesOf(in + 2 * i), powers[PAIRS - 1 - i]);
    chains = sum.add(chains, powers[PAIRS]).reduced();
    for (size_t set = 0; set < SETS; set++) {
      Blocks keystream;
      keystreamOf(keystream, mixed[set], start, 1 + line + 16 * set);
      UNROLLED for (size_t i = 0; i < 16; i++) *reinterpret_cast<Longs*>(lines[line + 16 * set + i]) = in[16 * set + i] ^ (Longs)keystream[i];
    }
  }

  Field h = {};
  for (int piece = 0; piece < 8; piece++) {
    const auto chain = [&](int limb) { return Longs{} + chains.limb[limb][piece % 4 * 2 + piece / 4]; };
    h = Sum{{{chain(0), chain(1), chain(2)}}}.add(h, r).reduced();
  }
  h = Sum().add(Sum{field(Longs{}, Longs{} + MESSAGE_BYTES, 1)}.add(h, r).reduced(), r).reduced();
  const auto computed = finish(h, macKey[2], macKey[3]);
  OPENSSL_cleanse(start, sizeof start), OPENSSL_cleanse(mixed, sizeof mixed);  // the rounds can be undone, which gives the key
  return CRYPTO_memcmp(&computed, tag, TAG_BYTES) == 0;
}
END_TARGET
#else
bool canOpenInOnePass() { return false; }
bool openInOnePass(const uint8_t*, uint32_t, const uint8_t*, const uint8_t*, uint8_t* const*) { return false; }
#endif
