#include "ir/axis_forms.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "ir/fusion.h"
#include "symbolic/facts.h"

namespace fusewright {
namespace {

// Folding may go this deep; passes recurse through it.
constexpr int kMaxFoldDepth = 600;

void checkFoldDepth(const TensorView* tensor, int depth) {
  if (depth < kMaxFoldDepth) return;
  throw ScheduleError(str(describe(tensor), ": more than ", kMaxFoldDepth,
                          " folded tensors follow one another; inline some instead"));
}

class ReadCollector {
 public:
  void visit(std::span<const Operand> operands, const std::vector<Expr>& at, int depth) {
    const Substitution position = atCoordinates(at);
    for (const Operand& operand : operands) {
      if (operand.tensor == nullptr) continue;
      Read read{operand.tensor};
      for (const Expr& each : operand.map.coordinates) {
        read.coordinates.push_back(
            rejoin(substitute(read.tensor->fusion()->resolve(each), position)));
      }
      std::vector<std::vector<Expr>>& earlier = seen_[read.tensor];
      if (std::ranges::count(earlier, read.coordinates) > 0) continue;
      earlier.push_back(read.coordinates);
      if (read.tensor->definition()->folded) {
        checkFoldDepth(read.tensor, depth);
        visit(read.tensor->definition()->operands, read.coordinates, depth + 1);
      } else {
        reads.push_back(std::move(read));
      }
    }
  }

  std::vector<Read> reads;

