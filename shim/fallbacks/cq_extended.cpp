#include "shim/fallbacks/cq_extended.hpp"

#include <chrono>
#include <cstring>

namespace rdmashim {
namespace {

using CqCore = EmulatedCq::Core;

CqCore& core(ibv_cq_ex* face) { return *reinterpret_cast<CqCore*>(face); }

template <class Clock>
std::uint64_t now_ns() {
  return std::chrono::duration_cast<std::chrono::nanoseconds>(Clock::now().time_since_epoch()).count();
}

template <bool kStamps>
int next_poll(ibv_cq_ex* face) {
  CqCore& self = core(face);
  const int count = self.poll(self.cq, 1, &self.current);
  if (count != 1) [[unlikely]]
    return count == 0 ? ENOENT : EmulatedCq::kPollFailed;
  face->wr_id = self.current.wr_id;
  face->status = self.current.status;
  if constexpr (kStamps) {
    self.monotonic_ns = now_ns<std::chrono::steady_clock>();
    self.wallclock_ns = now_ns<std::chrono::system_clock>();
  }
  return 0;
}

template <bool kStamps, bool kLocks>
int start_poll(ibv_cq_ex* face, ibv_poll_cq_attr* attr) {
  if (attr->comp_mask != 0) [[unlikely]]
    return EINVAL;
  if constexpr (kLocks) core(face).lock.lock();
  const int code = next_poll<kStamps>(face);
  if (kLocks && code != 0) core(face).lock.unlock();
  return code;
}

template <class Value, auto kMember>
Value read(ibv_cq_ex* face) {
  return core(face).current.*kMember;
}

template <class Value>
Value absent(ibv_cq_ex*) {
  return 0;
}

}  // namespace

std::string_view EmulatedCq::obstacle(const ibv_cq_init_attr_ex& request) {
  if ((request.wc_flags & ~(IBV_WC_STANDARD_FLAGS | kTimestampFlags)) != 0) return "wc_flags";
  if ((request.comp_mask & ~std::uint32_t{IBV_CQ_INIT_ATTR_MASK_FLAGS}) != 0) return "comp_mask";
  const bool has_flags = request.comp_mask != 0;
  return has_flags && (request.flags & ~std::uint32_t{IBV_CREATE_CQ_ATTR_SINGLE_THREADED}) != 0 ? "flags"
                                                                                                : "";
}

EmulatedCq::EmulatedCq(ibv_cq* cq, const ibv_cq_init_attr_ex& request) {
  core_.cq = cq;
  core_.poll = cq->context->ops.poll_cq;
  core_.newer_slots.fill(reinterpret_cast<void (*)()>(absent<std::uint64_t>));

  ibv_cq_ex& face = core_.face;
  face = {.context = cq->context,
          .channel = cq->channel,
          .cq_context = cq->cq_context,
          .handle = cq->handle,
          .cqe = cq->cqe};
  const bool stamps = (request.wc_flags & kTimestampFlags) != 0;
  const bool locks = request.comp_mask == 0 || (request.flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED) == 0;
  face.start_poll = stamps  ? start_poll<true, true>
                    : locks ? start_poll<false, true>
                            : start_poll<false, false>;
  face.next_poll = stamps ? next_poll<true> : next_poll<false>;
  face.end_poll = [](ibv_cq_ex* self) { core(self).lock.unlock(); };
  face.read_opcode = read<ibv_wc_opcode, &ibv_wc::opcode>;
  face.read_vendor_err = read<std::uint32_t, &ibv_wc::vendor_err>;
  face.read_byte_len = read<std::uint32_t, &ibv_wc::byte_len>;
  face.read_imm_data = [](ibv_cq_ex* self) { return core(self).current.imm_data; };
  face.read_qp_num = read<std::uint32_t, &ibv_wc::qp_num>;
  face.read_src_qp = read<std::uint32_t, &ibv_wc::src_qp>;
  face.read_wc_flags = read<unsigned, &ibv_wc::wc_flags>;
  face.read_slid = read<std::uint32_t, &ibv_wc::slid>;
  face.read_sl = read<std::uint8_t, &ibv_wc::sl>;
  face.read_dlid_path_bits = read<std::uint8_t, &ibv_wc::dlid_path_bits>;
  face.read_completion_ts = [](ibv_cq_ex* self) { return core(self).monotonic_ns; };
  face.read_completion_wallclock_ns = [](ibv_cq_ex* self) { return core(self).wallclock_ns; };
  face.read_cvlan = absent<std::uint16_t>;
  face.read_flow_tag = absent<std::uint32_t>;
  face.read_tm_info = [](ibv_cq_ex*, ibv_wc_tm_info* info) { *info = {}; };
}

}  // namespace rdmashim
