// wr_api.emulate: batches in the style of ibv_wr_*, built as a chain of ibv_send_wr and checked as a whole.
// The chain goes through the provider's own batches where it has sound ones, and else through ibv_post_send.
// This is also where rate_limit.pace and send_chain.check see classic posts.
#pragma once

#include <array>
#include <memory>

#include "shim/fallbacks/held_chain.hpp"
#include "shim/fallbacks/pace.hpp"
#include "shim/fallbacks/spin_lock.hpp"
#include "shim/sq_state.hpp"

namespace rdmashim {

class EmulatedSq final : public SqState {
 public:
  // The send_ops_flags that an ibv_send_wr can carry on this type of QP.
  static std::uint64_t operations_of(ibv_qp_type type);

  struct Route {
    rdmashim_wr_ops* native = nullptr;  // the provider's batches, if it has any
    bool faulty_lists = false;          // they cannot be given a list of SGEs
    bool gated = false;                 // rdmashim_post_send() comes through here too
    bool loses_late_posts = false;      // see Driver
  };

  // All memory is taken here, and none while posting unless a batch overflows the SQ.
  EmulatedSq(Device& owner, ibv_qp* own_qp, const ibv_qp_init_attr_ex& granted, Route route);

  rdmashim_wr_ops* face() { return &core_.face; }
  // Null unless the handle posts through the gate.
  Pacer* pacer() { return handle.private_post != qp ? &core_.pacer : nullptr; }
  // For a caller that has hooked the context's ibv_post_send, and knows the provider's.
  void post_with(const PostSend& post) { core_.post = &post; }
  // Without the lock, which a cancelled thread may have left held.
  void discard_posted() override { core_.held.drop(); }

  // Why this thread's last emulated batch failed.
  static const BatchFault& last_fault();

  // Laid out so that the slots find it from the face.
  struct Core {
    rdmashim_wr_ops face;
    std::array<void (*)(), 16> newer_slots;
    ibv_send_wr* current;  // the request that setters apply to
    ibv_send_wr* next;
    ibv_send_wr* first;
    ibv_send_wr* end;
    ibv_sge* next_sge;
    std::byte* next_inline;
    std::uint32_t unmet;      // what the current request still lacks
    std::uint32_t forbidden;  // the setters that it cannot take
    std::uint32_t needed_by_all;
    std::uint32_t max_sge;
    std::uint32_t max_inline;
    std::uint32_t max_tso_header;
    ibv_sge* sges;
    std::byte* inline_data;
    ibv_qp* qp;
    const PostSend* post;
    Route route;
    Device* device;
    SpinLock lock;
    BatchFault fault;
    Pacer pacer;
    HeldChain held;
    ibv_context gate_context;
  };

 private:
  std::unique_ptr<ibv_send_wr[]> requests_;
  std::unique_ptr<ibv_sge[]> sges_;
  std::unique_ptr<std::byte[]> inline_data_;
  Core core_{};  // last, so that its held WRs are dropped before their memory goes
};

}  // namespace rdmashim
