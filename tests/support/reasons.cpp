#include "tests/support/reasons.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>

#include "compat/reasons.hpp"

namespace rdmashim::test {
namespace {

const ReasonRow* row_of(std::string_view reason) {
  const auto* row = std::ranges::find(reason_table::kRows, reason, &ReasonRow::id);
  return row != std::end(reason_table::kRows) ? row : nullptr;
}

std::string notes_path() {
  if (const char* path = std::getenv("RDMASHIM_PROVOKED")) return path;
  if (const char* job = std::getenv("RDMASHIM_JOB")) return std::string(job) + "/provoked";
  return "";
}

class ReasonMatcher : public testing::MatcherInterface<rdmashim_status> {
 public:
  explicit ReasonMatcher(std::string_view reason) : reason_(reason) {}

  bool MatchAndExplain(rdmashim_status status, testing::MatchResultListener* listener) const override {
    if (status <= RDMASHIM_OK) {
      *listener << "which is no failure";
      return false;
    }
    const rdmashim_error& error = *rdmashim_last_error();
    *listener << "whose error is: " << error.text;
    const ReasonRow* row = row_of(reason_);
    if (row == nullptr || error.reason != reason_) return false;
    if (status != error.status || status != static_cast<rdmashim_status>(row->error_class)) return false;
    provoked(reason_);
    return true;
  }

  void DescribeTo(std::ostream* out) const override { *out << "fails with " << reason_; }

 private:
  std::string reason_;
};

}  // namespace

void provoked(std::string_view reason) {
  EXPECT_NE(row_of(reason), nullptr) << reason << " is not in the table of reasons";
  const std::string path = notes_path();
  // One short write, which tests that run side by side cannot interleave.
  if (!path.empty()) std::ofstream(path, std::ios::app) << std::string(reason) + '\n';
}

testing::Matcher<rdmashim_status> FailsWith(std::string_view reason) {
  return testing::MakeMatcher(new ReasonMatcher(reason));
}

}  // namespace rdmashim::test
