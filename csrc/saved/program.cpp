#include "saved/program.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "runtime/dispatcher.h"
#include "saved/describe.h"
#include "saved/files.h"
#include "saved/products.h"
#include "saved/records.h"

namespace fusewright {
namespace {

using SimulateSaved = std::function<std::vector<Tensor>(size_t, size_t, const Arguments&)>;

class SavedKernels final : public runtime::KernelProvider {
 public:
  SavedKernels(const saved::ProgramRecord& record, SimulateSaved simulate)
      : record_(record), simulate_(std::move(simulate)) {}

  std::vector<RangePlan> plansOf(size_t number) {
    const saved::TargetRecord& given = record_.targets[number];
    Target target = Target::named(str("sm_", given.architecture));
    target.sm_count = given.sm_count;
    std::vector<std::shared_ptr<const kir::Kernel>> kernels;
    for (const saved::KernelRecord& each : given.kernels) {
      kernels.push_back(std::make_shared<const kir::Kernel>(saved::kernelOf(each, target)));
      places_[kernels.back().get()] = {number, kernels.size() - 1};
    }
    std::vector<RangePlan> plans;
    plans.reserve(given.plans.size());
    for (const saved::PlanRecord& plan : given.plans) plans.push_back(saved::planOf(plan, kernels));
    std::ranges::move(kernels, std::back_inserter(kernels_));
    return plans;
  }

  const CudaSource& add(const std::shared_ptr<const kir::Kernel>& kernel,
                        const Bindings& /*bindings*/) override {
    const auto [target, number] = places_.at(kernel.get());
    const saved::KernelRecord& given = record_.targets[target].kernels[number];
    const auto [source, is_new] = sources_.try_emplace(&given);
    if (is_new) {
      source->second = {record_.binaries[given.binary], {}, given.entry, given.parameters};
      is_ptx_[&source->second] = given.is_ptx;
    }
    return source->second;
  }

  void load(std::span<const CudaSource* const> sources, const runtime::Gpu& gpu,
            const RunOptions::Progress& /*progress*/) override {
    for (const CudaSource* source : sources) {
      const auto binary = [&] {
        return is_ptx_.at(source) ? CudaBinary{.ptx = source->text} : CudaBinary{source->text};
      };
      std::shared_ptr<const runtime::Module>& module = modules_[{source, gpu.ordinal}];
      if (module == nullptr)
        module = runtime::Module::get(*source, gpu, 0, binary, record_.compiler);
    }
  }

  // An automatic schedule's blocks have a constant size, which NVRTC was told.
  const runtime::Module& moduleFor(const CudaSource& source, const runtime::Gpu& gpu,
                                   int64_t /*threads*/) override {
    return *modules_.at({&source, gpu.ordinal});
  }

  std::vector<Tensor> simulate(const kir::Kernel& kernel, const Arguments& inputs) const override {
    const auto [target, number] = places_.at(&kernel);
    return simulate_(target, number, inputs);
  }

  size_t distinctKernels() const override { return sources_.size(); }

 private:
  const saved::ProgramRecord& record_;
  SimulateSaved simulate_;
  std::vector<std::shared_ptr<const kir::Kernel>> kernels_;
  std::unordered_map<const kir::Kernel*, std::pair<size_t, size_t>> places_;
  std::unordered_map<const saved::KernelRecord*, CudaSource> sources_;  // the text is the binary
  std::unordered_map<const CudaSource*, bool> is_ptx_;
  std::map<std::pair<const CudaSource*, int>, std::shared_ptr<const runtime::Module>> modules_;
};

// A copy, with the strides that the program was compiled for.
Tensor laidOutFor(const Signature::Input& input, const Tensor& weight) {
  Shape strides = contiguousStrides(weight.sizes());
  for (size_t axis = 0; axis < strides.size(); ++axis)
    strides[axis] = input.strides[axis].asConstant().value_or(strides[axis]);
  const Tensor copy = Tensor::emptyStrided(weight.sizes(), strides, weight.dtype());
  if (strides == weight.strides()) {
    if (weight.numel() > 0) std::memcpy(copy.data(), weight.data(), weight.spanBytes());
  } else {
    for (int64_t i = 0; i < weight.numel(); ++i) copy.set(i, weight.get(i));
  }
  return copy;
}

}  // namespace

struct SavedProgram::State {
  State(std::string_view bytes, const SimulateSaved& simulate)
      : record(saved::decode(bytes)),
        can_simulate(simulate != nullptr),
        dispatcher(
            record.signature, record.shapes_plans, loadKernels(simulate),
            [this](const Bindings& bindings, const Target& device) {
              return planFor(bindings, device);
            },
            [](const Arguments& /*arguments*/, const Target& /*device*/) {}) {}

  std::unique_ptr<SavedKernels> loadKernels(const SimulateSaved& simulate) {
    auto kernels = std::make_unique<SavedKernels>(record, simulate);
    for (size_t i = 0; i < record.targets.size(); ++i) plans.push_back(kernels->plansOf(i));
    return kernels;
  }

