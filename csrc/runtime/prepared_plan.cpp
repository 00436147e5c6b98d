#include "runtime/prepared_plan.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <cstring>

#include "base/dump.h"
#include "base/error.h"
#include "runtime/allocation.h"
#include "runtime/plan_checks.h"
#include "runtime/step_bindings.h"

namespace fusewright::runtime {
namespace {

// For each slot, the layout in which the caller gets to see it, if any.
std::vector<const ExecutionPlan::View*> viewsOfCaller(const ExecutionPlan& plan) {
  std::vector<const ExecutionPlan::View*> views(plan.slot_count);
  const auto note = [&](const ExecutionPlan::Slot& slot) {
    if (slot.view) views[slot.index] = &*slot.view;
  };
  for (const ExecutionPlan::Step& step : plan.steps) {
    if (!step.external) continue;
    for (const ExecutionPlan::Source& source : step.inputs) {
      note(std::get<ExecutionPlan::Slot>(source));
    }
  }
  for (const ExecutionPlan::Slot& output : plan.outputs) note(output);
  return views;
}

Tensor placeIn(const Tensor& whole, const Tensor& layout, int64_t offset) {
  return whole.asStrided(layout.sizes(), layout.strides(), layout.numel() > 0 ? offset : 0);
}

}  // namespace

PreparedPlan::PreparedPlan(ExecutionPlan plan, const Arguments& arguments, const Gpu* gpu,
                           KernelProvider& store, const RunOptions::Progress& progress)
    : plan_(std::move(plan)), gpu_(gpu), store_(&store), steps_(plan_.steps.size()) {
  const std::vector<Bindings> bindings = bindSteps(plan_, arguments);
  chooseLayouts(bindings);
  checkMemory(arguments);
  findUnreadArguments(arguments.size());
  std::vector<const CudaSource*> sources;
  // Repeated layers launch the same kernels with the same sizes, which need working out only once.
  std::unordered_map<const kir::Kernel*, std::vector<size_t>> launches_of;
  std::vector<size_t> first_alike(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    const ExecutionPlan::Step& step = plan_.steps[i];
    if (step.external) {
      const ExecutionPlan::External*& first =
          step.external->call ? first_library_call_ : first_callback_;
      if (first == nullptr) first = &*step.external;
      continue;
    }
    if (step.loop) {
      if (const std::optional<ExecutionPlan::Loop::Body>& start = step.loop->start)
        steps_[i].start =
            std::make_unique<PreparedPlan>(start->plan, start->example, gpu, store, progress);
      for (const auto& [body, example] : step.loop->bodies)
        steps_[i].bodies.emplace_back(body, example, gpu, store, progress);
      continue;
    }
    for (const ExecutionPlan::Source& source : step.inputs) {
      if (const auto* number = std::get_if<int64_t>(&source))
        steps_[i].numbers.emplace_back(*number);
    }
    std::vector<size_t>& others = launches_of[step.kernel.get()];
    const auto same =
        std::ranges::find_if(others, [&](size_t other) { return bindings[other] == bindings[i]; });
    first_alike[i] = same != others.end() ? *same : others.emplace_back(i);
    if (first_alike[i] != i) {
      steps_[i].config = steps_[*same].config;
      continue;
    }
    // The dumps come first: they show why a kernel does not fit.
    sources.push_back(&store.add(step.kernel, bindings[i]));
    steps_[i].config = kir::launchConfig(*step.kernel, bindings[i], step.kernel->target);
    if (gpu != nullptr && gpu->target != step.kernel->target) {
      kir::launchConfig(*step.kernel, bindings[i], gpu->target);
    }
  }
  if (gpu == nullptr) return;
  store.load(sources, *gpu, progress);
  auto next_source = sources.begin();
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (!plan_.steps[i].kernel) continue;

    if (first_alike[i] != i) {
      steps_[i].launcher = steps_[first_alike[i]].launcher;
      continue;
    }
    const CudaSource& source = **next_source++;
    const Module& module = store.moduleFor(source, *gpu, steps_[i].config.threads());
    steps_[i].launcher = std::make_shared<const Launcher>(*plan_.steps[i].kernel, source, module,
                                                          *gpu, bindings[i], steps_[i].config);
  }
}

