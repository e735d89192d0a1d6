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

}  // namespace rdmashim
