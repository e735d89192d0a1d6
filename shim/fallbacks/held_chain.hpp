// The end of an emulated batch that did not fit in the SQ.
//
// ibv_post_send takes WRs until the SQ is full, and cannot take them back. So the batch counts as posted, and
// a thread posts the rest as room appears. Until then the SQ is full for everyone else, which keeps the
// order.
#pragma once

#include <memory>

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

  // The WRs must stay as they are while is_held(). With no thread to be had, it waits for the room itself.
  void hold(PostSend post, ibv_qp* qp, ibv_send_wr* rest) noexcept;

  // Posts what it can first.
  bool is_held() { return rest_ != nullptr && is_still_held(); }

  // Before the QP is reset or destroyed, which would discard these WRs if they were in the SQ.
  void drop();

  struct Rest;

 private:
  bool is_still_held();

  std::shared_ptr<Rest> rest_;
};

}  // namespace rdmashim
