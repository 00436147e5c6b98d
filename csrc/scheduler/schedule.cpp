#include "scheduler/schedule.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

#include "base/arithmetic.h"
#include "base/text.h"
#include "scheduler/one_pass.h"
#include "scheduler/traffic.h"
#include "scheduler/vectors.h"

namespace fusewright {
namespace {

using Kind = Schedule::Kind;
using Rung = Schedule::Rung;

constexpr int64_t kSmallBlock = 128;
constexpr int64_t kBlock = 256;
// One such block is resident on each SM whatever its registers, which a grid barrier relies on.
constexpr int64_t kLargeBlock = 512;
// The CUDA compiler holds a row as floats, beside its addresses and temporaries.
constexpr int64_t kMostRowBytesInRegisters = int64_t{64} * 1024;
// Several such blocks fit an SM, so that some load while others compute.
constexpr int64_t kSliceBytes = int64_t{32} * 1024;
// Of the sums down the columns, in a resident block.
constexpr int64_t kMostTotalBytesPerThread = 256;
constexpr int64_t kPipelineBytes = int64_t{96} * 1024;
constexpr int64_t kRowBytesPerThread = 128;
// Past this many instructions a thread, unrolling only lengthens the compile.
constexpr int64_t kMostUnrolledInstructions = 2048;

int64_t ceilPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(value, 1))));
}
int64_t floorPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(value, 1))));
}

class Chooser {
 public:
  Chooser(const Situation& situation, const Segment& segment, const Target& target)
      : segment_(segment),
        target_(target),
        extents_(evaluate(segment.extents, situation.bindings())),
        streams_(streamsOf(situation, segment)) {
    for (size_t axis = 0; axis < extents_.size(); ++axis)
      (segment.reduced[axis] ? width_ : rows_) *= extents_[axis];
    for (const Segment::Node& node : segment.nodes) instructions_ += instructionsFor(node);
    has_rows_ = std::ranges::count(segment.reduced, true) > 0;
    base_.on_chip.resize(segment.nodes.size());
    base_.is_uniform.resize(segment.nodes.size());
    if (std::ranges::any_of(segment.nodes, &Segment::Node::per_column)) base_.rung = Rung::Resident;
    orderAxes();
    if (has_rows_) chooseVector();
  }

  bool hasRows() const { return has_rows_; }
  bool hasColumns() const { return base_.rung == Rung::Resident; }

  Schedule pointwise() {
    if (std::optional<Schedule> tiled = transpose()) return *std::move(tiled);
    chooseVector();
    base_.threads_x = kSmallBlock;
    base_.unroll = unrollFor(2 * kMaxVectorBytes);
    return base_;
  }

  std::optional<Schedule> inRegisters() const {
    Schedule schedule = base_.kind == Kind::Inner ? base_ : outerStream();
    schedule.rung = Rung::Registers;
    schedule.on_chip = chooseKept(segment_, streams_);
    const int64_t bytes = bytesOf(schedule.on_chip, sizeof(float));
    if (bytes == 0) return std::nullopt;
    if (base_.kind == Kind::Inner) {
      const int64_t per_thread = std::clamp<int64_t>(kRowBytesPerThread / (bytes * base_.vector), 1,
                                                     base_.vector > 2 ? 8 : 16);
      const int64_t vectors = vectorsInRow();
      // A ragged row's extra vector should not cost a warp.
      int64_t threads = std::max(ceilDiv(vectors - (base_.anchor ? 2 : 0), per_thread),
                                 std::min<int64_t>(vectors, base_.vector > 2 ? 4 : 8));
      if (threads > kLargeBlock) threads = std::max(kLargeBlock, ceilDiv(threads, 2));
      setRowThreads(schedule, std::min(threads, target_.threads_per_block));
      schedule.unroll = ceilDiv(vectors, schedule.threads_x);
    } else {
      schedule.unroll = ceilDiv(width_, schedule.threads_y);
    }
    const int64_t held = schedule.unroll * schedule.vector;
    const int64_t most =
        kMostRowBytesInRegisters * (base_.kind == Kind::Inner && target_.hasClusters() ? 1 : 2);
    const bool fits = schedule.blocks_per_row == 1 && held * bytes <= 2 * kRowBytesPerThread &&
                      held * bytes * schedule.threads_x * schedule.threads_y <= most &&
                      held * instructions_ <= 4 * kMostUnrolledInstructions;
    return fits ? std::optional(schedule) : std::nullopt;
  }

