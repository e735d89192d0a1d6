#include "shim/choose_port.hpp"

#include "compat/addressing.hpp"
#include "shim/entry.hpp"
#include "shim/query.hpp"

namespace rdmashim {
namespace {

rdmashim_port described(const Port& port) {
  rdmashim_port shown{.number = port.number, .lid = port.lid, .mtu = port.active_mtu.value_or(IBV_MTU_1024)};
  if (const Gid* gid = best_gid(port)) shown.gid = to_c(*gid);
  return shown;
}

// The devices that were passed over, if the caller left the choice to us.
std::vector<std::string> other_devices(const Device& device) {
  const std::optional<std::string>& visible = device.skipped();
  if (!visible) return {};
  std::vector<std::string> skipped = why_devices_are_hidden();
  if (!visible->empty()) skipped.insert(skipped.begin(), *visible);
  return skipped;
}

Result<const Port*> best_of(const Device& device, const std::vector<Port>& ports) {
  return best_port(ports, device.is_iwarp()).map_error([&](Error error) {
    for (const std::string& other : other_devices(device)) error.message += "; " + other;
    return error;
  });
}

// What the wish leaves open, the ports or the GIDs, is as it was when the device was opened.
Selector with_defaults(const Selector& wished, const Selector& opened_with) {
  Selector selector = wished.narrows_gids() ? wished : opened_with;
  selector.ports = wished.ports.empty() ? opened_with.ports : wished.ports;
  return selector;
}

Result<rdmashim_port> choose_port(Device& device, const Selector& wished) {
  RDMASHIM_TRY(ports, current_ports(device));
  RDMASHIM_CHECK(with_defaults(wished, device.selector()).narrow(ports));
  RDMASHIM_TRY(best, best_of(device, ports));
  rdmashim_port chosen = described(*best);
  std::vector<std::string> skipped;
  for (const Port& port : ports) {
    if (const Result<> usable = check_usable(port, device.is_iwarp()); !usable) {
      skipped.push_back(text("{}: {}", device.name(), usable.error().message));
    }
  }
  // Last, since a container can see more of them than there is room for.
  std::ranges::move(other_devices(device), std::back_inserter(skipped));
  copy_text(chosen.skipped, join(skipped, "; "));
  return chosen;
}

}  // namespace

Result<rdmashim_port> default_port(Device& device) {
  if (const auto last = device.last_route(); last && last->best) {
    if (const auto port = confirm_route(device.context(), last->port, last->gid)) return described(*port);
  }
  RDMASHIM_TRY(ports, current_ports(device));
  const std::vector<Port> all = ports;
  RDMASHIM_CHECK(device.selector().narrow(ports));
  RDMASHIM_TRY(best, best_of(device, ports));
  if (const Gid* gid = best_gid(*best)) {
    // Between equals, the first port wins.
    const auto no_better = [&](const Port& port) {
      const int possible = best_possible_routability(port, device.is_iwarp());
      return !device.selector().allows_port(port.number) ||
             std::pair(port.gbps, possible + (port.number < best->number ? 1 : 0)) <=
                 std::pair(best->gbps, routability(*gid));
    };
    device.note_route({best->number, *gid, std::ranges::all_of(all, no_better)});
  }
  return described(*best);
}

}  // namespace rdmashim

using namespace rdmashim;

rdmashim_status rdmashim_choose_port_sized(rdmashim_device* device, const rdmashim_wish* wish,
                                           size_t wish_size, rdmashim_port* port, size_t port_size) {
  return entry(device, {RDMASHIM_NEED(port)}, [&]() -> Result<> {
    RDMASHIM_TRY(wished, Selector::read(wish, wish_size));
    RDMASHIM_TRY(chosen, choose_port(*device, wished));
    write_sized(port, port_size, chosen);
    return {};
  });
}
