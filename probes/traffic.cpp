// op.*: each operation once, on a loopback connection of its own, with the data checked.
#include <chrono>
#include <thread>

#include "compat/newer_verbs.hpp"
#include "probes/loopback.hpp"
#include "probes/scratch_qp.hpp"
#include "probes/trial.hpp"

namespace rdmashim {
namespace {

// Each reads the same in either byte order, since adapters differ in that for atomics.
constexpr std::uint64_t kLocal = 0x0101010101010101;
constexpr std::uint64_t kRemote = 0x0202020202020202;
constexpr std::uint64_t kOperand = 0x0404040404040404;
constexpr std::uint32_t kImmediate = 0x12345678;

struct Expected {
  std::uint64_t local = kLocal;
  std::uint64_t remote = kLocal;
  bool receives = false;
  bool immediate = false;
};

// A word on the sender's side, and a word on the receiver's.
class Exchange {
 public:
  explicit Exchange(Loopback& pair) : pair_(pair), words_(reinterpret_cast<std::uint64_t*>(pair.page.get())) {
    words_[0] = kLocal;
    words_[1] = kRemote;
  }

  std::uint64_t remote_address() const { return reinterpret_cast<std::uintptr_t>(&words_[1]); }
  std::uint32_t rkey() const { return pair_.region->rkey; }

  Result<Verdict> post(ibv_send_wr request, const Expected& expected) {
    ibv_context* context = pair_.sender->context;
    ibv_sge local{reinterpret_cast<std::uintptr_t>(words_), sizeof *words_, pair_.region->lkey};
    if (expected.receives) {
      ibv_sge remote{remote_address(), local.length, local.lkey};
      ibv_recv_wr receive{.sg_list = &remote, .num_sge = 1};
      ibv_recv_wr* bad = nullptr;
      RDMASHIM_CHECK(RDMASHIM_OPS_SLOT(context, post_recv)(pair_.receiver.get(), &receive, &bad));
    }
    request.sg_list = &local;
    request.num_sge = 1;
    request.send_flags |= IBV_SEND_SIGNALED;
    ibv_send_wr* bad = nullptr;
    return judge(RDMASHIM_OPS_SLOT(context, post_send)(pair_.sender.get(), &request, &bad), expected);
  }

  template <class Build>
  Result<Verdict> post_extended(Build build, const Expected& expected) {
    RDMASHIM_TRY(qp, verbs().qp_to_qp_ex(pair_.sender.get()));
    ibv_wr_start(qp);
    qp->wr_id = 0;
    qp->wr_flags = IBV_SEND_SIGNALED;
    build(qp);
    return judge(NativeCall<int(ibv_qp_ex*)>("ibv_wr_complete", qp->wr_complete, Layer::provider)(qp),
                 expected);
  }

 private:
  Result<ibv_wc> next_completion() const {
    using namespace std::chrono_literals;
    const auto deadline = std::chrono::steady_clock::now() + 2s;
    ibv_wc completion{};
    for (; std::chrono::steady_clock::now() < deadline; std::this_thread::sleep_for(50us)) {
      const int count = ibv_poll_cq(pair_.cq.get(), 1, &completion);
      if (count == 1) return completion;
      if (count != 0) return fail(Refusal{"ibv_poll_cq", error_code(count), {}});
    }
    return fail(Error("probe_inconclusive", "the request was posted, and did not complete"));
  }

  static Result<Verdict> failed(const ibv_wc& completion) {
    const std::string evidence = text("it completed with status {}", static_cast<int>(completion.status));
    const bool refused =
        completion.status == IBV_WC_LOC_QP_OP_ERR || completion.status == IBV_WC_REM_INV_REQ_ERR;
    if (!refused) return fail(Error("probe_inconclusive", evidence));
    return unsupported(Layer::driver, evidence);
  }

  Result<Verdict> judge(const Native<>& posted, const Expected& expected) const {
    if (!posted) {
      const Refusal& refusal = posted.error();
      if (!refusal.may_be_unsupported()) return fail(refusal);
      return unsupported(refusal.by.empty() ? Layer::driver : refusal.by,
                         text("{} gave {}", refusal.call, errno_name(refusal.code)));
    }
    bool immediate = false;
    for (int pending = expected.receives ? 2 : 1; pending > 0; --pending) {
      RDMASHIM_TRY(completion, next_completion());
      if (completion.status != IBV_WC_SUCCESS) return failed(completion);
      const bool received = (completion.opcode & IBV_WC_RECV) != 0;
      immediate |=
          received && (completion.wc_flags & IBV_WC_WITH_IMM) != 0 && completion.imm_data == kImmediate;
    }
    if (!data_arrives(expected) || immediate != expected.immediate) {
      return ignored(Layer::driver, "it completed, but not with the right data");
    }
    return supported("it completed on a loopback connection, with the right data");
  }

  // On iWARP a write completes when it has left, not when it has landed.
  bool data_arrives(const Expected& expected) const {
    using namespace std::chrono_literals;
    for (int wait = 0; wait < 1000; ++wait, std::this_thread::sleep_for(1ms)) {
      if (words_[0] == expected.local && words_[1] == expected.remote) return true;
    }
    return false;
  }

