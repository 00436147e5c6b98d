// Products, elementwise work and row reductions on their results, and further products, as one
// kernel that never stores a score. Attention is such a chain, and so are its gradients.
//
// Its space is [batch, rows, columns]. A block takes a tile of the rows and walks along the
// columns.
#pragma once

#include "scheduler/stage/bound_fusion.h"
#include "scheduler/stage/stage.h"

namespace fusewright {

inline constexpr int64_t kLongestChainDepth = 256;

struct Chain {
  using NodeId = Stage::NodeId;

  // Its address is of the batch, its row and the position in that, as coordinates 0 to 2.
  struct Matrix {
    const TensorView* source;
    Expr address;
    int64_t width;

    bool operator==(const Matrix&) const = default;
  };
  // A first product, of a matrix with the chain's rows and one whose rows are its columns.
  struct Scores {
    NodeId node;
    Matrix resident;
    Matrix streamed;
  };
  // A sum along the columns. It is right for the maximum so far, and is corrected as that grows.
  struct Total {
    NodeId term;
    int degree = 0;  // the term has so many factors exp(x - maximum)
    // The row's values that were taken out of the term, each with whether it divides.
    std::vector<std::pair<NodeId, bool>> factors = {};
    // A row's condition that makes all its terms zero, with the value at which it does.
    std::optional<std::pair<NodeId, bool>> gate = std::nullopt;
  };
  struct RowSum {
    NodeId node;
    Total total;
  };
  // A second product, of the terms and a matrix whose rows are the chain's columns.
  struct Product {
    Total total;
    Matrix streamed;
    const TensorView* result;
    std::vector<Expr> strides;  // of the batch, the row and the position in that
  };

  // A positive constant that scales the maximum's term is applied inside the exponential instead.
  struct Maximum {
    NodeId node;
    NodeId term;  // without that constant
    std::optional<NodeId> scaling = std::nullopt;
    double scale = 1;
  };

  std::array<Expr, 3> extents;
  std::vector<Scores> scores;
  std::optional<Maximum> maximum;
  std::vector<RowSum> sums;
  std::vector<Product> products;
  // Where one of these fails, no term counts.
  Guard unmasked;
  // Whether their terms have lost a rounding. They then fit no scores but the chain's own.
  bool changes_reductions = false;
  // Above 1, so many blocks share a row's columns, and store their totals as they stand.
  int64_t parts = 1;

  // Whether a mask leaves the later rows more columns, as a causal one does.
  bool widens() const;
};

// For each node, whether it is of that kind or is computed from one. Scores are Linked.
std::vector<bool> following(const Stage& stage, Stage::Node::Kind kind);

// Drops the roundings to half types between the products, turns masks that follow from positions
// into guards, and rewrites the terms so that one pass suffices. Each product's term must be set.
// False if a term does not scale with the row's maximum and sums.
bool rewriteForOnePass(Stage& stage, Chain& chain);

// With few rows, batches that stream the same matrices become the rows of one, as the heads that
// share their keys do.
void foldBatchesIntoRows(Stage& stage, Chain& chain);

// The chain with its columns in parts, and the stage that merges their totals.
struct ChainInParts {
  SharedGraph partial;
  SharedGraph merge;
};
bool canRunInParts(const KernelGraph& whole);
ChainInParts inParts(const BoundFusion& bound, const KernelGraph& whole, int64_t parts);

// Choices whose condition follows from positions alone become guards.
void masksAsGuards(Stage& stage);
// The conditions of those guards without which every term is zero, and no maximum grows.
Guard findUnmasked(const Stage& stage, const Chain& chain);

}  // namespace fusewright
