// Builds kernel IR by hand, over contiguous vectors, and runs it on the current device.
#pragma once

#include <string>
#include <vector>

#include "kernel_ir/kernel.h"

namespace fusewright::test {

struct KernelBuilder {
  kir::Kernel kernel;
  const Expr thread = kir::launchIndex(ParallelType::TIDx);
  const Expr block = kir::launchIndex(ParallelType::BIDx);

  explicit KernelBuilder(const Expr& threads, const Expr& blocks = 1);

  kir::BufferId input(const Expr& elements, DataType dtype = DataType::Float);
  kir::BufferId output(const Expr& elements, DataType dtype = DataType::Float);
  // An output that overwrites an input.
  kir::BufferId update(kir::BufferId input);
  kir::BufferId scratch(const Expr& elements, DataType dtype = DataType::Float);
  // These two also add the Allocate statement.
  kir::BufferId local(int64_t elements, DataType dtype = DataType::Float,
                      std::optional<kir::BufferId> host = std::nullopt);
  kir::BufferId shared(int64_t elements, DataType dtype = DataType::Float, int64_t offset = 0);
  Expr integerInput();
  kir::Value realInput();

  kir::Value read(kir::BufferId buffer, const Expr& index, int width = 1) const;
  // Casts to the target's type.
  kir::Stmt copy(kir::BufferId to, const Expr& to_index, kir::BufferId from, const Expr& from_index,
                 int width = 1) const;
  void add(kir::Stmt stmt) { kernel.body.push_back(std::move(stmt)); }

  // Also compiles it with NVRTC where it runs in the simulator.
  std::vector<Tensor> run(const Arguments& arguments) const;
  std::string cuda() const;
  std::string ptx() const;

 private:
  kir::BufferId addBuffer(kir::Buffer buffer);
};

Expr loopIndex(const char* name);
kir::Stmt loop(const Expr& index, const Expr& extent, kir::Body body,
               ParallelType type = ParallelType::Serial);

// 0, 1, 2, ...
Tensor ramp(int64_t size, DataType dtype = DataType::Float);
Tensor tensorOf(const std::vector<Number>& values, DataType dtype);
// Tells zeros apart by their sign, but no NaN from another.
bool identical(const Number& a, const Number& b);

}  // namespace fusewright::test
