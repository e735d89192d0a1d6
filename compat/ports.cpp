#include "compat/ports.hpp"

#include <arpa/inet.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <climits>

#include "compat/files.hpp"
#include "compat/verbs.hpp"

namespace rdmashim {
namespace {

// The kernel fills the lowest free slot, so gaps come only from addresses that were removed.
constexpr unsigned kLongGap = 16;

// An InfiniBand slot with no GUID still shows the subnet prefix.
bool is_filled(const ibv_gid& gid, const Port& port) {
  const bool prefix_only = gid.global.interface_id == 0;
  if (port.link_layer == LinkLayer::infiniband || is_link_local(gid)) return !prefix_only;
  return !prefix_only || gid.global.subnet_prefix != 0;
}

GidType gid_type(const Port& port, bool iwarp, bool v2) {
  if (iwarp) return GidType::iwarp;
  if (port.link_layer != LinkLayer::ethernet) return GidType::ib;
  return v2 ? GidType::roce_v2 : GidType::roce_v1;
}

// An iWARP GID is the interface's MAC address, and some kernels do not name the interface.
std::string netdev_with_address(const ibv_gid& gid) {
  const std::uint8_t* mac = gid.raw;
  const std::string address =
      text("{:02x}:{:02x}:{:02x}:{:02x}:{:02x}:{:02x}", mac[0], mac[1], mac[2], mac[3], mac[4], mac[5]);
  const std::string folder = sysfs_root() + "/class/net/";
  for (const std::string& netdev : list_folder(folder).value_or(std::vector<std::string>{})) {
    if (read_file(folder + netdev + "/address") == address) return netdev;
  }
  return "";
}

Gid with_netdev(Gid gid) {
  if (gid.type == GidType::iwarp && gid.netdev.empty()) gid.netdev = netdev_with_address(gid.value);
  return gid;
}

// Nothing for an empty slot, and an error past the end of the table.
Native<std::optional<Gid>> read_gid(const KernelDevice& device, const Port& port, bool iwarp,
                                    unsigned index) {
  const auto read = [&](std::string_view table) {
    return read_file(device.path(text("ports/{}/{}/{}", port.number, table, index)));
  };
  const auto shown = read("gids");
  if (!shown && shown.error().code == ENOENT) return tl::unexpected(shown.error());
  // Older kernels fail the read of an empty slot; newer ones show zeros.
  ibv_gid gid{};
  if (!shown || inet_pton(AF_INET6, shown->c_str(), gid.raw) != 1 || !is_filled(gid, port))
    return std::nullopt;
  const bool v2 = read("gid_attrs/types").value_or("") == "RoCE v2";
  return with_netdev({index, gid, gid_type(port, iwarp, v2), read("gid_attrs/ndevs").value_or("")});
}

void read_gids(const KernelDevice& device, Port& port, unsigned longest_gap) {
  const bool iwarp = device.is_iwarp();
  for (unsigned index = 0, gap = 0; gap < longest_gap; ++index) {
    auto slot = read_gid(device, port, iwarp, index);
    port.gids_complete = !slot;
    if (!slot) return;
    gap = *slot ? 0 : gap + 1;
    if (*slot) port.gids.push_back(std::move(**slot));
  }
}

Port read_link(const KernelDevice& device, std::uint8_t number) {
  const std::string folder = device.path(text("ports/{}/", number));
  Port port{.number = number};
  const auto state = read_number(folder + "state");
  if (state && *state <= IBV_PORT_ACTIVE_DEFER) port.state = static_cast<ibv_port_state>(*state);
  const std::string link_layer = read_file(folder + "link_layer").value_or("");
  if (link_layer == "Ethernet") port.link_layer = LinkLayer::ethernet;
  if (link_layer == "InfiniBand") {
    port.link_layer = LinkLayer::infiniband;
    port.lid = static_cast<std::uint16_t>(read_number(folder + "lid").value_or(0));
    port.sm_lid = static_cast<std::uint16_t>(read_number(folder + "sm_lid").value_or(0));
  }
  return port;
}

Port port_from(std::uint8_t number, const ibv_port_attr& attr) {
  // Kernels that predate RoCE leave the link layer unspecified.
  const bool ethernet = attr.link_layer == IBV_LINK_LAYER_ETHERNET;
  const bool known_mtu = attr.active_mtu >= IBV_MTU_256 && attr.active_mtu <= IBV_MTU_4096;
  return {.number = number,
          .state = attr.state,
          .link_layer = ethernet ? LinkLayer::ethernet : LinkLayer::infiniband,
          .lid = attr.lid,
          .sm_lid = attr.sm_lid,
          .active_mtu = known_mtu ? std::optional(attr.active_mtu) : std::nullopt,
          .max_message = attr.max_msg_sz,
          .needs_grh = ethernet || (attr.flags & IBV_QPF_GRH_REQUIRED) != 0,
          .pkeys = attr.pkey_tbl_len};
}

bool query_gids(ibv_context* context, std::vector<Port>& ports, std::size_t slots) {
  const auto query = verbs().query_gid_table.raw();
  if (query == nullptr) return false;
  std::vector<ibv_gid_entry> entries(slots);
  const ssize_t count = query(context, entries.data(), entries.size(), 0, sizeof(ibv_gid_entry));
  if (count < 0) return false;
  entries.resize(static_cast<std::size_t>(count));
  const bool iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
  for (Port& port : ports) {
    for (const ibv_gid_entry& entry : entries) {
      if (entry.port_num != port.number || !is_filled(entry.gid, port)) continue;
      std::array<char, IF_NAMESIZE> netdev{};
      if (entry.ndev_ifindex != 0) if_indextoname(entry.ndev_ifindex, netdev.data());
      port.gids.push_back(
          with_netdev({entry.gid_index, entry.gid,
                       gid_type(port, iwarp, entry.gid_type == IBV_GID_TYPE_ROCE_V2), netdev.data()}));
    }
    port.gids_complete = true;
  }
  return true;
}

}  // namespace

std::string_view name(GidType type) {
  constexpr std::string_view kNames[] = {"any", "ib", "roce_v1", "roce_v2", "iwarp"};
  return kNames[static_cast<std::size_t>(type)];
}

std::string_view name(LinkLayer link_layer) {
  constexpr std::string_view kNames[] = {"unknown", "infiniband", "ethernet"};
  return kNames[static_cast<std::size_t>(link_layer)];
}

std::string_view name(ibv_port_state state) {
  constexpr std::string_view kNames[] = {"unknown", "down", "init", "armed", "active", "active_defer"};
  return kNames[static_cast<std::size_t>(state) < std::size(kNames) ? state : 0];
}

bool is_ipv4(const ibv_gid& gid) {
  return gid.global.subnet_prefix == 0 && be64toh(gid.global.interface_id) >> 32 == 0xFFFF;
}

bool is_link_local(const ibv_gid& gid) {
  if (is_ipv4(gid)) return gid.raw[12] == 169 && gid.raw[13] == 254;
  return gid.raw[0] == 0xFE && (gid.raw[1] & 0xC0) == 0x80;
}

bool operator==(const ibv_gid& left, const ibv_gid& right) { return std::ranges::equal(left.raw, right.raw); }

std::string to_text(const ibv_gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> shown{};
  return inet_ntop(AF_INET6, gid.raw, shown.data(), shown.size());
}

const Port* find_port(const std::vector<Port>& ports, std::uint8_t number) {
  const auto found = std::ranges::find(ports, number, &Port::number);
  return found == ports.end() ? nullptr : &*found;
}

std::vector<Port> read_links(const KernelDevice& device) {
  std::vector<Port> ports;
  for (const std::string& entry : list_folder(device.path("ports")).value_or(std::vector<std::string>{})) {
    const auto number = leading_number(entry);
    if (number && *number <= UINT8_MAX)
      ports.push_back(read_link(device, static_cast<std::uint8_t>(*number)));
  }
  return ports;
}

std::vector<Port> read_ports(const KernelDevice& device) {
  std::vector<Port> ports = read_links(device);
  for (Port& port : ports) {
    port.rate = read_file(device.path(text("ports/{}/rate", port.number))).value_or("");
    read_gids(device, port, kLongGap);
  }
  return ports;
}

std::optional<Port> confirm_route(ibv_context* context, std::uint8_t number, const Gid& gid) {
  ibv_port_attr attr;
  if (!query_port(context, number, &attr, sizeof attr)) return std::nullopt;
  Port port = port_from(number, attr);
  const bool iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
  std::optional<Gid> now;
  if (verbs().query_gid_ex.raw() == nullptr) {
    now = read_gid({.name = context->device->name}, port, iwarp, gid.index).value_or(std::nullopt);
  } else if (ibv_gid_entry entry{};
             verbs().query_gid_ex(context, number, gid.index, &entry, 0, sizeof entry)) {
    now = Gid{gid.index, entry.gid, gid_type(port, iwarp, entry.gid_type == IBV_GID_TYPE_ROCE_V2)};
  }
  if (!port.active() || !now || now->value != gid.value || now->type != gid.type) return std::nullopt;
  port.gids = {gid};
  return port;
}

Native<std::vector<Port>> query_ports(ibv_context* context, bool* from_sysfs) {
  ibv_device_attr device{};
  if (const auto queried = verbs().query_device(context, &device); !queried) {
    return tl::unexpected(queried.error());
  }
  std::vector<Port> ports;
  std::size_t slots = 0;
  for (unsigned number = 1; number <= device.phys_port_cnt; ++number) {
    ibv_port_attr attr;
    const auto port = static_cast<std::uint8_t>(number);
    ports.push_back(query_port(context, port, &attr, sizeof attr) ? port_from(port, attr)
                                                                  : Port{.number = port});
    slots += static_cast<std::size_t>(attr.gid_tbl_len);
  }
  if (query_gids(context, ports, slots)) return ports;
  if (from_sysfs != nullptr) *from_sysfs = true;
  for (Port& port : ports) read_gids({.name = context->device->name}, port, UINT_MAX);
  return ports;
}

}  // namespace rdmashim
