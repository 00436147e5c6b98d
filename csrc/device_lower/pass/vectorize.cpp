#include "device_lower/pass/vectorize.h"

#include <algorithm>

#include "base/error.h"
#include "device_lower/analysis/lanes.h"
#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

using Kind = kir::ValueNode::Kind;

struct Attempt {
  int width;
  bool may_realign = false;  // an input may be read as two aligned vectors, shifted together
};

// Widens one guarded assignment to `width` lanes, or says why it cannot.
class Widener {
 public:
  Widener(const kir::Kernel& kernel, const kir::For& loop, const Attempt& attempt,
          Assumptions& assumptions, const std::string& purpose)
      : kernel_(kernel),
        width_(attempt.width),
        may_realign_(attempt.may_realign),
        may_be_partial_(loop.type == ParallelType::TryVectorize),
        lane_(Expr::symbol("single", Expr::Role::Index)),
        lanes_(lane_, width_, assumptions, loop.type == ParallelType::Vectorize, purpose),
        at_lane_{{loop.index, loop.extent == width_ ? lane_ : loop.index * width_ + lane_}} {}

  bool widen(const Guard& guard, const kir::Assign& assignment) {
    if (assignment.targets.size() != 1) return fail("it is not a copy");
    for (const kir::Lookup& lookup : assignment.lookups) {
      for (const Expr& expr : kir::exprsOf({kir::Assign{.lookups = {lookup}}})) {
        if (expr.contains(at_lane_.begin()->first))
          return fail("its lanes gather from different places");
      }
      if (lookup.scatters) continue;
      // A wide load has no guard of its own, so a faulty index reads the last element instead.
      if (!lanes_.holds(atMost(1, lookup.extent))) return fail("the gathered axis is empty");
      clamped_.emplace(lookup.symbol, minOf(lookup.symbol, lookup.extent - 1));
      in_range_.push_back(lessThan(lookup.symbol, lookup.extent));
    }
    assignment_ = &assignment;
    if (!widenAccess(assignment.targets[0], target_) || !addPieces(guard, assignment.values[0], {}))
      return false;
    // Where a copy and its filling exclude each other, the copy can be asynchronous.
    if (pieces.size() == 2 && pieces[0].as<kir::Assign>() != nullptr &&
        pieces[1].as<kir::If>() != nullptr && kernel_.buffers[target_.buffer].stages > 0) {
      std::get<kir::If>(pieces[1].node).otherwise = {pieces[0]};
      pieces.erase(pieces.begin());
    }
    if (is_whole_.empty()) return true;
    if (!assignment.lookups.empty()) return fail("a gathered vector could be partly out of range");

    // A vector that is not whole moves element by element.
    const auto atLane = [&](const Expr& expr) {
      return lanes_.separated(substitute(expr, at_lane_));
    };
    const kir::Stmt single =
        kir::guarded(substitute(guard, at_lane_), {kir::rewriteExprs(assignment, atLane)});
    pieces = {{kir::If{is_whole_,
                       std::move(pieces),
                       {{kir::For{lane_, width_, ParallelType::Unroll, {single}}}}}}};
    return true;
  }

  kir::Body pieces;
  std::string problem;

 private:
  bool fail(std::string why) {
    problem = std::move(why);
    return false;
  }

