// JavaScript values as C++ ones. src/core/device/addon-device.ts has the same shapes as types.
#pragma once
#include <napi.h>

#include "sessions.h"

namespace from {
inline Napi::Value field(Napi::Value object, const char* name) { return object.As<Napi::Object>().Get(name); }

// Addresses cross as doubles, which hold the 48 bits in use exactly.
inline int64_t integer(Napi::Value value) { return value.As<Napi::Number>().Int64Value(); }
inline uint8_t* address(Napi::Value value) { return reinterpret_cast<uint8_t*>(integer(value)); }
inline std::string text(Napi::Value value) { return value.As<Napi::String>(); }

inline std::span<uint8_t> bytes(Napi::Value value) {
  auto view = value.As<Napi::TypedArray>();
  return {static_cast<uint8_t*>(view.ArrayBuffer().Data()) + view.ByteOffset(), view.ByteLength()};
}

inline Place place(Napi::Value value) {
  const std::string name = text(value);
  return name == "device" ? Place::device : name == "pinned" ? Place::pinned : Place::host;
}

template <class Item>
std::vector<Item> list(Napi::Value value, Item (*convert)(Napi::Value)) {
  const auto array = value.As<Napi::Array>();
  std::vector<Item> items;
  for (uint32_t i = 0, count = array.Length(); i < count; i++) items.push_back(convert(array.Get(i)));
  return items;
}

inline Settings settings(Napi::Value value) {
  Settings entries;
  for (auto& key : list(value.As<Napi::Object>().GetPropertyNames(), text)) entries[key] = text(field(value, key.c_str()));
  return entries;
}

inline Tensor tensor(Napi::Value value) {
  return {text(field(value, "name")),       int(integer(field(value, "type"))),     list(field(value, "shape"), integer),
          address(field(value, "address")), size_t(integer(field(value, "bytes"))), place(field(value, "place"))};
}

inline Slot slot(Napi::Value value) {
  const auto size = [&](const char* name) { return uint64_t(integer(field(value, name))); };
  const Algorithm cipher = text(field(value, "cipher")) == "aes-256-gcm" ? Algorithm::aes256Gcm : Algorithm::chacha20Poly1305;
  return {address(field(value, "address")), size("tensors"), size("strideBytes"), size("heads"), size("capacity"), size("rowBytes"), cipher};
}

// A typed array and the memory that it is copied to or from.
struct Transfer {
  uint8_t* address;
  Place place;
  std::span<uint8_t> data;
};

inline Transfer transfer(Napi::Value value) {
  return {address(field(value, "address")), place(field(value, "place")), bytes(field(value, "data"))};
}
}  // namespace from
