// The C ABI of <rdmashim/mad.h>.
#include <rdmashim/mad.h>

#include <mutex>

#include "shim/entry.hpp"
#include "shim/mad/exchange.hpp"

using namespace rdmashim;

struct rdmashim_mad_port {
  mad::OpenPort open;
  std::mutex turn;
};

namespace {

struct OwnedReply : rdmashim_mad_reply {
  explicit OwnedReply(mad::Reply given) : rdmashim_mad_reply{}, reply(std::move(given)) {
    size = sizeof(rdmashim_mad_reply);
    data = reply.data().data();
    length = reply.data().size();
    packet = reply.packet.data();
    packet_length = reply.packet.size();
    qpn = reply.from.qpn;
    lid = reply.from.lid;
    redirects = reply.redirects;
    busy_replies = reply.busy_replies;
  }

  mad::Reply reply;
};

template <class Body>
rdmashim_status port_entry(rdmashim_mad_port* port, std::initializer_list<Required> required, Body body) {
  if (port == nullptr) return entry_without_device({RDMASHIM_NEED(port)}, [] { return Result<>(); });
  return entry_without_device(required, [&] {
    const std::scoped_lock lock(port->turn);
    Result<> outcome = body(port->open);
    if (!outcome) outcome.error().device = port->open.facts.device.name;
    return outcome;
  });
}

}  // namespace

rdmashim_status rdmashim_mad_open(const char* device, uint8_t number, rdmashim_mad_port** port) {
  return entry_without_device({RDMASHIM_NEED(port)}, [&]() -> Result<> {
    RDMASHIM_TRY(open, mad::open_port(device != nullptr ? device : "", number));
    *port = new rdmashim_mad_port{std::move(open), {}};
    return {};
  });
}

void rdmashim_mad_close(rdmashim_mad_port* port) {
  const Inside inside;
  delete port;
}

rdmashim_status rdmashim_mad_query_port_sized(rdmashim_mad_port* port, rdmashim_mad_port_info* info,
                                              size_t size) {
  return port_entry(port, {RDMASHIM_NEED(info)}, [&](mad::OpenPort& open) -> Result<> {
    RDMASHIM_CHECK(open.refresh());
    const UmadPort& facts = open.facts;
    rdmashim_mad_port_info now{.state = facts.state.value_or(IBV_PORT_NOP),
                               .lid = facts.lid,
                               .sm_lid = facts.sm_lid,
                               .number = facts.number,
                               .ethernet = facts.ethernet(),
                               .subnet_management = facts.check_subnet_management().has_value()};
    copy_text(now.device, facts.device.name);
    copy_text(now.skipped, open.skipped);
    write_sized(info, size, now);
    return {};
  });
}

rdmashim_status rdmashim_mad_call_sized(rdmashim_mad_port* port, const rdmashim_mad_request* request,
                                        size_t size, rdmashim_mad_reply** reply) {
  return port_entry(port, {RDMASHIM_NEED(request), RDMASHIM_NEED(reply)},
                    [&](mad::OpenPort& open) -> Result<> {
                      RDMASHIM_TRY(asked, read_sized(request, size));
                      RDMASHIM_TRY(answer, mad::call(open, asked));
                      *reply = new OwnedReply(std::move(answer));
                      return {};
                    });
}

rdmashim_status rdmashim_mad_send_sized(rdmashim_mad_port* port, const rdmashim_mad_request* request,
                                        size_t size) {
  return port_entry(port, {RDMASHIM_NEED(request)}, [&](mad::OpenPort& open) -> Result<> {
    RDMASHIM_TRY(asked, read_sized(request, size));
    return mad::send_only(open, asked);
  });
}

void rdmashim_mad_free_reply(rdmashim_mad_reply* reply) { delete static_cast<OwnedReply*>(reply); }

rdmashim_status rdmashim_mad_check_status(int umad_status, uint8_t mgmt_class, uint16_t mad_status) {
  return entry_without_device({}, [&]() -> Result<> {
    RDMASHIM_CHECK(mad::check_umad_status(umad_status));
    return check_mad_status(mad_status, mgmt_class);
  });
}
