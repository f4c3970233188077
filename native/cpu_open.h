#pragma once
#include <cstddef>
#include <cstdint>
#include <span>

constexpr size_t MESSAGE_BYTES = 65536, TAG_BYTES = 16, LINE_BYTES = 64;

// It needs AVX-512 with VAES and VPCLMULQDQ.
bool canOpenInOnePass();

// Opens an AES-256-GCM message of the full length into `runs`, which are whole cache lines. False if its tag is wrong.
bool openInOnePass(const uint8_t key[32], uint32_t nonce, const uint8_t* sealed, const uint8_t* tag, const std::span<uint8_t>* runs);
