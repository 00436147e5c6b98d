// Carries out a program's steps, and writes each down as C++.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "ir/fusion.h"
#include "random/program.h"

namespace fusewright::fuzz {

class Builder {
 public:
  // Throws what the API throws, and then the fusion is no longer fit for use.
  void apply(const Step& step);
  void apply(const std::vector<Step>& steps);

  Fusion& fusion() const { return *fusion_; }
  // By the id of the step that gave each.
  const std::map<int, TensorView*>& tensors() const { return tensors_; }
  // The values of the inputs' extents and integer scalars.
  const Bindings& bindings() const { return bindings_; }
  const std::set<const TensorView*>& nonFiniteInputs() const { return non_finite_inputs_; }
  // For the results of Action::Select: the operand, and its extent if they are positions.
  struct Selected {
    const TensorView* source;
    std::optional<Expr> extent;
  };
  const std::map<const TensorView*, Selected>& selected() const { return selected_; }
  // Small integers and the inputs' non-finite values, the same at each call but in new memory.
  Arguments arguments() const;

  // A statement for each step so far, one that threw included, and an expression for each argument.
  const std::vector<std::string>& statements() const { return statements_; }
  std::vector<std::string> argumentCode() const;

 private:
  TensorView* define(const Step& step);
  TensorView* defineInput(const Step& step);
  TensorView* reduce(const Step& step);
  TensorView* select(const Step& step);
  TensorView* scatterInto(const Step& step);
  TensorView* schedule(const Step& step);
  // Its name in the code too.
  std::pair<Scalar, std::string> addScalar(const Step& step, DataType dtype);
  TensorView* operand(const Step& step, size_t position) const;

  template <class... Parts>
  void write(const Parts&... parts);

  std::unique_ptr<Fusion> fusion_ = std::make_unique<Fusion>();
  std::map<int, TensorView*> tensors_;
  Bindings bindings_;
  std::set<const TensorView*> non_finite_inputs_;
  std::map<const TensorView*, Selected> selected_;
  std::vector<Step> inputs_;  // the steps that added one
  std::vector<std::string> statements_;
};

}  // namespace fusewright::fuzz
