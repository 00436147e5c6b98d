#include "device_lower/front/batch.h"

#include "base/text.h"
#include "kernel_ir/combiners.h"

namespace fusewright {
namespace {

class BatchFolder {
 public:
  BatchFolder(kir::Kernel& kernel, const Batch& batch)
      : kernel_(kernel), batch_(batch), real_(batch.element->dtype) {}

  kir::Body maxSum() {
    const kir::Access& highest = batch_.totals[0];
    const kir::Access& sum = batch_.totals[1];
    const kir::Access before = variable("before", get(highest));
    sweep({highest},
          {kir::apply(Opcode::Maximum, {get(highest), batch_.element}, /*approximate=*/true)});
    const kir::Value pivot = get(variable("pivot", kir::pivotOf(get(highest))));
    body_.push_back(kir::assign(sum, op(Opcode::Mul, get(sum), kir::weightOf(get(before), pivot))));
    sweep({sum}, {op(Opcode::Add, get(sum), kir::weightOf(batch_.element, pivot))});
    return std::move(body_);
  }

  // Two passes over each element's distance from one of the run. Equal elements thus have exactly
  // their own mean and no spread, however large they are.
  kir::Body welford() {
    const kir::Value zero = kir::constant(0.0, real_);
    const kir::Value one = kir::constant(1.0, real_);
    const kir::Access pivot = variable("pivot", zero);
    const kir::Access count = variable("count", zero);
    sweep({pivot, count}, {batch_.element, op(Opcode::Add, get(count), one)});
    // An infinite element makes the mean infinite, but its distance from itself would be NaN.
    body_.push_back(kir::assign(
        pivot,
        kir::apply(Opcode::Where, {kir::apply(Opcode::IsInf, {get(pivot)}), zero, get(pivot)})));
    const kir::Value share = get(variable(
        "share",
        kir::shareOf(kir::apply(Opcode::Maximum, {get(count), one}, /*approximate=*/true))));

    const kir::Value distance = op(Opcode::Sub, batch_.element, get(pivot));
    const kir::Access shift = variable("shift", zero);
    sweep({shift}, {kir::apply(Opcode::Fma, {distance, share, get(shift)})});
    const kir::Value deviation = op(Opcode::Sub, distance, get(shift));
    const kir::Access squares = variable("squares", zero);
    sweep({squares}, {kir::apply(Opcode::Fma, {deviation, deviation, get(squares)})});

    const std::vector<kir::Value> next = {op(Opcode::Add, get(pivot), get(shift)), get(squares),
                                          kir::cast(get(count), get(batch_.totals[2])->dtype)};
    const std::vector<kir::Value> total = {get(batch_.totals[0]), get(batch_.totals[1]),
                                           get(batch_.totals[2])};
    body_.push_back(
        {kir::Assign{batch_.totals, kir::combine(Combiner::Welford, total, next, false)}});
    return std::move(body_);
  }

 private:
  static kir::Value op(Opcode opcode, const kir::Value& a, const kir::Value& b) {
    return kir::apply(opcode, {a, b});
  }

  kir::Value get(const kir::Access& access) const {
    return kir::load(access, kernel_.buffers[access.buffer].dtype);
  }

  kir::Access variable(const char* role, const kir::Value& initial) {
    const kir::BufferId id =
        kernel_.addBuffer({.name = str(kernel_.buffers[batch_.totals[0].buffer].name, "_", role),
                           .dtype = real_,
                           .elements = 1,
                           .is_scratch = true});
    body_.push_back({kir::Allocate{id}});
    body_.push_back(kir::assign({id}, initial));
    return {id};
  }

  void sweep(std::vector<kir::Access> targets, std::vector<kir::Value> values) {
    const kir::Stmt step = kir::guarded(
        batch_.guard, {kir::Assign{std::move(targets), std::move(values), batch_.lookups}});
    body_.push_back(std::move(kir::nestedIn(batch_.loops, {step})[0]));
  }

  kir::Kernel& kernel_;
  const Batch& batch_;
  DataType real_;
  kir::Body body_;
};

}  // namespace

kir::Body foldBatch(kir::Kernel& kernel, Combiner combiner, const Batch& batch) {
  BatchFolder folder(kernel, batch);
  return kir::nestedIn(batch.outer_loops,
                       combiner == Combiner::MaxSum ? folder.maxSum() : folder.welford());
}

}  // namespace fusewright