// A kernel sees its output in the shape of its own loops. It is allocated in the shape that the
// caller will see, who then gets the allocator's own tensor and not a view of it.
void PreparedPlan::chooseLayouts(const std::vector<Bindings>& bindings) {
  const int device = gpu_ != nullptr ? gpu_->ordinal : Tensor::kHost;
  const std::vector<const ExecutionPlan::View*> views = viewsOfCaller(plan_);
  if (plan_.arena.bytes > 0)
    arena_layout_.emplace(nullptr, DataType::UInt8, Shape{plan_.arena.bytes}, Shape{1}, device);
  for (size_t i = 0; i < steps_.size(); ++i) {
    ExecutionPlan::Step& step = plan_.steps[i];
    for (auto& [slot, layout] : step.begins)
      layout = {nullptr, layout.dtype(), layout.sizes(), layout.strides(), device};
    std::vector<Tensor>& layouts = steps_[i].layouts;
    for (size_t k = 0; k < step.outputs.size(); ++k) {
      if (!step.kernel) {
        const Tensor& result = step.results()[k];
        layouts.emplace_back(nullptr, result.dtype(), result.sizes(), result.strides(), device);
        continue;
      }
      const Signature::Output& output = step.kernel->signature.outputs[k];
      layouts.emplace_back(nullptr, output.dtype, evaluate(output.sizes, bindings[i]),
                           evaluate(output.strides, bindings[i]), device);
      if (const ExecutionPlan::View* view = views[step.outputs[k]]) {
        Tensor seen(nullptr, output.dtype, view->sizes, view->strides, device);
        if (seen.spanBytes() >= layouts[k].spanBytes()) layouts[k] = std::move(seen);
      }
    }
  }
}

void PreparedPlan::checkMemory(const Arguments& arguments) const {
  std::vector<const Tensor*> layouts(plan_.slot_count);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].isTensor()) layouts[i] = &arguments[i].tensor();
  }
  for (size_t i = 0; i < steps_.size(); ++i) {
    const ExecutionPlan::Step& step = plan_.steps[i];
    for (const ExecutionPlan::Whole& whole : step.begins) layouts[whole.slot] = &whole.layout;
    for (size_t k = 0; k < step.outputs.size(); ++k) {
      const Tensor& layout = *(layouts[step.outputs[k]] = &steps_[i].layouts[k]);
      if (const ExecutionPlan::Part* part = step.partOf(k); part != nullptr && layout.numel() > 0)
        layouts[part->whole]->asStrided(layout.sizes(), layout.strides(), part->offset);
    }
    if (step.external && step.external->call) checkViews(step, *step.external->call, layouts);
  }
  checkArena(plan_, layouts);
  checkSettled(plan_, arguments.size());
}

void PreparedPlan::findUnreadArguments(size_t argument_count) {
  std::vector<bool> is_read(plan_.slot_count);
  for (const ExecutionPlan::Step& step : plan_.steps) {
    for (const ExecutionPlan::Source& source : step.inputs) {
      if (const auto* slot = std::get_if<ExecutionPlan::Slot>(&source)) is_read[slot->index] = true;
    }
  }
  for (const ExecutionPlan::Slot& output : plan_.outputs) is_read[output.index] = true;
  for (size_t i = 0; i < argument_count; ++i) {
    if (!is_read[i]) unread_arguments_.push_back(i);
  }
}

Tensor PreparedPlan::provide(size_t slot, const Tensor& layout, const Slots& slots,
                             const RunOptions& options) const {
  if (arena_layout_) {
    if (const std::optional<int64_t>& offset = plan_.offsets[slot])
      return slots.inArena(layout, *offset);
  }
  return allocateLike(layout, options);
}

void PreparedPlan::runKernel(size_t step, Slots& slots, const RunOptions& options) const {
  const ExecutionPlan::Step& planned = plan_.steps[step];
  const kir::Kernel& kernel = *planned.kernel;
  const auto& [numbers, layouts, config, launcher, start, bodies] = steps_[step];
  if (dumpEnabled(Dump::Launch)) {
    dump(str(kernel.name, " on ", gpu_ != nullptr ? gpu_->target.name : "the simulator", ": ",
             config));
  }
  // A launch needs only the addresses, so these are not viewed.
  absl::InlinedVector<const Argument*, 16> inputs;
  auto number = numbers.begin();
  for (const ExecutionPlan::Source& source : planned.inputs) {
    const auto* slot = std::get_if<ExecutionPlan::Slot>(&source);
    inputs.push_back(slot != nullptr ? &slots[slot->index] : &*number++);
  }
  for (const auto& [slot, layout] : planned.begins)
    slots.fill(slot, provide(slot, layout, slots, options));
  absl::InlinedVector<void*, 8> outputs;
  for (size_t k = 0; k < layouts.size(); ++k) {
    const std::optional<size_t> updates = kernel.signature.outputs[k].updates;
    const ExecutionPlan::Part* part = planned.partOf(k);
    Tensor output = updates ? inputs[*updates]->tensor()
                    : part != nullptr
                        ? placeIn(slots[part->whole].tensor(), layouts[k], part->offset)
                        : provide(planned.outputs[k], layouts[k], slots, options);
    outputs.push_back(output.data());
    slots.fill(planned.outputs[k], std::move(output));
  }
  if (launcher) {
    launcher->launch({inputs.data(), inputs.size()}, {outputs.data(), outputs.size()}, options,
                     planned.overlaps_previous);
    return;
  }
  const std::vector<Tensor> results = store_->simulate(kernel, slots.inputsOf(planned));
  for (size_t k = 0; k < results.size(); ++k) {
    if (planned.partOf(k) != nullptr) {
      // Other parts may lie within its span.
      const Tensor& part = slots[planned.outputs[k]].tensor();
      for (int64_t i = 0; i < part.numel(); ++i) part.set(i, results[k].get(i));
    } else if (results[k].data() != outputs[k] && results[k].numel() > 0) {
      std::memcpy(outputs[k], results[k].data(), results[k].spanBytes());
    }
  }
}

