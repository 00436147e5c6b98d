#include "codegen/assignment.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "codegen/element.h"

namespace fusewright::codegen {
namespace {

using kir::ValueNode;
using Kind = ValueNode::Kind;

class AssignPrinter {
 public:
  AssignPrinter(Writer& writer, IndexPrinter& indices, Storage& storage)
      : writer_(writer), prelude_(writer.prelude), indices_(indices), storage_(storage) {}

  void print(const kir::Assign& assign) {
    countUses(assign);
    for (const kir::Lookup& lookup : assign.lookups) printLookup(lookup);
    const Guard in_range = kir::storeGuardOf(assign);
    if (in_range.empty()) return printStores(assign);
    writer_.open(str("if (", indices_.print(in_range).text, ")"));
    printStores(assign);
    writer_.close();
  }

 private:
  void printStores(const kir::Assign& assign) {
    if (assign.is_async) return storage_.copyAsync(assign.targets[0], assign.values[0]->access);
    if (const std::optional<Opcode> opcode = kir::combinerOf(assign))
      return printAtomic(*opcode, assign.targets[0], assign.values[0]);
    if (assign.targets.size() == 1 && assign.targets[0].width > 1) {
      storage_.write(assign.targets[0], vector(*assign.values[0], assign.targets[0].width));
      return;
    }
    std::vector<Code> values;
    values.reserve(assign.values.size());
    for (const kir::Value& value : assign.values) values.push_back(compute(value));
    for (size_t i = 0; i < values.size(); ++i) storage_.write(assign.targets[i], values[i]);
  }

  void printAtomic(Opcode opcode, const kir::Access& target, const kir::Value& value) {
    const DataType type = value->dtype;
    const std::string name = prelude_.typeName(type);
    prelude_.use(Helper::Splat);
    const std::string values = target.width > 1 ? vector(*value, target.width).text
                                                : str("splat<1>(", compute(value).text, ")");
    const DataType wide = computeType(type);
    const Code folded = applyCode(
        opcode, {castCode({"a"}, type, wide, prelude_), castCode({"b"}, type, wide, prelude_)},
        wide,
        /*approximate=*/false, prelude_);
    const bool adds = opcode == Opcode::Add;
    prelude_.use(adds ? Helper::AtomicAdd : Helper::AtomicFold);
    writer_.line(str(adds ? "addAtomically(&" : "foldAtomically(&",
                     storage_.read({target.buffer, target.index}).text, ", ", values, ", [](", name,
                     " a, ", name, " b) { return ", castCode(folded, wide, type, prelude_).text,
                     "; });"));
  }

  void countUses(const kir::Assign& assign) {
    // With several targets, each value must be a temporary before the first store.
    for (const kir::Value& value : assign.values) uses_[value.get()] += assign.values.size();
    for (const kir::Lookup& lookup : assign.lookups) uses_[lookup.value.get()] += 2;
    for (const ValueNode* node : kir::nodesOf(assign)) {
      for (const kir::Value& operand : node->operands) ++uses_[operand.get()];
      if (node->guard.size() > 1) guards_.push_back(node->guard);
    }
  }

  // NVRTC can take minutes over a chain of conditions that several selects spell out.
  Code condition(const Guard& guard) {
    Code code = indices_.print(guard);
    if (std::ranges::count(guards_, guard) < 2) return code;
    const auto [named, is_new] = names_of_guards_.try_emplace(code.text);
    if (is_new) named->second = writer_.temporary("bool", "holds", code);
    return named->second;
  }

  void printLookup(const kir::Lookup& lookup) {
    const std::string value = compute(lookup.value).within(Code::Binding::Prefix);
    const Code extent = indices_.print(lookup.extent);
    const Code inside = writer_.temporary(
        "bool", "inside",
        {str(value, " >= 0 && ", value, " < ", extent.within(Code::Binding::Sum))});
    std::string guard = lookup.guard.empty() ? "" : str(" && ", indices_.print(lookup.guard).text);
    if (lookup.skipped)
      guard += str(" && ", value, " != ", literal(*lookup.skipped, DataType::Int64, prelude_).text);
    // The highest number wins, so that the report does not depend on timing.
    writer_.line(str("if (!", inside.text, guard, ") atomicMax(fault, ", lookup.fault + 1, "u);"));
    const Code position = select(inside, {str("Index(", value, ")")}, extent);
    indices_.rename(lookup.symbol, writer_.temporary("Index", "position", position).text);
  }

