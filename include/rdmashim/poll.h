/* Polling for completions. It is inline, and runs the same instructions as the verbs. Include
 * <rdmashim/rdmashim.h> rather than this file. */
#ifndef RDMASHIM_POLL_H
#define RDMASHIM_POLL_H

#include <rdmashim/device.h>
#include <rdmashim/post.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A handle for extended polling of a CQ, native or emulated. Pass it by value; it is valid until the CQ is
 * destroyed. The fields are private: they may point to emulated objects, which must never be passed to a
 * verb. */
typedef struct rdmashim_poller {
  struct ibv_cq_ex* private_cq;
  rdmashim_device* private_device;
} rdmashim_poller;

/* Internal: the error handler for the inline poll functions. Do not call it directly. */
RDMASHIM_API RDMASHIM_PRIVATE_COLD rdmashim_status
rdmashim_private_poll_failed(rdmashim_device* device, int code) __asm__("rdmashim_poll_failed");

/* Polls up to `capacity` CQEs, like ibv_poll_cq(), and sets *count to their number, which may be 0. A CQE
 * with an error status does not fail the call; see rdmashim_check_completion(). */
static inline rdmashim_status rdmashim_poll_cq(rdmashim_device* device, struct ibv_cq* cq, int capacity,
                                               struct ibv_wc* completions, int* count) {
  const int polled = ibv_poll_cq(cq, capacity, completions);
  if (polled < 0) return rdmashim_private_as_failure(rdmashim_private_poll_failed(device, polled));
  *count = polled;
  return RDMASHIM_OK;
}

/* Internal: converts the result of ibv_start_poll() or ibv_next_poll(). */
static inline rdmashim_status rdmashim_private_poll_status(rdmashim_poller poller, int code) {
  if (code == 0) return RDMASHIM_OK;
  if (code == ENOENT) return RDMASHIM_EMPTY;
  return rdmashim_private_as_failure(rdmashim_private_poll_failed(poller.private_device, code));
}

/* Starts polling and moves to the first CQE, like ibv_start_poll(), or returns RDMASHIM_EMPTY. After
 * RDMASHIM_OK, and only then, the thread holds the CQ's lock until rdmashim_end_poll(). At other times the CQ
 * may be polled or armed with plain verbs. */
static inline rdmashim_status rdmashim_start_poll(rdmashim_poller poller) {
  struct ibv_poll_cq_attr attr = {0};
  return rdmashim_private_poll_status(poller, poller.private_cq->start_poll(poller.private_cq, &attr));
}

/* Moves to the next CQE, like ibv_next_poll(), or returns RDMASHIM_EMPTY. Whatever it returns,
 * rdmashim_end_poll() is still needed. */
static inline rdmashim_status rdmashim_next_poll(rdmashim_poller poller) {
  return rdmashim_private_poll_status(poller, poller.private_cq->next_poll(poller.private_cq));
}

/* Ends polling and releases the CQ's lock, like ibv_end_poll(). */
static inline void rdmashim_end_poll(rdmashim_poller poller) {
  poller.private_cq->end_poll(poller.private_cq);
}

/* Returns the wr_id of the current CQE. */
static inline uint64_t rdmashim_wc_wr_id(rdmashim_poller poller) { return poller.private_cq->wr_id; }

/* Returns the status of the current CQE. */
static inline enum ibv_wc_status rdmashim_wc_status(rdmashim_poller poller) {
  return poller.private_cq->status;
}

/* rdmashim_wc_NAME(poller) reads a field of the current CQE, like ibv_wc_read_NAME(). A field that has an
 * IBV_WC_EX_WITH_* flag may be read only if the CQ's wc_flags had it. */
#define RDMASHIM_WC_FIELD(type, name, slot)                       \
  static inline type rdmashim_wc_##name(rdmashim_poller poller) { \
    return poller.private_cq->slot(poller.private_cq);            \
  }
RDMASHIM_WC_FIELD(enum ibv_wc_opcode, opcode, read_opcode)
RDMASHIM_WC_FIELD(uint32_t, vendor_err, read_vendor_err)
RDMASHIM_WC_FIELD(uint32_t, byte_len, read_byte_len)
RDMASHIM_WC_FIELD(uint32_t, imm_data, read_imm_data)
RDMASHIM_WC_FIELD(uint32_t, invalidated_rkey, read_imm_data)
RDMASHIM_WC_FIELD(uint32_t, qp_num, read_qp_num)
RDMASHIM_WC_FIELD(uint32_t, src_qp, read_src_qp)
RDMASHIM_WC_FIELD(unsigned, flags, read_wc_flags)
RDMASHIM_WC_FIELD(uint32_t, slid, read_slid)
RDMASHIM_WC_FIELD(uint8_t, sl, read_sl)
RDMASHIM_WC_FIELD(uint8_t, dlid_path_bits, read_dlid_path_bits)
RDMASHIM_WC_FIELD(uint16_t, cvlan, read_cvlan)
RDMASHIM_WC_FIELD(uint32_t, flow_tag, read_flow_tag)
/* In ticks of hca_core_clock. Under timestamp.software it is the time of polling, in CLOCK_MONOTONIC
 * nanoseconds. */
RDMASHIM_WC_FIELD(uint64_t, completion_ts, read_completion_ts)
RDMASHIM_WC_FIELD(uint64_t, completion_wallclock_ns, read_completion_wallclock_ns)
#undef RDMASHIM_WC_FIELD

/* Values for `opcode` below, in addition to enum ibv_wr_opcode. */
enum { RDMASHIM_OPCODE_UNKNOWN = -1, RDMASHIM_OPCODE_RECV = -2 };

/* Explains a CQE's status. Returns RDMASHIM_OK for IBV_WC_SUCCESS, and otherwise the error that the status
 * means for this opcode on this QP. A failed CQE has no valid opcode, so pass that of the WR. `qp` may be
 * NULL. */
RDMASHIM_API rdmashim_status rdmashim_check_completion(rdmashim_device* device, enum ibv_wc_status status,
                                                       struct ibv_qp* qp, int opcode);

#ifdef __cplusplus
}
#endif
#endif
