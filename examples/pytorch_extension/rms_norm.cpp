// An RMS norm as a PyTorch operator, torch.ops.fusewright_example.rms_norm(x, weight, eps), whose
// forward and backward are fusions. setup.py builds it against an installed Fusewright.
#include <fusewright.h>

#include <ATen/ops/empty_strided.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/library.h>

#include <map>
#include <mutex>

namespace fw = fusewright;

namespace {

// Between at::Tensor and fw::Tensor, neither of which copies memory.

// All of Fusewright's: the allocator is also asked for scratch bytes and for intermediates.
constexpr std::array<std::pair<at::ScalarType, fw::DataType>, 10> kTypes = {
    {{at::kBool, fw::DataType::Bool},
     {at::kByte, fw::DataType::UInt8},
     {at::kChar, fw::DataType::Int8},
     {at::kShort, fw::DataType::Int16},
     {at::kInt, fw::DataType::Int32},
     {at::kLong, fw::DataType::Int64},
     {at::kHalf, fw::DataType::Half},
     {at::kBFloat16, fw::DataType::BFloat16},
     {at::kFloat, fw::DataType::Float},
     {at::kDouble, fw::DataType::Double}}};

static_assert(kTypes.size() == static_cast<size_t>(fw::DataType::Double) + 1);

fw::DataType typeOf(const at::Tensor& tensor) {
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == tensor.scalar_type()) return ours;
  }
  TORCH_CHECK(false, "Fusewright does not compute with ", tensor.scalar_type());
}

at::ScalarType torchType(fw::DataType type) {
  return std::ranges::find(kTypes, type, [](const auto& pair) { return pair.second; })->first;
}

fw::Tensor wrap(const at::Tensor& tensor) {
  return {tensor.data_ptr(),
          typeOf(tensor),
          tensor.sizes().vec(),
          tensor.strides().vec(),
          tensor.is_cuda() ? tensor.get_device() : fw::Tensor::kHost,
          std::make_shared<at::Tensor>(tensor)};
}

// Outputs are the very tensors that the allocator below gave.
at::Tensor unwrap(const fw::Tensor& tensor) {
  return *static_cast<at::Tensor*>(tensor.owner().get());
}

// On PyTorch's current stream and with its memory. CPU tensors go through the simulator.
std::vector<fw::Tensor> run(fw::FusionExecutorCache& executor, const fw::Arguments& arguments,
                            at::Device device) {
  const c10::DeviceGuard guard(device);
  fw::RunOptions options;
  options.simulate = device.is_cpu();
#ifdef USE_CUDA
  if (device.is_cuda()) {
    // Unlike c10::cuda::getCurrentCUDAStream, this needs no CUDA toolkit to compile.
    void* stream = nullptr;
    TORCH_CHECK(aoti_torch_get_current_cuda_stream(device.index(), &stream) == AOTI_TORCH_SUCCESS);
    options.stream = static_cast<fw::Stream>(stream);
  }
#endif
  options.allocator = [device](const fw::Tensor& layout) {
    return wrap(at::empty_strided(layout.sizes(), layout.strides(),
                                  at::dtype(torchType(layout.dtype())).device(device)));
  };
  return executor.run(arguments, options);
}

// The fusions. They take any sizes and strides, so there is one for each type and rank.

fw::TensorView* input(int64_t rank, fw::DataType dtype) {
  fw::TensorView* tensor = fw::makeSymbolicTensor(rank, dtype);
  tensor->fusion()->addInput(tensor);
  return tensor;
}

void defineForward(fw::Fusion& fusion, int64_t rank, fw::DataType dtype) {
  fw::TensorView* x = input(rank, dtype);
  fw::TensorView* weight = input(1, dtype);
  const fw::Scalar eps = fw::makeScalar(fw::DataType::Double);
  fusion.addInput(eps);
  const fw::NormResult result = fw::rmsNorm(x, 1, weight, eps);
  fusion.addOutput(result.output);
  fusion.addOutput(fw::squeeze(result.invstd, {-1}));
}

void defineBackward(fw::Fusion& fusion, int64_t rank, fw::DataType dtype) {
  fw::TensorView* grad = input(rank, dtype);
  fw::TensorView* x = input(rank, dtype);
  fw::TensorView* weight = input(1, dtype);
  fw::TensorView* invstd = input(rank - 1, fw::computeType(dtype));
  const fw::NormGradients result =
      fw::rmsNormBackward(grad, x, 1, fw::unsqueeze(invstd, -1), weight);
  fusion.addOutput(result.grad_input);
  fusion.addOutput(result.grad_weight);
}

template <auto Define>
fw::FusionExecutorCache& executorFor(const at::Tensor& x) {
  static std::mutex mutex;
  static std::map<std::pair<int64_t, fw::DataType>, fw::FusionExecutorCache> executors;
  TORCH_CHECK(x.is_floating_point(), "rms_norm takes real tensors, but got ", x.scalar_type());
  TORCH_CHECK(x.dim() > 0, "rms_norm needs an axis to normalize");
  const std::lock_guard lock(mutex);
  const std::pair key(x.dim(), typeOf(x));
  if (!executors.contains(key)) {
    fw::Fusion fusion;
    const fw::FusionGuard guard(&fusion);
    Define(fusion, key.first, key.second);
    executors.emplace(key, fw::FusionExecutorCache(fusion));
  }
  return executors.at(key);
}

// The operator.

std::vector<fw::Tensor> runForward(const at::Tensor& x, const at::Tensor& weight, double eps) {
  return run(executorFor<defineForward>(x), {wrap(x), wrap(weight), eps}, x.device());
}

class RmsNorm : public torch::autograd::Function<RmsNorm> {
 public:
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& x,
                            const at::Tensor& weight, double eps) {
    const std::vector<fw::Tensor> outputs = runForward(x, weight, eps);
    context->save_for_backward({x, weight, unwrap(outputs[1])});
    return unwrap(outputs[0]);
  }

  static std::vector<at::Tensor> backward(torch::autograd::AutogradContext* context,
                                          const std::vector<at::Tensor>& grads) {
    TORCH_CHECK(!at::GradMode::is_enabled(), "rms_norm has no second derivative");
    const std::vector<at::Tensor> saved = context->get_saved_variables();
    const std::vector<fw::Tensor> outputs =
        run(executorFor<defineBackward>(saved[0]),
            {wrap(grads[0]), wrap(saved[0]), wrap(saved[1]), wrap(saved[2])}, saved[0].device());
    return {unwrap(outputs[0]), unwrap(outputs[1]), at::Tensor()};
  }
};

at::Tensor withoutAutograd(const at::Tensor& x, const at::Tensor& weight, double eps) {
  return unwrap(runForward(x, weight, eps)[0]);
}

at::Tensor withAutograd(const at::Tensor& x, const at::Tensor& weight, double eps) {
  return RmsNorm::apply(x, weight, eps);
}

}  // namespace

TORCH_LIBRARY(fusewright_example, m) {
  m.def("rms_norm(Tensor x, Tensor weight, float eps) -> Tensor");
  m.impl("rms_norm", c10::DispatchKey::CPU, withoutAutograd);
  m.impl("rms_norm", c10::DispatchKey::CUDA, withoutAutograd);
  m.impl("rms_norm", c10::DispatchKey::Autograd, withAutograd);
}
