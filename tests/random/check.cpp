#include "random/check.h"

#include <algorithm>
#include <cmath>

#include "random/accuracy.h"
#include "random/builder.h"
#include "runtime/fusion_executor_cache.h"
#include "runtime/kernel_executor.h"
#include "simulator/reference.h"
#include "simulator/simulator.h"

namespace fusewright::fuzz {
namespace {

using Outcome = Verdict::Outcome;

constexpr int kSmallTarget = 3;

class WrongValue : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

bool sharesBytes(const kir::Kernel& kernel, const Bindings& bindings) {
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const kir::Buffer& buffer : kernel.buffers) {
    if (!buffer.offset) continue;
    const int64_t begin = evaluate(*buffer.offset, bindings);
    const int64_t end = begin + evaluate(buffer.bytes(), bindings);
    for (const auto& [other_begin, other_end] : ranges) {
      if (std::max(begin, other_begin) < std::min(end, other_end)) return true;
    }
    ranges.emplace_back(begin, end);
  }
  return false;
}

class Checker {
 public:
  Checker(const Program& program, const CheckOptions& options)
      : program_(program), options_(options) {}

  Verdict run() {
    try {
      if (!buildGraph()) return verdict_;
      expected_ = evaluateReference(builder_.fusion(), builder_.arguments());
      if (program_.mode != Mode::Hand) {
        runAutomatically();
      } else {
        runAsScheduled();
      }
    } catch (const WrongValue& error) {
      conclude(Outcome::Failed, "wrong value", error);
    } catch (const SimulatorError& error) {
      conclude(Outcome::Failed, str("simulator report ", static_cast<int>(error.kind())), error);
    } catch (const ScheduleError& error) {
      refuse(error);
    } catch (const ResourceError& error) {
      refuse(error);
    } catch (const std::exception& error) {
      conclude(Outcome::Failed, gist(error), error);
    }
    return verdict_;
  }

 private:
  // Without a bug's own program: the shrunk test, which calls the operations by name, is shorter.
  static std::string causeOf(const std::exception& error) {
    const auto* bug = dynamic_cast<const InternalError*>(&error);
    return bug != nullptr ? std::string(bug->cause()) : error.what();
  }

  // The message's start, without the numbers that tell programs apart.
  static std::string gist(const std::exception& error) {
    std::string text = causeOf(error);
    std::erase_if(text, [](char c) { return c >= '0' && c <= '9'; });
    return text.substr(0, dynamic_cast<const InternalError*>(&error) != nullptr ? 100 : 32);
  }

  void conclude(Outcome outcome, std::string kind, const std::exception& error) {
    verdict_.outcome = outcome;
    verdict_.kind = std::move(kind);
    verdict_.message = causeOf(error);
  }

  // A refusal whose remedy the schedule has already taken is a failure.
  void refuse(const Error& error) {
    const bool remedy_failed =
        std::string_view(error.what()).find("inferMemoryTypes") != std::string_view::npos &&
        std::ranges::count(program_.schedule, Action::InferMemoryTypes, &Step::action) > 0;
    const bool allowed = program_.mode == Mode::Hand && !remedy_failed;
    conclude(allowed ? Outcome::Refused : Outcome::Failed, gist(error), error);
  }

  bool buildGraph() {
    try {
      builder_.apply(program_.graph);
      bindArguments(builder_.fusion().signature(), builder_.arguments());
      if (std::ranges::count(program_.graph, Action::Matmul, &Step::action) > 0)
        verdict_.features.insert("a matrix product");
      for (const Operation* operation : builder_.fusion().operations()) {
        if (operation->kind == Operation::Kind::Scan) verdict_.features.insert("a scan");
        if (operation->kind == Operation::Kind::Sort) verdict_.features.insert("a sort");
        if (operation->scatters()) verdict_.features.insert("a scatter");
      }
      AccuracyModel accuracy(builder_);
      for (const Fusion::Output& output : builder_.fusion().outputs()) {
        tolerances_.push_back(accuracy.of(output.tensor).error);
      }
      return true;
    } catch (const Error& error) {
      conclude(Outcome::Invalid, gist(error), error);
      return false;
    }
  }

  void compare(const std::vector<Tensor>& outputs, std::string_view source) {
    for (size_t i = 0; i < expected_.size(); ++i) {
      const Tensor& wanted = expected_[i];
      if (outputs.at(i).sizes() != wanted.sizes() || outputs[i].dtype() != wanted.dtype()) {
        throw WrongValue(str(source, " gave ", outputs[i], " for output ", i, ", not ", wanted));
      }
      for (int64_t at = 0, count = wanted.numel(); at < count; ++at) {
        const double got = toDouble(outputs[i].get(at));
        const double right = toDouble(wanted.get(at));
        if (!std::isfinite(right))
          verdict_.features.insert(std::isnan(right) ? "a NaN result" : "an infinite result");
        if (got == right || (std::isnan(got) && std::isnan(right)) ||
            std::fabs(got - right) <= tolerances_[i])
          continue;
        throw WrongValue(str(source, " gave ", got, " for element ", at, " of output ", i, ", not ",
                             wanted.get(at)));
      }
    }
  }

