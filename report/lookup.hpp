// Finding things in a report, whether it was probed just now or stored by another release.
#pragma once

#include "probes/report.hpp"

namespace rdmashim {

// Null when the report lacks it.
const Limit* find_limit(const std::vector<Limit>& limits, std::string_view name);

// Whether the finding is about the probe, and says nothing of the host's RDMA.
bool stopped_the_probe(const Finding& finding);

// Why verdicts are missing that the report's level should have settled, if any are: the probe was stopped,
// or something stood in its way on the most capable device.
std::optional<Error> why_incomplete(const Report& report);

// The limit as it applies to a device, which may be null: siw holds every process to memlock.
Limit as_applied(Limit limit, const DeviceReport* device);

// What the process that probed could have: kUnlimited, a figure, or nothing when it is unstated.
std::optional<std::uint64_t> effective_value(const Limit& limit);

std::size_t usable_ports(const DeviceReport& device);

// The device that stands for a host where only one can: a usable port comes first, and then the most
// supported features. Null when there is none.
const DeviceReport* most_capable(const Report& report);

}  // namespace rdmashim
