// Generates tokens with the decoder that save.py has saved. It links only fusewright_runtime.
//
// Usage: generate FOLDER [TOKENS]

#include <fusewright.h>

#include <algorithm>
#include <chrono>
#include <iostream>

using namespace fusewright;

int main(int count, char** arguments) try {
  if (count < 2) {
    std::cerr << "usage: generate FOLDER [TOKENS]\n";
    return 2;
  }
  const std::string folder = arguments[1];
  const int length = count > 2 ? std::stoi(arguments[2]) : 16;
  SavedProgram decoder(folder + "/decoder.fusewright");
  decoder.setWeights(loadSafetensors(folder + "/decoder.safetensors"));

  // A step gives the logits, and its own next arguments: the likeliest token and the next position.
  Arguments step = {toDevice(Tensor::fromValues({1, 1}, {1}, DataType::Int64)),
                    toDevice(Tensor::fromValues({1}, {0}, DataType::Int64))};
  std::vector<std::vector<Tensor>> results;
  auto start = std::chrono::steady_clock::now();
  for (int position = 0; position < length; ++position) {
    results.push_back(decoder.run(step, {.defer_faults = true}));
    step = {results.back()[1], results.back()[2]};
    if (position > 0) continue;
    synchronize();  // the first step loads the kernels
    start = std::chrono::steady_clock::now();
  }
  synchronize();
  const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;

  NamedTensors logits;
  for (const std::vector<Tensor>& result : results) {
    std::cout << toString(toHost(result[1]).get(0)) << ' ';
    logits.emplace(std::to_string(logits.size()), toHost(result[0]));
  }
  std::cout << '\n' << took.count() / std::max(length - 1, 1) << " us a step\n";
  saveSafetensors(logits, folder + "/logits.safetensors");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
