#include "cli/format_fleet.hpp"

namespace rdmashim::cli {
namespace {

// fleet_page.html, whose script draws the summary from its JSON.
constexpr std::string_view kPage =
#include "cli/fleet_page.inc"
    ;
constexpr std::string_view kSlot = "{{summary}}";
constexpr std::size_t kSlotAt = kPage.find(kSlot);
static_assert(kSlotAt != std::string_view::npos);

}  // namespace

std::string fleet_to_html(const FleetSummary& summary) {
  std::string page(kPage.substr(0, kSlotAt));
  // With no '<' in it, nothing in a name can end the script element or start a comment.
  for (const char letter : fleet_to_json(summary, false)) letter == '<' ? page += "\\u003c" : page += letter;
  return page.append(kPage.substr(kSlotAt + kSlot.size()));
}

}  // namespace rdmashim::cli
