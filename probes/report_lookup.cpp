#include "probes/report_lookup.hpp"

#include <algorithm>

#include "compat/drivers.hpp"
#include "probes/addressing.hpp"

namespace rdmashim {

const Verdict* find_verdict(const DeviceReport& device, std::string_view id) {
  const auto found = std::ranges::find(device.features, id, &FeatureVerdict::id);
  return found == device.features.end() ? nullptr : &found->verdict;
}

bool is_paging(std::string_view id) { return id == "mr.odp" || id == "mr.implicit_odp"; }

Verdict usable_verdict(const DeviceReport& device, std::string_view id, Verdict own) {
  if (own.state != State::supported || !is_paging(id)) return own;
  const Verdict* seen = find_verdict(device, "op.odp_write");
  if (seen != nullptr && seen->state == State::ignored) return *seen;
  if ((seen != nullptr && conclusive(seen->state)) || !driver_named(device.driver).suspects(kOdpOffset))
    return own;
  own.evidence =
      text("a region registers, but some kernels' {} misplaces its data, which `--level traffic` shows",
           device.driver);
  return std::move(own).inferred();
}

const Limit* find_limit(const std::vector<Limit>& limits, std::string_view name) {
  const auto found = std::ranges::find(limits, name, &Limit::name);
  return found == limits.end() ? nullptr : &*found;
}

Limit as_applied(Limit limit, const DeviceReport* device) {
  if (is_lifted(limit) && device != nullptr && driver_named(device->driver).memlock_binds_root)
    limit.note = device->driver + " can apply it in spite of CAP_IPC_LOCK";
  return limit;
}

std::optional<std::uint64_t> effective_value(const Limit& limit) {
  return limit.source == Source::unlimited || is_lifted(limit) ? kUnlimited : limit.value;
}

std::size_t usable_ports(const DeviceReport& device) {
  return std::ranges::count_if(
      device.ports, [&](const Port& port) { return check_usable(port, device.iwarp).has_value(); });
}

const DeviceReport* most_capable(const Report& report) {
  const auto best = std::ranges::max_element(report.devices, {}, [](const DeviceReport& device) {
    const auto works = [](const FeatureVerdict& feature) {
      return feature.verdict.state == State::supported;
    };
    return std::pair(usable_ports(device) > 0, std::ranges::count_if(device.features, works));
  });
  return best == report.devices.end() ? nullptr : &*best;
}

}  // namespace rdmashim
