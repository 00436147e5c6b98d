// Prints one Assign statement, with its value graph.
#pragma once

#include "codegen/storage.h"

namespace fusewright::codegen {

void printAssign(const kir::Assign& assign, Writer& writer, IndexPrinter& indices,
                 Storage& storage);

// The kernel parameter that holds scalar input number `input` as a `dtype`.
std::string scalarName(size_t input, DataType dtype);

}  // namespace fusewright::codegen
