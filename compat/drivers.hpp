// What is known of each driver and cannot be seen from outside: mostly what it accepts and then ignores.
// A row never makes a feature "supported" or "unsupported" against what a probe saw.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "compat/sysfs.hpp"

namespace rdmashim {

struct Driver {
  int id;  // enum rdma_driver_id
  std::string_view name;
  std::string_view bus_drivers;  // what the device/driver link may name
  std::string_view provider = name;

  std::uint32_t ignores_on_iwarp = 0;  // attr_mask bits
  std::uint32_t ignores_on_roce = 0;
  bool ignores_iova = false;
  bool ignores_raw_packet = false;    // some kernels create such a QP, and none can drive it
  bool misplaces_paged_data = false;  // on some kernels, in on-demand regions
  bool relaxes_ordering = false;
  bool memlock_binds_root = false;  // on some kernels it does its own accounting, with no exemption
  bool provider_adds_caps = false;  // tso_caps, packet_pacing_caps, pci_atomic_caps
  // These pin no queues. On kernels without the QP CREATE ioctl, their clean-up after a failed creation of a
  // QP can corrupt the kernel.
  bool in_software = false;

  bool known() const { return id != 0; }
};

const Driver& driver_named(std::string_view name);

// By the id that the kernel gave, and on kernels that give none by what sysfs shows.
const Driver& identify_driver(const KernelDevice& device, std::optional<int> id);

}  // namespace rdmashim
