// The end of an emulated batch that did not fit in the SQ.
//
// ibv_post_send takes WRs until the SQ is full, and cannot take them back. So the batch counts as posted, and
// one thread posts the rest of every such batch as room appears. Until then the SQ is full for everyone else,
// which keeps the order.
#pragma once

#include <atomic>
#include <chrono>

#include "shim/fallbacks/send_chain.hpp"

namespace rdmashim {

// Whether the function is the hook that keeps that order. It takes a stand-in too.
bool is_order_hook(PostSend function);

// The owner makes one call at a time.
class HeldChain {
 public:
  HeldChain() = default;
  HeldChain(const HeldChain&) = delete;
  HeldChain& operator=(const HeldChain&) = delete;
  ~HeldChain() { drop(); }

  // The WRs must stay as they are while is_held(). False when they cannot be held, as with no thread.
  bool hold(PostSend post, ibv_qp* qp, ibv_send_wr* rest) noexcept;

  // Posts what it can first.
  bool is_held() { return held_.load(std::memory_order_acquire) && is_still_held(); }

  // Before the QP is reset or destroyed, which would discard these WRs if they were in the SQ.
  void drop();

  struct Holder;

 private:
  using Clock = std::chrono::steady_clock;

  bool is_still_held();
  bool was_reset() const;
  bool push();

  std::atomic<bool> held_ = false;
  // The holder's lock guards the rest.
  HeldChain* next_held_ = nullptr;
  PostSend post_ = nullptr;
  ibv_qp* qp_ = nullptr;
  ibv_qp_state state_ = IBV_QPS_RESET;
  std::uint32_t peer_ = 0;
  ibv_send_wr* rest_ = nullptr;
  Clock::duration pause_{};
  Clock::time_point due_;
};

// In place of holding: posts the chain at *bad as room appears. Returns as ibv_post_send does, with ETIMEDOUT
// once no WR has been taken for `patience`.
int post_when_there_is_room(PostSend post, ibv_qp* qp, ibv_send_wr** bad, std::chrono::milliseconds patience);

}  // namespace rdmashim
