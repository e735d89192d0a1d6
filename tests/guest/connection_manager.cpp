#include "tests/guest/connection_manager.hpp"

#include <arpa/inet.h>
#include <poll.h>

#include <stdexcept>
#include <string>

#include "tests/guest/cell.hpp"
#include "tests/guest/device.hpp"

namespace rdmashim::test {
namespace {

constexpr int kResolveMs = 2000;

void need_zero(int result, const char* call) { need_success(result == 0 ? 0 : errno, call); }

using EventChannel = ConnectionManager::EventChannel;
using Id = ConnectionManager::Id;

EventChannel create_channel() {
  EventChannel channel(rdma_create_event_channel(), rdma_destroy_event_channel);
  if (!channel) need_success(errno, "rdma_create_event_channel");
  return channel;
}

Id create_id(const EventChannel& channel) {
  rdma_cm_id* id = nullptr;
  need_zero(rdma_create_id(channel.get(), &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
  return {id, rdma_destroy_id};
}

// Returns the id that the event is about.
rdma_cm_id* await(const EventChannel& channel, rdma_cm_event_type wanted) {
  pollfd ready{.fd = channel->fd, .events = POLLIN};
  if (poll(&ready, 1, kResolveMs) != 1) throw std::runtime_error(std::string("no ") + rdma_event_str(wanted));
  rdma_cm_event* event = nullptr;
  need_zero(rdma_get_cm_event(channel.get(), &event), "rdma_get_cm_event");
  const rdma_cm_event seen = *event;
  rdma_ack_cm_event(event);
  if (seen.event != wanted) throw std::runtime_error(std::string("unexpected ") + rdma_event_str(seen.event));
  return seen.id;
}

}  // namespace

ConnectionManager::ConnectionManager(const std::string& own_address)
    : active_(create_channel()),
      passive_(create_channel()),
      listener_(create_id(passive_)),
      client_(create_id(active_)) {
  sockaddr_in address{.sin_family = AF_INET};
  inet_pton(AF_INET, own_address.c_str(), &address.sin_addr);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  need_zero(rdma_bind_addr(listener_.get(), generic), "rdma_bind_addr");
  need_zero(rdma_listen(listener_.get(), 1), "rdma_listen");
  address.sin_port = rdma_get_src_port(listener_.get());
  need_zero(rdma_resolve_addr(client_.get(), nullptr, generic, kResolveMs), "rdma_resolve_addr");
  await(active_, RDMA_CM_EVENT_ADDR_RESOLVED);
  need_zero(rdma_resolve_route(client_.get(), kResolveMs), "rdma_resolve_route");
  await(active_, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void ConnectionManager::connect(const ibv_qp& requester, const ibv_qp& responder) {
  rdma_conn_param parameters{.responder_resources = 1, .initiator_depth = 1, .qp_num = requester.qp_num};
  need_zero(rdma_connect(client_.get(), &parameters), "rdma_connect");
  server_.reset(await(passive_, RDMA_CM_EVENT_CONNECT_REQUEST));
  parameters.qp_num = responder.qp_num;
  need_zero(rdma_accept(server_.get(), &parameters), "rdma_accept");
  await(passive_, RDMA_CM_EVENT_ESTABLISHED);
  await(active_, RDMA_CM_EVENT_ESTABLISHED);
}

}  // namespace rdmashim::test
