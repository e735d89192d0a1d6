// Which ports and GIDs may be chosen: an rdmashim_wish, parsed and kept.
#pragma once

#include <rdmashim/connect.h>

#include "compat/ports.hpp"

namespace rdmashim {

struct Selector {
  struct Prefix {
    ibv_gid address;
    unsigned bits;

    bool holds(const ibv_gid& gid) const;
  };

  static Result<Selector> read(const rdmashim_wish* wish, std::size_t size);

  bool allows_port(std::uint8_t number) const;
  bool narrows_gids() const { return gid_type != RDMASHIM_GID_ANY || prefix || !netdev.empty(); }
  bool allows_all() const { return ports.empty() && !narrows_gids(); }
  // Leaves only the ports that fit, each with the GIDs that fit. Fails if none is left.
  Result<> narrow(std::vector<Port>& candidates) const;

  std::vector<std::uint8_t> ports;  // empty for any
  rdmashim_gid_type gid_type = RDMASHIM_GID_ANY;
  std::optional<Prefix> prefix;
  std::string netdev;
};

}  // namespace rdmashim
