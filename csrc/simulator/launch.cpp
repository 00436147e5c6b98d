#include "simulator/launch.h"

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "kernel_ir/printer.h"
#include "simulator/simulator.h"

namespace fusewright::sim {
namespace {

using Kind = SimulatorError::Kind;

size_t memoryOfOutput(const Signature& signature, size_t output) {
  return signature.outputs.at(output).updates.value_or(signature.inputs.size() + output);
}

Memory memoryOf(const Tensor& tensor, Memory::Use use) {
  FW_CHECK(tensor.onHost(), "the simulator takes host tensors, but ", tensor, " is on a GPU");
  return {use, tensor.spanBytes(), sizeOf(tensor.dtype()), tensor.data()};
}

void placeArguments(Launch& launch, const Arguments& arguments) {
  const Signature& signature = launch.kernel.signature;
  launch.global.resize(signature.inputs.size() + signature.outputs.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].isTensor()) continue;
    launch.global[i] = memoryOf(arguments[i].tensor(), Memory::Use::ReadOnly);
  }
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    const Signature::Output& output = signature.outputs[i];
    launch.outputs.push_back(output.updates
                                 ? arguments[*output.updates].tensor()
                                 : Tensor::emptyStrided(evaluate(output.sizes, launch.bindings),
                                                        evaluate(output.strides, launch.bindings),
                                                        output.dtype));
    launch.global[memoryOfOutput(signature, i)] =
        memoryOf(launch.outputs.back(), Memory::Use::Concurrent);
  }
}

Placement placeGlobal(Launch& launch, const kir::Buffer& buffer) {
  const int width = sizeOf(buffer.dtype);
  size_t memory = launch.global.size();
  if (buffer.output) {
    memory = memoryOfOutput(launch.kernel.signature, *buffer.output);
  } else if (buffer.input) {
    memory = *buffer.input;
  } else {
    launch.global.emplace_back(Memory::Use::Concurrent, evaluate(buffer.bytes(), launch.bindings),
                               width);
  }
  return {.memory = memory, .elements = launch.global.at(memory).size / width};
}

void placeBuffers(Launch& launch) {
  const kir::Kernel& kernel = launch.kernel;
  int shared_granule = sizeof(double);
  std::vector<int> register_granules(kernel.buffers.size(), sizeof(double));  // by host
  for (kir::BufferId id = 0; id < kernel.buffers.size(); ++id) {
    const kir::Buffer& buffer = kernel.buffers[id];
    int& granule =
        buffer.memory == MemoryType::Shared ? shared_granule : register_granules[kernel.hostOf(id)];
    granule = std::min(granule, sizeOf(buffer.dtype));
  }
  launch.on_chip.emplace_back(Memory::Use::Concurrent, launch.config.shared_bytes, shared_granule);

  launch.placements.resize(kernel.buffers.size());
  std::vector<bool> is_used(kernel.buffers.size());
  for (const Site& site : launch.program.sites) {
    if (site.stmt != nullptr) is_used[site.buffer] = true;
  }
  for (kir::BufferId id = 0; id < kernel.buffers.size(); ++id) {
    const kir::Buffer& buffer = kernel.buffers[id];
    Placement& placement = launch.placements[id];
    if (buffer.memory == MemoryType::Global) {
      placement = placeGlobal(launch, buffer);
      continue;
    }
    placement.elements = evaluate(buffer.elements, launch.bindings);
    if (buffer.memory == MemoryType::Shared) {
      FW_ASSERT(buffer.offset || !is_used[id], buffer.name, " has no offset");
      placement.offset = evaluate(buffer.offset.value_or(0), launch.bindings);
      continue;
    }
    Placement& host = launch.placements[kernel.hostOf(id)];
    if (host.memory == 0) {
      host.memory = launch.on_chip.size();
      host.thread_bytes = evaluate(kernel.buffers[kernel.hostOf(id)].bytes(), launch.bindings);
      launch.on_chip.emplace_back(Memory::Use::Private, host.thread_bytes * launch.config.threads(),
                                  register_granules[kernel.hostOf(id)]);
    }
    placement.memory = host.memory;
    placement.thread_bytes = host.thread_bytes;
  }
}

}  // namespace

Launch::Launch(const kir::Kernel& kernel, const Arguments& arguments)
    : kernel(kernel),
      bindings(bindArguments(kernel.signature, arguments)),
      config(kir::launchConfig(kernel, bindings, kernel.target)),
      program(compile(kernel, arguments, bindings, config)) {
  FW_CHECK(config.blocks() <= std::numeric_limits<uint32_t>::max() / config.threads(),
           "the launch has too many threads to simulate: ", config);
  role_of.resize(config.threads());
  for (size_t role = 1; role < program.roles.size(); ++role)
    std::ranges::fill(std::span(role_of).subspan(program.roles[role].first_thread), role);
  placeArguments(*this, arguments);
  placeBuffers(*this);
}

std::array<int64_t, 3> Launch::coordinates(int64_t linear,
                                           const std::array<ParallelType, 3>& types) const {
  const int64_t width = evaluate(kernel.launch[types[0]], bindings);
  const int64_t height = evaluate(kernel.launch[types[1]], bindings);
  return {linear % width, linear / width % height, linear / width / height};
}

std::string Launch::describeThread(int64_t thread_in_grid) const {
  const int64_t thread = thread_in_grid % config.threads();
  const size_t role = role_of[thread];
  const auto first = static_cast<int64_t>(program.roles[role].first_thread);
  return str("thread (", join(coordinates(thread - first, kThreadTypes)), ")",
             kernel.roles.empty() ? "" : str(" of role ", role), " of block (",
             join(coordinates(thread_in_grid / config.threads(), kBlockTypes)), ")");
}

std::string Launch::describe(const kir::Stmt& stmt) const {
  return str(stmt.position >= 0 ? str("statement ", stmt.position, " ") : "", "`",
             toString(stmt, kernel), "`");
}

void checkOutputsWritten(const Launch& launch) {
  const Signature& signature = launch.kernel.signature;
  for (size_t i = 0; i < launch.outputs.size(); ++i) {
    const Tensor& tensor = launch.outputs[i];
    const std::string& name = signature.outputs[i].name;
    std::vector<SiteId> writers = launch.global[memoryOfOutput(signature, i)].writers;
    const bool is_partial =
        std::ranges::count(signature.scattered, signature.outputs[i].updates) > 0;
    Shape position(tensor.rank());
    int64_t offset = 0;
    for (int64_t left = tensor.numel(); left > 0; --left) {
      if (std::exchange(writers[offset], kNoSite) == kNoSite && !is_partial) {
        throw SimulatorError(Kind::UnwrittenOutput,
                             str("element ", position, " of the output ", name, ", at byte ",
                                 offset * sizeOf(tensor.dtype()), ", is never written"));
      }
      for (size_t axis = position.size(); axis-- > 0;) {
        offset += tensor.strides()[axis];
        if (++position[axis] < tensor.sizes()[axis]) break;
        offset -= std::exchange(position[axis], 0) * tensor.strides()[axis];
      }
    }
    const auto stray = std::ranges::find_if(writers, [](SiteId site) { return site != kNoSite; });
    if (stray == writers.end()) continue;
    throw SimulatorError(Kind::OutOfBounds,
                         str(launch.describe(*launch.program.sites[*stray].stmt), " writes byte ",
                             (stray - writers.begin()) * sizeOf(tensor.dtype()), " of the output ",
                             name, ", which lies between its elements"));
  }
}

}  // namespace fusewright::sim
