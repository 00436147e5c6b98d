// Runs random programs against the reference, and prints each kind of failure as a shrunk test.

#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdio>

#include "base/error.h"
#include "random/campaign.h"
#include "random/draft.h"

using namespace fusewright;
using namespace fusewright::fuzz;

namespace {

constexpr const char* kUsage = R"(usage: fuzz [OPTION]...
  --mode hand|automatic  random hand schedules (the default), or FusionExecutorCache's own
  --mode irregular       as automatic, with scans, sorts, scatters, windows and chains besides
  --seed N               the first seed (0)
  --count N              how many legal programs to run (1000)
  --jobs N               threads (1)
  --executor             run hand schedules through KernelExecutor: on a GPU if there is one
  --refusals             also list why programs were refused
  --print                print the first seed's program as a test, and run nothing
)";

int64_t parseNumber(std::string_view text, int64_t least) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  FW_CHECK(error == std::errc() && end == text.end() && number >= least,
           "expected a number of at least ", least, ", but got '", text, "'");
  return number;
}

void reportCrash(int signal) {
  char text[64] = "crashed at seed ";
  char* end = std::to_chars(text + std::string_view(text).size(), text + 63, currentSeed()).ptr;
  *end++ = '\n';
  [[maybe_unused]] const auto written = write(STDERR_FILENO, text, end - text);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

int main(int argc, char** argv) {
  Campaign campaign;
  bool list_refusals = false;
  bool print_only = false;
  try {
    for (int i = 1; i < argc; ++i) {
      const std::string_view option = argv[i];
      const auto value = [&] { return std::string_view(++i < argc ? argv[i] : ""); };
      if (option == "--mode") {
        const std::string_view mode = value();
        FW_CHECK(mode == "hand" || mode == "automatic" || mode == "irregular", "there is no mode '",
                 mode, "'");
        campaign.mode = mode == "hand"        ? Mode::Hand
                        : mode == "automatic" ? Mode::Automatic
                                              : Mode::Irregular;
      } else if (option == "--seed") {
        campaign.first_seed = parseNumber(value(), 0);
      } else if (option == "--count") {
        campaign.legal_programs = parseNumber(value(), 1);
      } else if (option == "--jobs") {
        campaign.jobs = static_cast<int>(parseNumber(value(), 1));
      } else if (option == "--executor") {
        campaign.check.use_executor = true;
      } else if (option == "--refusals") {
        list_refusals = true;
      } else {
        FW_CHECK(option == "--print", "there is no option '", option, "'");
        print_only = true;
      }
    }
  } catch (const Error& error) {
    std::fprintf(stderr, "%s\n%s", error.what(), kUsage);
    return 2;
  }
  if (print_only) {
    const Program program = generate(campaign.mode, campaign.first_seed);
    std::fputs(toTest(program, {.message = "Not shrunk."}).c_str(), stdout);
    return 0;
  }

  for (const int signal : {SIGSEGV, SIGABRT, SIGFPE}) std::signal(signal, reportCrash);
  const Tally tally = run(campaign);
  for (const auto& [kind, group] : tally.refusals) {
    if (list_refusals) std::puts(str(group.count, " refused like ", group.example).c_str());
  }
  std::fputs(toString(tally).c_str(), stdout);
  return tally.failures.empty() && tally.legal == campaign.legal_programs ? 0 : 1;
}
