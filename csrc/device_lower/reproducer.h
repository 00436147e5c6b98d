// Writes the program that an InternalError carries.
#pragma once

#include <string>

#include "device_lower/lower.h"

namespace fusewright {

// What a caller asked of the compiler.
struct CompileRequest {
  const Fusion& fusion;
  const LowerOptions& options;
  const Arguments* arguments = nullptr;  // if any, they take the place of `options.example`
  bool is_automatic = false;             // else the fusion is scheduled by hand
};

// A whole C++ program that plans, lowers and compiles as the request did. It needs no GPU, and
// holds the arguments' layouts but none of their elements.
std::string reproducerOf(const CompileRequest& request);

// For a catch block. An InternalError is thrown again with this request's program, in the place of
// any that an inner call gave it. So is a failed access to a standard container, optional or
// variant. All else passes unchanged.
[[noreturn]] void rethrowWithReproducer(const CompileRequest& request);

}  // namespace fusewright
