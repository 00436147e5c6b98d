#include "device_lower/front/build_kernel.h"

#include <algorithm>
#include <queue>
#include <utility>

#include "base/error.h"
#include "device_lower/front/legality.h"
#include "device_lower/front/statements.h"
#include "device_lower/front/step_bounds.h"
#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

using Operations = std::vector<const Operation*>;

std::optional<ParallelType> checkedCluster(const Fusion& fusion, const kir::Kernel& kernel,
                                           const Target& target) {
  const std::optional<ParallelType> type = fusion.cluster();
  if (!type || kernel.launch[*type] == 1) return std::nullopt;
  const int64_t most = target.largestCluster();
  if (most == 1) {
    throw ScheduleError(
        str(target.name,
            " has no clusters; leave out setCluster, and the blocks meet at a grid barrier"));
  }
  if (kernel.launch[*type].asConstant().value_or(most + 1) > most) {
    throw ScheduleError(str("a cluster has a constant number of blocks, at most ", most, " on ",
                            target.name, ", but ", *type, " has extent ", kernel.launch[*type],
                            "; split the axis by such a number"));
  }
  return type;
}

std::vector<kir::Role> rolesNamedIn(const LoopNests& nests) {
  std::vector<kir::Role> roles;
  for (const Operation* operation : nests.operations()) {
    for (const TensorView* tensor : operation->outputs) {
      if (tensor->getMemoryType() == MemoryType::Local) continue;
      roles.resize(std::max<size_t>(roles.size(), tensor->role() + 1));
      int64_t& registers = roles[tensor->role()].registers;
      if (registers > 0 && tensor->roleRegisters() > 0 && registers != tensor->roleRegisters())
        throw ScheduleError(str(describe(tensor), " gives role ", tensor->role(), " ",
                                tensor->roleRegisters(), " registers, but another tensor gives it ",
                                registers, "; name them once"));
      registers = std::max(registers, tensor->roleRegisters());
    }
  }
  return roles.size() > 1 ? roles : std::vector<kir::Role>{};
}

class NestWriter {
 public:
  NestWriter(const Frame& frame, Assumptions& assumptions)
      : frame_(frame), assumptions_(assumptions) {
    for (const Operation* operation : frame.nests.operations())
      code_.emplace(operation, generate(frame, *operation));
  }

  // `operations` share their first `depth` loops, and are in the order of their definition.
  kir::Body write(const Operations& operations, size_t depth) {
    kir::Body body;
    // The stores of grouped reductions wait, so that nothing stands between their collectives.
    Operations unstored;
    const auto storeThose = [&](const auto& isDue) {
      std::erase_if(unstored, [&](const Operation* operation) {
        if (!isDue(operation)) return false;
        kir::append(body, std::exchange(code_.at(operation).stores[depth], {}));
        return true;
      });
    };
    for (const Operations& group : groupsInOrder(operations, depth)) {
      storeThose([&](const Operation* operation) {
        return std::ranges::any_of(frame_.nests.usesOf(operation), [&](const LoopNests::Use& use) {
          return std::ranges::count(group, use.reader) > 0;
        });
      });
      for (const Operation* operation : group)
        kir::append(body, std::exchange(code_.at(operation).before[depth], {}));
      if (const auto& levels = placement(group[0]).levels;
          depth < levels.size() - code_.at(group[0]).own_loops) {
        kir::For loop = frame_.loops.loop(levels[depth].loop);
        loop.body = write(group, depth + 1);
        if (frame_.nests.loop(levels[depth].loop).step)
          boundSteps(frame_, assumptions_, group, loop, body);
        body.push_back({std::move(loop)});
      } else {
        kir::append(body, std::exchange(code_.at(group[0]).inner, {}));
      }
      for (const Operation* operation : group) {
        kir::append(body, std::exchange(code_.at(operation).combination[depth], {}));
        unstored.push_back(operation);
        storeThose([](const Operation* each) { return !each->is_grouped; });
      }
    }
    storeThose([](const Operation*) { return true; });
    return body;
  }

