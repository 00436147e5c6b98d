// FNV-1a of 64 bits, which unlike std::hash is the same in every build.
#pragma once

#include <cstdint>
#include <string_view>

namespace fusewright {

inline uint64_t checksumOf(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

}  // namespace fusewright
