#include "compat/mad_status.hpp"

namespace rdmashim {
namespace {

constexpr std::uint16_t kCode = 0x001C;  // one number, not three flags
constexpr std::uint16_t kReserved = 0x00E0;
constexpr std::uint16_t kClassSpecific = 0xFF00;
constexpr std::uint16_t kSaCode = 0x7F00;

constexpr MadStatusPart kParts[] = {
    {"busy", kMadBusy, kMadBusy, "busy; try again later", Reason("mad_busy")},
    {"redirect", kMadRedirect, kMadRedirect, "redirect; the payload names the agent to ask",
     Reason("mad_redirect_failed")},
    {"bad_version", kCode, 0x0004, "the base or class version is not supported", Reason("mad_unsupported")},
    {"method_unsupported", kCode, 0x0008, "method not supported", Reason("mad_unsupported")},
    {"attribute_unsupported", kCode, 0x000C, "method and attribute pair not supported",
     Reason("mad_unsupported")},
    {"bad_value", kCode, 0x001C, "a value in the attribute or its modifier is invalid",
     Reason("mad_invalid")},
    {"sa_no_resources", kSaCode, 0x0100, "the SA is out of resources", Reason("mad_busy"), kSaClass},
    {"sa_invalid_request", kSaCode, 0x0200, "the SA found the request invalid", Reason("mad_invalid"),
     kSaClass},
    {"sa_no_records", kSaCode, 0x0300, "the SA has no matching record", Reason("mad_no_records"), kSaClass},
    {"sa_too_many_records", kSaCode, 0x0400, "the SA has more than one matching record",
     Reason("mad_invalid"), kSaClass},
    {"sa_invalid_gid", kSaCode, 0x0500, "the SA found a GID invalid", Reason("mad_invalid"), kSaClass},
    {"sa_too_few_components", kSaCode, 0x0600, "the SA needs more components in the query",
     Reason("mad_invalid"), kSaClass},
    {"sa_denied", kSaCode, 0x0700, "the SA denied the request", Reason("mad_denied"), kSaClass},
    {"sa_priority_suggested", kSaCode, 0x0800, "the SA suggests another priority", Reason("mad_refused"),
     kSaClass},
    {"direction", 0x8000, 0x8000, "a directed-route packet on its way back; no error", std::nullopt,
     kDirectedRouteClass},
};

constexpr MadStatusPart kLeftOvers[] = {
    {"reserved_code", kCode, 0, "a reserved code", Reason("mad_refused")},
    {"reserved_bits", kReserved, 0, "reserved bits", Reason("mad_refused")},
    {"class_specific", kClassSpecific, 0, "a code of the class's own", Reason("mad_refused")},
};

}  // namespace

std::span<const MadStatusPart> known_mad_statuses() { return kParts; }

std::vector<MadStatusPart> decode_mad_status(std::uint16_t status,
                                             std::optional<std::uint8_t> management_class) {
  std::vector<MadStatusPart> parts;
  for (const MadStatusPart& part : kParts) {
    const bool applies = !part.only_class || !management_class || part.only_class == management_class;
    if (!applies || (status & part.mask) != part.value) continue;
    parts.push_back(part);
    status &= static_cast<std::uint16_t>(~part.mask);
  }
  for (MadStatusPart part : kLeftOvers) {
    part.value = status & part.mask;
    if (part.value != 0) parts.push_back(part);
  }
  return parts;
}

Result<> check_mad_status(std::uint16_t status, std::uint8_t management_class) {
  std::optional<Reason> reason;
  std::vector<std::string_view> meanings;
  for (const MadStatusPart& part : decode_mad_status(status, management_class)) {
    if (!part.reason) continue;
    if (!reason) reason = part.reason;
    meanings.push_back(part.meaning);
  }
  if (!reason) return {};
  Error error = Error(*reason, join(meanings, "; ")).by(Layer::fabric);
  error.domain = Domain::mad_status;
  error.code = status;
  return fail(std::move(error));
}

}  // namespace rdmashim
