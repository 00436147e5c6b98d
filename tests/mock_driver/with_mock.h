// Runs a test on the mock driver, in a process of its own, since a process opens its driver once.
#pragma once

#include <functional>
#include <string>

namespace fusewright::test {

// The folder of the running program.
std::string buildFolder();

// Its expectations count for the calling test. The disk cache is off.
void withMockDriver(const std::function<void()>& body);
// Within it, and before the first compile: spares the test NVRTC's time.
void useMockNvrtc();

}  // namespace fusewright::test
