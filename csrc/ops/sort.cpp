// The Sort operation orders integers. A value and its position are packed into those, and read back
// from them, by pointwise operations.
#include "ops/sort.h"

#include <bit>
#include <cmath>

#include "base/arithmetic.h"
#include "base/error.h"
#include "ops/create.h"
#include "ops/define.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/reduction.h"

namespace fusewright {
namespace {

using Words = std::vector<TensorView*>;

constexpr int64_t kMostSortedBytes = int64_t{64} * 1024;
constexpr int64_t kMostSortedElements = kMostSortedBytes / sizeof(int32_t);

// From values to signed integers in the order that is wanted, and back.
class SortKeys {
 public:
  SortKeys(DataType dtype, const SortOptions& options, int64_t length)
      : dtype_(dtype),
        options_(options),
        dropped_bits_(isFloating(dtype) ? traitsOf(computeType(dtype)).significand_bits -
                                              std::max(traitsOf(dtype).significand_bits, 2)
                                        : 0),
        key_bits_(8 * sizeOf(computeType(dtype)) - dropped_bits_ +
                  (dtype == DataType::UInt8 ? 1 : 0)),
        tag_bits_(options.with_indices
                      ? static_cast<int>(std::bit_width<uint64_t>(length)) + (marksZeros() ? 1 : 0)
                      : 0) {}

  int64_t bytes() const { return isOneWord() ? sizeOf(wordType()) : 2 * sizeof(int64_t); }
  // No value has a later key.
  int64_t lastKey() const { return std::numeric_limits<int64_t>::max() >> (64 - key_bits_); }

  TensorView* keyOf(TensorView* x) const {
    TensorView* key = x;
    if (isFloating(dtype_)) {
      key = inType(computeType(dtype_), x);
      if (marksZeros()) key = add(key, 0.0);  // which makes -0 into 0
      key = where(isnan(x), lastKey(), mirrored(rightShift(toBits(key), dropped_bits_)));
    }
    key = inType(keyType(), key);
    return options_.descending ? bitwiseNot(key) : key;
  }

  // Below the key lies a tag: the position, and then whether the value is -0.
  Words pack(TensorView* key, TensorView* x, TensorView* positions) const {
    if (!options_.with_indices) return {key};
    TensorView* tag = inType(wordType(), positions);
    if (marksZeros()) tag = add(leftShift(tag, 1), bitwiseAnd(eq(x, 0), signbit(x)));
    if (!isOneWord()) return {inType(DataType::Int64, key), tag};
    return {bitwiseOr(leftShift(inType(wordType(), key), tag_bits_), tag)};
  }

  ValuesAndIndices unpack(const Words& words) const {
    TensorView* values = inType(keyType(), rightShift(words[0], isOneWord() ? tag_bits_ : 0));
    if (options_.descending) values = bitwiseNot(values);
    if (isFloating(dtype_)) values = fromBits(leftShift(mirrored(values), dropped_bits_));
    if (!options_.with_indices) return {inType(dtype_, values), nullptr};
    TensorView* tag = bitwiseAnd(words.back(), (int64_t{1} << tag_bits_) - 1);
    if (marksZeros()) values = where(ne(bitwiseAnd(tag, 1), 0), -0.0, values);
    return {inType(dtype_, values), inType(DataType::Int64, rightShift(tag, marksZeros() ? 1 : 0))};
  }

 private:
  bool marksZeros() const { return options_.with_indices && isFloating(dtype_); }
  bool isOneWord() const { return key_bits_ + tag_bits_ <= 64; }
  DataType keyType() const { return key_bits_ <= 32 ? DataType::Int32 : DataType::Int64; }
  DataType wordType() const {
    return key_bits_ + tag_bits_ <= 32 ? DataType::Int32 : DataType::Int64;
  }
  // The bits of a negative real grow with its magnitude. This is its own inverse.
  TensorView* mirrored(TensorView* bits) const {
    return bitwiseXor(bits, bitwiseAnd(rightShift(bits, 8 * sizeOf(bits->dtype()) - 1), lastKey()));
  }

