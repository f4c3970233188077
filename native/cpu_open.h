#pragma once
#include <cstddef>
#include <cstdint>

constexpr size_t MESSAGE_BYTES = 65536, TAG_BYTES = 16, LINE_BYTES = 64;
constexpr size_t LINES = MESSAGE_BYTES / LINE_BYTES;

// It needs AVX-512 with IFMA.
bool canOpenInOnePass();

// Opens a message of the full length, each 64 bytes to a place of their own. False if its tag is wrong.
bool openInOnePass(const uint8_t key[32], uint32_t nonce, const uint8_t* sealed, const uint8_t* tag, uint8_t* const lines[LINES]);
