// Checking requirements in C++. Include <rdmashim/rdmashim.hpp> rather than this file.
#pragma once

#include <rdmashim/expected.hpp>

namespace rdmashim {
inline namespace v2 {

// A move-only owner of an rdmashim_assessment. Iterating gives pointers to its lines.
class CheckResult {
 public:
  explicit CheckResult(rdmashim_assessment* assessment) : assessment_(assessment, rdmashim_free_assessment) {}

  // Returns whether every requirement is met, natively or by a fallback.
  bool passed() const { return assessment_->outcome <= RDMASHIM_MET_BY_FALLBACK; }
  const rdmashim_assessment* operator->() const { return assessment_.get(); }
  const rdmashim_check_line* const* begin() const { return assessment_->lines; }
  const rdmashim_check_line* const* end() const { return begin() + assessment_->line_count; }

 private:
  std::unique_ptr<rdmashim_assessment, void (*)(rdmashim_assessment*)> assessment_;
};

// Checks requirements against an open device; see rdmashim_check_device(). A value means that the check ran,
// and passed() gives its result.
inline Expected<CheckResult> check_device(rdmashim_device* device,
                                          const rdmashim_requirements& requirements) {
  rdmashim_assessment* made = nullptr;
  return {rdmashim_check_device(device, &requirements, &made), [&] { return CheckResult(made); }};
}

// Checks requirements against a saved report; see rdmashim_check_report().
inline Expected<CheckResult> check_report(const char* path, const rdmashim_requirements& requirements,
                                          const char* device_name = nullptr) {
  rdmashim_assessment* made = nullptr;
  return {rdmashim_check_report(path, device_name, &requirements, &made), [&] { return CheckResult(made); }};
}

}  // namespace v2
}  // namespace rdmashim
