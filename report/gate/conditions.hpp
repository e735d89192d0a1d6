// Conditions such as port.active and transport.ib. They are derived from the report rather than probed, and
// some change often, but they can be required and published like features.
#pragma once

#include "compat/table_key.hpp"
#include "probes/report.hpp"

namespace rdmashim {

struct ConditionRow {
  std::string_view id;
  Verdict (*find)(const DeviceReport& device);
};

namespace conditions {
Verdict active_port(const DeviceReport& device);
Verdict infiniband_port(const DeviceReport& device);
Verdict ethernet_port(const DeviceReport& device);
Verdict ib_transport(const DeviceReport& device);

inline constexpr ConditionRow kRows[] = {
    {"port.active", active_port},
    {"port.infiniband", infiniband_port},
    {"port.ethernet", ethernet_port},
    {"transport.ib", ib_transport},
};
}  // namespace conditions

using Condition = TableKey<conditions::kRows>;

}  // namespace rdmashim
