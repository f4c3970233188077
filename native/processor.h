// What the addon needs from a CPU or a GPU besides running the model: memory and the cipher.
// Addresses are not checked here; src/device/ checks every range before it calls.
#pragma once
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>

// On a CPU all three are ordinary memory.
enum class Place { device, pinned, host };

// src/core/device/layout.ts says which KV has which. A GPU has only the first.
enum class Algorithm { chacha20Poly1305, aes256Gcm };

// [heads][capacity][rowBytes] in each of `tensors` K and V tensors, which lie `strideBytes` apart.
struct Slot {
  uint8_t* base;
  uint64_t tensors, strideBytes, heads, capacity, rowBytes;
  Algorithm cipher;
};

// A sealed token range, laid out as in kernels/seal.cu, which also describes the format.
struct Extent {
  uint8_t* sealed;
  uint8_t key[32];
  uint32_t start, tokens;
  uint32_t firstMessage, unused;  // messages in the extents before this one
};
static_assert(sizeof(Extent) == 56);

enum class Direction { seal, open };

struct CryptResult {
  uint64_t authentic;  // leading extents whose tags were right
  uint64_t endedAt;    // nanoseconds, on the clock of Node's process.hrtime
};

inline uint64_t hrtime() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

class Processor {
 public:
  virtual ~Processor() = default;
  virtual void* allocate(size_t bytes, Place place, bool zeroed) = 0;
  virtual void release(void* address, size_t bytes, Place place) = 0;
  // May return before it is done, but later work sees it, and ordinary memory at `from` may be reused at once.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void wait() = 0;
  // A message with a wrong tag is left as zeros. `result` is filled no later than the next `wait`.
  virtual void crypt(Direction direction, const Slot& slot, std::span<const Extent> extents, uint32_t messages, CryptResult* result) = 0;
  virtual void wipe(const Slot& slot, uint64_t tokens) = 0;
};
