// The limits that this process's control groups set, in version 1 or 2.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rdmashim {

// The folders of the process's group for a controller, and of each ancestor that it can see: all of them
// apply.
std::vector<std::string> cgroup_folders(std::string_view controller);

struct RdmaQuota {
  std::string folder;
  std::string_view resource;  // "hca_handle" for contexts, "hca_object" for all else
  std::uint64_t most;
  std::uint64_t used;
};

// A count in rdma.max that has been reached.
std::optional<RdmaQuota> exhausted_rdma_quota(std::string_view device, std::string_view resource);

// The value of `resource` on the device's line of an rdma.max or rdma.current. Empty for "max".
std::optional<std::uint64_t> parse_rdma_count(std::string_view file, std::string_view device,
                                              std::string_view resource);

std::optional<std::uint64_t> cgroup_memory_limit();

}  // namespace rdmashim
