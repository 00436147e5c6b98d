#include "device_lower/pass/peel_guards.h"

#include <algorithm>
#include <utility>

#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

bool isUnrolled(const kir::For* loop) {
  return loop != nullptr && loop->type == ParallelType::Unroll && !loop->isTrivial();
}

class GuardPeeler {
 public:
  GuardPeeler(const kir::Kernel& kernel, Assumptions& assumptions) : assumptions_(assumptions) {
    for (const ParallelType type : kThreadTypes)
      ranges_.bound(kir::launchIndex(type), kernel.launch[type]);
  }

  void peelOutermost(kir::Body& body) {
    kir::Body result;
    for (kir::Stmt& stmt : body) {
      auto* loop = stmt.as<kir::For>();
      if (isUnrolled(loop) && !needsAllThreads(stmt)) {
        peel(stmt, result);
        continue;
      }
      if (loop != nullptr) {
        peelOutermost(loop->body);
      } else if (auto* branch = stmt.as<kir::If>()) {
        peelOutermost(branch->body);
      }
      result.push_back(std::move(stmt));
    }
    body = std::move(result);
  }

 private:
  // In every thread and inner iteration. Block indices have no range here, so that the kernel does
  // not come to depend on the number of rows.
  bool alwaysHolds(const Condition& condition, const Expr& index, int64_t iteration) {
    const Expr slack = substitute(condition.slack, {{index, iteration}});
    Expr lowest = slack.offset();
    for (const auto& [coefficient, monomial] : slack.terms()) {
      const Expr* extent =
          monomial.kind() == Expr::Kind::Mod ? &monomial.operands()[1] : ranges_.extentOf(monomial);
      if (!monomial.varies()) {
        lowest = lowest + monomial * coefficient;
      } else if (coefficient < 0 && extent != nullptr) {
        lowest = lowest + (*extent - 1) * coefficient;
      } else if (coefficient < 0 || !monomial.plainlyNonNegative()) {
        return false;
      }
    }
    return assumptions_.ask(atMost(0, lowest), "drop a guard from unrolled iterations");
  }

  // The iterations, from 0 on or up to the end, in which it surely holds.
  std::pair<int64_t, int64_t> safeRange(const Condition& condition, const kir::For& loop) {
    constexpr int64_t kMostPeeled = 2;
    const int64_t extent = loop.extent.offset();
    const auto [slope, rest] = divideTerms(condition.slack, loop.index);
    if (condition.is_equality || slope.asConstant().value_or(0) == 0 || rest.contains(loop.index))
      return {0, 0};
    const bool rises = slope.offset() > 0;
    for (int64_t peeled = 0; peeled <= kMostPeeled && peeled < extent; ++peeled) {
      if (alwaysHolds(condition, loop.index, rises ? peeled : extent - 1 - peeled))
        return rises ? std::pair(peeled, extent) : std::pair(int64_t{0}, extent - peeled);
    }
    return {0, 0};
  }

  void peel(const kir::Stmt& stmt, kir::Body& result) {
    const kir::For& loop = *stmt.as<kir::For>();
    std::vector<std::pair<Condition, std::pair<int64_t, int64_t>>> safe;
    std::vector<int64_t> cuts = {0, loop.extent.offset()};
    const Facts outside = ranges_;
    kir::forEachStmt(loop.body, [&](const kir::Stmt& inner) {
      if (const auto* lanes = inner.as<kir::For>(); lanes != nullptr && !isLaunch(lanes->type))
        ranges_.bound(lanes->index, lanes->extent);
      const auto* branch = inner.as<kir::If>();
      for (const Condition& condition : branch != nullptr ? branch->guard : Guard{}) {
        const auto [first, end] = safe.emplace_back(condition, safeRange(condition, loop)).second;
        cuts.insert(cuts.end(), {first, end});
      }
    });
    ranges_ = outside;
    std::ranges::sort(cuts);
    cuts.erase(std::ranges::unique(cuts).begin(), cuts.end());

    for (size_t i = 0; i + 1 < cuts.size(); ++i) {
      kir::For& part = std::get<kir::For>(result.emplace_back(stmt).node);
      part.extent = cuts[i + 1] - cuts[i];
      kir::dropConditions(part.body, [&](const Condition& condition) {
        const auto& [first, end] =
            std::ranges::find(safe, condition, &decltype(safe)::value_type::first)->second;
        return first <= cuts[i] && cuts[i + 1] <= end;
      });
      if (cuts.size() > 2)
        kir::substitute(part.body, {{loop.index, cuts[i] + (part.isTrivial() ? 0 : loop.index)}});
    }
  }

  Assumptions& assumptions_;
  Facts ranges_;
};

}  // namespace

void peelGuards(kir::Kernel& kernel, PassContext& context) {
  GuardPeeler(kernel, context.assumptions).peelOutermost(kernel.body);
}

}  // namespace fusewright
