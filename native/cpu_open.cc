// AES-256-GCM (NIST SP 800-38D, no associated data) as fast as memory can copy, by 512-bit AES and streaming stores.
// Node 20's OpenSSL uses neither. This only opens: all that is sealed on a CPU is sealed by OpenSSL, so every hit
// checks the one against the other.
#include "cpu_open.h"

#include <openssl/crypto.h>

#include "cpu_kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

bool canOpenInOnePass() {
  // Older clangs' __builtin_cpu_supports does not know VAES.
  static const bool can = [] {
    unsigned a, b, features, d;
    return bestInstructions() >= Instructions::avx512 && __get_cpuid_count(7, 0, &a, &b, &features, &d) && features & bit_VAES && features & bit_VPCLMULQDQ;
  }();
  return can;
}

BEGIN_TARGET("avx512f,avx512dq,avx512bw,aes,vaes,vpclmulqdq")
namespace {
// Four blocks of 16 bytes: a cache line.
using Blocks = __m512i;

constexpr size_t ROUNDS = 14, BATCH_LINES = 8, FETCH_AHEAD_BYTES = 4096;

INLINE Blocks fourOf(__m128i block) { return _mm512_maskz_broadcast_i32x4(-1, block); }
INLINE Blocks fourOf(uint64_t high, uint64_t low) { return fourOf(_mm_set_epi64x(high, low)); }
INLINE Blocks reversed(Blocks blocks) { return _mm512_shuffle_epi8(blocks, fourOf(0x0001020304050607, 0x08090a0b0c0d0e0f)); }
INLINE Blocks halvesSwapped(Blocks blocks) { return _mm512_maskz_shuffle_epi32(-1, blocks, _MM_PERM_BADC); }

// AES in counter mode.
class Keystream {
 public:
  Keystream(const uint8_t key[32], uint32_t nonce) : counters(reversed(fourOf(0, nonce))) {
    for (size_t i = 0; i < 2; i++) keys[i] = fourOf(_mm_loadu_si128(reinterpret_cast<const __m128i*>(key) + i));
    // FIPS 197's key expansion. With a word in all four columns, a last round is just SubWord and the constant.
    UNROLLED for (size_t i = 2; i <= ROUNDS; i++) {
      const Blocks lastWord = _mm512_shuffle_epi8(keys[i - 1], _mm512_set1_epi32(i % 2 ? 0x0f0e0d0c : 0x0c0f0e0d));
      const Blocks pairs = keys[i - 2] ^ _mm512_bslli_epi128(keys[i - 2], 4), sums = pairs ^ _mm512_bslli_epi128(pairs, 8);
      keys[i] = sums ^ _mm512_aesenclast_epi128(lastWord, _mm512_set1_epi32(i % 2 ? 0 : 1 << (i / 2 - 1)));
    }
    tagMask = encrypted(reversed(counters + fourOf(0, 1)));
    counters += Blocks{2, 0, 3, 0, 4, 0, 5, 0};
  }

  ~Keystream() { OPENSSL_cleanse(keys, sizeof keys); }

  INLINE Blocks encrypted(Blocks blocks) const {
    Blocks lines[] = {blocks};
    encrypt(lines);
    return lines[0];
  }

  INLINE void next(Blocks (&lines)[BATCH_LINES]) {
    UNROLLED for (auto& line : lines) line = reversed(counters), counters += fourOf(0, 4);
    encrypt(lines);
  }

  Blocks tagMask;

 private:
  // Round by round, so that the lines hide each other's latency.
  template <size_t COUNT>
  INLINE void encrypt(Blocks (&lines)[COUNT]) const {
    UNROLLED for (auto& line : lines) line ^= keys[0];
    UNROLLED for (size_t round = 1; round < ROUNDS; round++) {
      UNROLLED for (auto& line : lines) line = _mm512_aesenc_epi128(line, keys[round]);
    }
    UNROLLED for (auto& line : lines) line = _mm512_aesenclast_epi128(line, keys[ROUNDS]);
  }

