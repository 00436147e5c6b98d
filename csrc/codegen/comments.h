// Puts any text, such as a user's label, into a CUDA comment.
#pragma once

#include <string>
#include <string_view>

#include "kernel_ir/kernel.h"

namespace fusewright::codegen {

// Printable ASCII that can neither end a comment nor continue it onto the next line.
std::string escapeForComment(std::string_view text);
// A comment that holds the buffer's label, or nothing if it has none.
std::string labelComment(const kir::Buffer& buffer);

}  // namespace fusewright::codegen
