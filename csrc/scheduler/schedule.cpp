#include "scheduler/schedule.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

#include "base/arithmetic.h"
#include "base/text.h"
#include "scheduler/traffic.h"

namespace fusewright {
namespace {

using Kind = Schedule::Kind;
using Rung = Schedule::Rung;

constexpr int64_t kSmallBlock = 128;
constexpr int64_t kBlock = 256;
// One such block is resident on each SM whatever its registers, which a grid barrier relies on.
constexpr int64_t kLargeBlock = 512;
// The CUDA compiler holds a row as floats, beside its addresses and temporaries.
constexpr int64_t kMostRowBytesInRegisters = int64_t{128} * 1024;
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
  }

  std::vector<Schedule> candidates() {
    orderAxes();
    if (!has_rows_) return {pointwise()};
    chooseVector();
    const std::vector<uint64_t> passes = passesComputing(segment_, {});
    bool rereads = false;
    for (size_t id = 0; id < passes.size(); ++id)
      rereads |= segment_.nodes[id].per_element && std::popcount(passes[id]) > 1;
    std::vector<Schedule> ladder;
    const std::vector<bool> kept = chooseKept(segment_, streams_);
    if (std::ranges::count(kept, true) > 0) addOnChipRungs(kept, ladder);
    Schedule& last = ladder.emplace_back(base_.kind == Kind::Inner ? innerStream() : outerStream());
    last.rung = rereads ? Rung::ReadAgain : Rung::None;
    return ladder;
  }

