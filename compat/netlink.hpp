// What the kernel's RDMA core says of itself over netlink.
#pragma once

#include <optional>

namespace rdmashim {

struct RdmaSystem {
  bool copies_pinned_pages_on_fork = false;  // kernels that say nothing do not
  std::optional<bool> devices_shared_by_namespaces;
};

// Asks only a core that is already loaded: a request could load it.
RdmaSystem query_rdma_system();

}  // namespace rdmashim
