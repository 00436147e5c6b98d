#include "device_lower/reproducer.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "base/error.h"
#include "ir/fusion_printer.h"

namespace fusewright {
namespace {

std::string targetCode(const Target& target) {
  const auto& [name, architecture, sm_count, shared_bytes_per_block, shared_bytes_per_sm,
               reserved_shared_bytes, threads_per_sm, blocks_per_sm, registers_per_sm,
               threads_per_block, local_bytes_per_thread, max_block, max_grid,
               bytes_per_microsecond, blocks_per_cluster, has_cooperative_launch, origin] = target;
  return cpp::Fields()
      .add("name", cpp::quoted(name))
      .add("architecture", str(architecture))
      .add("sm_count", str(sm_count))
      .add("shared_bytes_per_block", str(shared_bytes_per_block))
      .add("shared_bytes_per_sm", str(shared_bytes_per_sm))
      .add("reserved_shared_bytes", str(reserved_shared_bytes))
      .add("threads_per_sm", str(threads_per_sm))
      .add("blocks_per_sm", str(blocks_per_sm))
      .add("registers_per_sm", str(registers_per_sm))
      .add("threads_per_block", str(threads_per_block))
      .add("local_bytes_per_thread", str(local_bytes_per_thread))
      .add("max_block", cpp::braces(max_block))
      .add("max_grid", cpp::braces(max_grid))
      .add("bytes_per_microsecond", cpp::code(bytes_per_microsecond))
      .add("blocks_per_cluster", str(blocks_per_cluster))
      .add("has_cooperative_launch", cpp::code(has_cooperative_launch))
      .text(",\n                     ");
}

std::string bindingsCode(const Bindings& bindings, cpp::Expressions& expressions) {
  std::vector<std::pair<Expr, int64_t>> sorted(bindings.begin(), bindings.end());
  std::ranges::sort(sorted, Expr::before, &std::pair<Expr, int64_t>::first);
  return "Bindings" + cpp::braces(sorted, [&](const auto& binding) {
           return str("{", expressions(binding.first), ", ", cpp::code(binding.second), "}");
         });
}

std::string optionsCode(const CompileRequest& request, cpp::Expressions& expressions) {
  const auto& [shared_allocator, automatic_promotion, fuse_always, target, example, after_pass,
               settled] = request.options;
  cpp::Fields fields;
  switch (shared_allocator) {
    case SharedAllocator::Packed: fields.add("shared_allocator", "SharedAllocator::Packed"); break;
    case SharedAllocator::Stack: fields.add("shared_allocator", "SharedAllocator::Stack"); break;
  }
  fields.add("automatic_promotion", cpp::code(automatic_promotion))
      .add("fuse_always", cpp::code(fuse_always))
      .addIf(target != Target{}, "target", targetCode(target));
  if (settled) fields.add("settled_inputs", str("std::vector<size_t>{", join(*settled), "}"));
  if (example && request.arguments == nullptr) {
    fields.add("example", bindingsCode(*example, expressions));
  }
  return str(after_pass ? "  // There was an after_pass too, which cannot be printed.\n" : "",
             "  return ", fields.text(",\n          "), ";\n");
}

// Far enough apart that they do not overlap, and aligned as the real ones were.
std::string argumentsCode(const Arguments& arguments) {
  constexpr int kSpacingBits = 48;
  std::string text;
  uint64_t number = 0;
  for (const Argument& argument : arguments) {
    if (!argument.isTensor()) {
      text += str("      Argument(", cpp::code(argument.number()), "),\n");
      continue;
    }
    const Tensor& tensor = argument.tensor();
    const uint64_t address =
        (++number << kSpacingBits) + reinterpret_cast<uintptr_t>(tensor.data()) % kMaxVectorBytes;
    text += str("      Tensor(reinterpret_cast<void*>(", absl::StrFormat("%#x", address), "), ",
                cpp::code(tensor.dtype()), ", ", cpp::braces(tensor.sizes()), ", ",
                cpp::braces(tensor.strides()), "),\n");
  }
  return str("  return {\n", text, "  };\n");
}

constexpr const char* kCompileAll =
    R"(void compileAll(const ExecutionPlan& plan, const Arguments& arguments) {
  const std::vector<Bindings> bindings = bindSteps(plan, arguments);
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    if (const auto& loop = plan.steps[i].loop) {
      if (loop->start) compileAll(loop->start->plan, loop->start->example);
      for (const auto& body : loop->bodies) compileAll(body.plan, body.example);
    } else if (const auto& kernel = plan.steps[i].kernel) {
      const std::string source = emitCuda(*kernel).text;
      kir::launchConfig(*kernel, bindings[i], kernel->target);
      compileGenerated(source, kernel->target.architecture);
    }
  }
}

)";

const char* callsCode(const CompileRequest& request) {
  const bool has_arguments = request.arguments != nullptr;
  if (request.is_automatic && !has_arguments) {
    return "  const FusionExecutorCache cache(fusion, options);\n";
  }
  if (request.is_automatic) {
    return R"(  const Arguments arguments = givenArguments();
  const ExecutionPlan plan = FusionExecutorCache(fusion, options).planFor(arguments, options.target);
  compileAll(plan, arguments);
)";
  }
  if (has_arguments) {
    return R"(  options.example = bindArguments(fusion.signature(), givenArguments());
  const kir::Kernel kernel = lower(fusion, options);
  const std::string source = emitCuda(kernel).text;
  kir::launchConfig(kernel, *options.example, options.target);
  compileGenerated(source, options.target.architecture);
)";
  }
  return "  compileGenerated(emitCuda(lower(fusion, options)).text, "
         "options.target.architecture);\n";
}

// Rethrows an exception that is no bug of ours.
std::string causeOfCurrentBug() {
  const auto unchecked = [](const std::exception& error) {
    return str("Fusewright has a bug: ", error.what());
  };
  try {
    throw;
  } catch (const InternalError& error) {
    return std::string(error.cause());
  } catch (const std::out_of_range& error) {
    return unchecked(error);
  } catch (const std::bad_optional_access& error) {
    return unchecked(error);
  } catch (const std::bad_variant_access& error) {
    return unchecked(error);
  }
}

}  // namespace

std::string reproducerOf(const CompileRequest& request) {
  cpp::Expressions expressions;
  std::string functions = str("void rebuild(Fusion& fusion) {\n",
                              FusionPrinter(expressions).statements(request.fusion), "}\n\n");
  functions += str("LowerOptions givenOptions() {\n", optionsCode(request, expressions), "}\n\n");
  if (request.arguments != nullptr) {
    functions +=
        str("// Their memory is never touched.\nArguments givenArguments() {\n",
            argumentsCode(*request.arguments), "}\n\n", request.is_automatic ? kCompileAll : "");
  }
  return str("#include <fusewright.h>\n\n#include <bit>\n\nusing namespace fusewright;\n\n",
             expressions.declarations(), "\n", functions,
             "int main() {\n  Fusion fusion;\n  rebuild(fusion);\n"
             "  LowerOptions options = givenOptions();\n",
             callsCode(request), "  return 0;\n}\n");
}

void rethrowWithReproducer(const CompileRequest& request) {
  const std::string cause = causeOfCurrentBug();
  std::string program;
  try {
    program = reproducerOf(request);
  } catch (const std::exception& error) {
    throw InternalError(str(cause, "\nThere is no program that reproduces it: ", error.what()));
  }
  throw InternalError(cause, program);
}

}  // namespace fusewright
