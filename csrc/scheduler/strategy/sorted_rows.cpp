// A stage with a sort: a power of two of threads holds each row in registers.
#include "base/arithmetic.h"
#include "scheduler/stage/row_passes.h"
#include "scheduler/strategy/row_schedule.h"

namespace fusewright {

// The more that a thread holds, the fewer steps cross threads. Few rows need more threads instead.
Candidates offerSortedRows(const Problem& problem) {
  constexpr int64_t kFewestHeld = 8;
  if (!problem.properties || !problem.properties->stage.has(Operation::Kind::Sort)) return {};
  const StageProperties& properties = *problem.properties;
  const Budgets& budgets = properties.budgets;
  int64_t bytes = 1;
  for (const Stage::Node& node : properties.stage.nodes) {
    if (node.kind == Stage::Node::Kind::AlongRow)
      bytes = std::max(bytes, sizeOf(node.dtype) * std::ssize(node.operands));
  }
  const int64_t width = ceilPowerOfTwo(properties.width);
  const int64_t to_fill_gpu = width * properties.rows / (problem.target.sm_count * budgets.block);
  const int64_t held =
      std::min(std::max(floorPowerOfTwo(to_fill_gpu), kFewestHeld), budgets.row_in_thread / bytes);
  const int64_t threads =
      std::clamp<int64_t>(width / floorPowerOfTwo(held), 1, problem.target.threads_per_block);
  const int64_t rows = std::max<int64_t>(budgets.small_block / threads, 1);

  RowSchedule schedule{properties.layout, RowSchedule::RowStorage::Registers,
                       chooseKept(properties.stage, properties.streams)};
  StageLayout& layout = schedule.layout;
  // Several rows in a thread would only multiply its registers.
  if (layout.anchor || !layout.along_rows || layout.vector * threads > width) layout.vector = 1;
  layout.anchor.reset();
  schedule.threads_x = layout.along_rows ? threads : rows;
  schedule.threads_y = !layout.along_rows ? threads : layout.row_rank > 0 ? rows : 1;
  schedule.unroll = std::max<int64_t>(ceilDiv(properties.width, threads * layout.vector), 1);
  Candidate candidate = candidateFor(properties, schedule);
  candidate.name = "sort, row in registers";
  return {candidate};
}

}  // namespace fusewright
