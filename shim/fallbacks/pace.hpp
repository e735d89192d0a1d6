// rate_limit.pace: holds a QP's average rate by refusing posts that come too early. Thread-safe.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>

#include "shim/fallbacks/spin_lock.hpp"

namespace rdmashim {

class Pacer {
 public:
  using Clock = std::chrono::steady_clock;

  // 0 lifts the limit.
  void set_rate(std::uint32_t kbps);
  std::uint32_t rate() const { return kbps_.load(std::memory_order_relaxed); }

  // Calls `send`, which posts the chain and sets *bad as ibv_post_send does. A chain that is held back gives
  // kHeldBack, and none of it is posted.
  template <class Send>
  int post(ibv_send_wr* chain, ibv_send_wr** bad, const Send& send) {
    return rate() == 0 ? send() : post_paced(chain, bad, std::cref(send));
  }
  static constexpr int kHeldBack = ETIME;

  Clock::duration wait();

 private:
  int post_paced(ibv_send_wr* chain, ibv_send_wr** bad, const std::function<int()>& send);

  std::atomic<std::uint32_t> kbps_ = 0;
  SpinLock lock_;
  Clock::time_point paid_until_;  // when what has been posted would have left, at the rate
};

}  // namespace rdmashim
