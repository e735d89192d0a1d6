// Finding things in a report, whether it was probed just now or stored by another release.
#pragma once

#include <algorithm>

#include "probes/report.hpp"

namespace rdmashim {

// Null when the report lacks it.
const Verdict* find_verdict(const DeviceReport& device, std::string_view id);
const Limit* find_limit(const std::vector<Limit>& limits, std::string_view name);

// Makes each feature's verdict agree with the trial for its known fault, and adds the findings. A report that
// was stored before there was such a trial gets "could not tell" where the driver is suspected.
void apply_trials(DeviceReport& device);

// Whether the finding is about the probe, and says nothing of the host's RDMA.
bool stopped_the_probe(const Finding& finding);

// Why verdicts are missing that the report's level should have settled, if any are.
std::optional<Error> why_incomplete(const Report& report);

// The limit as it applies to a device, which may be null: siw holds every process to memlock.
Limit as_applied(Limit limit, const DeviceReport* device);

// What the process that probed could have: kUnlimited, a figure, or nothing when it is unstated.
inline constexpr std::uint64_t kUnlimited = UINT64_MAX;
std::optional<std::uint64_t> effective_value(const Limit& limit);

std::size_t usable_ports(const DeviceReport& device);

// The device that stands for a host where only one can: a usable port comes first, and then the most
// supported features. Null when there is none.
const DeviceReport* most_capable(const Report& report);

// Drops the devices that are not named; with no names, none. A name that no device has is an error, after
// the rest are dropped, unless there is no device at all: the host's findings then say more.
template <class Device>
Result<> keep_devices(std::vector<Device>& devices, const std::vector<std::string>& names) {
  if (names.empty() || devices.empty()) return {};
  std::vector<std::string_view> valid(devices.size());
  std::ranges::transform(devices, valid.begin(), &Device::name);
  const auto wrong = std::ranges::find_if(
      names, [&](const std::string& name) { return std::ranges::count(valid, name) == 0; });
  Result<> outcome = wrong == names.end() ? Result<>() : fail(unknown_name("device", *wrong, valid));
  std::erase_if(devices, [&](const Device& device) { return std::ranges::count(names, device.name) == 0; });
  return outcome;
}

}  // namespace rdmashim
