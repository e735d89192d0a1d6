#include "tests/guest/connected_pair.hpp"

#include <unistd.h>

#include <chrono>

#include "tests/guest/cell.hpp"
#include "tests/guest/connection_manager.hpp"
#include "tests/guest/qp_transitions.hpp"

namespace rdmashim::test {
namespace {

constexpr int kTimeoutMs = 2000;

}  // namespace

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
  ibv_context* context = manager_ ? manager_->context() : device_.emplace().context();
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
