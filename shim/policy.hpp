// Which fallbacks may be taken, and which features are to be treated as missing.
#pragma once

#include <rdmashim/device.h>

#include <algorithm>
#include <array>
#include <bitset>

#include "probes/catalog.hpp"
#include "probes/fallback_table.hpp"
#include "probes/faults.hpp"
#include "shim/ceilings.hpp"

namespace rdmashim {

enum class Interface : std::uint8_t { linked, preload };

// The kernel's own commands cannot be hidden, and a trial is no call of its own.
inline bool can_be_withheld(Feature feature) {
  const auto is_trial = [&](const KnownFault& fault) { return fault.trial == feature; };
  if (feature != "op.odp_write" && std::ranges::any_of(kKnownFaults, is_trial)) return false;
  return !feature->id.starts_with("uverbs.") && !feature->id.starts_with("umad.");
}

class Policy {
 public:
  // From the options and the environment together.
  static Result<Policy> read(const rdmashim_options& options, Interface interface = Interface::linked);

  bool is_preloaded() const { return interface_ == Interface::preload; }
  // For a provider that has calls of its own, which an unmodified program could hand an emulated object.
  void refuse_stand_ins();
  bool refuses_stand_in(Fallback fallback) const { return unsafe_[fallback.index()]; }

  bool permits(Fallback fallback) const { return permitted_[fallback.index()]; }
  bool names(Fallback fallback) const { return named_[fallback.index()]; }
  // To replace a faulty feature, an exact fallback need not be named under the preload either.
  bool permits_repair(Fallback fallback) const {
    return permits(fallback) ||
           (fallback->tier == Tier::exact && !forbids(fallback) && !refuses_stand_in(fallback));
  }
  bool forbids(Fallback fallback) const { return forbidden_[fallback.index()]; }
  bool withholds(Feature feature) const { return withheld_[feature.index()]; }
  bool withholds_any() const { return withheld_.any(); }
  // The withheld qp_attr.* features, as an attr_mask.
  std::uint32_t withheld_mask() const { return withheld_mask_; }

  std::optional<std::uint64_t> ceiling(Ceiling limit) const { return ceilings_[limit.index()]; }
  // Refuses a request as a device with that lower limit would.
  Result<> check(Ceiling limit, const char* call, std::string_view field, std::uint64_t value) const {
    return value <= ceiling(limit).value_or(UINT64_MAX) ? Result<>() : fail(over(limit, call, field, value));
  }

 private:
  Error over(Ceiling limit, const char* call, std::string_view field, std::uint64_t value) const;
  Result<> lower(const char* list);
  Result<> allow(const char* list, std::string_view source);
  Result<> forbid(const char* list, std::string_view source);
  Result<> withhold(const char* list, std::string_view source);

  std::bitset<Fallback::kCount> permitted_;
  std::bitset<Fallback::kCount> named_;
  std::bitset<Fallback::kCount> forbidden_;
  std::bitset<Feature::kCount> withheld_;
  std::uint32_t withheld_mask_ = 0;
  std::bitset<Fallback::kCount> unsafe_;
  std::array<std::optional<std::uint64_t>, Ceiling::kCount> ceilings_;
  Interface interface_ = Interface::linked;
};

// In any letter case. The error suggests the nearest name.
template <class Key>
Result<Key> find_named(std::string_view kind, std::string_view word) {
  if (const auto key = Key::find(lower_case(word))) return *key;
  return fail(unknown_name(kind, word, Key::ids()));
}

}  // namespace rdmashim
