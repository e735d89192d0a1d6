// Which fallbacks may be taken, and which features are to be treated as missing.
#pragma once

#include <rdmashim/device.h>

#include <bitset>

#include "probes/catalog.hpp"
#include "probes/fallback_table.hpp"

namespace rdmashim {

class Policy {
 public:
  // From the options and the environment together.
  static Result<Policy> read(const rdmashim_options& options);

  bool permits(Fallback fallback) const { return permitted_[fallback.index()]; }
  bool forbids(Fallback fallback) const { return forbidden_[fallback.index()]; }
  bool withholds(Feature feature) const { return withheld_[feature.index()]; }
  bool withholds_any() const { return withheld_.any(); }
  // The withheld qp_attr.* features, as an attr_mask.
  std::uint32_t withheld_mask() const { return withheld_mask_; }

 private:
  Result<> allow(const char* list, std::string_view source);
  Result<> forbid(const char* list);
  Result<> withhold(const char* list, std::string_view source);

  std::bitset<Fallback::kCount> permitted_;
  std::bitset<Fallback::kCount> forbidden_;
  std::bitset<Feature::kCount> withheld_;
  std::uint32_t withheld_mask_ = 0;
};

// In any letter case. The error suggests the nearest name.
template <class Key>
Result<Key> find_named(std::string_view kind, std::string_view word) {
  if (const auto key = Key::find(lower_case(word))) return *key;
  return fail(unknown_name(kind, word, Key::ids()));
}

}  // namespace rdmashim
