// Schedules a graph in one of three styles: after a reference tensor, as a person would; each
// tensor on its own, so that threads exchange values; or by primitives drawn blindly.

#include <algorithm>

#include "machine/target.h"
#include "random/draft.h"

namespace fusewright::fuzz {
namespace {

using enum ParallelType;

class ScheduleMaker {
 public:
  explicit ScheduleMaker(Draft& draft) : draft_(draft), dice_(draft.dice) {}

  void run() {
    addCaches();
    const int64_t style = dice_.below(100);
    if (style < 55) {
      followReference();
    } else if (style < 88) {
      scheduleSeparately();
    }
    const int64_t blind_steps = style >= 88 ? dice_.between(3, 20) : dice_.pick({0, 0, 0, 0, 1, 3});
    for (int64_t i = 0; i < blind_steps; ++i) addBlindStep();
    chooseMemory();
    fetchAhead();
    formCluster();
    if (dice_.percent(35)) refine();
    if (dice_.percent(20)) giveRoles();
  }

 private:
  std::optional<int> add(Action action, std::vector<int> tensors = {}, Shape numbers = {},
                         int64_t option = 0) {
    return draft_.tryStep({action, std::move(tensors), option, std::move(numbers)});
  }
  void parallelize(int id, int64_t axis, ParallelType type) {
    add(Action::Parallelize, {id}, {axis}, static_cast<int64_t>(type));
  }

  int64_t dims(int id) const { return draft_.tensor(id)->nDims(); }
  const IterDomain& axisOf(int id, int64_t axis) const { return *draft_.tensor(id)->axis(axis); }
  int64_t extentOf(int id, int64_t axis) const { return draft_.valueOf(axisOf(id, axis).extent()); }
  bool isSerial(int id, int64_t axis) const { return axisOf(id, axis).getParallelType() == Serial; }

  // Those that have loops of their own.
  std::vector<int> computed() const {
    std::vector<int> ids = draft_.tensorIds();
    std::erase_if(ids, [&](int id) {
      return draft_.tensor(id)->isFusionInput() || draft_.tensor(id)->definition()->folded;
    });
    return ids;
  }

  std::vector<int> intermediates() const {
    std::vector<int> ids = computed();
    std::erase_if(ids, [&](int id) { return draft_.tensor(id)->isFusionOutput(); });
    return ids;
  }

  void addCaches() {
    for (const int id : draft_.tensorIds()) {
      const TensorView* tensor = draft_.tensor(id);
      const Operation::Kind kind = tensor->definition()->kind;
      if (tensor->isFusionOutput()) {
        if (dice_.percent(45)) add(Action::CacheBefore, {id});
      } else if (dice_.percent(kind == Operation::Kind::Input ? 55 : 4)) {
        add(Action::CacheAfter, {id});
      } else if (kind != Operation::Kind::Input && kind != Operation::Kind::Reduce &&
                 dice_.percent(kind == Operation::Kind::Move ? 25 : 6)) {
        add(Action::Fold, {id});
      }
    }
  }

  void split(int id, int64_t axis) {
    if (dice_.percent(12) &&
        add(Action::SplitAligned, {id}, {axis, dice_.pick({2, 3, 4, 8}), dice_.between(0, 5)},
            dice_.pick({0, 1, 3, 7})))
      return;
    add(dice_.percent(8) ? Action::SplitByScalar : Action::Split, {id},
        {axis, dice_.pick({1, 2, 2, 3, 4, 4, 4, 5, 7, 8, 16, 32, 32, 64})}, dice_.percent(80));
  }

  void transform(int id) {
    if (dims(id) == 0) return;
    const int64_t axis = dice_.below(dims(id));
    const int64_t other = dice_.below(dims(id));
    const int64_t choice = dice_.below(100);
    if (choice < 50 || dims(id) == 1) {
      split(id, axis);
    } else if (choice < 80) {
      add(Action::Merge, {id}, {axis, axis + 1 < dims(id) && choice < 72 ? axis + 1 : other});
    } else {
      add(Action::Reorder, {id}, {axis, other});
    }
  }

