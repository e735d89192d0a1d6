// The ways out of the inline posting and polling calls. Nothing here runs when they succeed.
#include "shim/entry.hpp"
#include "shim/explain/completion.hpp"
#include "shim/explain/post.hpp"
#include "shim/explain/queues.hpp"
#include "shim/fallbacks/cq_extended.hpp"
#include "shim/fallbacks/wr_api.hpp"

namespace rdmashim {
namespace {

Error held_back(Pacer& pacer, const char* call) {
  const auto wait = std::chrono::ceil<std::chrono::microseconds>(pacer.wait()).count();
  return Error("rate_paced",
               text("the QP is paced to {} kbit/s, and may post again in {} us", pacer.rate(), wait))
      .from({call, EAGAIN, {}})
      .in("wait_us", static_cast<std::uint64_t>(wait));
}

std::uint64_t mark_of(const ibv_qp& qp, std::uint32_t max_sge, std::uint32_t max_inline) {
  return std::uint64_t{max_inline} << 32 | max_sge << 8 | qp.qp_type;
}

template <class Explain>
rdmashim_status post_failed(Device* device, const PostAttempt& attempt, Explain explain) {
  if (attempt.repeats(last_full_queue())) return RDMASHIM_ERR_RETRY;
  const rdmashim_status status = entry(device, {}, [&]() -> Result<> { return fail(explain()); });
  if (std::string_view(rdmashim_last_error()->reason) == "queue_full") last_full_queue() = attempt;
  return status;
}

}  // namespace
}  // namespace rdmashim

using namespace rdmashim;

rdmashim_status rdmashim_send_failed(rdmashim_device* device, ibv_qp* target, uint32_t max_sge,
                                     uint32_t max_inline, const ibv_send_wr* chain, const ibv_send_wr* bad,
                                     int code) {
  return post_failed(device, attempt_of(*target, mark_of(*target, max_sge, max_inline), code, chain, bad),
                     [&] {
                       EmulatedSq::Core* gate = EmulatedSq::behind(target);
                       if (gate != nullptr && code == Pacer::kHeldBack)
                         return held_back(gate->pacer, "ibv_post_send");
                       const SendQueue queue{gate != nullptr ? gate->qp : target, max_sge, max_inline};
                       return explain_send(*device, queue, chain, bad, refusal_of("ibv_post_send", code));
                     });
}

rdmashim_status rdmashim_batch_failed(rdmashim_device* device, rdmashim_wr_ops* ops, uint32_t max_sge,
                                      uint32_t max_inline, int code) {
  EmulatedSq::Core* emulated = EmulatedSq::behind(ops);
  return post_failed(
      device, {emulated == nullptr ? ops : nullptr, mark_of(ops->base, max_sge, max_inline), code}, [&] {
        const Refusal refusal = refusal_of("ibv_wr_complete", code);
        if (emulated == nullptr)
          return explain_native_batch(*device, {&ops->base, max_sge, max_inline}, refusal);
        if (code == Pacer::kHeldBack) return held_back(emulated->pacer, refusal.call);
        return explain_emulated_batch(*device, *emulated->qp, EmulatedSq::last_fault(), refusal);
      });
}

rdmashim_status rdmashim_recv_failed(rdmashim_device* device, ibv_qp* qp, ibv_srq* srq,
                                     const ibv_recv_wr* chain, const ibv_recv_wr* bad, int code) {
  return post_failed(
      device,
      qp != nullptr ? attempt_of(*qp, qp->qp_num, code, chain, bad) : attempt_of(*srq, 0, code, chain, bad),
      [&] {
        return explain_recv(*device, qp, srq, chain, bad,
                            refusal_of(qp != nullptr ? "ibv_post_recv" : "ibv_post_srq_recv", code));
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
