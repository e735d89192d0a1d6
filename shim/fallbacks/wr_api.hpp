// wr_api.emulate: batches in the style of ibv_wr_*, over ibv_post_send. It is also the gate for
// rate_limit.pace.
#pragma once

#include <array>
#include <memory>

#include "shim/device.hpp"
#include "shim/fallbacks/pace.hpp"
#include "shim/fallbacks/spin_lock.hpp"

namespace rdmashim {

// Why this thread's last emulated batch failed.
struct BatchFault {
  enum class Kind : std::uint8_t {
    none,
    opcode,
    no_operation,
    too_long,
    sges,
    inline_size,
    not_inlinable,
    takes_no_data,
    no_address,
    atomic_address,
    atomic_length,
    tso_header,
    provider
  };
  Kind kind;
  std::size_t index;  // of the request at fault; for `provider`, also how many were posted
  std::uint64_t asked;
  std::uint64_t allowed;
};

class EmulatedSq final : public FallbackState {
 public:
  // The send_ops_flags that an ibv_send_wr can carry on this type of QP.
  static std::uint64_t operations_of(ibv_qp_type type);

  // `request` holds the capacities that were granted. All memory is taken here, and none while posting.
  EmulatedSq(ibv_qp* qp, const ibv_qp_init_attr_ex& request, bool gated);

  rdmashim_wr_ops* face() { return &core_.face; }
  // Stands in for the QP in ibv_post_send, and passes the chain through the pacer.
  ibv_qp* gate() { return &core_.face.base; }
  // Null unless the handle posts through the gate.
  Pacer* pacer() { return gated_ ? &core_.pacer : nullptr; }

  // For a QP with no extended operations: every batch fails.
  static rdmashim_wr_ops* refusing_face();

  struct Core;
  // Null for a provider's own.
  static Core* behind(rdmashim_wr_ops* face);
  static Core* behind(ibv_qp* gate);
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
    SpinLock lock;
    BatchFault fault;
    Pacer pacer;
    ibv_context gate_context;
  };

 private:
  Core core_{};
  bool gated_;
  std::unique_ptr<ibv_send_wr[]> requests_;
  std::unique_ptr<ibv_sge[]> sges_;
  std::unique_ptr<std::byte[]> inline_data_;
};

}  // namespace rdmashim
