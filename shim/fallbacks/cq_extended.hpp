// cq_extended.emulate and timestamp.software: extended polling over ibv_poll_cq.
#pragma once

#include <array>

#include "shim/device.hpp"
#include "shim/fallbacks/spin_lock.hpp"

namespace rdmashim {

constexpr std::uint64_t kTimestampFlags =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

// It takes one completion at a time from the provider. Anything read ahead would be lost to a program that
// then polls the CQ directly, or waits for an event.
class EmulatedCq final : public FallbackState {
 public:
  // The part of the request that a plain CQ and an ibv_wc cannot serve, timestamps aside; empty when there is
  // none.
  static std::string_view obstacle(const ibv_cq_init_attr_ex& request);

  // Stands for any failure of ibv_poll_cq, whose negative numbers are no errno.
  static constexpr int kPollFailed = EBADMSG;

  EmulatedCq(ibv_cq* cq, const ibv_cq_init_attr_ex& request);

  ibv_cq_ex* face() { return &core_.face; }

  // Laid out so that the slots find it from the face.
  struct Core {
    ibv_cq_ex face;
    std::array<void (*)(), 16> newer_slots;
    ibv_cq* cq;
    int (*poll)(ibv_cq*, int, ibv_wc*);
    ibv_wc current;
    std::uint64_t monotonic_ns;
    std::uint64_t wallclock_ns;
    SpinLock lock;
  };

 private:
  Core core_{};
};

}  // namespace rdmashim