  // A choice between sources becomes one copy for each, the fallback first.
  bool addPieces(const Guard& guard, const kir::Value& value, std::vector<DataType> casts) {
    if (value->kind == Kind::Cast) {
      casts.insert(casts.begin(), value->dtype);
      return addPieces(guard, value->operands[0], std::move(casts));
    }
    if (value->kind == Kind::Choose) {
      if (kir::combinerOf(*assignment_)) return fail("it would combine with both of its sources");
      return addPieces(guard, value->operands[1], casts) &&
             addPieces(both(guard, value->guard), value->operands[0], casts);
    }
    kir::Value wide = value;
    if (value->kind == Kind::Load && casts.size() <= 1) {
      kir::Access source;
      if (!widenAccess(value->access, source)) return false;
      wide = kir::load(source, value->dtype);
    } else if (value->kind != Kind::Constant) {
      return fail("it computes its value rather than copying it");
    }
    for (const DataType type : casts) wide = kir::cast(wide, type);
    Guard conditions = both(guard, value->guard);
    std::erase_if(conditions,
                  [&](const Condition& each) { return std::ranges::count(in_range_, each) > 0; });
    Guard uniform;
    for (const Condition& condition : substitute(conditions, at_lane_)) {
      const bool is_gathered = substitute(condition.slack, clamped_) != condition.slack;
      const std::optional<Condition> for_all =
          is_gathered ? std::nullopt : lanes_.uniform(condition);
      if (for_all) {
        addTo(uniform, *for_all);
        continue;
      }
      const bool overreads = may_be_partial_ && value == assignment_->values[0] &&
                             value->guard.empty() && mayOverread(*wide);
      const std::optional<Condition> decided =
          may_be_partial_ && !is_gathered
              ? lanes_.across(overreads ? Lanes::Quantifier::Any : Lanes::Quantifier::Every,
                              condition)
              : std::nullopt;
      if (!decided || *decided == Condition{-1})
        return fail(str("a vector could be partly out of range (", condition, ")"));
      addTo(overreads ? uniform : is_whole_, *decided);
      if (!overreads) continue;
      addTo(is_whole_, atMost(0, wide->access.index));
      addTo(is_whole_,
            atMost(wide->access.index + width_, kernel_.buffers[wide->access.buffer].elements));
    }
    if (std::ranges::count(uniform, Condition{-1}) > 0) return true;
    const bool looks_up = value->kind == Kind::Load || !kir::storeGuardOf(*assignment_).empty();
    pieces.push_back(kir::guarded(
        std::move(uniform),
        {kir::Assign{
            {target_}, {wide}, looks_up ? assignment_->lookups : std::vector<kir::Lookup>{}}}));
    return true;
  }

  // Lanes past a row's ends may take its neighbours' elements, which nothing will use. Loading them
  // one by one would make the thread wait for each.
  bool mayOverread(const kir::ValueNode& source) const {
    const kir::Buffer& target = kernel_.buffers[target_.buffer];
    return source.kind == Kind::Load && kernel_.isReadOnly(source.access.buffer) &&
           target.memory != MemoryType::Global && !target.is_tight &&
           floorMod(target.elements, width_) == 0;
  }

  bool widenAccess(const kir::Access& scalar, kir::Access& wide) {
    const kir::Buffer& buffer = kernel_.buffers[scalar.buffer];
    const int64_t bytes = int64_t{width_} * sizeOf(buffer.dtype);
    if (buffer.memory != MemoryType::Local && bytes > kMaxVectorBytes) {
      return fail(str(width_, " elements of ", buffer.name, " are ", bytes,
                      " bytes, and the most is ", kMaxVectorBytes));
    }
    const std::optional<Expr> start =
        lanes_.start(substitute(substitute(scalar.index, clamped_), at_lane_));
    if (!start)
      return fail(
          str("its elements of ", buffer.name, " are not consecutive from a multiple of ", width_));
    wide = {scalar.buffer, *start, width_};
    if (isAligned(buffer, *start, bytes)) return true;
    if (!may_realign_ || bytes != kMaxVectorBytes || !kernel_.isReadOnly(scalar.buffer))
      return false;
    wide.is_unaligned = true;
    addTo(is_whole_, atMost(width_ - 1, *start));
    addTo(is_whole_, atMost(*start + 2 * width_, buffer.elements));
    return true;
  }

