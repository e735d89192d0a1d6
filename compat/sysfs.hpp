// The kernel's RDMA devices as sysfs shows them, with or without libibverbs.
#pragma once

#include <string>
#include <vector>

#include "compat/error.hpp"
#include "compat/handles.hpp"

namespace rdmashim {

// /sys, or SYSFS_PATH as libibverbs honours it.
std::string sysfs_root();

struct KernelDevice {
  std::string name;
  std::string node;  // "uverbs0"; empty when ib_uverbs does not serve the device

  // The path of one of the device's attributes.
  std::string path(std::string_view attribute) const;
  bool is_iwarp() const;
  // Also while the kernel waits for the last descriptor to close before it removes the device.
  bool is_gone() const;
  // Set when the device behind the node is no longer called `name`.
  std::optional<std::string> new_name() const;
  // The version of what the driver and its provider say to each other.
  std::optional<std::uint64_t> driver_abi() const;

  // A descriptor of its own for the device's node, or why there can be none.
  Result<Descriptor> open_node() const;
};

// At least one device, or why the host has none.
Result<std::vector<KernelDevice>> list_kernel_devices();

// That device; when there is none by the name, the error lists those that exist.
Result<KernelDevice> find_kernel_device(std::string_view name);

}  // namespace rdmashim
