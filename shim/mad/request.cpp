#include "shim/mad/request.hpp"

#include <algorithm>

#include "compat/addressing.hpp"

namespace rdmashim::mad {
namespace {

constexpr std::uint32_t kGeneralServicesQkey = 0x80010000;
constexpr std::uint16_t kLastUnicastLid = 0xBFFF;
constexpr std::size_t kMostHops = 63;

auto wrong(const char* field, std::string message) {
  return fail(Error("bad_argument", std::move(message)).in(field));
}

Result<> check_fields(const rdmashim_mad_request& request) {
  const std::uint8_t number = request.mgmt_class;
  if (number == 0 || (number >= 0x50 && number != kDirectedRouteClass))
    return wrong("mgmt_class", text("{:#04x} is not a management class", number));
  if (request.data == nullptr && request.length != 0) return wrong("data", "there is a length, but no data");
  if (request.sl > 15) return wrong("sl", text("the service level is {}, and 15 is the highest", request.sl));
  if (request.route != nullptr && !is_subnet_management(number))
    return wrong("route", "only subnet management can take a route");
  if (request.lid != 0 && (request.route != nullptr || number == kDirectedRouteClass))
    return wrong("lid", "a directed route takes no LID");
  if (request.gid != nullptr && is_subnet_management(number))
    return wrong("gid", "subnet management takes no GID");
  return request.lid != 0 ? check_unicast(request.lid) : Result<>();
}

Result<> address_on_ethernet(const rdmashim_mad_request& request, const UmadPort& port, MadAddress& to) {
  if (request.lid != 0 || request.mgmt_class == kSaClass) {
    Error error = port.check_subnet_management().error();
    error.message += ", and so no LIDs and no SA";
    return fail(std::move(error));
  }
  if (to.gid) return {};
  if (port.gids.empty()) return fail(check_usable(port, false).error());
  // The kernel matches a reply by the GID in its GRH, which an IPv4 packet does not have.
  const auto own = std::ranges::max_element(
      port.gids, {}, [](const Gid& gid) { return is_ipv4(gid.value) ? 0 : routability(gid); });
  to.gid = own->value;
  to.gid_index = static_cast<std::uint8_t>(own->index);
  return {};
}

Result<MadAddress> address(const rdmashim_mad_request& request, const UmadPort& port) {
  MadAddress to{.lid = request.lid, .service_level = request.sl, .pkey_index = request.pkey_index};
  if (is_subnet_management(request.mgmt_class)) {
    if (to.lid == 0) to.lid = kPermissiveLid;
    return to;
  }
  to.qpn = 1;
  to.qkey = kGeneralServicesQkey;
  if (request.gid != nullptr) to.gid = *request.gid;
  to.gid_index = request.gid_index;
  if (port.ethernet()) return address_on_ethernet(request, port, to).map([&] { return to; });
  if (to.lid != 0) return to;
  if (to.gid) return wrong("lid", "on InfiniBand a GID needs a LID to go with it");
  RDMASHIM_CHECK(port.check_configured());
  const bool to_manager = request.mgmt_class == kSaClass;
  to.lid = to_manager ? port.sm_lid : port.lid;
  if (to_manager && request.sl == 0)
    to.service_level = static_cast<std::uint8_t>(port.attribute("sm_sl").value_or(0));
  return to;
}

}  // namespace

std::string Outgoing::destination() const {
  if (!directed()) return to.lid == 0 && to.gid ? "GID " + to_text(*to.gid) : text("LID {}", to.lid);
  std::string words = "route 0";
  for (const std::uint8_t hop : route) words += text(",{}", hop);
  return words;
}

Result<std::vector<std::uint8_t>> parse_route(std::string_view route) {
  const auto refuse = [&](std::string_view why) {
    return fail(Error("bad_argument", text("the route \"{}\" {}", route.substr(0, 128), why))
                    .in("route")
                    .fix("write 0, and then the port to leave by at each hop: 0,1,3"));
  };
  const std::vector<std::string_view> words = split(route, ",");
  if (words.empty() || whole_number(words.front()) != 0) return refuse("does not start with 0");
  if (join(words, ",") != route) return refuse("has an empty hop");
  if (words.size() - 1 > kMostHops) return refuse(text("has more than {} hops", kMostHops));
  std::vector<std::uint8_t> hops;
  for (const std::string_view word : std::span(words).subspan(1)) {
    const std::uint64_t port = whole_number(word).value_or(0);
    if (port == 0 || port > 254) return refuse("has a port that is not a number from 1 to 254");
    hops.push_back(static_cast<std::uint8_t>(port));
  }
  return hops;
}

Result<> check_unicast(std::uint64_t lid) {
  if (lid != 0 && lid <= kLastUnicastLid) return {};
  return fail(Error("bad_argument", text("{} is not a unicast LID", lid))
                  .in("lid", lid, kLastUnicastLid)
                  .fix(text("give a LID from 1 to {}", kLastUnicastLid)));
}

Result<> add_grh(Outgoing& request, const UmadPort& port) {
  constexpr std::uint64_t kManagerGuid = 0x0200'0000'0000'0002;  // the SA's well-known one
  const bool to_manager = request.agent.management_class == kSaClass && request.to.lid == port.sm_lid;
  if (port.gids.empty() || (!to_manager && request.to.lid != port.lid)) {
    return fail(
        Error("bad_argument", text("the kernel refused to send to LID {} with no GRH", request.to.lid))
            .in("gid")
            .inferred()
            .fix("a virtual function's port can need one: give the target's GID too"));
  }
  ibv_gid gid = port.gids.front().value;
  if (to_manager) gid.global.interface_id = htobe64(kManagerGuid);
  request.to.gid = gid;
  request.to.gid_index = static_cast<std::uint8_t>(port.gids.front().index);
  return {};
}

bool addressed_by_port(const rdmashim_mad_request& request) {
  return !is_subnet_management(request.mgmt_class) && request.lid == 0 && request.gid == nullptr;
}

Result<Outgoing> prepare(const rdmashim_mad_request& request, const UmadPort& port) {
  RDMASHIM_CHECK(check_fields(request));
  const bool directed = is_subnet_management(request.mgmt_class) && request.lid == 0;
  const std::uint8_t number = directed ? kDirectedRouteClass : request.mgmt_class;
  const MadAgent agent{number, request.class_version != 0 ? request.class_version : mad_class(number).version,
                       request.oui};
  RDMASHIM_TRY(route, parse_route(request.route != nullptr ? request.route : "0"));
  RDMASHIM_TRY(packet, encode_mad({.agent = agent,
                                   .method = request.method != 0 ? request.method : kMadGet,
                                   .attribute = request.attribute,
                                   .modifier = request.modifier,
                                   .key = request.key,
                                   .component_mask = request.component_mask,
                                   .data = {static_cast<const std::uint8_t*>(request.data), request.length}},
                                  route));
  RDMASHIM_TRY(to, address(request, port));
  return Outgoing{agent, packet, to, std::move(route)};
}

Result<MadAddress> redirected(const Outgoing& request, MadBytes info, const UmadPort& port) {
  using namespace class_port_info;
  const auto refuse = [](std::string why) { return fail(Error("mad_redirect_failed", std::move(why))); };
  const auto level_and_flow = static_cast<std::uint32_t>(kRedirectLevelAndFlow.in(info));
  MadAddress to{.lid = static_cast<std::uint16_t>(kRedirectLid.in(info)),
                .qpn = static_cast<std::uint32_t>(kRedirectQp.in(info)),
                .qkey = static_cast<std::uint32_t>(kRedirectQkey.in(info)),
                .service_level = static_cast<std::uint8_t>(level_and_flow >> 20),
                .pkey_index = request.to.pkey_index,
                .gid_index = request.to.gid_index,
                .traffic_class = static_cast<std::uint8_t>(kRedirectTrafficClass.in(info)),
                .flow_label = level_and_flow & 0xFFFFF};
  ibv_gid gid{};
  std::ranges::copy(info.subspan(kRedirectGid, sizeof gid), gid.raw);
  if (gid != ibv_gid{}) to.gid = gid;

  if (to.qpn == 0) return refuse("the redirection names QP 0");
  if (port.ethernet() ? !to.gid : !check_unicast(to.lid)) {
    return refuse(to.gid ? text("the redirection names GID {}, and no LID to reach it by", to_text(gid))
                         : "the redirection names no address");
  }
  if (const auto pkey = static_cast<std::uint16_t>(kRedirectPkey.in(info)); (pkey & 0x7FFF) != 0) {
    const auto index = port.pkey_index(pkey);
    if (!index)
      return refuse(text("the redirection names partition {:#06x}, which the port is not in", pkey));
    to.pkey_index = *index;
  }
  return to;
}

}  // namespace rdmashim::mad