  DataType dtype_;
  SortOptions options_;
  int dropped_bits_;  // those of a float that a narrower real leaves zero
  int key_bits_;
  int tag_bits_;
};

template <class Function>
Words eachWord(Words words, const Function& function) {
  for (TensorView*& word : words) word = function(word);
  return words;
}

TensorView* firstAlong(TensorView* x, size_t axis, const Expr& count) {
  std::vector<Slice> ranges(axis + 1);
  ranges[axis].stop = count;
  return x->size(static_cast<int64_t>(axis)) == count ? x : slice(x, ranges);
}

// From [..., n] to [..., n / length, length], filled up to `total` with `filling`.
TensorView* inRuns(TensorView* x, int64_t total, int64_t length, const Number& filling) {
  std::vector<Expr> sizes = x->sizes();
  if (sizes.back() != total) x = pad(x, {0, total - sizes.back()}, filling);
  sizes.back() = total / length;
  sizes.emplace_back(length);
  return reshape(x, sizes);
}

Words sortInBlock(const Words& words, int64_t axis, int64_t leading = 0) {
  return defineAlongAxis({.kind = Operation::Kind::Sort, .name = "sort", .leading = leading}, words,
                         axis);
}

// One step of a bitonic network, within each run of `length` along the last axis: an element of the
// first half meets its like in the second, which is counted from the end if it `mirrors`.
Words exchangeHalves(const Words& words, int64_t length, bool mirrors) {
  TensorView* like = words[0];
  AccessMap map = AccessMap::identity(like->rank());
  Expr& at = map.coordinates.back();
  const Expr within = floorMod(at, length);
  TensorView* is_first =
      lt(defineMove(like->fusion(), "iota", like->sizes(), {{.scalar = within}}, DataType::Int32),
         length / 2);
  at = at - within + (mirrors ? length - 1 - within : floorMod(at + length / 2, length));
  const Words others = eachWord(words, [&](TensorView* word) {
    return defineMove(like->fusion(), "exchange", like->sizes(), {{word, map}}, word->dtype());
  });
  TensorView* precedes = lt(others.back(), words.back());
  if (words.size() > 1) precedes = where(eq(others[0], like), precedes, lt(others[0], like));
  Words result;
  for (size_t i = 0; i < words.size(); ++i)
    result.push_back(where(eq(precedes, is_first), others[i], words[i]));
  return result;
}

// Along the last axis. Blocks sort runs, and steps between runs go through global memory.
Words sortAcrossBlocks(Words words, int64_t run) {
  const int64_t total = ceilPowerOfTwo(words[0]->size(-1).offset());
  const auto sortRuns = [&] {
    words = eachWord(words, [&](TensorView* word) {
      return inRuns(word, total, run, identityOf(Combiner::Min, 0, word->dtype()));
    });
    words = eachWord(sortInBlock(words, -1), [](TensorView* word) { return flatten(word, -2); });
  };
  sortRuns();
  for (int64_t merged = 2 * run; merged <= total; merged *= 2) {
    for (int64_t length = merged; length > run; length /= 2)
      words = exchangeHalves(words, length, /*mirrors=*/length == merged);
    sortRuns();
  }
  return words;
}

// The first `count` in sorted order. A kernel can store those alone, but not as one element a row.
Words firstSorted(const Words& words, size_t axis, const Expr& count, int64_t most_in_block) {
  const auto along = static_cast<int64_t>(axis);
  const Expr length = words[0]->size(along);
  const auto first = [&](const Words& all, const Expr& wanted) {
    return eachWord(all, [&](TensorView* word) { return firstAlong(word, axis, wanted); });
  };
  if (length.asConstant() > most_in_block) {
    const auto swap = [&](TensorView* word) { return transpose(word, along, -1); };
    return first(eachWord(sortAcrossBlocks(eachWord(words, swap), most_in_block / 4), swap), count);
  }
  words[0]->fusion()->requireAtMost(
      length, most_in_block,
      "sort: an axis of symbolic size must fit one block; give it a constant size");
  if (count == length) return sortInBlock(words, along);
  const int64_t leading =
      length.asConstant() > 1 ? std::max<int64_t>(count.offset(), 2) : count.offset();
  const Words kept = first(sortInBlock(words, along, leading), leading);
  for (TensorView* word : kept) {
    if (word->definition()->isView()) word->definition()->role = Operation::Role::LeadingSorted;
  }
  return first(kept, count);
}

ValuesAndIndices firstInOrder(TensorView* x, size_t axis, const Expr& count,
                              const SortOptions& options) {
  const auto along = static_cast<int64_t>(axis);
  const SortKeys keys(x->dtype(), options,
                      x->size(along).asConstant().value_or(kMostSortedElements));
  const Words words = keys.pack(keys.keyOf(x), x, positionsAlong(x, along, "sort"));
  return keys.unpack(firstSorted(words, axis, count, kMostSortedBytes / keys.bytes()));
}

// Along the last axis. The best k elements lie in the k runs whose own best are the best, so one
// pass at the speed of memory leaves little to sort.
ValuesAndIndices topOfBestRuns(TensorView* x, int64_t k, int64_t run, const SortOptions& options) {
  const int64_t length = x->size(-1).offset();
  const SortKeys keys(x->dtype(), options, roundUp(length, run));
  TensorView* best = min(inRuns(keys.keyOf(x), roundUp(length, run), run, keys.lastKey()), {-1});
  TensorView* runs = topk(best, k, -1, {.descending = false}).indices;
  x->fusion()->cutAfter(runs);
  TensorView* positions = flatten(add(mul(unsqueeze(runs, -1), run), iota(run)), -2);
  TensorView* candidates = gather(x, -1, minimum(positions, length - 1));
  TensorView* key = where(lt(positions, length), keys.keyOf(candidates), keys.lastKey());
  return keys.unpack(firstSorted(keys.pack(key, candidates, positions), x->rank() - 1, k,
                                 kMostSortedBytes / keys.bytes()));
}

}  // namespace

ValuesAndIndices sort(TensorView* x, int64_t axis, const SortOptions& options) {
  const size_t along = wrapAxis(axis, nonNull(x, "sort")->rank(), "sort of " + describe(x));
  return firstInOrder(x, along, x->size(axis), options);
}

TensorView* argsort(TensorView* x, int64_t axis, bool descending) {
  return sort(x, axis, {.descending = descending}).indices;
}

ValuesAndIndices topk(TensorView* x, int64_t k, int64_t axis, const SortOptions& options) {
  constexpr int64_t kShortestWideRow = 2048;
  constexpr int64_t kShortestRun = 16;
  const std::string what = "topk of " + describe(nonNull(x, "topk"));
  const size_t along = wrapAxis(axis, x->rank(), what);
  FW_CHECK(k >= 0, what, ": k must not be negative, but is ", k);
  x->fusion()->requireAtMost(k, x->size(axis), what + ": k must not exceed the size of the axis");
  const int64_t length = x->size(axis).asConstant().value_or(0);
  if (k == 0 || length < std::max(kShortestWideRow, kShortestRun * kShortestRun / 4 * k))
    return firstInOrder(x, along, k, options);
  // About as many runs as there are elements in the k best of them.
  const int64_t run = std::max(ceilPowerOfTwo(std::llround(std::sqrt(length / k))), kShortestRun);
  const FusionGuard guard(x->fusion());
  const auto swap = [&](TensorView* tensor) {
    const bool stays = tensor == nullptr || static_cast<int64_t>(along) + 1 == x->rank();
    return stays ? tensor : transpose(tensor, axis, -1);
  };
  const auto [values, indices] = topOfBestRuns(swap(x), k, run, options);
  return {swap(values), swap(indices)};
}

int64_t longestSortInBlock(DataType dtype, bool with_indices) {
  return kMostSortedBytes /
         SortKeys(dtype, {.with_indices = with_indices}, kMostSortedElements).bytes();
}

}  // namespace fusewright