  void observe(const kir::Kernel& kernel) {
    if (kernel.name.starts_with("inner_and_outer")) verdict_.features.insert("resident blocks");
    if (kernel.name.starts_with("windows")) verdict_.features.insert("windows in registers");
    if (kernel.name.starts_with("chain")) verdict_.features.insert("a chain of products");
    for (const kir::Buffer& buffer : kernel.buffers) verdict_.aliased |= buffer.alias.has_value();
    kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
      const auto* sync = stmt.as<kir::Sync>();
      verdict_.promoted |= sync != nullptr && sync->cause == kir::SyncCause::Promotion;
      if (stmt.as<kir::ClusterStart>() != nullptr) verdict_.features.insert("a cluster");
      if (const auto* mbarrier = stmt.as<kir::Mbarrier>(); mbarrier != nullptr && mbarrier->arrives)
        verdict_.features.insert("a handoff between roles");
      if (stmt.as<kir::Mma>() != nullptr) verdict_.features.insert("tensor cores");
      if (const auto* wait = stmt.as<kir::AwaitCopies>())
        verdict_.features.insert(wait->in_flight > 0 ? "a circular buffer"
                                                     : "an asynchronous copy");
      for (const kir::Effect& effect : kir::effectsOf(stmt)) {
        if (effect.access.is_unaligned) verdict_.features.insert("a realigned load");
      }
      const auto* branch = stmt.as<kir::If>();
      const auto isWide = [](const kir::Effect& effect) { return effect.access.width > 1; };
      if (branch != nullptr && !branch->otherwise.empty() && kir::hasEffect(stmt, isWide))
        verdict_.features.insert("a partial vector");
    });
  }

  void runAutomatically() {
    LowerOptions options{.after_pass = options_.after_pass};
    if (program_.has_small_target) {
      options.fuse_always = true;
      options.target = currentTarget();
      options.target.sm_count = kSmallTarget;
    }
    FusionExecutorCache cache(builder_.fusion(), options);
    compare(cache.run(builder_.arguments()), "the kernels");
    for (const auto& step : cache.plan(builder_.arguments()).steps) observe(*step.kernel);
  }

  void runAsScheduled() {
    builder_.apply(program_.schedule);
    const Fusion& fusion = builder_.fusion();
    // Primitives that rewrite the graph, such as rFactor, must keep its meaning.
    compare(evaluateReference(fusion, builder_.arguments()), "the scheduled graph's reference");
    for (const SharedAllocator allocator : {SharedAllocator::Packed, SharedAllocator::Stack}) {
      verdict_.allocator = allocator;
      const Arguments arguments = builder_.arguments();
      const Bindings bindings = bindArguments(fusion.signature(), arguments);
      LowerOptions options{.shared_allocator = allocator, .after_pass = options_.after_pass};
      if (program_.specialized) options.example = bindings;
      if (options_.use_executor) options.target = currentTarget();
      const kir::Kernel kernel = lower(fusion, options);
      try {
        checkAssumptions(kernel.assumptions, bindings);
      } catch (const Error& error) {
        if (program_.specialized) throw;
        return refuse(error);
      }
      compare(execute(kernel, arguments), "the kernel");
      observe(kernel);
      verdict_.reused_shared |= sharesBytes(kernel, bindings);
    }
  }

  std::vector<Tensor> execute(const kir::Kernel& kernel, const Arguments& arguments) const {
    if (!options_.use_executor) return simulate(kernel, arguments);
    KernelExecutor executor;
    executor.compile(kernel);
    return executor.run(arguments);
  }

  const Program& program_;
  const CheckOptions& options_;
  Builder builder_;
  std::vector<double> tolerances_;
  std::vector<Tensor> expected_;
  Verdict verdict_;
};

}  // namespace

Verdict check(const Program& program, const CheckOptions& options) {
  return Checker(program, options).run();
}

std::string toTest(const Program& program, const Verdict& verdict) {
  Builder builder;
  try {
    builder.apply(program.graph);
    builder.apply(program.schedule);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The test then ends its definition with the statement that throws.
  }
  constexpr std::array kModeNames = {"Hand", "Automatic", "Irregular"};
  std::string message = verdict.message;
  std::ranges::replace(message, '\n', ' ');
  std::vector<std::string> lines = {"Fusion fusion;", "FusionGuard guard(&fusion);"};
  lines.insert(lines.end(), builder.statements().begin(), builder.statements().end());
  lines.push_back(str("const auto inputs = [] {\n    return Arguments{\n        ",
                      join(builder.argumentCode(), ",\n        "), "};\n  };"));
  if (program.mode != Mode::Hand) {
    lines.push_back(
        str("testValidate(fusion, FusionExecutorCache(fusion",
            program.has_small_target
                ? str(", {.fuse_always = true, .target = {.sm_count = ", kSmallTarget, "}}")
                : "",
            ").run(inputs()), inputs());"));
  } else {
    lines.push_back(str("LowerOptions options{.shared_allocator = SharedAllocator::",
                        verdict.allocator == SharedAllocator::Packed ? "Packed" : "Stack", "};"));
    if (program.specialized) {
      lines.emplace_back("options.example = bindArguments(fusion.signature(), inputs());");
    }
    lines.emplace_back("KernelExecutor executor;");
    lines.emplace_back("executor.compile(lower(fusion, options));");
    lines.emplace_back("testValidate(fusion, executor.run(inputs()), inputs());");
  }
  return str("// ", message, "\nTEST(Regression, ",
             kModeNames.at(static_cast<size_t>(program.mode)), "Seed", program.seed, ") {\n  ",
             join(lines, "\n  "), "\n}\n");
}

}  // namespace fusewright::fuzz
