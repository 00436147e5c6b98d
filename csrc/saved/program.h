// A compiled program from a file. It needs neither the compiler nor NVRTC, so the small library
// fusewright_runtime can run it. The file holds GPU code: trust it as you would a program.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/device.h"
#include "saved/safetensors.h"

namespace fusewright {

class SavedProgram {
 public:
  // It needs no GPU. A damaged, truncated or newer file gives an Error.
  explicit SavedProgram(const std::string& path);
  ~SavedProgram();
  SavedProgram(SavedProgram&& other) noexcept;
  SavedProgram& operator=(SavedProgram&& other) noexcept;

  // Of its last inputs, in order.
  const std::vector<std::string>& weightNames() const;
  // Copies those that it needs to a GPU, by default the current one, or for Tensor::kHost to the
  // host. It keeps them, and a run may update some, such as a cache of keys.
  void setWeights(const NamedTensors& weights, std::optional<int> device = std::nullopt);

  // Takes the inputs before the weights, or else all of them. Otherwise it is as
  // FusionExecutorCache::run, and so safe to call from several threads. Without a `library`
  // handler, matrix products go to cuBLAS.
  std::vector<Tensor> run(const Arguments& arguments, const RunOptions& options = {});
  // The steps that it would take on such a GPU. The arguments' memory is not read.
  ExecutionPlan planFor(const Arguments& arguments, const Target& device);

  // Its inputs, guards, steps and memory plans.
  std::string describe() const;

 private:
  friend class ProgramSaver;
  using Simulate =
      std::function<std::vector<Tensor>(size_t target, size_t kernel, const Arguments&)>;
  SavedProgram(const std::string& path, const Simulate& simulate);

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fusewright
