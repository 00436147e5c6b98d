// What every form of the report calls a plan's enumerators.
#pragma once

#include <array>

#include "device_lower/memory_plan.h"

namespace fusewright::report {

inline const char* nameOf(SharedAllocator allocator) {
  return allocator == SharedAllocator::Packed ? "packed" : "stack";
}

inline const char* nameOf(kir::SyncScope scope) {
  if (scope == kir::SyncScope::Cluster) return "cluster";
  return scope == kir::SyncScope::Block ? "block" : "grid";
}

inline const char* nameOf(kir::SyncCause cause) {
  constexpr std::array kNames = {"data flow", "promotion", "overlap"};
  return kNames.at(static_cast<size_t>(cause));
}

}  // namespace fusewright::report
