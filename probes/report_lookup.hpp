// Finding things in a report, whether it was probed just now or stored by another release.
#pragma once

#include "probes/report.hpp"

namespace rdmashim {

// Null when the report lacks it.
const Verdict* find_verdict(const DeviceReport& device, std::string_view id);
const Limit* find_limit(const std::vector<Limit>& limits, std::string_view name);

// The feature's own verdict, or that of the traffic which showed it to give wrong data.
const Verdict& usable_verdict(const DeviceReport& device, std::string_view id, const Verdict& own);

// The limit as it applies to a device, which may be null: siw holds every process to memlock.
Limit as_applied(Limit limit, const DeviceReport* device);

// What the process that probed could have: kUnlimited, a figure, or nothing when it is unstated.
inline constexpr std::uint64_t kUnlimited = UINT64_MAX;
std::optional<std::uint64_t> effective_value(const Limit& limit);

std::size_t usable_ports(const DeviceReport& device);

// The device that stands for a host where only one can: a usable port comes first, and then the most
// supported features. Null when there is none.
const DeviceReport* most_capable(const Report& report);

// Leaves only the named devices; all of them, with no names. The error is for a name that the report lacks,
// and the others are kept even then.
Result<> keep_devices(Report& report, const std::vector<std::string>& names);

}  // namespace rdmashim
