#include "probes/fallback_table.hpp"

#include <algorithm>

#include "compat/text.hpp"

namespace rdmashim {

static_assert(std::ranges::all_of(kFallbackRows, [](const FallbackRow& row) {
  return row.feature.empty() || Feature::find(row.feature);
}));

std::vector<std::string_view> fallbacks_for(std::string_view feature) {
  std::vector<std::string_view> found;
  for (const FallbackRow& row : kFallbackRows) {
    if (row.feature == feature) found.push_back(row.id);
  }
  return found;
}

Result<> FallbackChoice::allow(std::string_view list) {
  for (const std::string_view word : words_in(list)) {
    RDMASHIM_TRY(fallback, find_named<Fallback>("fallback", word));
    allowed.set(fallback.index());
  }
  return {};
}

Result<> FallbackChoice::forbid(std::string_view list) {
  for (const std::string_view word : words_in(list)) {
    if (lower_case(word) == "all") {
      forbidden.set();
      continue;
    }
    RDMASHIM_TRY(fallback, find_named<Fallback>("fallback", word));
    forbidden.set(fallback.index());
  }
  return {};
}

}  // namespace rdmashim