  Loopback& pair_;
  volatile std::uint64_t* words_;
};

Result<Loopback> connect(Session& session, const LoopbackOptions& options = {}) {
  RDMASHIM_CHECK(session.require(Level::traffic));
  if (session.verdict("qp.rc").state == State::unsupported) {
    return fail(Error("probe_inconclusive", "the test needs RC queue pairs, which this device lacks"));
  }
  return connect_loopback(session, options);
}

// Providers accept these operations on kernels that lack them, so nothing is posted unless the device claims
// it.
Result<std::optional<Verdict>> lacks_extended_op(Session& session, std::uint64_t capability,
                                                 std::uint64_t send_op) {
  RDMASHIM_CHECK(session.require(Level::traffic));
  RDMASHIM_TRY(attrs, session.attrs());
  Trial trial(session);
  trial.advertised((attrs.values.device_cap_flags_ex & capability) != 0, "it",
                   "device_attr.device_cap_flags_ex");
  if (session.verdict("qp.wr_api").state != State::supported) {
    if (auto verdict = trial.needs("qp.wr_api").refuted()) return verdict;
  }
  RDMASHIM_TRY(creation, trial.run(smallest_qp(session, IBV_QPT_RC), [&](ibv_qp_init_attr_ex request) {
    request.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    request.send_ops_flags = send_op;
    return create_scratch_qp(request);
  }));
  return creation.state == State::supported ? trial.refuted() : creation;
}

}  // namespace

Result<Verdict> probes::op_transfer(Session& session, const FeatureRow& feature) {
  const auto opcode = static_cast<ibv_wr_opcode>(feature.number);
  RDMASHIM_TRY(pair, connect(session));
  Exchange exchange(pair);
  Expected expected{.immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM};
  expected.receives = expected.immediate || opcode == IBV_WR_SEND;
  if (opcode == IBV_WR_RDMA_READ) expected.local = expected.remote = kRemote;
  ibv_send_wr request{.opcode = opcode, .wr = {.rdma = {exchange.remote_address(), exchange.rkey()}}};
  if (expected.immediate) request.imm_data = kImmediate;
  return exchange.post(request, expected);
}

Result<Verdict> probes::op_send_inline(Session& session, const FeatureRow&) {
  RDMASHIM_TRY(pair, connect(session, {.max_inline_data = sizeof kLocal}));
  return Exchange(pair).post({.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE}, {.receives = true});
}

Result<Verdict> probes::op_atomic(Session& session, const FeatureRow& feature) {
  RDMASHIM_CHECK(session.require(Level::traffic));
  RDMASHIM_TRY(attrs, session.attrs());
  const bool claimed = attrs.values.orig_attr.atomic_cap != IBV_ATOMIC_NONE;
  if (auto verdict = Trial(session).advertised(claimed, "atomics").refuted()) return *verdict;
  RDMASHIM_TRY(pair, connect(session, {.access = IBV_ACCESS_REMOTE_ATOMIC}));
  Exchange exchange(pair);
  const auto opcode = static_cast<ibv_wr_opcode>(feature.number);
  const bool adds = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  const ibv_send_wr request{
      .opcode = opcode,
      .wr = {.atomic = {exchange.remote_address(), adds ? kOperand : kRemote, kOperand, exchange.rkey()}}};
  return exchange.post(request, {.local = kRemote, .remote = adds ? kRemote + kOperand : kOperand});
}

Result<Verdict> probes::op_atomic_write(Session& session, const FeatureRow&) {
  RDMASHIM_TRY(lack, lacks_extended_op(session, newer::kDeviceAtomicWrite, IBV_QP_EX_WITH_ATOMIC_WRITE));
  if (lack) return *lack;
  RDMASHIM_TRY(pair, connect(session, {.send_ops = IBV_QP_EX_WITH_ATOMIC_WRITE}));
  Exchange exchange(pair);
  return exchange.post_extended(
      [&](ibv_qp_ex* qp) { ibv_wr_atomic_write(qp, exchange.rkey(), exchange.remote_address(), &kOperand); },
      {.remote = kOperand});
}

// That a region registers shows little: rxe in 6.18 and 7.3 writes to the start of the page, whatever the
// address.
Result<Verdict> probes::op_odp_write(Session& session, const FeatureRow&) {
  RDMASHIM_CHECK(session.require(Level::traffic));
  RDMASHIM_TRY(attrs, session.attrs());
  const bool claimed = (attrs.values.odp_caps.per_transport_caps.rc_odp_caps & IBV_ODP_SUPPORT_WRITE) != 0;
  if (auto verdict =
          Trial(session).advertised(claimed, "paging for writes", "device_attr.odp_caps").refuted())
    return *verdict;
  RDMASHIM_TRY(pair, connect(session, {.access = IBV_ACCESS_ON_DEMAND}));
  Exchange exchange(pair);
  return exchange.post(
      {.opcode = IBV_WR_RDMA_WRITE, .wr = {.rdma = {exchange.remote_address(), exchange.rkey()}}}, {});
}

Result<Verdict> probes::op_flush(Session& session, const FeatureRow&) {
  RDMASHIM_TRY(lack, lacks_extended_op(session, newer::kDeviceFlushGlobal, newer::kQpWithFlush));
  if (lack) return *lack;
  RDMASHIM_TRY(pair,
               connect(session, {.access = newer::kAccessFlushGlobal, .send_ops = newer::kQpWithFlush}));
  Exchange exchange(pair);
  return exchange.post_extended(
      [&](ibv_qp_ex* qp) {
        newer::wr_flush(qp)(qp, exchange.rkey(), exchange.remote_address(), sizeof kRemote,
                            newer::kFlushGlobal, newer::kFlushRange);
      },
      {.remote = kRemote});
}

}  // namespace rdmashim
