#include "tests/guest/connected_pair.hpp"

#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <chrono>
#include <stdexcept>
#include <string>

#include "tests/guest/cell.hpp"
#include "tests/guest/qp_transitions.hpp"

namespace rdmashim::test {
namespace {

constexpr int kTimeoutMs = 2000;

void need_zero(int result, const char* call) { need_success(result == 0 ? 0 : errno, call); }

using Channel = std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)>;
using Id = std::unique_ptr<rdma_cm_id, int (*)(rdma_cm_id*)>;

Channel create_channel() {
  Channel channel(rdma_create_event_channel(), rdma_destroy_event_channel);
  if (!channel) need_success(errno, "rdma_create_event_channel");
  return channel;
}

Id create_id(const Channel& channel) {
  rdma_cm_id* id = nullptr;
  need_zero(rdma_create_id(channel.get(), &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
  return {id, rdma_destroy_id};
}

// Returns the id that the event is about.
rdma_cm_id* await(const Channel& channel, rdma_cm_event_type wanted) {
  pollfd ready{.fd = channel->fd, .events = POLLIN};
  if (poll(&ready, 1, kTimeoutMs) != 1) throw std::runtime_error(std::string("no ") + rdma_event_str(wanted));
  rdma_cm_event* event = nullptr;
  need_zero(rdma_get_cm_event(channel.get(), &event), "rdma_get_cm_event");
  const rdma_cm_event seen = *event;
  rdma_ack_cm_event(event);
  if (seen.event != wanted) throw std::runtime_error(std::string("unexpected ") + rdma_event_str(seen.event));
  return seen.id;
}

}  // namespace

// Listens on the device's own address, and connects to that.
struct ConnectedPair::ConnectionManager {
  Channel active = create_channel();
  Channel passive = create_channel();
  Id listener = create_id(passive);
  Id client = create_id(active);
  Id server{nullptr, rdma_destroy_id};

  ConnectionManager() {
    sockaddr_in address{.sin_family = AF_INET};
    inet_pton(AF_INET, cell().address.c_str(), &address.sin_addr);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    need_zero(rdma_bind_addr(listener.get(), generic), "rdma_bind_addr");
    need_zero(rdma_listen(listener.get(), 1), "rdma_listen");
    address.sin_port = rdma_get_src_port(listener.get());
    need_zero(rdma_resolve_addr(client.get(), nullptr, generic, kTimeoutMs), "rdma_resolve_addr");
    await(active, RDMA_CM_EVENT_ADDR_RESOLVED);
    need_zero(rdma_resolve_route(client.get(), kTimeoutMs), "rdma_resolve_route");
    await(active, RDMA_CM_EVENT_ROUTE_RESOLVED);
  }

  void connect(const ibv_qp& requester, const ibv_qp& responder) {
    rdma_conn_param parameters{.responder_resources = 1, .initiator_depth = 1, .qp_num = requester.qp_num};
    need_zero(rdma_connect(client.get(), &parameters), "rdma_connect");
    server.reset(await(passive, RDMA_CM_EVENT_CONNECT_REQUEST));
    parameters.qp_num = responder.qp_num;
    need_zero(rdma_accept(server.get(), &parameters), "rdma_accept");
    await(passive, RDMA_CM_EVENT_ESTABLISHED);
    await(active, RDMA_CM_EVENT_ESTABLISHED);
  }
};

std::optional<ibv_wc> wait_for_completion(ibv_cq* cq) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(kTimeoutMs);
  do {
    ibv_wc completion{};
    if (ibv_poll_cq(cq, 1, &completion) == 1) return completion;
    usleep(200);
  } while (std::chrono::steady_clock::now() < deadline);
  return std::nullopt;
}

ConnectedPair::ConnectedPair(uint64_t send_ops, unsigned extra_access) {
  if (cell().siw()) manager_ = std::make_unique<ConnectionManager>();
  ibv_context* context = manager_ ? manager_->client->verbs : device_.emplace().context();
  requester_ = std::make_unique<End>(context);
  responder_ = std::make_unique<End>(context);
  requester_->qp =
      need(requester_->device.create_qp(IBV_QPT_RC, send_ops).release(), "creating the requester");
  responder_->qp = need(responder_->device.create_qp(IBV_QPT_RC).release(), "creating the responder");

  const ibv_qp_attr outward = valid_attributes(requester_->device, responder_->qp->qp_num);
  ibv_qp_attr inward = valid_attributes(responder_->device, requester_->qp->qp_num);
  inward.qp_access_flags |= extra_access;
  const ibv_qp_state by_hand = manager_ ? IBV_QPS_INIT : IBV_QPS_RTS;
  need_success(bring_to(requester_->qp.get(), by_hand, outward), "connecting the requester");
  need_success(bring_to(responder_->qp.get(), by_hand, inward), "connecting the responder");
  if (manager_) manager_->connect(*requester_->qp, *responder_->qp);
}

ConnectedPair::~ConnectedPair() = default;

void ConnectedPair::post_receive() {
  ibv_sge word = responder_->first_word();
  ibv_recv_wr request{.sg_list = &word, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  need_success(ibv_post_recv(responder_->qp.get(), &request, &refused), "ibv_post_recv");
}

}  // namespace rdmashim::test
