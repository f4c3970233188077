// Ordinary memory, and the cipher by Node's own OpenSSL or cpu_open.cc: straight between slot and extent, on all cores.
#include "cpu.h"

#include <openssl/evp.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <vector>

#include "cpu_open.h"
#include "cpu_pages.h"

namespace {
constexpr size_t MAPPED_BYTES = 128 << 10;
// Enough to repay setting OpenSSL up, and few enough that the threads end together.
constexpr uint32_t MESSAGES_PER_TASK = 4;

// Where one head of one tensor keeps the row of `token`.
uint8_t* rowOf(const Slot& slot, size_t strip, size_t token) {
  return slot.base + strip / slot.heads * slot.strideBytes + (strip % slot.heads * slot.capacity + token) * slot.rowBytes;
}

class Cipher {
 public:
  Cipher(Direction direction, const Slot& slot) : sealing(direction == Direction::seal), slot(slot) {}

  // Seals or opens one message. False if its tag is wrong.
  bool run(const Extent& extent, uint32_t message) {
    const size_t total = slot.tensors * slot.heads * extent.tokens * slot.rowBytes;
    const size_t begin = message * MESSAGE_BYTES, end = std::min(total, begin + MESSAGE_BYTES);
    uint8_t* tag = extent.sealed + total + message * TAG_BYTES;
    const bool rowsAreLines = (uintptr_t(slot.base) | slot.strideBytes | slot.rowBytes) % LINE_BYTES == 0;
    const bool isUsual = !sealing && slot.cipher == Algorithm::aes256Gcm && end - begin == MESSAGE_BYTES && rowsAreLines && canOpenInOnePass();
    const bool authentic = isUsual ? inOnePass(extent, message, begin, tag) : byOpenSsl(extent, message, begin, end, tag);
    // The plaintext went out before the tag was known, so take it back.
    if (!authentic) eachRun(extent, begin, end, [](uint8_t* plain, uint8_t*, int bytes) { memset(plain, 0, bytes); });
    return authentic;
  }

 private:
  bool byOpenSsl(const Extent& extent, uint32_t message, size_t begin, size_t end, uint8_t* tag) {
    const uint32_t nonce[3] = {message, 0, 0};
    int written;

    if (!context) {
      const EVP_CIPHER* algorithm = slot.cipher == Algorithm::aes256Gcm ? EVP_aes_256_gcm() : EVP_chacha20_poly1305();
      context.reset(EVP_CIPHER_CTX_new());
      require(context && EVP_CipherInit_ex(context.get(), algorithm, nullptr, nullptr, nullptr, sealing));
    }
    require(EVP_CipherInit_ex(context.get(), nullptr, nullptr, extent.key, reinterpret_cast<const uint8_t*>(nonce), -1));
    eachRun(extent, begin, end, [&](uint8_t* plain, uint8_t* sealed, int bytes) {
      require(EVP_CipherUpdate(context.get(), sealing ? sealed : plain, &written, sealing ? plain : sealed, bytes));
    });
    if (!sealing) require(EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, tag));
    const bool authentic = EVP_CipherFinal_ex(context.get(), tag, &written) > 0;
    if (sealing) require(authentic && EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, tag));
    return authentic;
  }

  bool inOnePass(const Extent& extent, uint32_t message, size_t begin, const uint8_t* tag) const {
    std::vector<std::span<uint8_t>> runs;
    eachRun(extent, begin, begin + MESSAGE_BYTES, [&](uint8_t* plain, uint8_t*, int bytes) { runs.emplace_back(plain, bytes); });
    return openInOnePass(extent.key, message, extent.sealed + begin, tag, runs.data());
  }

  static void require(bool succeeded) {
    if (!succeeded) throw std::runtime_error("OpenSSL could not run the cipher");
  }

  // Visits bytes [begin, end) of an extent in the runs that are contiguous in the slot.
  template <class Visit>
  void eachRun(const Extent& extent, size_t begin, size_t end, Visit visit) const {
    const size_t stripBytes = extent.tokens * slot.rowBytes;
    for (size_t at = begin; at < end;) {
      const size_t offset = at % stripBytes, bytes = std::min(end - at, stripBytes - offset);
      visit(rowOf(slot, at / stripBytes, extent.start) + offset, extent.sealed + at, bytes);
      at += bytes;
    }
  }

  const bool sealing;
  const Slot& slot;
  std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> context{nullptr, EVP_CIPHER_CTX_free};
};
}  // namespace

void* Cpu::allocate(size_t bytes, Place, bool zeroed) {
  void* address = bytes < MAPPED_BYTES ? calloc(1, bytes) : mapPages(bytes, !zeroed);
  if (!address) throw std::runtime_error("out of memory");
  return address;
}

void Cpu::release(void* address, size_t bytes, Place) {
  if (bytes < MAPPED_BYTES) free(address);
  else munmap(address, bytes);
}

void Cpu::copy(void* to, const void* from, size_t bytes) { memcpy(to, from, bytes); }

void Cpu::crypt(Direction direction, const Slot& slot, std::span<const Extent> extents, uint32_t messages, CryptResult* result) {
  std::atomic<uint32_t> authentic = extents.size();
  pool.parallelFor((messages + MESSAGES_PER_TASK - 1) / MESSAGES_PER_TASK, [&](uint32_t task) {
    Cipher cipher(direction, slot);
    for (uint32_t index = task * MESSAGES_PER_TASK; index < std::min(messages, (task + 1) * MESSAGES_PER_TASK); index++) {
      const auto begun = [&](const Extent& extent) { return extent.firstMessage <= index; };
      const uint32_t which = std::partition_point(extents.begin(), extents.end(), begun) - extents.begin() - 1;
      if (cipher.run(extents[which], index - extents[which].firstMessage)) continue;
      for (uint32_t seen = authentic; which < seen && !authentic.compare_exchange_weak(seen, which);) {}
    }
  });
  *result = {authentic, hrtime()};
}

void Cpu::wipe(const Slot& slot, uint64_t tokens) {
  pool.parallelFor(slot.tensors * slot.heads, [&](size_t strip) { memset(rowOf(slot, strip, 0), 0, tokens * slot.rowBytes); });
}
