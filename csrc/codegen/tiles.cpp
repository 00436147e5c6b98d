#include "codegen/tiles.h"

#include <bit>

#include "base/text.h"

namespace fusewright::codegen {
namespace {

const char* operandType(const kir::Kernel& kernel, const kir::Mma& product) {
  return kernel.buffers[product.a.origin.buffer].dtype == DataType::Half ? "f16" : "bf16";
}

std::string numbered(const char* before, int64_t count, const char* after) {
  std::string text;
  for (int64_t i = 0; i < count; ++i) text += str(i == 0 ? "" : ", ", before, i, after);
  return text;
}

std::string inFirstThread(const kir::Kernel& kernel, kir::RoleSet role) {
  if (role == kir::kMainRole) return "if (isFirstThread()) ";
  return str("if (threadIdx.x == ", kernel.roles[std::countr_zero(role)].first_warp * kWarpSize,
             ") ");
}

}  // namespace

std::string TilePrinter::registersAt(const kir::Access& total, int64_t offset) {
  return str("&", kernel_.buffers[total.buffer].name, ".words[",
             indices_.print(total.index + offset).text, "]");
}

// Before any swizzle, which the hardware applies itself.
std::string TilePrinter::addressOf(const kir::Access& access) {
  const kir::Buffer& buffer = kernel_.buffers[access.buffer];
  return str(buffer.name, ".address + ",
             indices_.print(access.index * sizeOf(buffer.dtype)).within(Code::Binding::Sum));
}

void TilePrinter::print(const kir::Mma& product) {
  product.by_warpgroup ? printByWarpgroup(product) : printByWarp(product);
}

std::vector<std::string> TilePrinter::nameFragments(const kir::Matrix& matrix) {
  std::vector<std::string> names;
  for (size_t group = 0; group < matrix.groups.size(); group += 2) {
    std::vector<std::string> words;
    for (const int64_t half : {int64_t{0}, matrix.pitch}) {
      for (const int64_t rows : {matrix.groups[group], matrix.groups[group + 1]}) {
        words.push_back(str(kernel_.buffers[matrix.origin.buffer].name, ".words[",
                            indices_.print(floorDiv(matrix.origin.index + rows + half, 2)).text,
                            "]"));
      }
    }
    names.push_back(writer_.temporary("uint4", "fragment", {str("{", join(words), "}")}).text);
  }
  return names;
}

std::vector<std::string> TilePrinter::loadFragments(const kir::Matrix& matrix, const Expr& lane,
                                                    bool k_first) {
  const Expr low = floorMod(floorDiv(lane, 8), 2);
  const Expr high = floorDiv(lane, 16);
  const bool is_lone = matrix.groups.size() == 1;
  writer_.prelude.use(is_lone ? Helper::LoadMatrixPair : Helper::LoadMatrix);
  const Expr line = floorMod(lane, 8) * matrix.pitch +
                    (k_first ? high : low) * (is_lone ? 0 : matrix.groups[1] - matrix.groups[0]) +
                    (k_first ? low : high) * (matrix.offsetOf(0, 0, 8) - matrix.groups[0]);
  std::vector<std::string> names;
  for (size_t group = 0; group < matrix.groups.size(); group += 2) {
    const std::string index =
        indices_.print(matrix.origin.index + line + matrix.groups[group]).text;
    const std::string load =
        str(is_lone ? "loadMatrixPair<" : "loadMatrices<", matrix.is_along_k ? "false" : "true",
            ">(", kernel_.buffers[matrix.origin.buffer].name, ".addressOf(", index, "))");
    names.push_back(writer_.temporary(is_lone ? "uint2" : "uint4", "fragment", {load}).text);
  }
  return names;
}

void TilePrinter::printByWarp(const kir::Mma& product) {
  const char* type = operandType(kernel_, product);
  const std::string function = str("mma_", type);
  writer_.prelude.define(
      function,
      str("\n__device__ inline void ", function,
          "(unsigned* d, uint4 a, unsigned b0, unsigned b1) {\n  "
          "asm(\"mma.sync.aligned.m16n8k16.row.col.f32.",
          type, ".", type,
          ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};\"\n      : ",
          numbered("\"+r\"(d[", 4, "])"),
          R"( : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));)", "\n}\n"));
  const std::vector<std::string> a =
      product.a.is_fragment ? nameFragments(product.a)
                            : loadFragments(product.a, product.lane, /*k_first=*/false);
  const std::vector<std::string> b = loadFragments(product.b, product.lane, /*k_first=*/true);
  int64_t offset = 0;
  for (const std::string& rows : a) {
    for (const std::string& columns : b) {
      const auto multiply = [&](const char* first, const char* second) {
        writer_.line(str(function, "(", registersAt(product.total, offset), ", ", rows, ", ",
                         columns, first, ", ", columns, second, ");"));
        offset += 4;
      };
      multiply(".x", ".y");
      if (product.b.groups.size() > 1) multiply(".z", ".w");
    }
  }
}

