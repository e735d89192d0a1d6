#include "shim/selector.hpp"

#include <arpa/inet.h>

#include "shim/entry.hpp"
#include "shim/explain/address.hpp"

namespace rdmashim {
namespace {

Result<Selector::Prefix> parse_prefix(std::string_view given) {
  const auto words = split(given, " \t\r\n");
  const std::string_view word = words.size() == 1 ? words.front() : "";
  const std::size_t slash = word.find('/');
  const std::string address(word.substr(0, slash));
  const bool ipv4 = address.find(':') == std::string::npos;
  const unsigned width = ipv4 ? 32 : 128;
  const std::string_view length = slash == std::string_view::npos ? "" : word.substr(slash + 1);
  const auto bits = slash == std::string_view::npos ? width : leading_number(length);
  Selector::Prefix prefix{};
  if (inet_pton(AF_INET6, (ipv4 ? "::ffff:" + address : address).c_str(), prefix.address.raw) != 1 || !bits ||
      *bits > width || length.find_first_not_of("0123456789") != std::string_view::npos) {
    return fail(Error("bad_argument", text("\"{}\" is not an IP address or a prefix", given))
                    .in("address")
                    .fix("write it as 192.0.2.1, 10.0.0.0/8 or fd00::/8"));
  }
  prefix.bits = 128 - width + static_cast<unsigned>(*bits);
  return prefix;
}

}  // namespace

bool Selector::Prefix::holds(const ibv_gid& gid) const {
  for (unsigned bit = 0; bit < bits; ++bit) {
    if (((gid.raw[bit / 8] ^ address.raw[bit / 8]) & 0x80U >> bit % 8) != 0) return false;
  }
  return is_ipv4(gid) == is_ipv4(address);
}

Result<Selector> Selector::read(const rdmashim_wish* wish, std::size_t size) {
  RDMASHIM_TRY(given, read_sized(wish, size));
  Selector selector{.gid_type = given.gid_type, .netdev = given.netdev != nullptr ? given.netdev : ""};
  if (given.port != 0) selector.ports.push_back(given.port);
  if (given.address != nullptr && *given.address != '\0') {
    RDMASHIM_TRY(parsed, parse_prefix(given.address));
    selector.prefix = parsed;
  }
  return selector;
}

bool Selector::allows_port(std::uint8_t number) const {
  return ports.empty() || std::ranges::count(ports, number) != 0;
}

Result<> Selector::narrow(std::vector<Port>& candidates) const {
  const std::size_t count = candidates.size();
  std::erase_if(candidates, [&](const Port& port) { return !allows_port(port.number); });
  if (candidates.empty() && !ports.empty()) return fail(no_such_port("port", ports.front(), count));
  if (!narrows_gids()) return {};

  std::vector<std::string> present;
  for (Port& port : candidates) {
    present.push_back(text("port {} has {}", port.number, list_gids(port)));
    std::erase_if(port.gids, [&](const Gid& gid) {
      return (prefix && !prefix->holds(gid.value)) || (!netdev.empty() && gid.netdev != netdev) ||
             (gid_type != RDMASHIM_GID_ANY && static_cast<int>(gid.type) != gid_type);
    });
  }
  std::erase_if(candidates, [](const Port& port) { return port.gids.empty(); });
  if (!candidates.empty()) return {};
  return fail(Error("no_address", text("no GID fits the selector: {}", join(present, "; ")))
                  .fix("select one of these, or add the address"));
}

}  // namespace rdmashim
