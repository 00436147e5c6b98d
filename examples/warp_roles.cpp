// Simulates the product of warp_roles.h, and prints its memory plan.
//
//   tools/run examples/warp_roles.cpp
#include "warp_roles.h"

#include <iostream>

using namespace roles_example;

int main() {
  Fusion fusion;
  define(fusion);
  const Arguments arguments = {Tensor::random({kM, kK}, DataType::BFloat16),
                               Tensor::random({kN, kK}, DataType::BFloat16)};
  const kir::Kernel kernel = lower(fusion, {.target = Target::named("h100")});
  testValidate(fusion, simulate(kernel, arguments), arguments);
  std::cout << toString(memoryPlan(kernel));
}
