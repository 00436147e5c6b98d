// A plan's matrix products without PyTorch, by cuBLASLt, which is opened on first use.
#pragma once

#include "runtime/run_options.h"

namespace fusewright::saved {

// Whether it is a product of reals, in layouts that cuBLAS reads in place.
bool isCublasProduct(const BoundLibraryCall& call, DataType dtype);

// `tensors` are as RunOptions::library gets them, and on the current GPU.
void multiplyWithCublas(const BoundLibraryCall& call, const std::vector<Tensor>& tensors,
                        const RunOptions& options);

}  // namespace fusewright::saved
