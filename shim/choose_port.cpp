#include "shim/choose_port.hpp"

#include <arpa/inet.h>

#include "probes/addressing.hpp"
#include "shim/entry.hpp"
#include "shim/explain/address.hpp"
#include "shim/query.hpp"

namespace rdmashim {
namespace {

struct Prefix {
  ibv_gid address;
  unsigned bits;

  bool holds(const ibv_gid& gid) const {
    for (unsigned bit = 0; bit < bits; ++bit) {
      if (((gid.raw[bit / 8] ^ address.raw[bit / 8]) & 0x80U >> bit % 8) != 0) return false;
    }
    return is_ipv4(gid) == is_ipv4(address);
  }
};

Result<Prefix> parse_prefix(std::string_view given) {
  const auto words = split(given, " \t\r\n");
  const std::string_view word = words.size() == 1 ? words.front() : "";
  const std::size_t slash = word.find('/');
  const std::string address(word.substr(0, slash));
  const bool ipv4 = address.find(':') == std::string::npos;
  const unsigned width = ipv4 ? 32 : 128;
  const std::string_view length = slash == std::string_view::npos ? "" : word.substr(slash + 1);
  const auto bits = slash == std::string_view::npos ? width : leading_number(length);
  Prefix prefix{};
  if (inet_pton(AF_INET6, (ipv4 ? "::ffff:" + address : address).c_str(), prefix.address.raw) != 1 || !bits ||
      *bits > width || length.find_first_not_of("0123456789") != std::string_view::npos) {
    return fail(Error("bad_argument", text("\"{}\" is not an IP address or a prefix", given))
                    .in("address")
                    .fix("write it as 192.0.2.1, 10.0.0.0/8 or fd00::/8"));
  }
  prefix.bits = 128 - width + static_cast<unsigned>(*bits);
  return prefix;
}

// Leaves each port only the GIDs that fit.
Result<> narrow(std::vector<Port>& ports, const rdmashim_wish& wish) {
  const auto is_given = [](const char* words) { return words != nullptr && *words != '\0'; };
  std::optional<Prefix> prefix;
  if (is_given(wish.address)) {
    RDMASHIM_TRY(parsed, parse_prefix(wish.address));
    prefix = parsed;
  }
  if (wish.port != 0 && find_port(ports, wish.port) == nullptr)
    return fail(no_such_port("port", wish.port, ports.size()));
  std::erase_if(ports, [&](const Port& port) { return wish.port != 0 && port.number != wish.port; });
  if (!prefix && wish.gid_type == RDMASHIM_GID_ANY && !is_given(wish.netdev)) return {};

  std::vector<std::string> present;
  for (Port& port : ports) {
    present.push_back(text("port {} has {}", port.number, list_gids(port)));
    std::erase_if(port.gids, [&](const Gid& gid) {
      return (prefix && !prefix->holds(gid.value)) || (is_given(wish.netdev) && gid.netdev != wish.netdev) ||
             (wish.gid_type != RDMASHIM_GID_ANY && static_cast<int>(gid.type) != wish.gid_type);
    });
  }
  std::erase_if(ports, [](const Port& port) { return port.gids.empty(); });
  if (!ports.empty()) return {};
  return fail(Error("no_address", text("no GID fits the wish: {}", join(present, "; ")))
                  .fix("wish for one of these, or add the address"));
}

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

Result<rdmashim_port> choose_port(Device& device, const rdmashim_wish& wish) {
  RDMASHIM_TRY(ports, current_ports(device));
  RDMASHIM_CHECK(narrow(ports, wish));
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
  RDMASHIM_TRY(best, best_of(device, ports));
  if (const Gid* gid = best_gid(*best)) {
    // Between equals, the first port wins.
    const auto no_better = [&](const Port& port) {
      return best_possible_routability(port, device.is_iwarp()) + (port.number < best->number ? 1 : 0) <=
             routability(*gid);
    };
    device.note_route({best->number, *gid, std::ranges::all_of(ports, no_better)});
  }
  return described(*best);
}

}  // namespace rdmashim

using namespace rdmashim;

rdmashim_status rdmashim_choose_port_sized(rdmashim_device* device, const rdmashim_wish* wish,
                                           size_t wish_size, rdmashim_port* port, size_t port_size) {
  return entry(device, {RDMASHIM_NEED(port)}, [&]() -> Result<> {
    RDMASHIM_TRY(wished, read_sized(wish, wish_size));
    RDMASHIM_TRY(chosen, choose_port(*device, wished));
    write_sized(port, port_size, chosen);
    return {};
  });
}
