// Prints a saved program's inputs, guards, steps and memory plans.

#include <fusewright.h>

#include <iostream>

int main(int count, char** arguments) {
  if (count != 2) {
    std::cerr << "usage: fusewright_inspect FILE\n";
    return 2;
  }
  try {
    std::cout << fusewright::SavedProgram(arguments[1]).describe();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
