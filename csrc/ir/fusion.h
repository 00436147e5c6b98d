// A graph of tensor operations. It owns its tensors and operations.
#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "ir/launch_params.h"
#include "ir/signature.h"
#include "ir/tensor_view.h"

namespace fusewright {

inline constexpr size_t kMaxRank = 64;
inline constexpr size_t kMaxOperations = 200'000;

class Fusion {
 public:
  using Input = std::variant<TensorView*, Scalar>;

  struct Output {
    TensorView* tensor;
    std::vector<Expr> strides;      // empty for contiguous
    TensorView* updates = nullptr;  // the input whose memory receives it
  };

  Fusion() = default;
  // A deep copy, schedule included; tensors keep their ids.
  Fusion(const Fusion& other);
  Fusion& operator=(const Fusion&) = delete;

  void addInput(TensorView* tensor);
  void addInput(const Scalar& scalar);
  // An input, or a tensor that is an output already, is copied. A scatter's result is not: it is
  // the input that the scatter writes.
  void addOutput(TensorView* tensor);
  // With these strides, in elements, which must not make elements overlap.
  void addOutput(TensorView* tensor, std::vector<Expr> strides);
  // Adds `tensor` as an output that overwrites `input`. Every operation sees the old values.
  void aliasOutputToInput(TensorView* tensor, TensorView* input);
  // Makes FusionExecutorCache end a kernel at `tensor`: its consumers read it from global memory.
  void cutAfter(TensorView* tensor);
  // The layout that a computed tensor has wherever it is stored; the default is row-major.
  void setStrides(TensorView* tensor, std::vector<Expr> strides);
  // Makes the blocks along `type` one cluster, which combines its reductions through shared memory
  // rather than at a grid barrier. It needs sm_90, and a constant extent of at most 8.
  void setCluster(ParallelType type);
  // For each computeAt that names no mode of its own.
  void setComputeAtMode(ComputeAtMode mode) { compute_at_mode_ = mode; }
  // For a hand schedule. KernelExecutor also takes them with each call.
  void setLaunchParams(const LaunchParams& launch) { launch_ = launch; }

  const std::vector<Input>& inputs() const { return inputs_; }
  // Its place in `inputs`, if it has one.
  std::optional<size_t> positionOf(const Input& input) const;
  const std::vector<Output>& outputs() const { return outputs_; }
  bool isCutAfter(const TensorView* tensor) const;
  std::optional<ParallelType> cluster() const { return cluster_; }
  std::optional<ComputeAtMode> computeAtMode() const { return compute_at_mode_; }
  const LaunchParams& launchParams() const { return launch_; }
  // Where the elements of an input or an output lie, counted from an address aligned to 16 bytes.
  struct Placement {
    Expr start;
    std::vector<Expr> strides;
  };
  Placement placementOf(const TensorView* tensor) const;
  // By tensor id, those that setStrides gave.
  const std::unordered_map<size_t, std::vector<Expr>>& layouts() const { return layouts_; }
  // Null if no library call has been offered for this product.
  const LibraryOffer* offerFor(const Operation& product) const;
  // Throws if there is some, which only FusionExecutorCache can run.
  void refuseExternalWork(const char* user) const;
  TensorView* tensor(size_t id) const { return tensors_.at(id).get(); }
  size_t tensorCount() const { return tensors_.size(); }
  // The inputs, external work, scatters into inputs, and what those and the outputs depend on;
  // producers first.
  std::vector<Operation*> operations() const;
  std::vector<TensorView*> allTvs() const;

  // Operands that must agree make their extents one. This gives an expression in the extents that
  // remain.
  Expr resolve(const Expr& expr) const;
  // Throws if the graph cannot run: it has no output, or uses a value that is not an input.
  Signature signature() const;

  // What follows is for the code that defines operations and schedule primitives.

  // Adds an operation, with one output for each type, at the end or just ahead of `before`.
  Operation* define(Operation operation, const std::vector<DataType>& types,
                    const Operation* before = nullptr);
  // The one that stands next, for `define`; null after the last.
  const Operation* after(const Operation* operation) const;
  // Adds a twin just ahead of `operation`, with its schedule, that nothing reads yet.
  Operation* duplicate(const Operation& operation);
  // Makes independent operations neighbours, in an order that keeps producers first.
  void bringTogether(const std::vector<Operation*>& members);
  // A size of -1 is symbolic, and so are the strides unless it is contiguous.
  TensorView* defineInput(std::vector<Expr> sizes, DataType dtype, bool contiguous);
  // With exactly these strides, which may be expressions of other inputs' symbols.
  TensorView* defineInput(const std::vector<Expr>& sizes, DataType dtype,
                          std::vector<Expr> strides);
  Scalar defineScalar(DataType dtype);
  void addOffer(const TensorView* product, LibraryOffer offer) {
    offers_[product->id()] = std::move(offer);
  }
  // Every operation that reads `tensor`, used by an output or not, producers first.
  std::vector<Operation*> usesOf(const TensorView* tensor) const;
  // Checked now if it can be, and otherwise at launch.
  void requireEqual(const Expr& a, const Expr& b, const std::string& what);
  void requireAtMost(const Expr& a, const Expr& b, const std::string& what);

 private:
  friend class FusionKeyWriter;
  friend class FusionPrinter;
  friend class Rebuilder;
  friend class TensorView;

  void checkOwns(const TensorView* tensor) const;
  void appendOutput(Output output);
  void checkStrides(const TensorView* tensor, const std::vector<Expr>& strides);

  std::vector<std::unique_ptr<Operation>> operations_;  // producers first
  std::vector<std::unique_ptr<TensorView>> tensors_;    // by id
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::vector<size_t> cuts_;
  std::optional<ParallelType> cluster_;
  std::unordered_map<size_t, std::vector<Expr>> layouts_;
  std::unordered_map<size_t, LibraryOffer> offers_;        // by the id of a product's sum
  std::unordered_map<size_t, Signature::Input> declared_;  // input tensors, by id
  std::vector<Signature::Requirement> requirements_;
  Substitution equal_extents_;
  size_t scalar_count_ = 0;
  std::optional<ComputeAtMode> compute_at_mode_;
  LaunchParams launch_;
};

std::string toString(const Fusion& fusion);
// Each tensor's memory, loops and inline position.
std::string scheduleToString(const Fusion& fusion);

std::vector<Expr> rowMajorStrides(const std::vector<Expr>& sizes);
// The position in [0, rank) of an axis that may count from the end; throws if there is none.
size_t wrapAxis(int64_t axis, int64_t rank, const std::string& what);

// Names the fusion that makeSymbolicTensor, full and their like add to, on this thread.
class FusionGuard {
 public:
  explicit FusionGuard(Fusion* fusion);
  ~FusionGuard();
  FusionGuard(const FusionGuard&) = delete;
  FusionGuard& operator=(const FusionGuard&) = delete;

  // Throws if there is none.
  static Fusion* getCurFusion();

 private:
  Fusion* previous_;
};

}  // namespace fusewright
