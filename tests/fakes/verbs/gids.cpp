// libibverbs: GID and P_Key tables.
#include <algorithm>

#include "tests/fakes/provider/provider.hpp"

using namespace rdmashim::fake;

namespace {

constexpr __be16 kDefaultPkey = 0xffff;

// Release 32 and kernel 5.10 moved these queries from sysfs to an ioctl.
int begin_query(ibv_context* context) {
  if (kernel::release() >= 32 && kernel::tree() >= 510) return provider::enter(context, Verb::query_gid);
  return kernel::account(*provider::context_of(context).adapter, Verb::query_gid);
}

int read_slot(const Device& device, std::uint32_t port, std::uint32_t index, ibv_gid_entry& entry) {
  if (!device.has_port(port) || index >= static_cast<std::uint32_t>(device.port(port).gid_slots))
    return EINVAL;
  const Gid& slot = device.port(port).gids.at(index);
  if (slot.empty()) return ENODATA;
  entry = {.gid_index = index, .port_num = port, .gid_type = slot.type};
  entry.ndev_ifindex = slot.netdev.view().empty() ? 0 : kernel::interface_index(slot.netdev);
  std::ranges::copy(slot.raw, entry.gid.raw);
  return 0;
}

}  // namespace

int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index, ibv_gid* gid) {
  if (begin_query(context) != 0) return -1;
  ibv_gid_entry entry{};
  if (read_slot(*provider::context_of(context).adapter, port_num, index, entry) == EINVAL) return -1;
  *gid = entry.gid;
  return 0;
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num, std::uint32_t gid_index,
                      ibv_gid_entry* entry, std::uint32_t flags, std::size_t entry_size) {
  if (flags != 0 || entry_size < sizeof *entry) return EINVAL;
  if (const int error = begin_query(context)) return error;
  return read_slot(*provider::context_of(context).adapter, port_num, gid_index, *entry);
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t max_entries,
                             std::uint32_t flags, std::size_t entry_size) {
  if (flags != 0 || entry_size < sizeof *entries) return -EINVAL;
  if (const int error = begin_query(context)) return -error;
  const Device& device = *provider::context_of(context).adapter;
  std::size_t count = 0;
  for (int port = 1; port <= device.port_count; ++port) {
    for (int index = 0; index < device.port(port).gid_slots; ++index) {
      ibv_gid_entry entry{};
      if (read_slot(device, port, index, entry) != 0) continue;
      if (count == max_entries) return -EINVAL;
      *reinterpret_cast<ibv_gid_entry*>(reinterpret_cast<char*>(entries) + entry_size * count++) = entry;
    }
  }
  return static_cast<ssize_t>(count);
}

int ibv_query_pkey(ibv_context* context, std::uint8_t port_num, int index, __be16* pkey) {
  const Device& device = *provider::context_of(context).adapter;
  if (!device.has_port(port_num) || index < 0 || index >= device.driver.attr.orig_attr.max_pkeys) return -1;
  const auto& table = device.port(port_num).pkeys;
  *pkey = htobe16(static_cast<std::size_t>(index) < table.size() ? table.at(index) : 0);
  return 0;
}

int ibv_get_pkey_index(ibv_context* context, std::uint8_t port_num, __be16 pkey) {
  return provider::context_of(context).adapter->has_port(port_num) && pkey == kDefaultPkey ? 0 : -1;
}