  // Whether it fits is for the allocator to say: buffers may share bytes.
  std::optional<Schedule> inSharedMemory() const {
    Schedule schedule = base_;
    schedule.rung = Rung::Shared;
    schedule.unswitches = 1;
    schedule.on_chip = chooseKept(segment_, streams_);
    const int64_t bytes = width_ * bytesOf(schedule.on_chip, 1);
    if (target_.hasClusters())
      schedule.blocks_per_row =
          std::min(ceilPowerOfTwo(bytes / (kSliceBytes + kSliceBytes / 4) + 1), kMaxClusterBlocks);
    schedule.is_cluster = schedule.blocks_per_row > 1;
    const int64_t slice = bytes / schedule.blocks_per_row;
    if (base_.kind != Kind::Inner || bytes == 0 || slice > 2 * target_.shared_bytes_per_block)
      return std::nullopt;
    const int64_t resident = target_.shared_bytes_per_sm / std::max<int64_t>(slice, 1);
    const int64_t vectors = ceilDiv(vectorsInRow(), schedule.blocks_per_row);
    setRowThreads(schedule, std::min(resident < 2   ? target_.threads_per_block
                                     : resident < 4 ? kLargeBlock
                                                    : kBlock,
                                     vectors));
    // Equal runs of steps, so that little of the last is wasted.
    const int64_t steps = ceilDiv(vectors, schedule.threads_x);
    schedule.unroll = ceilDiv(steps, ceilDiv(steps, unrollFor(4 * kMaxVectorBytes)));
    return schedule;
  }

  Schedule streaming() const {
    Schedule schedule = base_.kind == Kind::Inner ? innerStream() : outerStream();
    const std::vector<uint64_t> passes = passesComputing(segment_, {});
    for (size_t id = 0; id < passes.size(); ++id) {
      if (segment_.nodes[id].per_element && std::popcount(passes[id]) > 1)
        schedule.rung = Rung::ReadAgain;
      // Guards are cheap unless each element has its own, or a batch must count its elements.
      schedule.unswitches |=
          schedule.anchor || segment_.nodes[id].kind == Segment::Node::Kind::Result;
    }
    return schedule;
  }

  // One block an SM, with ever fewer rows in flight.
  std::vector<Schedule> resident() const {
    Schedule schedule = base_;
    int64_t total_bytes = 0;
    for (const Segment::Node& node : segment_.nodes)
      total_bytes += node.per_column && node.kind == Segment::Node::Kind::Reduce
                         ? std::max(sizeOf(node.dtype), 4)
                         : 0;
    if (width_ * total_bytes > kMostTotalBytesPerThread * kLargeBlock) return {};
    const int64_t vectors = vectorsInRow();
    const auto threadsFor = [&](int64_t per_thread) {
      return std::min(rowThreads(ceilDiv(vectors, per_thread)), kLargeBlock);
    };
    const auto slotsFor = [&](int64_t threads) { return roundUp(vectors, threads); };
    const int64_t usual = std::max<int64_t>(16 / schedule.vector, 1);
    schedule.threads_x = threadsFor(usual);
    for (const int64_t other : {usual + usual / 2, std::max<int64_t>(usual / 2, 1)}) {
      if (other * schedule.vector * total_bytes <= kMostTotalBytesPerThread &&
          slotsFor(threadsFor(other)) < slotsFor(schedule.threads_x))
        schedule.threads_x = threadsFor(other);
    }
    schedule.threads_y = kLargeBlock / schedule.threads_x;
    schedule.unroll = ceilDiv(vectors, schedule.threads_x);
    schedule.resident_blocks = std::min(target_.sm_count, ceilDiv(rows_, schedule.threads_y));
    schedule.columns_per_block =
        std::min(roundUp(ceilDiv(width_, target_.sm_count), kWarpSize), schedule.threads_x);
    constexpr int64_t kMostPartialsInFlight = 48;
    const int64_t partials = ceilDiv(target_.sm_count, schedule.threads_y);
    schedule.partials_in_flight = ceilDiv(partials, ceilDiv(partials, kMostPartialsInFlight));

    const Schedule direct = schedule;
    for (const Stream& stream : streams_) {
      if (stream.load && stream.per_element && !stream.is_gather && !isCommon(segment_, stream) &&
          !base_.is_uniform[*stream.load])
        schedule.on_chip[*stream.load] = true;
    }
    constexpr int64_t kMostStages = 6;
    const int64_t stage_bytes = bytesOf(schedule.on_chip, 1) * schedule.unroll * schedule.vector *
                                schedule.threads_x * schedule.threads_y;
    std::vector<Schedule> ladder;
    schedule.stages = stage_bytes == 0
                          ? 0
                          : std::min({ceilDiv(kPipelineBytes, stage_bytes) + 1, kMostStages,
                                      target_.shared_bytes_per_block / stage_bytes});
    for (; schedule.stages >= 2; --schedule.stages) ladder.push_back(schedule);
    ladder.push_back(direct);
    return ladder;
  }