  Blocks keys[ROUNDS + 1], counters;  // the counters' bytes are reversed, so that they can be added to
};

// GHASH is POLYVAL on reversed bytes, with its key times x (RFC 8452, appendix A). These are the modulus's middle terms.
constexpr uint64_t MODULUS = 0xc200000000000000;

INLINE Blocks timesX(Blocks a) {
  const Blocks carries = halvesSwapped(_mm512_maskz_srai_epi64(-1, a, 63));
  return (a + a) ^ (carries & fourOf(1, 1)) ^ (halvesSwapped(carries) & fourOf(MODULUS, 0));
}

// A sum of POLYVAL's products, a × b / x^128, which is reduced only once.
struct Sum {
  Blocks low = {}, middle = {}, high = {};

  INLINE Sum& add(Blocks a, Blocks b) {
    low ^= _mm512_clmulepi64_epi128(a, b, 0x00), high ^= _mm512_clmulepi64_epi128(a, b, 0x11);
    middle ^= _mm512_clmulepi64_epi128(a, b, 0x01) ^ _mm512_clmulepi64_epi128(a, b, 0x10);
    return *this;
  }

  INLINE Blocks reduced() const { return high ^ overX64(middle ^ overX64(low)); }

  static INLINE Blocks overX64(Blocks a) { return halvesSwapped(a) ^ _mm512_clmulepi64_epi128(a, fourOf(0, MODULUS), 0x00); }
};

INLINE Blocks product(Blocks a, Blocks b) { return Sum().add(a, b).reduced(); }
}  // namespace

bool openInOnePass(const uint8_t key[32], uint32_t nonce, const uint8_t* sealed, const uint8_t* tag, const std::span<uint8_t>* runs) {
  Keystream keystream(key, nonce);
  Blocks powers[BATCH_LINES + 1];  // the hash key h, and then h^4, h^8 and so on
  const Blocks h = powers[0] = timesX(reversed(keystream.encrypted(Blocks{})));
  powers[1] = product(product(h, h), product(h, h));
  for (size_t i = 2; i <= BATCH_LINES; i++) powers[i] = product(powers[i / 2], powers[i - i / 2]);

  // A lane takes every fourth block, so GHASH is four Horner chains, each of which takes a batch at a step.
  Blocks chains = {};
  std::span<uint8_t> run;
  for (const uint8_t* end = sealed + MESSAGE_BYTES; sealed < end;) {
    Blocks lines[BATCH_LINES];
    keystream.next(lines);
    Sum sum = Sum().add(chains, powers[BATCH_LINES]);
    UNROLLED for (size_t i = 0; i < BATCH_LINES; i++, sealed += LINE_BYTES) {
      __builtin_prefetch(sealed + FETCH_AHEAD_BYTES);
      const Blocks ciphertext = _mm512_loadu_si512(sealed);
      if (i + 1 < BATCH_LINES) sum.add(reversed(ciphertext), powers[BATCH_LINES - 1 - i]);
      else chains = sum.reduced() ^ reversed(ciphertext);
      if (run.empty()) run = *runs++;
      _mm512_stream_si512(reinterpret_cast<Blocks*>(run.data()), ciphertext ^ lines[i]);
      run = run.subspan(LINE_BYTES);
    }
  }
  _mm_sfence();  // streaming stores are not otherwise ordered before those that tell other threads

  Blocks hash = {};
  for (int lane = 0; lane < 4; lane++) hash = product(hash ^ fourOf(chains[2 * lane + 1], chains[2 * lane]), h);
  const Blocks computed = reversed(product(hash ^ fourOf(0, 8 * MESSAGE_BYTES), h)) ^ keystream.tagMask;
  OPENSSL_cleanse(powers, sizeof powers);
  return CRYPTO_memcmp(&computed, tag, TAG_BYTES) == 0;
}
END_TARGET
#else
bool canOpenInOnePass() { return false; }
bool openInOnePass(const uint8_t*, uint32_t, const uint8_t*, const uint8_t*, const std::span<uint8_t>*) { return false; }
#endif