void PreparedPlan::runExternal(size_t step, Slots& slots, const RunOptions& options) const {
  const ExecutionPlan::Step& planned = plan_.steps[step];
  const ExecutionPlan::External& external = *planned.external;
  const std::vector<Tensor>& layouts = steps_[step].layouts;
  const size_t provided = external.firstReturned();
  std::vector<Tensor> tensors;
  tensors.reserve(planned.inputs.size() + provided);
  for (const ExecutionPlan::Source& source : planned.inputs) {
    tensors.push_back(slots.viewed(std::get<ExecutionPlan::Slot>(source)));
  }
  for (size_t k = 0; k < provided; ++k) {
    Tensor result = k == 0 && external.overwrites
                        ? tensors[*external.overwrites]
                        : provide(planned.outputs[k], layouts[k], slots, options);
    if (external.call) tensors.push_back(result);
    slots.fill(planned.outputs[k], std::move(result));
  }
  std::vector<Tensor> results =
      (external.call ? options.library : options.externals)(external, std::move(tensors));
  FW_CHECK(provided + results.size() == layouts.size(), external.name, " must give ",
           layouts.size() - provided, " results, but gave ", results.size());
  for (size_t k = 0; k < results.size(); ++k) {
    const Tensor& layout = layouts[provided + k];
    if (!isLaidOutAs(results[k], layout))
      refuseLayout(str("result ", k, " of ", external.name), results[k], layout);
    slots.fill(planned.outputs[provided + k], std::move(results[k]));
  }
}

void PreparedPlan::runLoop(size_t step, Slots& slots, const RunOptions& options) const {
  const ExecutionPlan::Step& planned = plan_.steps[step];
  const ExecutionPlan::Loop& loop = *planned.loop;
  const Step& prepared = steps_[step];
  Arguments operands;
  for (size_t k = 0; k < loop.stacks; ++k)
    operands.emplace_back(allocateLike(prepared.layouts[k], options));
  std::ranges::move(slots.inputsOf(planned), std::back_inserter(operands));
  const auto addWindows = [&](const std::vector<ExecutionPlan::Loop::Window>& windows,
                              int64_t number, Arguments& arguments) {
    for (const auto& [operand, view, offset, stride] : windows) {
      const Argument& whole = operands[operand];
      arguments.push_back(whole.isTensor() ? whole.tensor().asStrided(view.sizes, view.strides,
                                                                      offset + number * stride)
                                           : whole);
    }
  };
  // The arguments of these plans are not the caller's.
  RunOptions inner = options;
  inner.release = inner.before_step = nullptr;
  Arguments arguments;
  addWindows(loop.initial, 0, arguments);
  std::vector<Tensor> states =
      prepared.start ? prepared.start->run(arguments, inner) : std::vector<Tensor>{};
  for (int64_t number = 0; number < loop.length; ++number) {
    arguments.assign(states.begin(), states.end());
    addWindows(loop.windows, number, arguments);
    const std::vector<Tensor> outputs =
        prepared.bodies[number % prepared.bodies.size()].run(arguments, inner);
    std::copy_n(outputs.begin(), states.size(), states.begin());
  }
  for (size_t k = 0; k < planned.outputs.size(); ++k)
    slots.fill(planned.outputs[k],
               k < loop.stacks ? operands[k].tensor() : states[k - loop.stacks]);
}

std::vector<Tensor> PreparedPlan::run(const Arguments& arguments, const RunOptions& options) const {
  FW_CHECK(first_callback_ == nullptr || options.externals, "the fusion has the external step ",
           first_callback_->name, ", but the call has no `externals` callback to do it");
  FW_CHECK(first_library_call_ == nullptr || options.library, "the fusion calls ",
           first_library_call_->name, ", which needs a `library` handler, and tensors that are ",
           "where the kernels run");
  Slots slots(plan_, arguments);
  const auto release = [&](const std::vector<size_t>& released) {
    for (const size_t slot : released) {
      if (!slots.isArgument(slot)) {
        slots.clear(slot);
      } else if (options.release) {
        options.release(slot);
      }
    }
  };
  release(unread_arguments_);
  if (arena_layout_) slots.holdArena(allocateLike(*arena_layout_, options));
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (options.before_step) options.before_step(i);
    if (plan_.steps[i].external) {
      runExternal(i, slots, options);
    } else if (plan_.steps[i].loop) {
      runLoop(i, slots, options);
    } else {
      runKernel(i, slots, options);
    }
    release(plan_.steps[i].released);
  }
  if (options.before_step) options.before_step(steps_.size());
  std::vector<Tensor> outputs;
  outputs.reserve(plan_.outputs.size());
  for (const ExecutionPlan::Slot& slot : plan_.outputs) outputs.push_back(slots.viewed(slot));
  return outputs;
}

}  // namespace fusewright::runtime
