// Runs one program and holds its results against the reference.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "device_lower/lower.h"
#include "random/program.h"

namespace fusewright::fuzz {

struct CheckOptions {
  // Runs hand schedules through KernelExecutor, and so on a GPU if there is one.
  bool use_executor = false;
  // Becomes LowerOptions::after_pass, with which a test can plant a bug.
  std::function<void(std::string_view pass, kir::Kernel& kernel)> after_pass = nullptr;
};

struct Verdict {
  enum class Outcome : uint8_t {
    Passed,
    Invalid,  // no graph, as shrinking can leave
    Refused,  // a hand schedule that the compiler declines
    Failed,
  };

  Outcome outcome = Outcome::Passed;
  std::string kind;  // what failures from one bug are likely to have in common
  std::string message;
  SharedAllocator allocator = SharedAllocator::Packed;  // the last one tried

  bool aliased = false;            // a buffer is another's guest
  bool reused_shared = false;      // two shared buffers have bytes in common
  bool promoted = false;           // a barrier is there to allow reuse
  std::set<std::string> features;  // such as "a cluster"
};

// A hand schedule runs under both allocators.
Verdict check(const Program& program, const CheckOptions& options = {});

// A smaller program that fails in the same way.
Program shrink(Program program, const CheckOptions& options = {});

// A GoogleTest case that repeats the failure with the public API.
std::string toTest(const Program& program, const Verdict& verdict);

}  // namespace fusewright::fuzz
