// Single elements in CUDA: constants, casts and pointwise operations. Each result has exactly the
// CUDA type of its DataType, so that overloads and templates pick the right one.
#pragma once

#include <vector>

#include "codegen/writer.h"

namespace fusewright::codegen {

Code literal(const Number& number, DataType type, Prelude& prelude);
// As castNumber.
Code castCode(const Code& value, DataType from, DataType to, Prelude& prelude);
Code select(const Code& condition, const Code& where_true, const Code& where_false);
// `type` is that of the operands.
Code applyCode(Opcode opcode, const std::vector<Code>& operands, DataType type, bool approximate,
               Prelude& prelude);

}  // namespace fusewright::codegen
