// The network interfaces of the calling thread's network namespace. Unless devices are exclusive to one
// namespace, a GID table holds the addresses of every namespace, and only these tell whose an entry is.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

namespace rdmashim {

// Queries the kernel once, on first use. If the query fails, everything counts as local.
class Interfaces {
 public:
  bool has_netdev(std::string_view netdev);

  // Whether a RoCE GID is a local IP address, or the default GID that is made from the interface's MAC.
  bool has_roce_gid(std::string_view netdev, const ibv_gid& gid);

  // The interface whose MAC is this iWARP GID; "" if there is none, and empty if that is not known.
  std::optional<std::string> netdev_of_iwarp_gid(const ibv_gid& gid);

 private:
  struct Link {
    std::string netdev;
    std::array<std::uint8_t, 6> mac;
  };

  bool load();

  std::optional<bool> loaded_;
  std::vector<Link> links_;
  std::vector<ibv_gid> addresses_;
};

}  // namespace rdmashim