  // Code runs only on its own architecture. The simulator, whose target is the default, takes any.
  size_t nearestTarget(const Target& device) const {
    const auto distance = [&](const saved::TargetRecord& each) {
      return std::tuple(each.architecture != device.architecture,
                        std::abs(each.sm_count - device.sm_count),
                        std::abs(each.bytes_per_microsecond - device.bytes_per_microsecond));
    };
    const auto nearest = std::ranges::min_element(record.targets, {}, distance);
    FW_CHECK(nearest->architecture == device.architecture ||
                 (device == Target{} && !device.origin.is_named),
             "the program was saved for ",
             join(record.targets, ", ",
                  [](const auto& each) { return str(each.name, " (sm_", each.architecture, ")"); }),
             ", but ", device.name, " is sm_", device.architecture, "; save it for that too");
    return nearest - record.targets.begin();
  }

  ExecutionPlan planFor(const Bindings& bindings, const Target& device) const {
    const size_t target = nearestTarget(device);
    try {
      for (const RangePlan& range : plans[target]) {
        if (std::optional<ExecutionPlan> plan = range.at(bindings)) return *std::move(plan);
      }
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      throw Error(str("the saved program is damaged: ", error.what()));
    }
    throw Error(saved::whyNoPlanFits(record, record.targets[target], bindings));
  }

  Arguments withWeights(Arguments arguments) const {
    const size_t all = record.signature.inputs.size();
    const size_t own = all - record.weights.size();
    if (arguments.size() == all) return arguments;
    FW_CHECK(arguments.size() == own, "the program takes ", own, " arguments",
             own == all ? "" : str(", or ", all, " with its weights"), ", but got ",
             arguments.size());
    FW_CHECK(!weights.empty(),
             "the program has no weights yet; set them, or pass them as its last ", all - own,
             " arguments");
    arguments.insert(arguments.end(), weights.begin(), weights.end());
    return arguments;
  }

  const saved::ProgramRecord record;
  const bool can_simulate;
  std::vector<std::vector<RangePlan>> plans;  // by target
  runtime::Dispatcher dispatcher;
  Arguments weights;
};

SavedProgram::SavedProgram(const std::string& path) : SavedProgram(path, nullptr) {}

SavedProgram::SavedProgram(const std::string& path, const Simulate& simulate) {
  const saved::MappedFile file = saved::mapFile(path);
  try {
    state_ = std::make_unique<State>(file.bytes, simulate);
  } catch (const Error& error) {
    throw Error(str("cannot load ", path, ": ", error.what()));
  }
}

SavedProgram::~SavedProgram() = default;
SavedProgram::SavedProgram(SavedProgram&& other) noexcept = default;
SavedProgram& SavedProgram::operator=(SavedProgram&& other) noexcept = default;

const std::vector<std::string>& SavedProgram::weightNames() const { return state_->record.weights; }

void SavedProgram::setWeights(const NamedTensors& weights, std::optional<int> device) {
  const std::vector<std::string>& names = weightNames();
  auto input = state_->record.signature.inputs.end() - std::ssize(names);
  Arguments placed;
  for (const std::string& name : names) {
    const auto given = weights.find(name);
    FW_CHECK(given != weights.end(), "the weights lack ", name);
    const Tensor& weight = given->second;
    const auto agrees = [](const Expr& size, int64_t own) {
      return size.asConstant().value_or(own) == own;
    };
    FW_CHECK(
        weight.dtype() == input->dtype && std::ranges::equal(input->sizes, weight.sizes(), agrees),
        "the weight ", name, " must be ", input->dtype, input->sizes, ", but is ", weight);
    // Weights that are tied share their name, and their memory.
    const auto first = static_cast<size_t>(std::ranges::find(names, name) - names.begin());
    if (first < placed.size()) {
      placed.push_back(placed[first]);
    } else {
      const Tensor copy = laidOutFor(*input, toHost(weight));
      placed.emplace_back(device == Tensor::kHost ? copy : toDevice(copy, device));
    }
    ++input;
  }
  state_->weights = std::move(placed);
}

std::vector<Tensor> SavedProgram::run(const Arguments& arguments, const RunOptions& options) {
  const saved::ProgramRecord& record = state_->record;
  FW_CHECK(
      state_->can_simulate || (!options.simulate && gpuAvailable()),
      "a program from a file runs only on a GPU; the one that saving gives can also run in the ",
      "simulator");
  FW_CHECK(record.needs.empty() || options.library || options.externals, "the program calls ",
           join(record.needs), ", and so needs a handler in RunOptions");
  const Arguments all = state_->withWeights(arguments);
  RunOptions own = options;
  own.release = nullptr;
  if (!own.library) {
    own.library = [&](const ExecutionPlan::External& step, const std::vector<Tensor>& tensors) {
      saved::multiplyWithCublas(step.call.value_or(BoundLibraryCall{}), tensors, options);
      return std::vector<Tensor>{};
    };
  }
  runtime::Dispatcher& dispatcher = state_->dispatcher;
  const std::vector<Tensor> outputs = dispatcher.run(dispatcher.prepare(all, own), all, own);
  std::vector<Tensor> returned;
  returned.reserve(record.returned.size());
  for (const size_t output : record.returned) returned.push_back(outputs[output]);
  return returned;
}

ExecutionPlan SavedProgram::planFor(const Arguments& arguments, const Target& device) {
  return state_->dispatcher.planFor(state_->withWeights(arguments), device);
}

std::string SavedProgram::describe() const { return saved::describe(state_->record); }

}  // namespace fusewright