  // Each thread type goes to an axis that keeps the block within 1024 threads.
  void bindThreads(int id) {
    for (const auto& [type, chance, limit] :
         {std::tuple(TIDx, 90, 130), std::tuple(TIDy, 25, 5), std::tuple(TIDz, 8, 2)}) {
      Shape axes;
      for (int64_t axis = 0; axis < dims(id); ++axis) {
        if (isSerial(id, axis) && extentOf(id, axis) <= limit) axes.push_back(axis);
      }
      if (axes.empty() || !dice_.percent(chance)) continue;
      parallelize(id, dice_.percent(60) ? axes.back() : dice_.pick(axes), type);
    }
  }

  void bindBlocks(int id) {
    for (int64_t axis = 0; axis < std::min<int64_t>(dims(id), 2); ++axis) {
      const int chance = axisOf(id, axis).isReduction() ? 25 : axis == 0 ? 55 : 15;
      if (isSerial(id, axis) && extentOf(id, axis) <= 32 && dice_.percent(chance)) {
        parallelize(id, axis, axis == 0 ? BIDx : dice_.pick({BIDy, BIDz}));
      }
    }
  }

  void unrollSome(int id) {
    for (int64_t axis = 0; axis < dims(id); ++axis) {
      if (isSerial(id, axis) && extentOf(id, axis) <= 8 && dice_.percent(15)) {
        parallelize(id, axis, dice_.pick({Unroll, Unswitch}));
      }
    }
  }

  void vectorizeCopies(int chance) {
    for (const int id : computed()) {
      if (draft_.tensor(id)->definition()->kind != Operation::Kind::Move || dims(id) == 0 ||
          !isSerial(id, -1) || !axisOf(id, -1).extent().asConstant() || extentOf(id, -1) > 16) {
        continue;
      }
      if (dice_.percent(chance)) parallelize(id, -1, dice_.percent(12) ? Vectorize : TryVectorize);
    }
  }

  // Takes some reduced axes, by preference the serial ones.
  void factor(int id) {
    Shape axes;
    int64_t reduced = 0;
    for (int64_t axis = 0; axis < dims(id); ++axis) {
      if (!axisOf(id, axis).isReduction()) continue;
      ++reduced;
      if (dice_.percent(isSerial(id, axis) ? 75 : 15)) axes.push_back(axis);
    }
    if (!axes.empty() && std::ssize(axes) < reduced) add(Action::RFactor, {id}, axes);
  }

  int largestTensor(const std::vector<int>& ids) {
    int best = ids.back();
    int64_t best_score = -1;
    for (const int id : ids) {
      int64_t points = 1;
      for (int64_t axis = 0; axis < dims(id); ++axis) points *= extentOf(id, axis);
      const int64_t score = 4 * points + dice_.below(4);
      if (score > best_score) std::tie(best, best_score) = std::pair(id, score);
    }
    return best;
  }

  bool splitOffVectors(int id) {
    const Shape how = {-1, dice_.pick({2, 4, 4, 8})};
    return (dice_.percent(40) && add(Action::SplitAtRows, {id, draft_.tensorIds()[0]}, how)) ||
           add(Action::Split, {id}, how, 1);
  }

  void followReference() {
    const std::vector<int> ids = computed();
    if (ids.empty()) return;
    const int reference = dice_.percent(85) ? largestTensor(ids) : dice_.pick(ids);
    for (int64_t left = dice_.between(0, 4); left > 0; --left) transform(reference);
    const bool vectors = dims(reference) > 0 && dice_.percent(35) && splitOffVectors(reference);
    add(Action::TransformAllLike, {reference});

    // The vector axis is marked for now, which keeps threads off it.
    if (vectors) parallelize(reference, -1, Unroll);
    bindBlocks(reference);
    bindThreads(reference);
    unrollSome(reference);
    if (vectors) parallelize(reference, -1, Serial);
    add(Action::ParallelizeAllLike, {reference});
    for (const int id : ids) {
      if (dice_.percent(60)) factor(id);
    }
    vectorizeCopies(vectors ? 75 : 10);

    const int64_t choice = dice_.below(100);
    if (choice < 35) {
      add(Action::InlineMost);
    } else if (choice < 65) {
      add(Action::InlineAllAt, {reference}, {dice_.between(0, dims(reference))});
    } else if (choice < 90) {
      inlineSome(75);
    }
  }

