#include "probes/fallback_table.hpp"

#include "compat/text.hpp"

namespace rdmashim {

std::vector<std::string_view> fallbacks_for(std::string_view feature) {
  std::vector<std::string_view> found;
  for (const FallbackRow& row : kFallbackRows) {
    if (row.features.find(feature) == std::string_view::npos) continue;
    for (const std::string_view replaced : split(row.features, " ")) {
      if (replaced == feature) found.push_back(row.id);
    }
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
