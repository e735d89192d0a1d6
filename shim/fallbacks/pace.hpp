// rate_limit.pace: holds a QP's average rate by refusing posts that come too early. Thread-safe.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <chrono>
#include <cstdint>

#include "shim/fallbacks/spin_lock.hpp"

namespace rdmashim {

class Pacer {
 public:
  using Clock = std::chrono::steady_clock;

  // 0 lifts the limit.
  void set_rate(std::uint32_t kbps);
  std::uint32_t rate() const { return kbps_.load(std::memory_order_relaxed); }

  // Like ibv_post_send. A chain that is held back gives kHeldBack, and none of it is posted.
  int post(ibv_qp* qp, ibv_send_wr* chain, ibv_send_wr** bad);
  static constexpr int kHeldBack = ETIME;

  Clock::duration wait();

 private:
  std::atomic<std::uint32_t> kbps_ = 0;
  SpinLock lock_;
  Clock::time_point paid_until_;  // when what has been posted would have left, at the rate
};

}  // namespace rdmashim
