// The limits that this process's control groups set, in version 1 or 2.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rdmashim {

// Returns the directories of this process's cgroup for a controller, and of each visible ancestor. The limits
// of all of them apply.
std::vector<std::string> cgroup_folders(std::string_view controller);

struct RdmaQuota {
  std::string folder;
  std::string_view resource;  // "hca_handle" for contexts, "hca_object" for all else
  std::uint64_t most;
  std::uint64_t used;
};

// Returns an rdma.max limit that has been reached, if there is one.
std::optional<RdmaQuota> exhausted_rdma_quota(std::string_view device, std::string_view resource);

// The value of `resource` on the device's line of an rdma.max or rdma.current. Empty for "max".
std::optional<std::uint64_t> parse_rdma_count(std::string_view file, std::string_view device,
                                              std::string_view resource);

std::optional<std::uint64_t> cgroup_memory_limit();

}  // namespace rdmashim