  void inlineSome(int chance) {
    std::vector<int> ids = intermediates();
    std::ranges::reverse(ids);
    for (const int id : ids) {
      if (dice_.percent(chance)) add(Action::InlineAt, {id}, {dice_.between(0, dims(id))}, 1);
    }
  }

  // At times under one shared serial loop, which gives the hazards a back-edge.
  void scheduleSeparately() {
    const std::vector<int> ids = computed();
    if (ids.empty()) return;
    const int reference = largestTensor(ids);
    if (dims(reference) > 0 && dice_.percent(50)) {
      if (dims(reference) == 1 || dice_.percent(40)) split(reference, 0);
      add(Action::TransformAllLike, {reference});
      add(Action::InlineAllAt, {reference}, {1});
    }
    int64_t shared_loops = 0;
    for (const int id : ids) {
      shared_loops = std::max(shared_loops, draft_.tensor(id)->getComputeAtPosition());
    }
    const bool same_threads = dice_.percent(50);
    for (const int id : ids) {
      if (shared_loops == 0 && !same_threads) {
        for (int64_t left = dice_.between(0, 2); left > 0; --left) transform(id);
        bindThreads(id);
        unrollSome(id);
      } else if (dims(id) > shared_loops) {
        if (extentOf(id, -1) > 130 || dice_.percent(15)) add(Action::Split, {id}, {-1, 32}, 1);
        const bool sideways = !same_threads && extentOf(id, -1) <= 7 && dice_.percent(40);
        parallelize(id, -1, sideways ? TIDy : TIDx);
      }
      if (dice_.percent(50)) factor(id);
    }
    vectorizeCopies(25);
    if (dice_.percent(25)) inlineSome(50);
  }

  void addBlindStep() {
    const std::vector<int> ids = computed();
    if (ids.empty()) return;
    const int id = dice_.pick(ids);
    const int other = dice_.pick(ids);
    switch (dice_.below(12)) {
      case 0: add(Action::InlineAt, {id}, {dice_.between(0, dims(id))}, dice_.percent(50)); break;
      case 1:
        add(Action::ComputeAt, {std::min(id, other), std::max(id, other)},
            {dice_.between(0, dims(std::max(id, other)))}, dice_.percent(50));
        break;
      case 2: add(dice_.pick({Action::TransformAllLike, Action::ParallelizeAllLike}), {id}); break;
      case 3: add(dice_.pick({Action::CacheAfter, Action::CacheBefore, Action::Fold}), {id}); break;
      case 4: factor(id); break;
      case 5: inlineSome(50); break;
      case 6:
      case 7:
        if (dims(id) == 0) break;
        parallelize(id, dice_.below(dims(id)),
                    dice_.pick({BIDx, BIDy, TIDx, TIDx, TIDx, TIDy, TIDz, Serial, Unroll, Unswitch,
                                Vectorize, TryVectorize}));
        break;
      default: transform(id);
    }
  }

  void chooseMemory() {
    const int shared_chance = dice_.pick({0, 30, 60, 80, 100});
    for (const int id : intermediates()) {
      if (!dice_.percent(shared_chance)) continue;
      const MemoryType memory = dice_.percent(5) ? MemoryType::Global : MemoryType::Shared;
      add(Action::SetMemoryType, {id}, {}, static_cast<int64_t>(memory));
    }
    // Without it, lowering has to notice each read across threads by itself.
    if (dice_.percent(80)) add(Action::InferMemoryTypes);
    const int promotion_chance = dice_.pick({0, 30, 60, 100});
    for (const int id : intermediates()) {
      if (draft_.tensor(id)->getMemoryType() != MemoryType::Shared) continue;
      if (dice_.percent(promotion_chance)) add(Action::PromoteReuse, {id});
    }
  }

