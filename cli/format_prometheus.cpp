#include "cli/format_prometheus.hpp"

#include <map>

#include "report/gate/conditions.hpp"
#include "report/json_writer.hpp"
#include "report/lookup.hpp"

namespace rdmashim::cli {
namespace {

using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;

// One bad byte would make the collector drop the whole file.
std::string quoted_label(std::string_view words) {
  std::string escaped;
  for (const char letter : as_utf8(printable(words))) {
    if (letter == '\\' || letter == '"') escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

class Gauge {
 public:
  Gauge(std::string_view name, std::string_view help) : name_(name), help_(help) {}

  // A series may appear only once, so one that is set again keeps its first value.
  void set(Labels labels, std::uint64_t value) {
    std::vector<std::string> pairs;
    for (const auto& [label, words] : labels) pairs.push_back(text("{}=\"{}\"", label, quoted_label(words)));
    series_.emplace(pairs.empty() ? "" : "{" + join(pairs, ",") + "}", value);
  }

  std::string lines() const {
    std::string all = series_.empty() ? "" : text("# HELP {0} {1}\n# TYPE {0} gauge\n", name_, help_);
    for (const auto& [labels, value] : series_)
      all += text("{}{} {}\n", name_, labels, value == kUnlimited ? "+Inf" : std::to_string(value));
    return all;
  }

 private:
  std::string_view name_;
  std::string_view help_;
  std::map<std::string, std::uint64_t> series_;
};

std::string host_metrics(const Report& report) {
  Gauge info("rdmashim_host_info", "The host, and how deep it was probed.");
  Gauge devices("rdmashim_devices", "The number of RDMA devices.");
  Gauge limits("rdmashim_host_limit", "A limit of the host, for the process that probed.");
  Gauge findings("rdmashim_finding", "Something that keeps RDMA from working, or from working well.");
  info.set({{"host", report.host.name}, {"kernel", report.host.kernel}, {"level", name(report.level)}}, 1);
  devices.set({}, report.devices.size());
  for (const Limit& limit : report.host.limits) {
    if (const auto value = effective_value(as_applied(limit, most_capable(report))))
      limits.set({{"limit", limit.name}}, *value);
  }
  for (const auto& [severity, error] : all_findings(report))
    findings.set({{"device", error.device}, {"reason", error.reason->id}, {"severity", name(severity)}}, 1);
  return info.lines() + devices.lines() + limits.lines() + findings.lines();
}

std::string device_metrics(const Report& report) {
  Gauge info("rdmashim_device_info", "An RDMA device.");
  Gauge features("rdmashim_feature", "1 when the feature is supported, and 0 in every other state.");
  Gauge limits("rdmashim_device_limit", "A limit of a device. One that is unstated has no series.");
  for (const DeviceReport& device : report.devices) {
    const auto add_feature = [&](std::string_view id, State state) {
      features.set({{"device", device.name}, {"feature", id}, {"state", name(state)}},
                   state == State::supported ? 1 : 0);
    };
    info.set({{"device", device.name}, {"driver", device.driver}, {"firmware", device.firmware}}, 1);
    for (const ConditionRow& condition : conditions::kRows)
      add_feature(condition.id, condition.find(device).state);
    for (const auto& [id, verdict, others] : device.features) add_feature(id, verdict.state);
    for (const Limit& limit : device.limits) {
      if (const auto value = effective_value(limit))
        limits.set({{"device", device.name}, {"limit", limit.name}}, *value);
    }
  }
  return info.lines() + features.lines() + limits.lines();
}

}  // namespace

std::string to_prometheus(const Report& report) { return host_metrics(report) + device_metrics(report); }

}  // namespace rdmashim::cli
