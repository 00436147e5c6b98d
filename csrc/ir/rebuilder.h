// Fills an empty fusion field by field, schedule included, and checks next to nothing. It is what
// the program in an InternalError calls; other programs should define operations and schedule them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/fusion.h"

namespace fusewright {

class Rebuilder {
 public:
  struct TensorFields {
    std::string label;
    MemoryType memory = MemoryType::Local;
    std::string memory_note;
    TensorView::Padding padding;
    int64_t stages = 0;
    int swizzle = 0;
    bool is_trimmed = false;
    bool promote_reuse = false;
    bool skips_idle_steps = false;
    std::optional<int64_t> prefetch_distance;
    int64_t role = 0;
    int64_t role_registers = 0;
  };
  struct Axis {
    Expr extent;
    IterType type = IterType::Iteration;
    ParallelType parallel_type = ParallelType::Serial;
    int64_t thread_multiple = 1;
  };
  // Here and below, a number is a position in `DomainFields::axes`.
  struct TransformFields {
    Transform::Kind kind;
    size_t whole;
    size_t outer;
    size_t inner;
    Expr factor;
    Expr offset;
  };
  struct DomainFields {
    std::vector<Axis> axes;
    std::vector<size_t> root;
    std::vector<size_t> logical;
    std::vector<size_t> loop;
    std::vector<TransformFields> transforms;
    bool is_partial = false;
    std::vector<size_t> allocation;
  };

  explicit Rebuilder(Fusion& fusion) : fusion_(fusion) {}

  // It gets the next id, and has no definition until an operation lists it as an output.
  TensorView* tensor(DataType dtype);
  TensorView* tensor(DataType dtype, TensorFields fields);
  Domain domain(const DomainFields& fields) const;
  // Producers first.
  void define(Operation operation);
  void declare(const TensorView* input, Signature::Input declaration);
  void setStrides(const TensorView* tensor, std::vector<Expr> strides);
  void addOutput(Fusion::Output output);

 private:
  Fusion& fusion_;
};

}  // namespace fusewright