 private:
  int64_t bytesOf(const std::vector<bool>& nodes, int at_least) const {
    int64_t bytes = 0;
    for (size_t id = 0; id < nodes.size(); ++id)
      bytes += nodes[id] ? std::max(sizeOf(segment_.nodes[id].dtype), at_least) : 0;
    return bytes;
  }

  int64_t vectorsInRow() const {
    return ceilDiv(width_ + (base_.anchor ? base_.vector - 1 : 0), base_.vector);
  }

  void chooseVector() {
    fusewright::chooseVector(streams_, extents_,
                             floorPowerOfTwo(kMostUnrolledInstructions / instructions_), base_);
  }

  // The stream that decides the order of the loops. Pointwise kernels follow their stores, since a
  // scattered load costs less than a scattered store.
  const Stream& dominant() const {
    return *std::ranges::max_element(streams_, {}, [&](const Stream& stream) {
      const auto axes = std::ssize(stream.strides) - std::ranges::count(stream.strides, 0);
      return std::tuple(has_rows_ ? stream.per_element : !stream.load, axes, stream.element_bytes,
                        stream.load.has_value());
    });
  }

  void orderAxes() {
    std::vector<size_t>& order = base_.order;
    order.resize(extents_.size());
    std::iota(order.begin(), order.end(), 0);
    // Sums down the columns may be all that is left to store.
    const Shape strides = streams_.empty() ? Shape(extents_.size()) : dominant().strides;
    std::ranges::stable_sort(order, std::greater{}, [&](size_t axis) {
      return extents_[axis] == 1 || strides[axis] == 0 ? std::numeric_limits<int64_t>::max()
                                                       : std::abs(strides[axis]);
    });
    if (has_rows_)
      base_.kind = segment_.reduced[order.back()] || hasColumns() ? Kind::Inner : Kind::Outer;
    base_.row_rank =
        std::ranges::stable_partition(order, [&](size_t axis) { return !segment_.reduced[axis]; })
            .begin() -
        order.begin();
  }

  // Enough vectors for about `bytes` of loads in flight in each thread.
  int64_t unrollFor(int64_t bytes) const {
    int64_t per_vector = 0;
    for (const Stream& stream : streams_) {
      if (stream.load && (stream.per_element || !has_rows_) &&
          std::ranges::count(stream.strides, 0) == 0)
        per_vector += stream.element_bytes * base_.vector;
    }
    return floorPowerOfTwo(
        std::min({bytes / std::max<int64_t>(per_vector, 2 * base_.vector), int64_t{8},
                  kMostUnrolledInstructions / (instructions_ * base_.vector)}));
  }