 private:
  std::unordered_map<const TensorView*, std::vector<std::vector<Expr>>> seen_;
};

}  // namespace

std::vector<Expr> ownCoordinates(const Operation& operation) {
  std::vector<Expr> coordinates;
  for (const IterDomain* axis : operation.domain.root()) {
    coordinates.push_back(axis->isBroadcast() ? 0 : coordinate(coordinates.size()));
  }
  return coordinates;
}

std::vector<Read> readsOf(const Operation& reader) {
  ReadCollector collector;
  collector.visit(reader.operands, ownCoordinates(reader), 0);
  return std::move(collector.reads);
}

std::vector<Read> readsOf(const Operation& reader, const Operand& operand) {
  ReadCollector collector;
  collector.visit({&operand, 1}, ownCoordinates(reader), 0);
  return std::move(collector.reads);
}

AxisForms::AxisForms(const Operation& operation, const Widths& widths)
    : domain_(&operation.domain) {
  for (size_t i = 0; i < domain_->root().size(); ++i) {
    const IterDomain* axis = domain_->root()[i];
    extents_[axis] = axis->extent();
    if (!axis->isBroadcast()) forms_[axis] = coordinate(i);
  }
  for (const Transform& transform : domain_->transforms()) {
    deriveExtents(transform, widths);
    if (!transform.isSplit() && !transform.whole->isBroadcast()) {
      // Merged with a real axis, a broadcast one has a position of its own.
      for (const IterDomain* side : {transform.outer, transform.inner}) {
        if (side->isBroadcast())
          forms_[side] = Expr::symbol(str("b", forms_.size()), Expr::Role::Index);
      }
    }
    deriveForms(transform);
  }
}

AxisForms::AxisForms(const Read& read, const AxisForms& reader, Widths& widths,
                     size_t widened_loops)
    : domain_(&read.tensor->domain()) {
  for (const IterDomain* axis : domain_->root()) extents_[axis] = axis->extent();
  for (size_t i = 0; i < domain_->logical().size(); ++i) {
    if (!domain_->logical()[i]->isBroadcast()) forms_[domain_->logical()[i]] = read.coordinates[i];
  }
  // Only a temporary can hold a copy of each element for each widened position.
  const bool has_fixed_shape =
      std::ranges::any_of(read.tensor->definition()->outputs, [](auto* each) {
        return each->isGiven() || each->isFusionOutput() ||
               (each->getMemoryType() == MemoryType::Global &&
                each->definition()->boundsRecurrence());
      });
  Axes widened = domain_->loop();
  widened.resize(has_fixed_shape ? 0 : widened_loops);
  widened = domain_->ancestry(widened);
  for (const Transform& transform : domain_->transforms()) {
    const bool is_mixed =
        !transform.isSplit() && transform.outer->isBroadcast() != transform.inner->isBroadcast();
    if (!is_mixed) {
      deriveExtents(transform, widths);
      deriveForms(transform);
      continue;
    }
    const bool real_is_outer = transform.inner->isBroadcast();
    const IterDomain* stretched = real_is_outer ? transform.inner : transform.outer;
    const IterDomain* partner = reader.partnerOf(
        forms_.at(real_is_outer ? transform.outer : transform.inner), real_is_outer);
    if (partner != nullptr && std::ranges::count(widened, stretched) > 0) {
      widths[stretched] = reader.extent(partner);
    }
    deriveExtents(transform, widths);
    const bool follows = partner != nullptr && reader.extent(partner) == extent(stretched) &&
                         (!has_fixed_shape || extent(stretched) == 1);
    forms_[stretched] = follows ? *reader.form(partner) : 0;
    deriveForms(transform);
  }
}

void AxisForms::deriveExtents(const Transform& transform, const Widths& widths) {
  if (transform.isSplit()) {
    const bool is_inner = transform.kind == Transform::Kind::InnerSplit;
    const Expr factor = (is_inner ? transform.inner : transform.outer)->extent();
    const Expr rest = transform.rest(
        extents_.emplace(transform.whole, transform.whole->extent()).first->second, factor);
    extents_[transform.outer] = is_inner ? rest : factor;
    extents_[transform.inner] = is_inner ? factor : rest;
    return;
  }
  for (const IterDomain* side : {transform.outer, transform.inner}) {
    const auto width = widths.find(side);
    if (width != widths.end()) extents_[side] = width->second;
    extents_.emplace(side, side->extent());  // a placeholder is not a root
  }
  extents_[transform.whole] = extent(transform.outer) * extent(transform.inner);
}

void AxisForms::deriveForms(const Transform& transform) {
  const Expr& stride = extent(transform.inner);
  if (transform.isSplit()) {
    if (form(transform.whole) == nullptr) return;
    Substitution at_roots;
    for (size_t i = 0; i < domain_->root().size() && transform.offset != 0; ++i) {
      if (const Expr* known = form(domain_->root()[i])) at_roots.emplace(coordinate(i), *known);
    }
    const Expr whole = *form(transform.whole) + substitute(transform.offset, at_roots);
    forms_[transform.outer] = floorDiv(whole, stride);
    forms_[transform.inner] = floorMod(whole, stride);
  } else if (form(transform.outer) != nullptr && form(transform.inner) != nullptr) {
    forms_[transform.whole] = rejoin(*form(transform.outer) * stride + *form(transform.inner));
  }
}

const Expr* AxisForms::form(const IterDomain* axis) const {
  const auto found = forms_.find(axis);
  return found == forms_.end() ? nullptr : &found->second;
}

const IterDomain* AxisForms::partnerOf(const Expr& known_form, bool is_outer) const {
  for (const Transform& merge : domain_->transforms()) {
    if (merge.isSplit()) continue;
    const Expr* candidate = form(is_outer ? merge.outer : merge.inner);
    if (candidate != nullptr && *candidate == known_form)
      return is_outer ? merge.inner : merge.outer;
  }
  return nullptr;
}

bool AxisForms::same(const Expr& a, const Expr& b) const {
  if (a == b) return true;
  Facts facts;
  for (const auto& [axis, known_form] : forms_) {
    const bool is_source = axis->isBroadcast() || std::ranges::count(domain_->root(), axis) > 0;
    if (is_source) facts.bound(known_form, extent(axis));
  }
  return facts.simplify(a) == facts.simplify(b);
}

bool repeatsElements(const Operation& operation, const AxisForms& forms) {
  return std::ranges::any_of(operation.domain.transforms(), [&](const Transform& merge) {
    const auto repeats = [&](const IterDomain* side) {
      return side->isBroadcast() && forms.extent(side) != 1;
    };
    return !merge.isSplit() && (repeats(merge.outer) || repeats(merge.inner));
  });
}

}  // namespace fusewright
