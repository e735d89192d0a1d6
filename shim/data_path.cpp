// The ways out of the inline posting and polling calls. Nothing here runs when they succeed.
#include "shim/entry.hpp"
#include "shim/explain/completion.hpp"
#include "shim/explain/post.hpp"
#include "shim/explain/queues.hpp"
#include "shim/fallbacks/cq_extended.hpp"
#include "shim/fallbacks/wr_api.hpp"

namespace rdmashim {
namespace {

// errno was not cleared before the call, so behind a bare -1 it means nothing.

Error held_back(Pacer& pacer, const char* call) {
  const auto wait = std::chrono::ceil<std::chrono::microseconds>(pacer.wait()).count();
  return Error("rate_paced",
               text("the QP is paced to {} kbit/s, and may post again in {} us", pacer.rate(), wait))
      .from({call, EAGAIN, {}})
      .in("wait_us", static_cast<std::uint64_t>(wait));
}

}  // namespace
}  // namespace rdmashim

using namespace rdmashim;

rdmashim_status rdmashim_send_failed(rdmashim_device* device, ibv_qp* target, uint32_t max_sge,
                                     uint32_t max_inline, const ibv_send_wr* chain, const ibv_send_wr* bad,
                                     int code) {
  return entry(device, {}, [&]() -> Result<> {
    EmulatedSq::Core* gate = EmulatedSq::behind(target);
    if (gate != nullptr && code == Pacer::kHeldBack) return fail(held_back(gate->pacer, "ibv_post_send"));
    const SendQueue queue{gate != nullptr ? gate->qp : target, max_sge, max_inline};
    return fail(explain_send(*device, queue, chain, bad, refusal_of("ibv_post_send", code)));
  });
}

rdmashim_status rdmashim_batch_failed(rdmashim_device* device, rdmashim_wr_ops* ops, uint32_t max_sge,
                                      uint32_t max_inline, int code) {
  return entry(device, {}, [&]() -> Result<> {
    const Refusal refusal = refusal_of("ibv_wr_complete", code);
    EmulatedSq::Core* emulated = EmulatedSq::behind(ops);
    if (emulated == nullptr)
      return fail(explain_native_batch(*device, {&ops->base, max_sge, max_inline}, refusal));
    if (code == Pacer::kHeldBack) return fail(held_back(emulated->pacer, refusal.call));
    return fail(explain_emulated_batch(*device, *emulated->qp, EmulatedSq::last_fault(), refusal));
  });
}

rdmashim_status rdmashim_recv_failed(rdmashim_device* device, ibv_qp* qp, ibv_srq* srq,
                                     const ibv_recv_wr* chain, const ibv_recv_wr* bad, int code) {
  return entry(device, {}, [&]() -> Result<> {
    return fail(explain_recv(*device, qp, srq, chain, bad,
                             refusal_of(qp != nullptr ? "ibv_post_recv" : "ibv_post_srq_recv", code)));
  });
}

rdmashim_status rdmashim_poll_failed(rdmashim_device* device, int code) {
  // The negative numbers of ibv_poll_cq are each provider's own, and no errno.
  return entry(device, {}, [&]() -> Result<> {
    const bool classic = code < 0 || code == EmulatedCq::kPollFailed;
    return fail(explain_common(
        *device, classic ? Refusal{"ibv_poll_cq", 0, {}} : Refusal{"ibv_start_poll", code, {}}));
  });
}

rdmashim_status rdmashim_check_completion(rdmashim_device* device, ibv_wc_status status, ibv_qp* qp,
                                          int opcode) {
  if (status == IBV_WC_SUCCESS) return RDMASHIM_OK;
  return entry(device, {}, [&]() -> Result<> {
    return fail(explain_completion(status, opcode, completion_facts(*device, status, qp)));
  });
}