 private:
  const LoopNests::Placement& placement(const Operation* operation) const {
    return frame_.nests.placementOf(operation);
  }

  // One group for each loop at `depth`, and one for each operation that has none. Where dependences
  // leave a choice, a group stands where its last member was defined.
  std::vector<Operations> groupsInOrder(const Operations& operations, size_t depth) const {
    std::vector<Operations> groups;
    std::vector<size_t> last_member;
    std::unordered_map<LoopNests::LoopId, size_t> group_of_loop;
    std::unordered_map<const Operation*, size_t> group_of;
    for (size_t i = 0; i < operations.size(); ++i) {
      const auto& levels = placement(operations[i]).levels;
      const size_t group =
          depth < levels.size()
              ? group_of_loop
                    .emplace(frame_.nests.representative(levels[depth].loop), groups.size())
                    .first->second
              : groups.size();
      groups.resize(std::max(groups.size(), group + 1));
      last_member.resize(groups.size());
      groups[group].push_back(operations[i]);
      // A state is overwritten only once the whole step has read it.
      const bool is_last = depth > 0 && operations[i]->kind == Operation::Kind::Carry;
      last_member[group] = is_last ? operations.size() + i : i;
      group_of[operations[i]] = group;
    }
    std::vector<std::vector<size_t>> followers(groups.size());
    std::vector<size_t> waiting_for(groups.size());
    for (const Operation* operation : operations) {
      for (const LoopNests::Use& use : frame_.nests.usesOf(operation)) {
        const auto reader = group_of.find(use.reader);
        if (reader == group_of.end() || reader->second == group_of.at(operation)) continue;
        followers[group_of.at(operation)].push_back(reader->second);
        ++waiting_for[reader->second];
      }
    }
    const auto later = [&](size_t a, size_t b) { return last_member[a] > last_member[b]; };
    std::priority_queue<size_t, std::vector<size_t>, decltype(later)> ready(later);
    for (size_t group = 0; group < groups.size(); ++group) {
      if (waiting_for[group] == 0) ready.push(group);
    }
    std::vector<Operations> ordered;
    while (!ready.empty()) {
      const size_t group = ready.top();
      ready.pop();
      ordered.push_back(std::move(groups[group]));
      for (const size_t follower : followers[group]) {
        if (--waiting_for[follower] == 0) ready.push(follower);
      }
    }
    FW_ASSERT(ordered.size() == groups.size(), "the loop nests have no valid order");
    return ordered;
  }

  const Frame& frame_;
  Assumptions& assumptions_;
  std::unordered_map<const Operation*, OperationCode> code_;
};

}  // namespace

kir::Kernel buildKernel(const Fusion& fusion, PassContext& context) {
  kir::Kernel kernel{.signature = fusion.signature()};
  const LoopNests nests = LoopNests::ofSchedule(fusion);
  checkSchedule(fusion, nests);
  for (const ParallelType type : kLaunchTypes) {
    if (fusion.launchParams()[type] || !kernel.signature.launch_extents.contains(parallelDim(type)))
      continue;
    throw ScheduleError(str("the schedule uses parallelDim(", type, "), which has no value; give ",
                            "LaunchParams to the executor or to Fusion::setLaunchParams"));
  }
  const LoopTable loops(nests, fusion.launchParams(), context.options.target, context.assumptions);
  kernel.launch = loops.launch();
  kernel.cluster = checkedCluster(fusion, kernel, context.options.target);
  kernel.roles = rolesNamedIn(nests);
  const Precision precision(fusion);
  const Storage storage(fusion, nests, loops, context.assumptions, kernel);
  askAboutSplits(nests, context.assumptions);
  const Frame frame{fusion, nests, loops, storage, precision, kernel, context.assumptions};
  kernel.body = NestWriter(frame, context.assumptions)
                    .write({nests.operations().begin(), nests.operations().end()}, 0);
  return kernel;
}

}  // namespace fusewright