  // The run of axes along which `stream` is packed, innermost last, short of those in `taken`.
  std::vector<size_t> packedRun(const Stream& stream, const std::vector<size_t>& taken,
                                int64_t& length) const {
    std::vector<size_t> run;
    length = 1;
    for (size_t axis = 0; axis < extents_.size();) {
      if (stream.strides[axis] != length || extents_[axis] <= 1 ||
          std::ranges::count(taken, axis) > 0) {
        ++axis;
        continue;
      }
      run.insert(run.begin(), axis);
      length *= extents_[axis];
      axis = 0;
    }
    return run;
  }

  std::optional<Schedule> transpose() {
    constexpr int64_t kShortestSide = 16;
    constexpr int64_t kMostTiles = 4;
    constexpr int64_t kTileRowBytes = 128;
    if (extents_.size() < 2) return std::nullopt;
    const size_t store_inner = base_.order.back();
    std::vector<size_t> along_loads;
    std::vector<bool> tiled(segment_.nodes.size());
    int widest = 2;
    for (const Stream& stream : streams_) {
      if (!stream.load || std::abs(stream.strides[store_inner]) <= 1 ||
          !segment_.nodes[*stream.load].operands.empty())
        continue;
      int64_t length = 0;
      const std::vector<size_t> run = packedRun(stream, {store_inner}, length);
      if (length < kShortestSide || std::ranges::count(tiled, true) == kMostTiles) continue;
      if (along_loads.empty()) along_loads = run;
      if (run.back() != along_loads.back()) continue;
      tiled[*stream.load] = true;
      widest = std::max(widest, stream.element_bytes);
    }
    int64_t length = 0;
    const std::vector<size_t> along_stores = packedRun(dominant(), along_loads, length);
    if (along_loads.empty() || length < kShortestSide) return std::nullopt;

    Schedule schedule = base_;
    for (const std::vector<size_t>& run : {along_loads, along_stores}) {
      std::erase_if(schedule.order, [&](size_t axis) { return std::ranges::count(run, axis) > 0; });
      schedule.order.insert(schedule.order.end(), run.begin(), run.end());
    }
    schedule.kind = Kind::Transpose;
    schedule.load_axes = along_loads.size();
    schedule.store_axes = along_stores.size();
    schedule.tile = kTileRowBytes / widest;
    schedule.vector = kMaxVectorBytes / widest;
    bool is_aligned = packs(dominant(), extents_, along_stores, schedule.vector);
    for (const Stream& stream : streams_)
      is_aligned &= !stream.load || !tiled[*stream.load] ||
                    packs(stream, extents_, along_loads, schedule.vector);
    if (!is_aligned || instructions_ * schedule.vector > kMostUnrolledInstructions) {
      schedule.vector = 1;
      schedule.tile = kWarpSize;
    }
    schedule.threads_x = kSmallBlock;
    schedule.on_chip = std::move(tiled);

    return schedule;
  }

  // A row takes part of a warp, or whole warps.
  static int64_t rowThreads(int64_t threads) {
    return threads < kWarpSize ? ceilPowerOfTwo(threads) : roundUp(threads, kWarpSize);
  }

  // Short rows share a block.
  static void setRowThreads(Schedule& schedule, int64_t threads) {
    schedule.threads_x = rowThreads(threads);
    schedule.threads_y = schedule.row_rank > 0 && schedule.threads_x <= kWarpSize
                             ? kSmallBlock / schedule.threads_x
                             : 1;
  }

  // With too few blocks to occupy the GPU, each SM takes a share of a row.
  void shareRows(Schedule& schedule, int64_t blocks, int64_t steps) const {
    constexpr int64_t kFewestStepsWorthABarrier = 4;
    if (blocks > 0 && steps >= kFewestStepsWorthABarrier)
      schedule.blocks_per_row = std::clamp<int64_t>(target_.sm_count / blocks, 1, steps);
  }

