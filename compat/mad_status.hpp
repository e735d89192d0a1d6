// The status in bytes 4 and 5 of a MAD: a bit field that the responder sets. It is not the errno of
// umad_status().
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "compat/error.hpp"

namespace rdmashim {

constexpr std::uint8_t kSaClass = 0x03;
constexpr std::uint8_t kDirectedRouteClass = 0x81;

constexpr std::uint16_t kMadBusy = 0x0001;
constexpr std::uint16_t kMadRedirect = 0x0002;

// One value of one field of the status.
struct MadStatusPart {
  std::string_view id;
  std::uint16_t mask;
  std::uint16_t value;
  std::string_view meaning;
  std::optional<Reason> reason;  // empty if this value is not a failure
  std::optional<std::uint8_t> only_class = std::nullopt;
};

std::span<const MadStatusPart> known_mad_statuses();

// Splits a MAD status into its fields; each set bit is in exactly one. With no class given, the high byte is
// decoded for every class.
std::vector<MadStatusPart> decode_mad_status(std::uint16_t status,
                                             std::optional<std::uint8_t> management_class);

// Fails with the reason of the first part that is a failure, and names them all.
Result<> check_mad_status(std::uint16_t status, std::uint8_t management_class);

}  // namespace rdmashim
