#include "device_lower/pass/vector_choices.h"

#include <algorithm>

#include "base/text.h"
#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

bool isChoice(const kir::Value& value) {
  if (value->kind == kir::ValueNode::Kind::Cast) return isChoice(value->operands[0]);
  return value->kind == kir::ValueNode::Kind::Apply && value->opcode == Opcode::Where;
}

class ChoiceStager {
 public:
  ChoiceStager(kir::Kernel& kernel, const kir::For& loop, Guard guard, kir::Body& result)
      : kernel_(kernel), loop_(loop), guard_(std::move(guard)), result_(result) {}

  void stage(const kir::Assign& assignment) {
    const kir::Access& target = assignment.targets[0];
    name_ = kernel_.buffers[target.buffer].name;
    std::vector<std::pair<kir::Access, kir::Access>> staged;
    const std::vector<kir::Effect> effects = kir::effectsOf({assignment});
    for (const auto& [access, writes, guard] : effects) {
      const kir::Buffer source = kernel_.buffers[access.buffer];
      if (writes || source.memory == MemoryType::Local || !access.index.contains(loop_.index) ||
          std::ranges::count(effects, access, &kir::Effect::access) > 1)
        continue;
      staged.emplace_back(access, addLanes(source.dtype));
      // A condition may be read as it comes.
      addLoop(source.dtype == DataType::Bool ? ParallelType::TryVectorize : ParallelType::Vectorize,
              kir::assign(staged.back().second, kir::load(access, source.dtype, guard)));
    }
    kir::Assign choice = kir::rewriteAccesses(assignment, [&](const kir::Access& access) {
      const auto found = std::ranges::find(staged, access, &decltype(staged)::value_type::first);
      return found == staged.end() ? access : found->second;
    });
    if (kernel_.buffers[target.buffer].memory == MemoryType::Local)
      return addLoop(ParallelType::Unroll, {std::move(choice)});
    const DataType type = assignment.values[0]->dtype;
    const kir::Access chosen = addLanes(type);
    addLoop(ParallelType::Unroll, kir::assign(chosen, choice.values[0]));
    addLoop(ParallelType::Vectorize, kir::assign(target, kir::load(chosen, type)));
  }

 private:
  kir::Access addLanes(DataType type) {
    const kir::BufferId id =
        kernel_.addBuffer({.name = str(name_, "_lanes", kernel_.buffers.size()),
                           .dtype = type,
                           .elements = loop_.extent,
                           .is_scratch = true});
    result_.push_back({kir::Allocate{id}});
    return {id, loop_.index};
  }

  void addLoop(ParallelType type, kir::Stmt stmt) {
    result_.push_back(
        {kir::For{loop_.index, loop_.extent, type, {kir::guarded(guard_, std::move(stmt))}}});
  }

  kir::Kernel& kernel_;
  const kir::For& loop_;
  Guard guard_;
  kir::Body& result_;
  std::string name_;
};

}  // namespace

void stageVectorChoices(kir::Kernel& kernel, PassContext& /*context*/) {
  kir::forEachBody(kernel.body, [&](kir::Body& body) {
    kir::Body result;
    for (kir::Stmt& stmt : body) {
      const auto* loop = stmt.as<kir::For>();
      const bool is_vector =
          loop != nullptr && loop->type == ParallelType::Vectorize && loop->extent != 1;
      Guard guard;
      const kir::Assign* assignment = is_vector ? kir::onlyAssignment(*loop, guard) : nullptr;
      if (assignment != nullptr && assignment->lookups.empty() && isChoice(assignment->values[0])) {
        ChoiceStager(kernel, *loop, std::move(guard), result).stage(*assignment);
      } else {
        result.push_back(std::move(stmt));
      }
    }
    body = std::move(result);
  });
}

}  // namespace fusewright