  Schedule innerStream() const {
    constexpr int64_t kLongRow = 4096;  // vectors
    Schedule schedule = base_;
    const int64_t vectors = vectorsInRow();
    // With many rows, small blocks leave less of the GPU idle at the end.
    const bool is_long = vectors > kLongRow && rows_ < 8 * target_.sm_count;
    schedule.unroll = std::min(unrollFor((is_long ? 8 : 4) * kMaxVectorBytes),
                               floorPowerOfTwo(ceilDiv(vectors, 8)));
    setRowThreads(schedule,
                  is_long ? kLargeBlock
                          : std::min(kBlock, ceilPowerOfTwo(ceilDiv(vectors, schedule.unroll))));
    if (is_long) shareRows(schedule, rows_, ceilDiv(vectors, schedule.unroll * schedule.threads_x));
    return schedule;
  }

  Schedule outerStream() const {
    constexpr int64_t kShortColumn = 32;
    constexpr int64_t kLongColumn = 512;
    Schedule schedule = base_;
    const int64_t vectors = ceilDiv(rows_, schedule.vector);
    const bool is_wide = vectors >= target_.sm_count * kLargeBlock;
    if (width_ <= kShortColumn || is_wide) {
      schedule.threads_x = kSmallBlock;
      schedule.unroll = unrollFor(4 * kMaxVectorBytes);
      return schedule;
    }
    // Rows of 256 bytes use the memory's bursts well, and leave more blocks than whole warps would.
    const int64_t threads = width_ >= kLongColumn ? kLargeBlock : kBlock;
    schedule.threads_x =
        std::min(ceilPowerOfTwo(vectors), schedule.vector > 2 ? kWarpSize / 2 : kWarpSize);
    schedule.threads_y = threads / schedule.threads_x;
    schedule.unroll = unrollFor((threads == kLargeBlock ? 8 : 4) * kMaxVectorBytes);
    if (threads == kLargeBlock)
      shareRows(schedule, ceilDiv(vectors, schedule.threads_x),
                ceilDiv(width_, schedule.threads_y * schedule.unroll));
    return schedule;
  }

  const Segment& segment_;
  const Target& target_;
  Shape extents_;
  std::vector<Stream> streams_;
  int64_t rows_ = 1;
  int64_t width_ = 1;
  int64_t instructions_ = 1;
  bool has_rows_ = false;
  Schedule base_;
};

}  // namespace

std::string toString(const Schedule& schedule) {
  constexpr std::array kKinds = {"pointwise", "transpose", "inner", "outer"};
  constexpr std::array kRungs = {
      " reduction", " normalization, row in registers", " normalization, row in shared memory",
      " normalization, row read again", " and outer reduction, resident blocks"};
  const bool reduces = schedule.kind == Kind::Inner || schedule.kind == Kind::Outer;
  return str(kKinds.at(static_cast<size_t>(schedule.kind)),
             reduces ? kRungs.at(static_cast<size_t>(schedule.rung)) : "",
             schedule.is_cluster           ? ", across a cluster"
             : schedule.blocks_per_row > 1 ? ", across blocks"
                                           : "");
}

std::vector<Candidate> candidateSchedules(const Situation& situation, const Segment& segment,
                                          const Target& target) {
  Chooser plain(situation, segment, target);
  if (!plain.hasRows()) return {{plain.pointwise()}};
  std::vector<Candidate> ladder;
  if (plain.hasColumns()) {
    for (Schedule& schedule : plain.resident()) ladder.push_back({std::move(schedule)});
    return ladder;
  }
  // In registers, a second pass costs less than a tuple's combiner.
  const auto chooserOf = [&](const std::shared_ptr<const Segment>& rewritten) {
    return rewritten ? Chooser(situation, *rewritten, target) : plain;
  };
  const std::shared_ptr<const Segment> merged = inOnePass(situation, segment, OnePass::All);
  const Schedule streaming = chooserOf(merged).streaming();
  if (std::optional<Schedule> schedule = plain.inRegisters()) {
    ladder.push_back({*std::move(schedule)});
  } else if (streaming.rung == Rung::ReadAgain) {
    const std::shared_ptr<const Segment> softmax = inOnePass(situation, segment, OnePass::Softmax);
    if ((schedule = chooserOf(softmax).inSharedMemory()))
      ladder.push_back({*std::move(schedule), softmax});
  }
  ladder.push_back({streaming, merged});
  return ladder;
}

}  // namespace fusewright
