#include "runtime/launcher.h"

#include <absl/container/fixed_array.h>
#include <absl/container/inlined_vector.h>

#include <bit>

#include "base/error.h"
#include "runtime/allocation.h"
#include "runtime/launch_words.h"
#include "runtime/retention.h"

namespace fusewright::runtime {

// Each parameter sits in 64 bits, of which the driver reads as many as the kernel declares.
static_assert(std::endian::native == std::endian::little);

Launcher::Launcher(const kir::Kernel& kernel, const CudaSource& source, const Module& module,
                   const Gpu& gpu, const Bindings& bindings, const kir::LaunchConfig& config)
    : kernel_(kernel),
      gpu_(gpu),
      function_(module.function()),
      module_(module.shared_from_this()),
      config_(config),
      cooperative_(kernel.isCooperative() && config.blocks() > 1) {
  if (cooperative_) {
    const int64_t resident =
        gpu.target.sm_count * module.blocksPerSm(config.threads(), config.shared_bytes);
    if (config.blocks() > resident) {
      throw ResourceError(str(kernel.name, " has a grid barrier, so its ", config.blocks(),
                              " blocks must all be resident, but ", gpu.target.name, " holds only ",
                              resident, " of them; bind fewer blocks, and loop over the rest"));
    }
  }
  for (const CudaParameter& parameter : source.parameters) {
    parameters_.push_back(bind(parameter, bindings));
  }
  for (const kir::TensorMap& map : kernel.tensor_maps)
    tensor_maps_.emplace_back(kernel, map, bindings);
  if (!kernel.faults.empty()) deferred_fault_word_ = faultWordFor(gpu_, kernel.faults);
}

Launcher::Parameter Launcher::bind(const CudaParameter& parameter, const Bindings& bindings) const {
  using enum Parameter::Source;
  const std::vector<Signature::Input>& inputs = kernel_.signature.inputs;
  switch (parameter.kind) {
    case CudaParameter::Kind::Buffer: {
      const kir::Buffer& buffer = kernel_.buffers[parameter.id];
      if (buffer.output) return {OutputData, static_cast<int64_t>(*buffer.output)};
      if (buffer.input) return {InputData, static_cast<int64_t>(*buffer.input)};
      return {Scratch, evaluate(buffer.bytes(), bindings)};
    }
    case CudaParameter::Kind::Scalar:
      return {InputScalar, static_cast<int64_t>(parameter.id), parameter.dtype};
    case CudaParameter::Kind::Symbol:
      // An integer input, such as a seed, may change while the sizes stay.
      for (int64_t i = 0; i < std::ssize(inputs); ++i) {
        if (!inputs[i].is_tensor && inputs[i].symbol == parameter.symbol) {
          return {InputScalar, i, parameter.dtype};
        }
      }
      return {Fixed, evaluate(parameter.symbol, bindings)};
    case CudaParameter::Kind::GridBarrier: return {BarrierWord};
    case CudaParameter::Kind::TensorMap: return {TensorMap, static_cast<int64_t>(parameter.id)};
    case CudaParameter::Kind::Fault: return {FaultWord};
  }
  FW_BUG("unknown kind of parameter");
}

void Launcher::launch(std::span<const Argument* const> inputs, std::span<void* const> outputs,
                      const RunOptions& options, bool is_dependent) const {
  using enum Parameter::Source;
  const Queue queue{gpu_, options.stream};
  absl::InlinedVector<Tensor, 4> scratch;
  const auto take = [&](int64_t bytes) {
    const Tensor layout(nullptr, DataType::UInt8, {bytes}, {1}, gpu_.ordinal);
    return deviceAddress(scratch.emplace_back(allocateLike(layout, options)).data());
  };
  const auto takeZeroedWord = [&] {
    const CUdeviceptr word = take(sizeof(uint32_t));
    FW_CUDA(cuMemsetD32Async, word, 0, 1, queue.stream);
    return word;
  };
  absl::FixedArray<uint64_t, 64> values(parameters_.size(), 0);
  absl::FixedArray<void*, 64> pointers(parameters_.size());
  CUdeviceptr fault_word = 0;
  std::vector<CUtensorMap> maps(tensor_maps_.size());
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const auto& [source, value, dtype] = parameters_[i];
    pointers[i] = &values[i];
    switch (source) {
      case Fixed: values[i] = value; break;
      case InputData: values[i] = deviceAddress(inputs[value]->tensor().data()); break;
      case InputScalar: storeNumber(&values[i], dtype, inputs[value]->number()); break;
      case OutputData: values[i] = deviceAddress(outputs[value]); break;
      case Scratch: values[i] = take(value); break;
      case TensorMap:
        maps[value] = tensor_maps_[value].encode(inputs);
        pointers[i] = &maps[value];
        break;
      case BarrierWord:
        values[i] = barrierWordOf(queue);
        if (values[i] == 0) values[i] = takeZeroedWord();
        break;
      case FaultWord:
        if (!options.defer_faults) {
          FW_CHECK(!isCapturing(queue.stream),
                   "a run that is captured in a CUDA graph cannot wait to report a bad index; set "
                   "RunOptions::defer_faults");
          fault_word = takeZeroedWord();
        }
        values[i] = options.defer_faults ? deviceAddress(deferred_fault_word_.get()) : fault_word;
        break;
    }
  }
  start(pointers.data(), queue.stream, is_dependent && fault_word == 0);
  retainForLaunch(queue, module_);
  if (deferred_fault_word_ && options.defer_faults) retainForLaunch(queue, deferred_fault_word_);
  if (fault_word != 0) throwIfFaulted(fault_word, queue.stream);
}

void Launcher::start(void** parameters, CUstream stream, bool is_dependent) const {
  const auto& [x, y, z, block_x, block_y, block_z] = config_.dims.values;
  if (cooperative_) {
    FW_CUDA(cuLaunchCooperativeKernel, function_, x, y, z, block_x, block_y, block_z,
            config_.shared_bytes, stream, parameters);
  } else if (is_dependent) {
    CUlaunchAttribute overlap{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    overlap.value.programmaticStreamSerializationAllowed = 1;
    const auto word = [](int64_t value) { return static_cast<unsigned>(value); };
    const CUlaunchConfig config{word(x),
                                word(y),
                                word(z),
                                word(block_x),
                                word(block_y),
                                word(block_z),
                                word(config_.shared_bytes),
                                stream,
                                &overlap,
                                1};
    FW_CUDA(cuLaunchKernelEx, &config, function_, parameters, nullptr);
  } else {
    FW_CUDA(cuLaunchKernel, function_, x, y, z, block_x, block_y, block_z, config_.shared_bytes,
            stream, parameters, nullptr);
  }
}

void Launcher::throwIfFaulted(CUdeviceptr word, CUstream stream) const {
  uint32_t fault = 0;
  FW_CUDA(cuMemcpyDtoHAsync, &fault, word, sizeof(fault), stream);
  FW_CUDA(cuStreamSynchronize, stream);
  if (fault != 0) throw Error(kernel_.faults.at(fault - 1));
}

}  // namespace fusewright::runtime
