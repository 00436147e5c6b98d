#include "codegen/kernel_builder.h"

#include <cmath>

#include "codegen/cuda.h"
#include "runtime/kernel_executor.h"

namespace fusewright::test {

using kir::BufferId;

KernelBuilder::KernelBuilder(const Expr& threads, const Expr& blocks) {
  kernel.launch[ParallelType::TIDx] = threads;
  kernel.launch[ParallelType::BIDx] = blocks;
  kernel.index_type = DataType::Int32;
}

BufferId KernelBuilder::addBuffer(kir::Buffer buffer) {
  buffer.name = str("T", kernel.buffers.size());
  const bool needs_allocation = buffer.memory != MemoryType::Global;
  const BufferId id = kernel.addBuffer(std::move(buffer));
  if (needs_allocation) add({kir::Allocate{id}});
  return id;
}

BufferId KernelBuilder::input(const Expr& elements, DataType dtype) {
  const BufferId id = scratch(elements, dtype);
  kernel.buffers[id].input = kernel.signature.inputs.size();
  kernel.signature.inputs.push_back({kernel.buffers[id].name, dtype, true, {elements}, {1}});
  return id;
}

BufferId KernelBuilder::output(const Expr& elements, DataType dtype) {
  const BufferId id = scratch(elements, dtype);
  kernel.buffers[id].output = kernel.signature.outputs.size();
  kernel.signature.outputs.push_back({kernel.buffers[id].name, dtype, {elements}, {1}});
  return id;
}

BufferId KernelBuilder::update(BufferId input) {
  const kir::Buffer old = kernel.buffers[input];
  const BufferId id = output(old.elements, old.dtype);
  kernel.signature.outputs.back().updates = old.input;
  return id;
}

BufferId KernelBuilder::scratch(const Expr& elements, DataType dtype) {
  return addBuffer({.dtype = dtype, .memory = MemoryType::Global, .elements = elements});
}

BufferId KernelBuilder::local(int64_t elements, DataType dtype, std::optional<BufferId> host) {
  return addBuffer({.dtype = dtype, .elements = elements, .alias = host});
}

BufferId KernelBuilder::shared(int64_t elements, DataType dtype, int64_t offset) {
  kernel.shared_bytes = maxOf(kernel.shared_bytes, offset + elements * sizeOf(dtype));
  return addBuffer(
      {.dtype = dtype, .memory = MemoryType::Shared, .elements = elements, .offset = offset});
}

Expr KernelBuilder::integerInput() {
  const std::string name = str("s", kernel.signature.inputs.size());
  Expr symbol = Expr::symbol(name, Expr::Role::Integer);
  kernel.signature.inputs.push_back({name, DataType::Int64, false, {}, {}, symbol});
  return symbol;
}

kir::Value KernelBuilder::realInput() {
  const size_t number = kernel.signature.inputs.size();
  kernel.signature.inputs.push_back({str("s", number), DataType::Double, false});
  return kir::parameter(number, DataType::Double);
}

kir::Value KernelBuilder::read(BufferId buffer, const Expr& index, int width) const {
  return kir::load({buffer, index, width}, kernel.buffers[buffer].dtype);
}

kir::Stmt KernelBuilder::copy(BufferId to, const Expr& to_index, BufferId from,
                              const Expr& from_index, int width) const {
  return kir::assign({to, to_index, width},
                     kir::cast(read(from, from_index, width), kernel.buffers[to].dtype));
}

std::vector<Tensor> KernelBuilder::run(const Arguments& arguments) const {
  KernelExecutor executor;
  executor.compile(kernel);
  if (!gpuAvailable()) executor.binary();
  return executor.run(arguments);
}

std::string KernelBuilder::cuda() const { return emitCuda(kernel).text; }

std::string KernelBuilder::ptx() const { return compileToPtx(cuda(), kernel.target.architecture); }

Expr loopIndex(const char* name) { return Expr::symbol(name, Expr::Role::Index); }

kir::Stmt loop(const Expr& index, const Expr& extent, kir::Body body, ParallelType type) {
  return {kir::For{index, extent, type, std::move(body)}};
}

Tensor ramp(int64_t size, DataType dtype) {
  Tensor tensor = Tensor::empty({size}, dtype);
  for (int64_t i = 0; i < size; ++i) tensor.set(i, i);
  return tensor;
}

Tensor tensorOf(const std::vector<Number>& values, DataType dtype) {
  Tensor tensor = Tensor::empty({std::ssize(values)}, dtype);
  for (int64_t i = 0; i < std::ssize(values); ++i) tensor.set(i, values[i]);
  return tensor;
}

bool identical(const Number& a, const Number& b) {
  if (std::isnan(toDouble(a))) return std::isnan(toDouble(b));
  return a == b && std::signbit(toDouble(a)) == std::signbit(toDouble(b));
}

}  // namespace fusewright::test
