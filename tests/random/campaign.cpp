#include "random/campaign.h"

#include <atomic>
#include <thread>

#include "base/text.h"
#include "random/draft.h"

namespace fusewright::fuzz {
namespace {

using Outcome = Verdict::Outcome;

constexpr int64_t kMaxSeedsPerLegalProgram = 20;

thread_local uint64_t current_seed = 0;

std::vector<Verdict> checkSeeds(const Campaign& campaign, uint64_t first, size_t count) {
  std::vector<Verdict> verdicts(count);
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> workers;
  for (int job = 0; job < campaign.jobs; ++job) {
    workers.emplace_back([&] {
      for (size_t i = next++; i < count; i = next++) {
        current_seed = first + i;
        verdicts[i] = check(generate(campaign.mode, current_seed), campaign.check);
      }
    });
  }
  workers.clear();
  return verdicts;
}

void record(const Campaign& campaign, uint64_t seed, const Verdict& verdict, Tally& tally) {
  ++tally.generated;
  if (verdict.outcome == Outcome::Invalid || verdict.outcome == Outcome::Refused) {
    Tally::Group& group = tally.refusals[verdict.kind];
    if (group.count++ == 0) group.example = str("seed ", seed, ": ", verdict.message);
    return;
  }
  ++tally.legal;
  tally.aliased += verdict.aliased ? 1 : 0;
  tally.reused_shared += verdict.reused_shared ? 1 : 0;
  tally.promoted += verdict.promoted ? 1 : 0;
  for (const std::string& feature : verdict.features) ++tally.features[feature];
  if (verdict.outcome == Outcome::Passed) return;
  Tally::Group& group = tally.failures[verdict.kind];
  if (group.count++ > 0) return;
  current_seed = seed;
  const Program small = shrink(generate(campaign.mode, seed), campaign.check);
  group.example = toTest(small, check(small, campaign.check));
}

}  // namespace

Tally run(const Campaign& campaign) {
  Tally tally;
  while (tally.legal < campaign.legal_programs &&
         tally.generated < kMaxSeedsPerLegalProgram * campaign.legal_programs) {
    uint64_t seed = campaign.first_seed + tally.generated;
    for (const Verdict& verdict :
         checkSeeds(campaign, seed, campaign.legal_programs - tally.legal)) {
      record(campaign, seed++, verdict, tally);
    }
  }
  return tally;
}

std::string toString(const Tally& tally) {
  std::string text;
  int64_t failed = 0;
  for (const auto& [kind, group] : tally.failures) {
    failed += group.count;
    text += str("// Programs that failed like this: ", group.count, "\n", group.example, "\n");
  }
  for (const auto& [feature, count] : tally.features) text += str(count, " had ", feature, "\n");
  return text + str(tally.generated, " programs, ", tally.legal, " legal: ", tally.aliased,
                    " aliased, ", tally.reused_shared, " reused shared memory, ", tally.promoted,
                    " got a promotion barrier, ", failed, " failed\n");
}

uint64_t currentSeed() { return current_seed; }

}  // namespace fusewright::fuzz