  Code compute(const kir::Value& root) {
    for (const ValueNode* node : kir::nodesOf({root})) {
      if (codes_.contains(node)) continue;
      Code code = expression(*node);
      const bool is_free = node->kind == Kind::Constant || node->kind == Kind::Parameter;
      const bool is_long = code.text.size() > kLongestExpression && node != root.get();
      if (!is_free && (uses_[node] > 1 || is_long)) {
        code = writer_.temporary(prelude_.typeName(node->dtype), "value", code);
      }
      codes_[node] = std::move(code);
    }
    return codes_.at(root.get());
  }

  Code expression(const ValueNode& node) {
    std::vector<Code> operands;
    operands.reserve(node.operands.size());
    for (const kir::Value& operand : node.operands) operands.push_back(codes_.at(operand.get()));
    switch (node.kind) {
      case Kind::Constant: return literal(node.constant, node.dtype, prelude_);
      case Kind::Parameter: return {scalarName(node.input, node.dtype)};
      case Kind::Index: return indices_.printValue(node.index);
      case Kind::Load: return load(node);
      case Kind::Cast: return cast(node, operands[0]);
      case Kind::Apply:
        return applyCode(node.opcode, operands, node.operands.back()->dtype, node.approximate,
                         prelude_);
      case Kind::Choose: return select(condition(node.guard), operands[0], operands[1]);
    }
    FW_BUG("unknown kind of value");
  }

  Code cast(const ValueNode& node, const Code& operand) {
    const ValueNode& from = *node.operands[0];
    // Rounded into the high half of a word, a bfloat16 is a float already.
    if (node.dtype == DataType::Float && from.dtype == DataType::BFloat16 &&
        from.kind == Kind::Cast && from.operands[0]->dtype == DataType::Float &&
        uses_[&from] == 1) {
      prelude_.use(Helper::RoundToBFloat16);
      return {str("roundToBFloat16(", codes_.at(from.operands[0].get()).text, ")")};
    }
    return castCode(operand, from.dtype, node.dtype, prelude_);
  }

  Code load(const ValueNode& node) {
    FW_ASSERT(node.access.width == 1, "a vector load feeds a single element");
    Code element = storage_.read(node.access);
    if (node.guard.empty()) return element;
    return select(condition(node.guard), element, literal(int64_t{0}, node.dtype, prelude_));
  }

  Code vector(const ValueNode& node, int width) {
    if (node.kind == Kind::Constant) {
      prelude_.use(Helper::Splat);
      return {str("splat<", width, ">(", literal(node.constant, node.dtype, prelude_).text, ")")};
    }
    if (node.kind != Kind::Cast) {
      FW_ASSERT(node.kind == Kind::Load && node.guard.empty() && node.access.width == width);
      return storage_.read(node.access);
    }
    const DataType from = node.operands[0]->dtype;
    const std::string source = vector(*node.operands[0], width).text;
    const std::string to = prelude_.typeName(node.dtype);
    if (from == DataType::Float && isNarrowReal(node.dtype))
      return {str(prelude_.narrowing(node.dtype, /*takes_vector=*/true), "(", source, ")")};
    prelude_.use(Helper::Convert);
    return {str("convert<", to, ">(", source, ", [](", prelude_.typeName(from), " a) { return ",
                castCode({"a"}, from, node.dtype, prelude_).text, "; })")};
  }

  Writer& writer_;
  Prelude& prelude_;
  IndexPrinter& indices_;
  Storage& storage_;
  std::unordered_map<const ValueNode*, size_t> uses_;
  std::unordered_map<const ValueNode*, Code> codes_;
  std::vector<Guard> guards_;  // those of several conditions, once for each use
  std::unordered_map<std::string, Code> names_of_guards_;
};

}  // namespace

void printAssign(const kir::Assign& assign, Writer& writer, IndexPrinter& indices,
                 Storage& storage) {
  AssignPrinter(writer, indices, storage).print(assign);
}

std::string scalarName(size_t input, DataType dtype) { return str("input", input, "_", dtype); }

}  // namespace fusewright::codegen
