// The table of fallbacks: which exist, what each stands in for, and whether it changes meaning. What each one
// does is in shim/. docs/fallbacks.md is made from this table.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "compat/table_key.hpp"

namespace rdmashim {

enum class Tier : std::uint8_t {
  exact,  // on unless forbidden
  named,  // changes meaning, so it is off until named
};

struct FallbackRow {
  std::string_view id;
  Tier tier;
  std::string_view features;  // those that it stands in for, separated by spaces
  std::string_view effect;
};

// clang-format off
inline constexpr FallbackRow kFallbackRows[] = {
  {"query.legacy", Tier::exact, "uverbs.ex.query_device",
   "Device, port and GID queries use the older calls or sysfs. Fields that these lack are marked as not reported"},
  {"rate_limit.drop", Tier::named, "qp_attr.rate_limit", "The QP has no rate limit"},
};
// clang-format on

using Fallback = TableKey<kFallbackRows>;

std::vector<std::string_view> fallbacks_for(std::string_view feature);

}  // namespace rdmashim
