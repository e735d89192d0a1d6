// Which fallbacks may be taken, and which features are to be treated as missing.
#pragma once

#include <rdmashim/device.h>

#include <algorithm>
#include <array>
#include <bitset>

#include "probes/catalog.hpp"
#include "probes/fallback_table.hpp"
#include "probes/limit_table.hpp"

namespace rdmashim {

// What the dispatch may expect of its caller. The defaults suit a program that was written for librdmashim.
struct Caller {
  // It posts and polls through rdmashim_sq and rdmashim_poller, and takes a new pointer from a call.
  bool uses_handles = true;
  // It relies on each call that the plain verbs let succeed, so a success that is known to be false is logged
  // and passed on, and capabilities are not hidden for it.
  bool keeps_false_success = false;
  // What its user writes before the id of a fallback, to allow that.
  std::string_view allows_with = "RDMASHIM_ALLOW=";
};

inline constexpr Caller kUnmodifiedProgram{false, true, "--allow "};

class Policy {
 public:
  // From the options and the environment together.
  static Result<Policy> read(const rdmashim_options& options, const Caller& caller = {});

  const Caller& caller() const { return caller_; }
  // For a provider that has calls of its own, which an unmodified program could hand an emulated object.
  void refuse_stand_ins();
  bool refuses_stand_in(Fallback fallback) const {
    return refuses_stand_ins_ && fallback->needs == Needs::stand_in;
  }

  bool permits(Fallback fallback) const { return permitted_[fallback.index()]; }
  bool names(Fallback fallback) const { return choice_.allows(fallback); }
  // To replace a faulty feature, an exact fallback never has to be named.
  bool permits_repair(Fallback fallback) const {
    return permits(fallback) ||
           (fallback->tier == Tier::exact && !forbids(fallback) && !refuses_stand_in(fallback));
  }
  bool forbids(Fallback fallback) const { return choice_.forbids(fallback); }
  bool withholds(Withholdable feature) const { return withheld_[feature.index()]; }
  bool withholds_any() const { return withheld_.any(); }
  // The withheld qp_attr.* features, as an attr_mask.
  std::uint32_t withheld_mask() const { return withheld_mask_; }

  // The withheld op.* features, as send_ops_flags.
  std::uint64_t withheld_operations() const { return withheld_operations_; }

  std::optional<std::uint64_t> ceiling(LimitName limit) const { return ceilings_[limit.index()]; }
  // Refuses a request as a device with that lower limit would.
  Result<> check(LimitName limit, const char* call, std::string_view field, std::uint64_t value) const {
    return value <= ceiling(limit).value_or(UINT64_MAX) ? Result<>() : fail(over(limit, call, field, value));
  }

 private:
  Error over(LimitName limit, const char* call, std::string_view field, std::uint64_t value) const;
  Result<> lower(std::string_view list);
  Result<> withhold(std::string_view list);

  std::bitset<Fallback::kCount> permitted_;
  FallbackChoice choice_;
  std::bitset<Feature::kCount> withheld_;
  std::uint32_t withheld_mask_ = 0;
  std::uint64_t withheld_operations_ = 0;
  bool refuses_stand_ins_ = false;
  std::array<std::optional<std::uint64_t>, LimitName::kCount> ceilings_;
  Caller caller_;
};

}  // namespace rdmashim
