// The operations of irregular programs, each with the operands that it needs.

#include <algorithm>

#include "random/draft.h"

namespace fusewright::fuzz {
namespace {

using enum DataType;
using Id = std::optional<int>;

class IrregularMaker {
 public:
  IrregularMaker(Draft& draft, int x, const AddInput& add_input)
      : draft_(draft),
        dice_(draft.dice),
        add_input_(add_input),
        x_(x),
        sizes_(draft.shapeOf(x)),
        axis_(dice_.percent(50) ? std::ssize(sizes_) - 1 : dice_.below(std::ssize(sizes_))),
        size_(sizes_[axis_]) {}

  void run() {
    switch (dice_.below(9)) {
      case 0: add(Action::Cumsum, {x_}, axis_); break;
      case 1:
      case 2: return addSelection();
      case 3: return addScatter();
      case 4: return addWindowSum();
      case 5: return addStencil();
      case 6: return addChain();
      case 7: cast(cast(x_, dice_.pick({Float8_e4m3fn, Float8_e5m2})), Float); break;
      default: apply(Opcode::NormalCdf, {x_});
    }
  }

 private:
  // Nothing if an operand was refused.
  Id add(Action action, const std::vector<Id>& operands, int64_t option = 0, Shape numbers = {},
         DataType dtype = Float) {
    std::vector<int> tensors;
    for (const Id& operand : operands) {
      if (!operand) return std::nullopt;
      tensors.push_back(*operand);
    }
    return draft_.tryStep({action, std::move(tensors), option, std::move(numbers), dtype});
  }
  Id apply(Opcode opcode, const std::vector<Id>& operands, Shape constant = {}) {
    return add(Action::Pointwise, operands, static_cast<int64_t>(opcode), std::move(constant));
  }
  Id cast(Id x, DataType dtype) { return add(Action::Cast, {x}, 0, {}, dtype); }
  DataType type() const { return draft_.tensor(x_)->dtype(); }

  void addSelection() {
    using enum Selection;
    const Selection kind = dice_.pick({Cummax, Cummin, Ascending, Descending, Topk, Topk});
    const int64_t k = std::min(size_, dice_.pick<int64_t>({1, 2, 5, 8, 50}));
    add(Action::Select, {x_}, static_cast<int64_t>(kind), {axis_, k, dice_.between(0, 1)});
  }

  // Without a combiner, only indices that differ give one result.
  void addScatter() {
    if (size_ == 0) return;
    const bool combines = dice_.percent(75);
    const bool by_elements = combines && dice_.percent(50);
    Shape written = sizes_;
    written[axis_] = std::min<int64_t>(dice_.between(1, 20), combines ? 20 : size_);
    const Shape indices = by_elements ? written : Shape{written[axis_]};
    const Id steps = combines ? add_input_(indices, dice_.pick({Int64, Int32}))
                              : add(Action::Iota, {}, dice_.between(0, 3), indices, Int64);
    const Id index = add(Action::WrapIndex, {x_, steps}, axis_);
    const Id values = written[axis_] <= size_ && dice_.percent(50)
                          ? apply(Opcode::Neg, {sliced(x_, 0, written[axis_])})
                          : add_input_(written, type());
    const Combiner combiner = dice_.pick({Combiner::Sum, Combiner::Max, Combiner::Min});
    // An input would be written in place, where elements may share their memory.
    const Id target = draft_.tensor(x_)->isFusionInput() ? add(Action::Set, {x_}) : x_;
    add(Action::Scatter, {target, index, values}, combines ? static_cast<int64_t>(combiner) : -1,
        {axis_, by_elements ? 1 : 0});
  }

  Id sliced(Id x, int64_t start, int64_t count) {
    return add(Action::Slice, {x}, axis_, {start, start + count, 1});
  }

  Id padded(int64_t width) {
    if (dice_.percent(40))
      return add(Action::PadByEdges, {x_}, axis_, {width, width, dice_.between(0, 1)});
    Shape widths(2 * (sizes_.size() - axis_));
    widths[widths.size() - 2] = widths.back() = width;
    return add(Action::Pad, {x_}, dice_.between(0, 1), widths);
  }

  void addWindowSum() {
    const int64_t taps = dice_.between(2, 7);
    Id terms = add(Action::Unfold, {dice_.percent(70) ? padded(taps / 2) : x_}, axis_,
                   {taps, dice_.pick({1, 1, 2, 3}), dice_.pick({1, 1, 2})});
    if (terms && dice_.percent(50)) terms = apply(Opcode::Mul, {terms, add_input_({taps}, type())});
    add(Action::Reduce, {terms}, static_cast<int64_t>(dice_.pick({Reduction::Sum, Reduction::Max})),
        {std::ssize(sizes_)});
  }

  void addStencil() {
    const int64_t reach = dice_.between(1, 3);
    const Id wider = padded(reach);
    const Id sides = apply(Opcode::Add, {sliced(wider, 0, size_), sliced(wider, 2 * reach, size_)});
    apply(Opcode::Sub, {sides, sliced(wider, reach, size_)});
  }

  // The remainder keeps the weights small, and so the second product exact.
  void addChain() {
    constexpr int64_t kMostTerms = 1'000'000;
    const int64_t columns = dice_.pick({8, 40, 64, 136, 200});
    if (sizes_.size() < 2 || countOf(sizes_) * columns > kMostTerms) return;
    const DataType half = dice_.pick({Half, BFloat16});
    const Id keys = add_input_({sizes_.back(), columns}, half);
    const Id scores = cast(add(Action::Matmul, {cast(x_, half), keys}), half);
    if (!scores) return;
    const Id weights = apply(Opcode::Remainder, {scores}, {dice_.between(2, 7)});
    add(Action::Matmul, {weights, add_input_({columns, dice_.pick({8, 24, 64})}, half)});
  }

  Draft& draft_;
  Dice& dice_;
  const AddInput& add_input_;
  const int x_;
  const Shape sizes_;
  const int64_t axis_;
  const int64_t size_;
};

}  // namespace

void addIrregular(Draft& draft, int x, const AddInput& add_input) {
  if (draft.tensor(x)->rank() > 0) IrregularMaker(draft, x, add_input).run();
}

}  // namespace fusewright::fuzz
