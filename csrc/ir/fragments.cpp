#include "ir/fragments.h"

namespace fusewright {
namespace {

// Spells a digit in one way, whatever the order of the splits that made it. Where d divides m:
// (a % m) % d == a % d, and (a % m) / d == (a / d) % (m / d).
Expr withPlainDigits(const Expr& form) {
  std::vector<Expr> operands = form.operands();
  for (Expr& operand : operands) operand = withPlainDigits(operand);
  Expr result = withOperands(form, operands);
  if (!result.isDivision() || result.operands()[0].kind() != Expr::Kind::Mod) return result;
  const Expr& a = result.operands()[0].operands()[0];
  const Expr& m = result.operands()[0].operands()[1];
  const Expr& d = result.operands()[1];
  if (floorMod(m, d) != 0) return result;
  return result.kind() == Expr::Kind::Mod ? floorMod(a, d)
                                          : floorMod(floorDiv(a, d), floorDiv(m, d));
}

}  // namespace

bool feedsMma(const LoopNests& nests, const LoopNests::Use& use) {
  const std::vector<LoopNests::Level>& levels = nests.placementOf(use.reader).levels;
  return !use.is_start && !levels.empty() && levels.back().axis != nullptr &&
         levels.back().axis->isReduction() &&
         (nests.loop(levels.back().loop).type == ParallelType::Mma ||
          nests.loop(levels.back().loop).type == ParallelType::GroupMma);
}

bool readsFragment(const LoopNests& nests, const LoopNests::Use& use) {
  const Operation* producer = use.read.tensor->definition();
  const LoopNests::Level* holder = nests.levelBoundTo(producer, ParallelType::TIDx);
  const LoopNests::Level* lane = nests.levelBoundTo(use.reader, ParallelType::TIDx);
  if (!feedsMma(nests, use) || holder == nullptr || lane == nullptr || holder->axis->isReduction())
    return false;
  const LoopNests::Placement& reader = nests.placementOf(use.reader);
  Widths widths = nests.placementOf(producer).widths;
  const AxisForms forms(use.read, reader.forms, widths);
  const Expr& k = *reader.forms.form(reader.levels.back().axis);
  const Expr expected =
      4 * floorDiv(*reader.forms.form(lane->axis), 4) + floorMod(floorDiv(k, 2), 4);
  return reader.forms.same(withPlainDigits(*forms.form(holder->axis)), withPlainDigits(expected));
}

}  // namespace fusewright
