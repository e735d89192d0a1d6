#include "compat/interfaces.hpp"

#include <ifaddrs.h>
#include <netinet/in.h>
#include <netpacket/packet.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "compat/ports.hpp"

namespace rdmashim {

bool Interfaces::load() {
  if (loaded_) return *loaded_;
  ifaddrs* first = nullptr;
  loaded_ = getifaddrs(&first) == 0;
  if (!*loaded_) return false;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* address = entry->ifa_addr;
    if (address == nullptr) {  // a link with no MAC, such as a tunnel
      links_.push_back({entry->ifa_name});
    } else if (address->sa_family == AF_PACKET) {
      Link& link = links_.emplace_back(Link{entry->ifa_name});
      std::copy_n(reinterpret_cast<const sockaddr_ll*>(address)->sll_addr, link.mac.size(), link.mac.begin());
    } else if (address->sa_family == AF_INET) {
      ibv_gid& gid = addresses_.emplace_back();
      gid.raw[10] = gid.raw[11] = 0xFF;
      std::memcpy(gid.raw + 12, &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, sizeof(in_addr));
    } else if (address->sa_family == AF_INET6) {
      std::memcpy(addresses_.emplace_back().raw, &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr,
                  sizeof(in6_addr));
    }
  }
  return true;
}

bool Interfaces::has_netdev(std::string_view netdev) {
  return !load() || std::ranges::find(links_, netdev, &Link::netdev) != links_.end();
}

// The name alone proves nothing, since every container has an eth0 or a net1.
bool Interfaces::has_roce_gid(std::string_view netdev, const ibv_gid& gid) {
  if (!load()) return true;
  const auto link = std::ranges::find(links_, netdev, &Link::netdev);
  if (link == links_.end()) return false;
  if (std::ranges::any_of(addresses_, [&](const ibv_gid& address) { return address == gid; })) return true;
  // EUI-64 puts two bytes in the middle of the MAC, and may flip its locally administered bit.
  const auto& mac = link->mac;
  return is_link_local(gid) && (gid.raw[8] | 2) == (mac[0] | 2) && gid.raw[9] == mac[1] &&
         gid.raw[10] == mac[2] && std::equal(mac.begin() + 3, mac.end(), gid.raw + 13);
}

std::optional<std::string> Interfaces::netdev_of_iwarp_gid(const ibv_gid& gid) {
  if (!load()) return std::nullopt;
  const auto link = std::ranges::find_if(
      links_, [&](const Link& each) { return std::equal(each.mac.begin(), each.mac.end(), gid.raw); });
  return link != links_.end() ? link->netdev : "";
}

}  // namespace rdmashim
