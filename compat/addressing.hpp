// Choosing a port and a GID by what they are, never by their number.
#pragma once

#include <infiniband/verbs.h>

#include <span>

#include "compat/ports.hpp"

namespace rdmashim {

// Higher is better: RoCE v2 before v1, then IPv4, global IPv6, and link-local last. Between equals, the
// first.
int routability(const Gid& gid);

// That of its best GID.
int routability(const Port& port);

// The most that any GID could give this port.
int best_possible_routability(const Port& port, bool iwarp);

// Null when the port has none.
const Gid* best_gid(const Port& port);

// Why traffic cannot leave through this port, if it cannot.
Result<> check_usable(const Port& port, bool iwarp);

// The fastest usable port, and among those the one with the most routable GID; or why none is usable.
Result<const Port*> best_port(std::span<const Port> ports, bool iwarp);

// From this port and source GID, to that GID and LID. It has a GRH where the port needs one, or when asked.
ibv_ah_attr address_vector(const Port& port, const Gid* source, const ibv_gid& gid, std::uint16_t lid,
                           bool force_grh = false);

// The port's own address.
ibv_ah_attr loopback_address(const Port& port);

}  // namespace rdmashim
