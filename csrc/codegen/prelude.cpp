#include "codegen/prelude.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace fusewright::codegen {
namespace {

struct Definition {
  std::vector<Helper> uses;
  std::string_view text;
};

Definition definitionOf(Helper helper) {
  switch (helper) {
#define FW_HELPER(Name, text, ...) \
  case Helper::Name: return {{__VA_ARGS__}, text};
#include "codegen/helpers.inc"
#undef FW_HELPER
  }
  FW_BUG("unknown helper");
}

enum class Flavour : uint8_t { Real, Integer, Approximate };

struct OpcodeBody {
  Opcode opcode;
  Flavour flavour;
  std::string_view text;
};

constexpr auto kBodies = std::to_array<OpcodeBody>({
#define FW_REAL(Op, ...) {Opcode::Op, Flavour::Real, #__VA_ARGS__},
#define FW_INTEGER(Op, ...) {Opcode::Op, Flavour::Integer, #__VA_ARGS__},
#define FW_APPROXIMATE(Op, ...) {Opcode::Op, Flavour::Approximate, #__VA_ARGS__},
#include "base/opcodes.inc"
});

// Those that CUDA has under the same name.
constexpr auto kCudaFunctions = std::to_array<Opcode>({
#define FW_MATH(Op, name) Opcode::Op,
#include "base/opcodes.inc"
});

std::string_view bodyOf(Opcode opcode, Flavour flavour) {
  for (const OpcodeBody& body : kBodies) {
    if (body.opcode == opcode && body.flavour == flavour) return body.text;
  }
  return {};
}

// The preprocessor joined the body into one line; this gives each statement its own again.
std::string layOut(std::string_view body) {
  std::string text;
  int parentheses = 0;
  size_t depth = 1;
  bool at_line_start = true;
  for (char c : body) {
    if (at_line_start && c == ' ') continue;
    if (c == '}') --depth;
    if (at_line_start) text.append(2 * depth, ' ');
    text += c;
    if (c == '{') ++depth;
    if (c == '(') ++parentheses;
    if (c == ')') --parentheses;
    at_line_start = parentheses == 0 && (c == ';' || c == '{' || c == '}');
    if (at_line_start) text += '\n';
  }
  return text;
}

}  // namespace

bool hasApproximation(Opcode opcode, DataType type) {
  return type == DataType::Float && !bodyOf(opcode, Flavour::Approximate).empty();
}

void Prelude::use(Helper helper) {
  if (!helpers_.insert(helper).second) return;
  for (Helper used : definitionOf(helper).uses) use(used);
}

std::string Prelude::typeName(DataType type) {
  if (type == DataType::Half) use(Helper::Half);
  if (type == DataType::BFloat16) use(Helper::BFloat16);
  if (type == DataType::Float8_e4m3fn) use(Helper::E4M3);
  if (type == DataType::Float8_e5m2) use(Helper::E5M2);
  if (type == DataType::Float8_e8m0fnu) use(Helper::E8M0);
  return traitsOf(type).cuda_name;
}

std::string Prelude::narrowing(DataType type, bool takes_vector) {
  switch (type) {
    case DataType::Half: use(takes_vector ? Helper::ToHalfVector : Helper::ToHalf); break;
    case DataType::BFloat16:
      use(takes_vector ? Helper::ToBFloat16Vector : Helper::ToBFloat16);
      break;
    case DataType::Float8_e4m3fn: use(Helper::ToE4M3); break;
    case DataType::Float8_e5m2: use(Helper::ToE5M2); break;
    default: use(Helper::ToE8M0);
  }
  return "to" + typeName(type);
}

std::string Prelude::function(Opcode opcode, DataType type, bool approximate) {
  const OpcodeInfo& about = info(opcode);
  const Flavour exact = isFloating(type) ? Flavour::Real : Flavour::Integer;
  const Flavour flavour =
      approximate && hasApproximation(opcode, type) ? Flavour::Approximate : exact;
  const std::string_view body = bodyOf(opcode, flavour);
  FW_ASSERT(!body.empty() && !isNarrowReal(type), opcode, " is not defined for ", type);
  if (flavour == Flavour::Real && std::ranges::count(kCudaFunctions, opcode) > 0) {
    // Each inlined copy is dozens of instructions, so a long chain calls them instead.
    constexpr int kMostInlinedCopies = 8;
    if (++uses_[opcode] <= kMostInlinedCopies) return std::string(about.name);
    std::string name = str("called_", about.name);
    functions_[name] =
        str("\ntemplate <class T>\n__device__ __noinline__ T ", name, "(T a) { ", body, " }\n");
    return name;
  }

  constexpr std::array kPrefixes = {"real_", "integer_", "approximate_"};
  std::string name = str(kPrefixes.at(static_cast<size_t>(flavour)), about.name);
  if (about.typing == Typing::Bitcast) {
    define(name, str("\ntemplate <class R, class T>\n__device__ R ", name, "(T a) {\n",
                     layOut(body), "}\n"));
    return str(name, "<", typeName(resultType(opcode, type)), ">");
  }
  if (!functions_.contains(name)) {
    constexpr std::array kParameters = {"T a", "T a, T b", "T a, T b, T c"};
    functions_[name] =
        str("\ntemplate <class T>\n__device__ ", about.typing == Typing::Predicate ? "bool" : "T",
            " ", name, "(", kParameters.at(about.arity - 1), ") {\n", layOut(body), "}\n");
  }
  return name;
}

std::string Prelude::text() const {
  std::string text;
  for (Helper helper : helpers_) text += definitionOf(helper).text;
  for (const auto& [name, definition] : functions_) text += definition;
  return text;
}

}  // namespace fusewright::codegen
