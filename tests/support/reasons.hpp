// Expects a reason of compat/reasons.hpp, and notes that a test has provoked it.
//
// The notes are lines in the file named by $RDMASHIM_PROVOKED or, in a guest, in $RDMASHIM_JOB/provoked, so
// that CI can fail for a reason that no test provokes.
#pragma once

#include <gmock/gmock.h>
#include <rdmashim/error.h>

#include <string_view>

namespace rdmashim::test {

// For a reason that the test has seen some other way, such as in a report.
void provoked(std::string_view reason);

// The call has just failed in this thread, for this reason, and returned the reason's class.
//
//   EXPECT_THAT(rdmashim_create_cq(device, 32768, nullptr, nullptr, 0, &cq), FailsWith("over_device_limit"));
testing::Matcher<rdmashim_status> FailsWith(std::string_view reason);

}  // namespace rdmashim::test