  void fetchAhead() {
    for (const int id : intermediates()) {
      const TensorView* tensor = draft_.tensor(id);
      const Operation& copy = *tensor->definition();
      const auto isComputed = [](const Operand& each) {
        return each.tensor != nullptr && !each.tensor->isFusionInput();
      };
      if (copy.kind != Operation::Kind::Move || std::ranges::any_of(copy.operands, isComputed) ||
          !dice_.percent(60))
        continue;
      bool is_in_loop = false;
      for (int64_t axis = 0; axis < tensor->getComputeAtPosition(); ++axis)
        is_in_loop |= isSerial(id, axis) && !axisOf(id, axis).isBroadcast();
      if (tensor->getMemoryType() == MemoryType::Shared) {
        add(Action::CircularBuffer, {id}, {}, is_in_loop ? dice_.between(1, 4) : 1);
      } else if (tensor->getMemoryType() == MemoryType::Local && is_in_loop) {
        add(Action::CircularBuffer, {id}, {}, 2);
      }
    }
  }

  void formCluster() {
    for (const int id : computed()) {
      for (int64_t axis = 0; axis < dims(id); ++axis) {
        const IterDomain& each = axisOf(id, axis);
        if (each.isReduction() && isBlock(each.getParallelType()) &&
            each.extent().asConstant().value_or(kMaxClusterBlocks + 1) <= kMaxClusterBlocks &&
            dice_.percent(70)) {
          add(Action::SetCluster, {}, {}, static_cast<int64_t>(each.getParallelType()));
          return;
        }
      }
    }
  }

  // Neighbours in the graph mostly get one role, so that a buffer has one reader.
  void giveRoles() {
    const std::vector<int> ids = computed();
    const int64_t roles = dice_.between(2, 3);
    int64_t role = dice_.below(roles);
    int64_t changes = 0;
    for (const int id : ids) {
      for (int64_t axis = 0; axis < dims(id); ++axis) {
        if (axisOf(id, axis).getParallelType() == TIDx) add(Action::PadToWarps, {id}, {axis});
      }
      if (draft_.tensor(id)->getMemoryType() == MemoryType::Local) continue;
      add(Action::SetRole, {id}, {}, role);
      if (dice_.percent(changes + 1 < roles ? 70 : 20)) role = (role + 1) % roles, ++changes;
    }
  }

  void chooseAllocation(int id) {
    const bool of_loops = dice_.percent(35);
    Shape order;
    for (int64_t axis = 0; axis < (of_loops ? dims(id) : draft_.tensor(id)->rank()); ++axis)
      order.insert(order.begin() + dice_.between(0, axis), axis);
    add(Action::SetAllocationDomain, {id}, order, of_loops ? 1 : 0);
  }

  // Calls that apply to a finished schedule.
  void refine() {
    const std::vector<int> ids = computed();
    for (const int id : ids) {
      const int other = dice_.pick(ids);
      const int64_t stages = dice_.between(2, 4);
      switch (dice_.below(12)) {
        case 0:
        case 1:
        case 2: chooseAllocation(id); break;
        case 3:
        case 4:
          add(Action::ComputeWith, {id}, {dice_.between(0, dims(id))}, dice_.percent(90));
          break;
        case 5:
          add(Action::ComputeAtIn, {id, other}, {dice_.between(0, dims(other))}, dice_.below(3));
          break;
        case 6: add(Action::CacheFork, {id}); break;
        case 7: add(Action::PadToWarps, {id}, {-1}); break;
        case 8:
          if (draft_.tensor(id)->getComputeAtPosition() > 0 && isSerial(id, 0))
            add(Action::CircularBuffer, {id}, {dice_.below(stages)}, stages);
          break;
        default:
          if (draft_.tensor(id)->stages() > 1) {
            add(Action::CircularBuffer, {id}, {dice_.below(stages)}, stages);
          } else if (draft_.tensor(id)->definition()->kind == Operation::Kind::Reduce) {
            add(Action::GroupReductions, {id, other});
          }
      }
    }
    add(Action::InferMemoryTypes);
  }

  Draft& draft_;
  Dice& dice_;
};

}  // namespace

void addSchedule(Draft& draft) { ScheduleMaker(draft).run(); }

}  // namespace fusewright::fuzz
