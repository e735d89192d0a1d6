#include "compat/netlink.hpp"

#include <linux/netlink.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "compat/files.hpp"
#include "compat/sysfs.hpp"

namespace rdmashim {
namespace {

// From rdma_netlink.h, which older build machines lack.
constexpr int kNetlinkRdma = 20;
constexpr std::uint16_t kSysGet = 5 << 10 | 6;  // client NLDEV, command SYS_GET
constexpr std::uint16_t kNetnsMode = 66;
constexpr std::uint16_t kCopyOnFork = 93;

}  // namespace

RdmaSystem query_rdma_system() {
  RdmaSystem system;
  if (!exists(sysfs_root() + "/class/infiniband")) return system;
  const Descriptor link(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, kNetlinkRdma));
  const nlmsghdr request{.nlmsg_len = sizeof request, .nlmsg_type = kSysGet, .nlmsg_flags = NLM_F_REQUEST};
  if (!link || send(link.get(), &request, sizeof request, 0) < 0) return system;

  // The kernel has answered by the time that send returns.
  std::array<std::uint8_t, 1024> reply;
  const ssize_t length = recv(link.get(), reply.data(), reply.size(), MSG_DONTWAIT);
  nlmsghdr header{};
  if (length >= NLMSG_HDRLEN) std::memcpy(&header, reply.data(), sizeof header);
  if (header.nlmsg_type != kSysGet) return system;

  nlattr attribute{};
  for (ssize_t at = NLMSG_HDRLEN; at + NLA_HDRLEN < length; at += NLA_ALIGN(attribute.nla_len)) {
    std::memcpy(&attribute, &reply[at], sizeof attribute);
    if (attribute.nla_len < NLA_HDRLEN) break;
    const bool set = reply[at + NLA_HDRLEN] != 0;
    if (attribute.nla_type == kCopyOnFork) system.copies_pinned_pages_on_fork = set;
    if (attribute.nla_type == kNetnsMode) system.devices_shared_by_namespaces = set;
  }
  return system;
}

}  // namespace rdmashim
