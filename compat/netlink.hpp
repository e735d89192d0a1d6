// Queries the RDMA core's system-wide settings over netlink.
#pragma once

#include <optional>

namespace rdmashim {

struct RdmaSystem {
  bool copies_pinned_pages_on_fork = false;  // false on kernels that do not report it
  std::optional<bool> devices_shared_by_namespaces;
};

// Queries only if ib_core is already loaded, since a request could autoload it.
RdmaSystem query_rdma_system();

}  // namespace rdmashim
