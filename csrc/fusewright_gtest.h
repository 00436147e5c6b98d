// GoogleTest matchers for a MemoryPlan. When one fails, GoogleTest prints the whole plan.
//
//   EXPECT_THAT(plan, SharesBytes("first tile", "second tile"));
//   EXPECT_THAT(plan, AllOf(SharedBytesAtMost(48 * 1024), HasBarriers(2)));
#pragma once

#include <gmock/gmock.h>

#include <ostream>
#include <string>

#include "device_lower/plan_advice.h"
#include "report/plan_text.h"

namespace fusewright {

inline void PrintTo(const MemoryPlan& plan, std::ostream* out) { *out << "\n" << toString(plan); }

// By name or label.
MATCHER_P2(SharesBytes, a, b,
           std::string(negation ? "keeps apart " : "shares bytes between ") + a + " and " + b) {
  if (result_listener->IsInterested()) *result_listener << "where " << whyNot(arg, a, b).reason;
  return arg.sharesBytes(a, b);
}

inline ::testing::Matcher<const MemoryPlan&> SharedBytesAtMost(int64_t bytes) {
  return ::testing::Field("shared_bytes", &MemoryPlan::shared_bytes, ::testing::Le(bytes));
}

// A number, or a matcher for it.
inline ::testing::Matcher<const MemoryPlan&> HasBarriers(const ::testing::Matcher<int64_t>& count) {
  return ::testing::Field("barriers", &MemoryPlan::barriers, count);
}

}  // namespace fusewright
