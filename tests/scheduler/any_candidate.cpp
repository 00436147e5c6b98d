#include "scheduler/any_candidate.h"

#include "random/draft.h"
#include "runtime/kernel_store.h"
#include "runtime/prepared_plan.h"
#include "scheduler/plan_writer.h"

namespace fusewright::test {

std::set<std::string> namesOffered(const Fusion& fusion, const Arguments& arguments,
                                   const Target& target) {
  std::set<std::string> names;
  planWith(fusion, bindArguments(fusion.signature(), arguments), {.target = target},
           [&](Candidates candidates) {
             for (const Candidate& candidate : candidates) names.insert(candidate.name);
             return candidates[0];
           });
  return names;
}

ForcedRun runAs(const std::string& name, const Fusion& fusion, const Arguments& arguments,
                const Target& target, uint64_t seed) {
  fuzz::Dice dice(seed);
  const ExecutionPlan plan =
      planWith(fusion, bindArguments(fusion.signature(), arguments), {.target = target},
               [&](Candidates candidates) {
                 Candidates named = candidates;
                 std::erase_if(named, [&](const Candidate& each) { return each.name != name; });
                 return named.empty() ? candidates[0] : dice.pick(named);
               });
  runtime::KernelStore store;
  const runtime::PreparedPlan prepared(plan, arguments, /*gpu=*/nullptr, store, {});
  return {prepared.run(arguments, {}), plan.explanation};
}

}  // namespace fusewright::test
