// Formats the result of `rdmashim fleet`. Groups are numbered from 1 in all three formats.
#pragma once

#include "cli/page.hpp"
#include "report/fleet/summary.hpp"

namespace rdmashim::cli {

// Without `all`, long lists are cut short.
std::string fleet_to_text(const FleetSummary& summary, Page page, bool all);
std::string fleet_to_json(const FleetSummary& summary, bool indented);
std::string fleet_to_html(const FleetSummary& summary);

}  // namespace rdmashim::cli
