// From a caller's request to a packet and an address.
#pragma once

#include <rdmashim/mad.h>

#include <chrono>

#include "compat/umad.hpp"

namespace rdmashim::mad {

struct Outgoing {
  MadAgent agent;
  MadPacket packet;
  MadAddress to;
  std::vector<std::uint8_t> route;

  bool directed() const { return agent.management_class == kDirectedRouteClass; }
  // "LID 4", "route 0,1,3".
  std::string destination() const;
};

// The port to leave by at each hop, from "0,1,3" as infiniband-diags write it.
Result<std::vector<std::uint8_t>> parse_route(std::string_view route);

Result<> check_unicast(std::uint64_t lid);

// A virtual function's port can insist on a GRH, and shows it only by refusing a send without one. Adds the
// GID that goes with the request's LID, if that is the port's own or its manager's.
Result<> add_grh(Outgoing& request, const UmadPort& port);

// Whether the address comes from the port's own LID or GID, or from its subnet manager's LID.
bool addressed_by_port(const rdmashim_mad_request& request);

Result<Outgoing> prepare(const rdmashim_mad_request& request, const UmadPort& port);

// Where the ClassPortInfo of a redirection leads.
Result<MadAddress> redirected(const Outgoing& request, MadBytes class_port_info, const UmadPort& port);

}  // namespace rdmashim::mad