void TilePrinter::printByWarpgroup(const kir::Mma& product) {
  writer_.prelude.use(Helper::Descriptor);
  const char* type = operandType(kernel_, product);
  const int64_t count = product.total.width;
  const bool is_fragment = product.a.is_fragment;
  const std::string function =
      str(is_fragment ? "wgmma_fragment_" : "wgmma_", type, "_", 2 * count);
  const auto operand = [&](int64_t number) { return str("%", count + number); };
  const std::string operands =
      is_fragment ? str("{", operand(2), ", ", operand(3), ", ", operand(4), ", ", operand(5),
                        "}, ", operand(0), ", 1, 1, 1, ", operand(1))
                  : str(operand(2), ", ", operand(0), ", 1, 1, 1, ", operand(3), ", ", operand(1));
  writer_.prelude.define(
      function,
      str("\ntemplate <int TransposeA, int TransposeB>\n__device__ void ", function,
          "(unsigned* d, ", is_fragment ? "uint4" : "unsigned long long",
          " a, unsigned long long b) {\n", "  asm volatile(\"wgmma.mma_async.sync.aligned.m64n",
          2 * count, "k16.f32.", type, ".", type, " {", numbered("%", count, ""), "}, ", operands,
          ";\"\n      : ", numbered("\"+f\"(*(float*)&d[", count, "])"), "\n",
          R"(      : "l"(b), "n"(TransposeB), )",
          is_fragment ? R"("r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w))" : R"("l"(a), "n"(TransposeA))",
          ");\n}\n"));
  const auto descriptor = [&](const kir::Matrix& matrix) {
    const int64_t panel_bytes =
        !matrix.is_along_k && matrix.groups.size() > 8 ? 2 * matrix.groups[8] : kMaxVectorBytes;
    return str("describe(", kernel_.buffers[matrix.origin.buffer].name, ", ",
               indices_.print(matrix.origin.index).text, ", ", panel_bytes, ")");
  };
  const std::string a = is_fragment ? nameFragments(product.a)[0] : descriptor(product.a);
  const std::string b = descriptor(product.b);
  writer_.line(str(function, "<", product.a.is_along_k ? 0 : 1, ", ", product.b.is_along_k ? 0 : 1,
                   ">(", registersAt(product.total), ", ", a, ", ", b, ");"));
}

void TilePrinter::print(const kir::MmaSync& sync) {
  writer_.prelude.use(Helper::Descriptor);
  const std::string pin = str("pin<", sync.total.width, ">(", registersAt(sync.total), ");");
  if (!sync.in_flight) {
    for (const kir::Access& fragment : sync.operands)
      writer_.line(str("pin<", fragment.width / 2, ">(", registersAt(fragment), ");"));
    writer_.line(pin);
    return writer_.line(R"(asm volatile("wgmma.fence.sync.aligned;" ::: "memory");)");
  }
  writer_.line(
      str(R"(asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned )",
          *sync.in_flight, R"(;" ::: "memory");)"));
  writer_.line(pin);
}

void TilePrinter::print(const kir::BulkCopy& copy) {
  writer_.prelude.use(Helper::BulkCopy);
  if (copy.has_proxy_fence) writer_.line("proxyFence();");
  const kir::TensorMap& map = kernel_.tensor_maps[copy.map];
  const std::string target = addressOf(copy.target);
  const std::string at =
      join(copy.at, ", ", [&](const Expr& each) { return indices_.print(each).text; });
  const std::string signal = addressOf(copy.signal.value_or(kir::Access{}));
  // The role of a bulk copy is that of its target.
  const kir::RoleSet role = kernel_.buffers[copy.target.buffer].roles;
  writer_.line(str(inFirstThread(kernel_, role), "copyBox(", target, ", ",
                   map.box_width * map.box_height * sizeOf(kernel_.buffers[copy.source].dtype),
                   ", map", copy.map, ", ", at, ", ", signal, ");"));
}

void TilePrinter::print(const kir::Mbarrier& mbarrier) {
  writer_.prelude.use(Helper::Mbarrier);
  const std::string at = addressOf(mbarrier.at);
  if (mbarrier.has_proxy_fence) writer_.line("proxyFence();");
  if (mbarrier.arrives)
    return writer_.line(str(mbarrier.by_warp ? "if (lane == 0) " : "", "arriveAt(", at, ");"));
  const Expr& count = kernel_.buffers[mbarrier.at.buffer].elements;
  if (mbarrier.invalidates) return writer_.line(str("invalidateMbarriers(", at, ", ", count, ");"));
  if (mbarrier.arrivals > 0)
    return writer_.line(str("setUpMbarriers(", at, ", ", count, ", ", mbarrier.arrivals, ");"));
  const std::string parity = indices_.print(mbarrier.parity).text;
  writer_.line(str(mbarrier.by_issuer ? inFirstThread(kernel_, mbarrier.roles) : "", "awaitPhase(",
                   at, ", ", parity, ");"));
}

}  // namespace fusewright::codegen
