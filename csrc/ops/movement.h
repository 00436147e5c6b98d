// Operations that rearrange elements. Negative axes count from the end.
#pragma once

#include <optional>
#include <vector>

#include "ir/fusion.h"

namespace fusewright {

// One flag for each axis of the result: true inserts a broadcast axis.
TensorView* broadcast(TensorView* x, const std::vector<bool>& is_new);
TensorView* unsqueeze(TensorView* x, int64_t axis);
// Drops axes of extent 1.
TensorView* squeeze(TensorView* x, const std::vector<int64_t>& axes);
// Stretches broadcast axes and adds leading ones; -1 keeps an axis.
TensorView* expand(TensorView* x, const std::vector<Expr>& sizes);
// Axis i of the result is axis order[i] of x.
TensorView* permute(TensorView* x, const std::vector<int64_t>& order);
TensorView* transpose(TensorView* x, int64_t a = -2, int64_t b = -1);
// One size may be -1.
TensorView* reshape(TensorView* x, std::vector<Expr> sizes);
TensorView* flatten(TensorView* x, int64_t first = 0, int64_t last = -1);
TensorView* flip(TensorView* x, const std::vector<int64_t>& axes);
// Element (i, j, ...) is the one at row-major position offset + i * strides[0] + ... of x.
TensorView* asStrided(TensorView* x, const std::vector<Expr>& sizes,
                      const std::vector<Expr>& strides, const Expr& offset = 0);

// Longer along one axis, by copies of the element at each end or, with `reflects`, by the mirror
// image of those next to it. Neither width may be negative, nor reach past the mirror's other end.
TensorView* padByEdges(TensorView* x, int64_t axis, int64_t before, int64_t after,
                       bool reflects = false);
// Windows of `size` elements, `dilation` apart, that start every `step` along an axis. That axis
// counts the windows, and a new last one runs through each.
TensorView* unfold(TensorView* x, int64_t axis, int64_t size, int64_t step = 1,
                   int64_t dilation = 1);

// As Python's start:stop:step. Constant bounds count from the end if negative, and are clamped to
// a constant extent. Against a symbolic extent, bounds must lie within it.
struct Slice {
  Expr start = 0;
  std::optional<Expr> stop = std::nullopt;
  int64_t step = 1;
};
// One range for each leading axis.
TensorView* slice(TensorView* x, const std::vector<Slice>& ranges);

// Widths come in pairs (before, after), from the last axis backwards. A negative one trims.
TensorView* pad(TensorView* x, const std::vector<Expr>& widths, const Scalar& value = 0);
TensorView* cat(const std::vector<TensorView*>& pieces, int64_t axis);

// An index outside [0, extent) makes the run throw; the element is never read.
// result[i, j] = x[index[i, j], j], for axis 0.
TensorView* gather(TensorView* x, int64_t axis, TensorView* index);
// The axes of `index` take the place of `axis`.
TensorView* indexSelect(TensorView* x, int64_t axis, TensorView* index);
TensorView* embedding(TensorView* weight, TensorView* index);

// Scatters give the new value of `x`, with the loops of `values`. If `x` is an input or the new
// value of one, they write it in place, whether or not the result is used, and nothing that is
// defined later may read it. Any other `x` stays as it is. A bad index makes the run throw, and is
// never followed.
struct ScatterOptions {
  // Sum, Product, Max or Min: how each value is folded into its element, atomically and in no fixed
  // order. Without one, an element whose index repeats gets any one of its values.
  std::optional<Combiner> combiner = std::nullopt;
  // Bools like the index. Where they are false, nothing is written and any index is right.
  TensorView* mask = nullptr;
};
// x[index[i, j], j] = values[i, j], for axis 0: it writes where gather reads.
TensorView* scatter(TensorView* x, int64_t axis, TensorView* index, TensorView* values,
                    const ScatterOptions& options = {});
// x[index[i], j] = values[i, j], for axis 0: it writes where indexSelect reads.
TensorView* indexScatter(TensorView* x, int64_t axis, TensorView* index, TensorView* values,
                         const ScatterOptions& options = {});
// indexScatter with no combiner, and with a sum.
TensorView* indexCopy(TensorView* x, int64_t axis, TensorView* index, TensorView* values);
TensorView* indexAdd(TensorView* x, int64_t axis, TensorView* index, TensorView* values);

}  // namespace fusewright
