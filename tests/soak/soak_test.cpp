#include "soak/soak.h"

#include <gtest/gtest.h>

#include "mock_driver/with_mock.h"

namespace fusewright::soak {
namespace {

void expectFlat(const Trial& trial) {
  const Report report = run(trial);
  EXPECT_TRUE(report.isFlat()) << toString(report);
}

TEST(Soak, NewExecutorsLeaveMemoryFlat) {
  expectFlat({.workload = Workload::Executors, .cycles = 400, .simulate = true});
}

// A quarter of these fill the cache of plans.
TEST(Soak, NewShapesLeaveMemoryFlat) {
  test::withMockDriver([] {
    test::useMockNvrtc();
    expectFlat({.workload = Workload::Shapes, .cycles = 4200, .checks_values = false});
  });
}

// A quarter of these fill the table of modules.
TEST(Soak, NewKernelsLeaveMemoryFlat) {
  test::withMockDriver([] {
    test::useMockNvrtc();
    expectFlat({.workload = Workload::Kernels, .cycles = 1200, .checks_values = false});
  });
}

TEST(Soak, ALeakIsSeen) {
  const Usage before = currentUsage();
  const std::vector<std::string> held(7500, std::string(40, 'x'));
  EXPECT_FALSE((Report{before, currentUsage()}.isFlat()));
}

}  // namespace
}  // namespace fusewright::soak
