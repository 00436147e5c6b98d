// Collects the lines of a kernel's body, and the pieces of text that they are made of.
#pragma once

#include <string>
#include <vector>

#include "codegen/prelude.h"

namespace fusewright::codegen {

// A CUDA expression.
struct Code {
  // From tight to loose.
  enum class Binding : uint8_t { Atom, Prefix, Product, Sum, Other };

  std::string text;
  Binding binding = Binding::Atom;

  // In parentheses if it binds more loosely than `loosest`.
  std::string within(Binding loosest) const { return binding <= loosest ? text : '(' + text + ')'; }
};

class Writer {
 public:
  struct Line {
    std::string text;
    int position;
  };

  Prelude prelude;
  int position = -1;  // of the statement being printed

  void line(const std::string& text) {
    lines_.push_back({std::string(text.starts_with('#') ? 0 : 2 * depth_, ' ') + text, position});
  }
  void open(const std::string& heading) {
    line(heading + " {");
    ++depth_;
  }
  void otherwise(const std::string& heading = "") {
    --depth_;
    open(heading.empty() ? "} else" : "} else " + heading);
  }
  void close() {
    --depth_;
    line("}");
  }

  // Declares a constant. Its name is unique in the kernel, so statements need no scopes.
  Code temporary(const std::string& type, const std::string& stem, const Code& value) {
    const std::string name = stem + std::to_string(temporaries_++);
    line("const " + type + " " + name + " = " + value.text + ";");
    return {name};
  }

  const std::vector<Line>& lines() const { return lines_; }

 private:
  std::vector<Line> lines_;
  size_t depth_ = 1;
  size_t temporaries_ = 0;
};

// Longer expressions become temporaries.
inline constexpr size_t kLongestExpression = 72;

}  // namespace fusewright::codegen