  bool isAligned(const kir::Buffer& buffer, const Expr& start, int64_t bytes) {
    const std::optional<size_t> argument =
        buffer.output ? kernel_.signature.outputs[*buffer.output].updates : buffer.input;
    const Expr address = argument ? kernel_.signature.inputs[*argument].symbol.value_or(0) : 0;
    // An aligned split may have made up for the address.
    const bool is_made_up = argument && start.contains(address);
    if (!lanes_.isMultiple(is_made_up ? start + floorDiv(address, sizeOf(buffer.dtype)) : start)) {
      return fail(
          str("its elements of ", buffer.name, " are not consecutive from a multiple of ", width_));
    }
    return !argument || is_made_up || lanes_.holds(multipleOf(address, bytes)) ||
           fail(str(buffer.name, " is not aligned to ", bytes, " bytes"));
  }

  const kir::Kernel& kernel_;
  int width_;
  bool may_realign_;
  bool may_be_partial_;
  Guard is_whole_;
  Expr lane_;
  Lanes lanes_;
  Substitution at_lane_;
  Substitution clamped_;
  Guard in_range_;
  const kir::Assign* assignment_ = nullptr;
  kir::Access target_;
};

void vectorizeLoop(const kir::Kernel& kernel, kir::For& loop, Assumptions& assumptions) {
  Guard guard;
  const kir::Assign* assignment = kir::onlyAssignment(loop, guard);
  // Kernel IR that was built directly may be wide already.
  if (assignment == nullptr || assignment->targets[0].width != 1 || loop.extent == 1) return;
  const kir::Buffer& target = kernel.buffers[assignment->targets[0].buffer];
  const bool is_required = loop.type == ParallelType::Vectorize;
  const bool stays_in_registers =
      std::ranges::all_of(kir::effectsOf({*assignment}), [&](const kir::Effect& effect) {
        return kernel.buffers[effect.access.buffer].memory == MemoryType::Local;
      });
  const int64_t extent = loop.extent.asConstant().value_or(0);
  // One instruction rounds two floats into a word.
  const kir::ValueNode& value = *assignment->values[0];
  const bool rounds_pair = is_required && extent == 2 && isHalfType(target.dtype) &&
                           guard.empty() && value.kind == Kind::Cast &&
                           value.operands[0]->dtype == DataType::Float;
  std::string problem = "its extent is not 2, 4, 8 or 16";
  // Two aligned vectors cost less than four pieces, but more than two.
  std::vector<Attempt> attempts;
  for (int width = kMaxVectorBytes; width > 1 && (!stays_in_registers || rounds_pair); width /= 2) {
    attempts.push_back({width});
    if (!is_required && width * sizeOf(target.dtype) == kMaxVectorBytes / 2)
      attempts.push_back({2 * width, true});
  }

  for (const Attempt& attempt : attempts) {
    const int width = attempt.width;
    if (extent == 0 || (is_required ? extent != width : extent % width != 0)) continue;
    Widener widener(kernel, loop, attempt, assumptions, "vectorize " + target.name);
    if (!widener.widen(guard, *assignment)) {
      problem = widener.problem;
      continue;
    }
    kir::For vector{loop.index, width, ParallelType::Vectorize, std::move(widener.pieces)};
    if (extent == width) {
      loop = std::move(vector);
    } else {
      vector.index = Expr::symbol("lane", Expr::Role::Index);
      loop = {loop.index, extent / width, ParallelType::Unroll, {{std::move(vector)}}};
    }
    return;
  }
  if (is_required && !stays_in_registers) {
    throw ScheduleError(str(
        describe(target), ": its innermost axis (", extent, ") cannot be vectorized, since ",
        problem,
        "; use a width that divides the contiguous extent, of at most 16 bytes, or TryVectorize"));
  }
  loop.type = ParallelType::Unroll;
}

}  // namespace

void vectorize(kir::Kernel& kernel, PassContext& context) {
  kir::forEach<kir::For>(kernel.body, [&](kir::For& loop) {
    if (isVector(loop.type)) vectorizeLoop(kernel, loop, context.assumptions);
  });
}

}  // namespace fusewright