 private:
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
    const Shape& strides = dominant().strides;
    std::ranges::stable_sort(order, std::greater{}, [&](size_t axis) {
      return extents_[axis] == 1 || strides[axis] == 0 ? std::numeric_limits<int64_t>::max()
                                                       : std::abs(strides[axis]);
    });
    if (has_rows_) base_.kind = segment_.reduced[order.back()] ? Kind::Inner : Kind::Outer;
    base_.row_rank =
        std::ranges::stable_partition(order, [&](size_t axis) { return !segment_.reduced[axis]; })
            .begin() -
        order.begin();
  }

  // The axes that vectors run along, outermost first.
  std::vector<size_t> vectorAxes() const {
    const auto split = base_.order.begin() + static_cast<ptrdiff_t>(base_.row_rank);
    return base_.kind == Kind::Inner ? std::vector(split, base_.order.end())
                                     : std::vector(base_.order.begin(), split);
  }

  // Whether `stream` moves along `axes` in aligned, packed runs of `width` elements.
  bool packs(const Stream& stream, const std::vector<size_t>& axes, int64_t width) const {
    std::vector<bool> in_run(extents_.size());
    int64_t run = 1;
    for (const size_t axis : std::views::reverse(axes)) {
      if (stream.strides[axis] != run && extents_[axis] != 1) break;
      in_run[axis] = true;
      run *= extents_[axis];
    }
    const int64_t lanes = std::min<int64_t>(width, kMaxVectorBytes / stream.element_bytes);
    for (size_t axis = 0; axis < extents_.size(); ++axis) {
      if (!in_run[axis] && stream.strides[axis] % lanes != 0) return false;
    }
    return run % width == 0 && stream.start % (lanes * stream.element_bytes) == 0;
  }

  // The widest vector that suits most of the streams that run along it, weighed by their width.
  void chooseVector() {
    const std::vector<size_t> axes = vectorAxes();
    base_.is_uniform.resize(segment_.nodes.size());
    if (axes.empty()) return;
    std::vector<const Stream*> moving;
    int narrowest = sizeof(int64_t);
    int widest = 1;
    for (const Stream& stream : streams_) {
      const bool is_gather = stream.load && !segment_.nodes[*stream.load].operands.empty();
      if (stream.strides[axes.back()] == 0 && !is_gather) {
        if (stream.load) base_.is_uniform[*stream.load] = true;
      } else if ((stream.per_element || !has_rows_) &&
                 !(stream.load && base_.on_chip[*stream.load])) {
        moving.push_back(&stream);
        narrowest = std::min(narrowest, stream.element_bytes);
        if (std::ranges::count(stream.strides, 0) == 0)
          widest = std::max(widest, stream.element_bytes);
      }
    }
    int64_t width = std::min({kMaxVectorBytes / narrowest, 2 * kMaxVectorBytes / widest,
                              floorPowerOfTwo(kMostUnrolledInstructions / instructions_)});
    int64_t extent = 1;
    for (const size_t axis : axes) extent *= extents_[axis];
    for (const int64_t full = width; width > 1; width /= 2) {
      // A narrower vector must not depend on the row count, or each count could need its own
      // kernel.
      const std::vector<size_t> relied_on(axes.begin() + (width < full && axes.size() > 1 ? 1 : 0),
                                          axes.end());
      int64_t balance = 0;
      for (const Stream* stream : moving)
        balance += (packs(*stream, relied_on, width) ? 1 : -1) * stream->element_bytes;
      if (balance >= 0 && extent % width == 0) break;
    }
    base_.vector = width;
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

  Schedule pointwise() {
    if (std::optional<Schedule> tiled = transpose()) return *std::move(tiled);
    chooseVector();
    base_.threads_x = kSmallBlock;
    base_.unroll = unrollFor(2 * kMaxVectorBytes);
    return base_;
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
    bool is_aligned = packs(dominant(), along_stores, schedule.vector);
    for (const Stream& stream : streams_)
      is_aligned &=
          !stream.load || !tiled[*stream.load] || packs(stream, along_loads, schedule.vector);
    if (!is_aligned || instructions_ * schedule.vector > kMostUnrolledInstructions) {
      schedule.vector = 1;
      schedule.tile = kWarpSize;
    }
    schedule.threads_x = kSmallBlock;
    schedule.on_chip = std::move(tiled);
    schedule.is_uniform.resize(segment_.nodes.size());
    return schedule;
  }

  // A row takes part of a warp, or whole warps; short rows share a block.
  static void setRowThreads(Schedule& schedule, int64_t threads) {
    schedule.threads_x =
        threads < kWarpSize ? ceilPowerOfTwo(threads) : roundUp(threads, kWarpSize);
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
    const int64_t vectors = ceilDiv(width_, schedule.vector);
    const bool is_long = vectors > kLongRow;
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

  void addOnChipRungs(const std::vector<bool>& kept, std::vector<Schedule>& ladder) const {
    int64_t stored_bytes = 0;
    int64_t register_bytes = 0;
    for (size_t id = 0; id < kept.size(); ++id) {
      if (!kept[id]) continue;
      stored_bytes += sizeOf(segment_.nodes[id].dtype);
      register_bytes += std::max(sizeOf(segment_.nodes[id].dtype), 4);
    }
    Schedule registers = base_.kind == Kind::Inner ? base_ : outerStream();
    registers.rung = Rung::Registers;
    registers.on_chip = kept;
    const int64_t per_thread = std::clamp<int64_t>(
        kRowBytesPerThread / (register_bytes * base_.vector), 1, base_.vector > 2 ? 8 : 16);
    if (base_.kind == Kind::Inner) {
      const int64_t vectors = ceilDiv(width_, base_.vector);
      int64_t threads = std::max(ceilDiv(vectors, per_thread), std::min<int64_t>(vectors, 8));
      if (threads > kLargeBlock) threads = std::max(kLargeBlock, ceilDiv(threads, 2));
      setRowThreads(registers, std::min(threads, target_.threads_per_block));
      registers.unroll = ceilDiv(vectors, registers.threads_x);
    } else {
      registers.unroll = ceilDiv(width_, registers.threads_y);
    }
    const int64_t held = registers.unroll * registers.vector;
    if (registers.blocks_per_row == 1 && held * register_bytes <= 2 * kRowBytesPerThread &&
        held * register_bytes * registers.threads_x * registers.threads_y <=
            kMostRowBytesInRegisters &&
        held * instructions_ <= 4 * kMostUnrolledInstructions) {
      ladder.push_back(std::move(registers));
    } else if (base_.kind == Kind::Inner &&
               width_ * stored_bytes <= 2 * target_.shared_bytes_per_block) {
      // Whether it fits is for the allocator to say: buffers may share bytes.
      Schedule& shared = ladder.emplace_back(base_);
      shared.rung = Rung::Shared;
      shared.on_chip = kept;
      const bool is_alone = 2 * width_ * stored_bytes > target_.shared_bytes_per_block;
      setRowThreads(shared, std::min(is_alone ? target_.threads_per_block : kLargeBlock,
                                     ceilDiv(width_, base_.vector)));
      shared.unroll = unrollFor(4 * kMaxVectorBytes);
    }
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
  constexpr std::array kRungs = {" reduction", " normalization, row in registers",
                                 " normalization, row in shared memory",
                                 " normalization, row read again"};
  const bool reduces = schedule.kind == Kind::Inner || schedule.kind == Kind::Outer;
  return str(kKinds.at(static_cast<size_t>(schedule.kind)),
             reduces ? kRungs.at(static_cast<size_t>(schedule.rung)) : "",
             schedule.blocks_per_row > 1 ? ", across blocks" : "");
}

std::vector<Schedule> candidateSchedules(const Situation& situation, const Segment& segment,
                                         const Target& target) {
  return Chooser(situation, segment, target).candidates();
}

}  // namespace fusewright
