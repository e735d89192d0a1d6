#include "probes/loopback_iwarp.hpp"

#include <ifaddrs.h>
#include <poll.h>

#include <cstring>
#include <random>

#include "compat/rdmacm.hpp"

namespace rdmashim {
namespace {

constexpr int kWaitMs = 2000;

Result<sockaddr_storage> address_of(const Port& port) {
  const std::string netdev = port.gids.empty() ? "" : port.gids.front().netdev;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return fail(refused_by_system("getifaddrs"));
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family || entry->ifa_name != netdev)
        continue;
      sockaddr_storage address{};
      std::memcpy(&address, entry->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
      return address;
    }
  }
  return fail(Error("no_address", text("the network interface of port {} has no IP address", port.number)));
}

class Connection {
 public:
  explicit Connection(const Rdmacm& cm) : cm_(cm) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  ~Connection() {
    for (rdma_cm_id* id : {client_, server_, listener_}) {
      if (id != nullptr) static_cast<void>(cm_.destroy_id(id));
    }
    if (channel_ != nullptr) cm_.destroy_event_channel.raw()(channel_);
  }

  Result<> listen(sockaddr_storage address) {
    RDMASHIM_TRY(channel, cm_.create_event_channel());
    channel_ = channel;
    RDMASHIM_CHECK(cm_.create_id(channel_, &listener_, nullptr, RDMA_PS_TCP));
    RDMASHIM_CHECK(cm_.bind_addr(listener_, reinterpret_cast<sockaddr*>(&address)));
    RDMASHIM_CHECK(cm_.listen(listener_, 1));
    return {};
  }

  Result<> resolve(sockaddr_storage source, const ibv_context& context) {
    RDMASHIM_CHECK(cm_.create_id(channel_, &client_, nullptr, RDMA_PS_TCP));
    RDMASHIM_CHECK(cm_.resolve_addr(client_, reinterpret_cast<sockaddr*>(&source),
                                    &listener_->route.addr.src_addr, kWaitMs));
    RDMASHIM_CHECK(expect(RDMA_CM_EVENT_ADDR_RESOLVED));
    if (std::string_view(client_->verbs->device->name) != context.device->name) {
      return fail(Error("no_address", text("its IP address leads to {}", client_->verbs->device->name)));
    }
    RDMASHIM_CHECK(cm_.resolve_route(client_, kWaitMs));
    return expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  }

  Result<> connect(const ibv_qp& sender, const ibv_qp& receiver) {
    rdma_conn_param parameters{.private_data = &token_,
                               .private_data_len = sizeof token_,
                               .responder_resources = 1,
                               .initiator_depth = 1,
                               .qp_num = sender.qp_num};
    RDMASHIM_CHECK(cm_.connect(client_, &parameters));
    RDMASHIM_CHECK(expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    parameters.qp_num = receiver.qp_num;
    RDMASHIM_CHECK(cm_.accept(server_, &parameters));
    RDMASHIM_CHECK(expect(RDMA_CM_EVENT_ESTABLISHED));
    return expect(RDMA_CM_EVENT_ESTABLISHED);
  }

 private:
  Result<> expect(rdma_cm_event_type wanted) {
    pollfd ready{.fd = channel_->fd, .events = POLLIN};
    if (poll(&ready, 1, kWaitMs) != 1)
      return fail(Error("probe_inconclusive", "librdmacm gave no event in time"));
    rdma_cm_event* event = nullptr;
    RDMASHIM_CHECK(cm_.get_cm_event(channel_, &event));
    const rdma_cm_event seen = *event;
    bool from_stranger = false;
    if (seen.event == RDMA_CM_EVENT_CONNECT_REQUEST && server_ == nullptr) {
      server_ = seen.id;
      from_stranger = seen.param.conn.private_data_len < sizeof token_ ||
                      std::memcmp(seen.param.conn.private_data, &token_, sizeof token_) != 0;
    }
    RDMASHIM_CHECK(cm_.ack_cm_event(event));
    if (seen.event == wanted && !from_stranger) return {};
    return fail(Error("probe_inconclusive", text("librdmacm gave event {} with status {} while connecting",
                                                 static_cast<int>(seen.event), seen.status)));
  }

  const Rdmacm& cm_;
  // The listener can be reached from the network for a moment. Only a request with this is accepted.
  const std::uint32_t token_ = std::random_device()();
  rdma_event_channel* channel_ = nullptr;
  rdma_cm_id* listener_ = nullptr;
  rdma_cm_id* client_ = nullptr;
  rdma_cm_id* server_ = nullptr;
};

}  // namespace

Result<std::shared_ptr<void>> connect_iwarp(const Port& port, const ibv_qp& sender, const ibv_qp& receiver) {
  RDMASHIM_TRY(cm, load_rdmacm());
  RDMASHIM_TRY(address, address_of(port));
  auto connection = std::make_shared<Connection>(*cm);
  RDMASHIM_CHECK(connection->listen(address));
  RDMASHIM_CHECK(connection->resolve(address, *sender.context));
  RDMASHIM_CHECK(connection->connect(sender, receiver));
  return connection;
}

}  // namespace rdmashim
