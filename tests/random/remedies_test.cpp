// A refusal's remedy, applied to the letter, does away with that refusal.
#include <fusewright.h>
#include <gtest/gtest.h>

#include <regex>

#include "random/builder.h"
#include "random/draft.h"

namespace fusewright::fuzz {
namespace {

// Ends lowering once the front stage has taken the schedule.
struct Accepted : std::exception {};

// False if the message has no remedy that is one call.
bool follow(const std::string& message, Fusion& fusion) {
  static const std::regex subject(R"(^T(\d+))");
  static const std::regex position(R"(inline it at (\d+) or less)");
  std::smatch found;
  if (!std::regex_search(message, found, subject)) return false;
  TensorView* tensor = fusion.tensor(std::stoul(found[1]));
  const auto says = [&](const char* words) { return message.find(words) != std::string::npos; };
  if (std::regex_search(message, found, position)) {
    tensor->inlineAt(std::stoi(found[1]));
  } else if (says("inline it less deeply")) {
    tensor->inlineAt(tensor->getComputeAtPosition() - 1);
  } else if (says("leave out computeWith")) {
    tensor->computeWith(0);
  } else if (says("(inlineMost)")) {
    inlineMost(fusion.allTvs());
  } else if (says("fold it, ")) {
    tensor->fold();
  } else if (says("setMemoryType(MemoryType::")) {
    tensor->setMemoryType(says("MemoryType::Global") ? MemoryType::Global : MemoryType::Shared);
  } else {
    return false;
  }
  return true;
}

TEST(Remedies, EachDoesAwayWithItsRefusal) {
  int followed = 0;
  int cured = 0;
  for (uint64_t seed = 0; seed < 400; ++seed) {
    const Program program = generate(Mode::Hand, seed);
    Builder builder;
    builder.apply(program.graph);
    builder.apply(program.schedule);
    std::string last;
    for (int round = 0; round < 12; ++round) {
      try {
        lower(builder.fusion(),
              {.after_pass = [](std::string_view, kir::Kernel&) { throw Accepted(); }});
      } catch (const ScheduleError& error) {
        ASSERT_NE(error.what(), last) << "seed " << seed;
        last = error.what();
        if (!follow(last, builder.fusion())) break;
        ++followed;
      } catch (const Accepted&) {
        cured += round > 0 ? 1 : 0;
        break;
      }
    }
  }
  EXPECT_GE(followed, 100);
  EXPECT_GE(cured, 40);
}

}  // namespace
}  // namespace fusewright::fuzz
