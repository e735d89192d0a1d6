/* Posting work requests (WRs), inline. A classic post runs the same instructions as the verb, and a batch a
 * few more, to check it. Include <rdmashim/rdmashim.h> rather than this file. */
#ifndef RDMASHIM_POST_H
#define RDMASHIM_POST_H

#include <rdmashim/device.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Internal: the layout of ibv_qp_ex in the newest rdma-core, so that every operation is available with older
 * verbs headers too. */
typedef struct rdmashim_wr_ops rdmashim_wr_ops;

/* One piece of inline data, like struct ibv_data_buf. */
typedef struct rdmashim_buffer {
  const void* address;
  size_t length;
} rdmashim_buffer;

struct rdmashim_wr_ops {
  struct ibv_qp base;
  uint64_t comp_mask;
  uint64_t wr_id;
  unsigned int wr_flags;
  void (*atomic_cmp_swp)(rdmashim_wr_ops*, uint32_t rkey, uint64_t address, uint64_t compare, uint64_t swap);
  void (*atomic_fetch_add)(rdmashim_wr_ops*, uint32_t rkey, uint64_t address, uint64_t add);
  void (*bind_mw)(rdmashim_wr_ops*, struct ibv_mw* mw, uint32_t rkey, const struct ibv_mw_bind_info* info);
  void (*local_inv)(rdmashim_wr_ops*, uint32_t rkey);
  void (*rdma_read)(rdmashim_wr_ops*, uint32_t rkey, uint64_t address);
  void (*rdma_write)(rdmashim_wr_ops*, uint32_t rkey, uint64_t address);
  void (*rdma_write_imm)(rdmashim_wr_ops*, uint32_t rkey, uint64_t address, uint32_t immediate);
  void (*send)(rdmashim_wr_ops*);
  void (*send_imm)(rdmashim_wr_ops*, uint32_t immediate);
  void (*send_inv)(rdmashim_wr_ops*, uint32_t rkey);
  void (*send_tso)(rdmashim_wr_ops*, const void* header, uint16_t header_size, uint16_t mss);
  void (*set_ud_addr)(rdmashim_wr_ops*, struct ibv_ah* ah, uint32_t qp_number, uint32_t qkey);
  void (*set_xrc_srqn)(rdmashim_wr_ops*, uint32_t srq_number);
  void (*set_inline_data)(rdmashim_wr_ops*, const void* address, size_t length);
  void (*set_inline_data_list)(rdmashim_wr_ops*, size_t count, const rdmashim_buffer* buffers);
  void (*set_sge)(rdmashim_wr_ops*, uint32_t lkey, uint64_t address, uint32_t length);
  void (*set_sge_list)(rdmashim_wr_ops*, size_t count, const struct ibv_sge* sges);
  void (*start)(rdmashim_wr_ops*);
  int (*complete)(rdmashim_wr_ops*);
  void (*abort)(rdmashim_wr_ops*);
  void (*atomic_write)(rdmashim_wr_ops*, uint32_t rkey, uint64_t address, const void* value);
  void (*flush)(rdmashim_wr_ops*, uint32_t rkey, uint64_t address, size_t length, uint8_t type,
                uint8_t level);
};

/* Internal: what the inline calls check a batch against. The SQ's lock guards `requests`. */
typedef struct rdmashim_sq_state {
  uint64_t operations; /* the QP's send_ops_flags */
  uint32_t depth;
  int32_t requests; /* in the open batch; negative after a mistake */
} rdmashim_sq_state;

enum rdmashim_private_mistake {
  RDMASHIM_PRIVATE_BAD_OPERATION = 1,
  RDMASHIM_PRIVATE_NO_OPERATION = 2,
  RDMASHIM_PRIVATE_TOO_MANY_SGES = 3,
  RDMASHIM_PRIVATE_INLINE_TOO_LARGE = 4,
  RDMASHIM_PRIVATE_TOO_LONG = 5
};

/* A handle for a QP's send queue (SQ), native or emulated. Pass it by value; it is valid until the QP is
 * destroyed. The fields are private: they may point to emulated objects, which must never be passed to a
 * verb. */
typedef struct rdmashim_sq {
  rdmashim_wr_ops* private_wr;
  struct ibv_qp* private_post;
  rdmashim_sq_state* private_state;
  uint32_t private_max_sge;
  uint32_t private_max_inline;
} rdmashim_sq;

#define RDMASHIM_PRIVATE_COLD __attribute__((cold))

/* Internal: error handlers for the inline post functions. Do not call them directly. The asm labels are the
 * symbols that release 0.1 exported. */
RDMASHIM_API RDMASHIM_PRIVATE_COLD rdmashim_status rdmashim_private_send_failed(
    rdmashim_sq_state* state, struct ibv_qp* target, uint32_t max_sge, uint32_t max_inline,
    const struct ibv_send_wr* chain, const struct ibv_send_wr* bad, int code) __asm__("rdmashim_send_failed");
RDMASHIM_API RDMASHIM_PRIVATE_COLD void rdmashim_private_wr_mistake(rdmashim_sq_state* state,
                                                                    enum rdmashim_private_mistake mistake,
                                                                    size_t asked);
/* `code` is from ibv_wr_complete, or 0 for a batch with a mistake, which is still open. */
RDMASHIM_API RDMASHIM_PRIVATE_COLD rdmashim_status rdmashim_private_wr_failed(rdmashim_sq_state* state,
                                                                              int code);
RDMASHIM_API RDMASHIM_PRIVATE_COLD rdmashim_status rdmashim_private_recv_failed(
    rdmashim_device* device, struct ibv_qp* qp, struct ibv_srq* srq, const struct ibv_recv_wr* chain,
    const struct ibv_recv_wr* bad, int code) __asm__("rdmashim_recv_failed");

/* Internal: tells the compiler that an error handler never returns RDMASHIM_OK, so that the caller's test of
 * the status costs nothing. */
static inline rdmashim_status rdmashim_private_as_failure(rdmashim_status status) {
  if (status == RDMASHIM_OK) __builtin_unreachable();
  return status;
}

/* Internal: converts the result of ibv_post_send(). The handle is passed by address, so that its fields are
 * loaded only after a failure. */
static inline rdmashim_status rdmashim_private_send_status(const rdmashim_sq* sq,
                                                           const struct ibv_send_wr* chain,
                                                           struct ibv_send_wr* const* bad, int code) {
  if (code == 0) return RDMASHIM_OK;
  return rdmashim_private_as_failure(rdmashim_private_send_failed(
      sq->private_state, sq->private_post, sq->private_max_sge, sq->private_max_inline, chain, *bad, code));
}

/* Internal: up to IBV_WR_TSO, an operation's bit in send_ops_flags is its opcode. These two are newer. */
enum { RDMASHIM_PRIVATE_FLUSH_BIT = 11, RDMASHIM_PRIVATE_ATOMIC_WRITE_BIT = 12 };

/* Internal: whether the batch may have one more WR. `bit` is its operation's bit in send_ops_flags. */
static inline bool rdmashim_private_admit(rdmashim_sq sq, int bit) {
  rdmashim_sq_state* state = sq.private_state;
  if ((state->operations >> bit & 1) == 0) {
    rdmashim_private_wr_mistake(state, RDMASHIM_PRIVATE_BAD_OPERATION, 0);
    return false;
  }
  if ((uint32_t)state->requests >= state->depth) {
    rdmashim_private_wr_mistake(state, RDMASHIM_PRIVATE_TOO_LONG, 0);
    return false;
  }
  ++state->requests;
  return true;
}

/* Internal: whether there is a WR for a setter to apply to, and `asked` is within its limit. */
static inline bool rdmashim_private_may_set(rdmashim_sq sq, size_t asked, uint32_t most,
                                            enum rdmashim_private_mistake otherwise) {
  if (sq.private_state->requests > 0 && asked <= most) return true;
  rdmashim_private_wr_mistake(sq.private_state, otherwise, asked);
  return false;
}
static inline bool rdmashim_private_has_wr(rdmashim_sq sq) {
  return rdmashim_private_may_set(sq, 0, 0, RDMASHIM_PRIVATE_NO_OPERATION);
}

/* Posts a list of send WRs, like ibv_post_send(). After a failure *bad is the first WR that was not posted;
 * `bad` must not be NULL. A full SQ is RDMASHIM_ERR_RETRY on every provider, and so is a post that
 * rate_limit.pace delays. */
static inline rdmashim_status rdmashim_post_send(rdmashim_sq sq, struct ibv_send_wr* chain,
                                                 struct ibv_send_wr** bad) {
  return rdmashim_private_send_status(&sq, chain, bad, ibv_post_send(sq.private_post, chain, bad));
}

/* Posts a list of receive WRs, like ibv_post_recv(). `bad` is as for rdmashim_post_send(). A full RQ is
 * RDMASHIM_ERR_RETRY. */
static inline rdmashim_status rdmashim_post_recv(rdmashim_device* device, struct ibv_qp* qp,
                                                 struct ibv_recv_wr* chain, struct ibv_recv_wr** bad) {
  const int code = ibv_post_recv(qp, chain, bad);
  if (code == 0) return RDMASHIM_OK;
  return rdmashim_private_as_failure(rdmashim_private_recv_failed(device, qp, NULL, chain, *bad, code));
}

/* Posts a list of receive WRs to an SRQ, like ibv_post_srq_recv(). `bad` is as for rdmashim_post_send(). A
 * full SRQ is RDMASHIM_ERR_RETRY. */
static inline rdmashim_status rdmashim_post_srq_recv(rdmashim_device* device, struct ibv_srq* srq,
                                                     struct ibv_recv_wr* chain, struct ibv_recv_wr** bad) {
  const int code = ibv_post_srq_recv(srq, chain, bad);
  if (code == 0) return RDMASHIM_OK;
  return rdmashim_private_as_failure(rdmashim_private_recv_failed(device, NULL, srq, chain, *bad, code));
}

/* Starts a batch of send WRs, like ibv_wr_start(). For each WR, call rdmashim_wr_next(), one operation from
 * the QP's send_ops_flags, and its rdmashim_wr_set_*() calls. Their errors are reported by
 * rdmashim_wr_complete(). The thread holds the SQ's lock until that or rdmashim_wr_abort(). */
static inline void rdmashim_wr_start(rdmashim_sq sq) {
  sq.private_wr->start(sq.private_wr);
  sq.private_state->requests = 0;
}

/* Ends a batch and discards its WRs, like ibv_wr_abort(). */
static inline void rdmashim_wr_abort(rdmashim_sq sq) { sq.private_wr->abort(sq.private_wr); }

/* Ends a batch and posts all of its WRs or none, like ibv_wr_complete(). RDMASHIM_ERR_RETRY means that the
 * batch will fit once the SQ has room. A batch that can never fit gives bad_opcode, too_many_sges,
 * inline_too_large or batch_too_large, on every provider.
 *
 * There is one exception. If a provider refuses a WR of an emulated batch for a limit that it does not
 * advertise, the reason is batch_cut_short, and the error's `allowed` is the number of WRs that were posted.
 */
static inline rdmashim_status rdmashim_wr_complete(rdmashim_sq sq) {
  int code = 0;
  if (sq.private_state->requests >= 0) {
    code = sq.private_wr->complete(sq.private_wr);
    if (code == 0) return RDMASHIM_OK;
  }
  return rdmashim_private_as_failure(rdmashim_private_wr_failed(sq.private_state, code));
}

/* Sets the wr_id and the enum ibv_send_flags of the WRs that follow. */
static inline void rdmashim_wr_next(rdmashim_sq sq, uint64_t wr_id, unsigned flags) {
  sq.private_wr->wr_id = wr_id;
  sq.private_wr->wr_flags = flags;
}

/* Adds a SEND WR. */
static inline void rdmashim_wr_send(rdmashim_sq sq) {
  if (rdmashim_private_admit(sq, IBV_WR_SEND)) sq.private_wr->send(sq.private_wr);
}

/* Adds a SEND WR with immediate data, which is in network byte order. */
static inline void rdmashim_wr_send_imm(rdmashim_sq sq, uint32_t immediate) {
  if (rdmashim_private_admit(sq, IBV_WR_SEND_WITH_IMM)) sq.private_wr->send_imm(sq.private_wr, immediate);
}

/* Adds a SEND WR that invalidates the peer's `rkey`. */
static inline void rdmashim_wr_send_inv(rdmashim_sq sq, uint32_t rkey) {
  if (rdmashim_private_admit(sq, IBV_WR_SEND_WITH_INV)) sq.private_wr->send_inv(sq.private_wr, rkey);
}

/* Adds a TCP segmentation offload WR: each segment has `header` and up to `mss` bytes of payload. */
static inline void rdmashim_wr_send_tso(rdmashim_sq sq, const void* header, uint16_t header_size,
                                        uint16_t mss) {
  if (rdmashim_private_admit(sq, IBV_WR_TSO))
    sq.private_wr->send_tso(sq.private_wr, header, header_size, mss);
}

/* Adds an RDMA WRITE WR to the remote `address`. */
static inline void rdmashim_wr_rdma_write(rdmashim_sq sq, uint32_t rkey, uint64_t address) {
  if (rdmashim_private_admit(sq, IBV_WR_RDMA_WRITE)) sq.private_wr->rdma_write(sq.private_wr, rkey, address);
}

/* Adds an RDMA WRITE WR with immediate data, in network byte order. It consumes a receive WR at the peer. */
static inline void rdmashim_wr_rdma_write_imm(rdmashim_sq sq, uint32_t rkey, uint64_t address,
                                              uint32_t immediate) {
  if (rdmashim_private_admit(sq, IBV_WR_RDMA_WRITE_WITH_IMM))
    sq.private_wr->rdma_write_imm(sq.private_wr, rkey, address, immediate);
}

/* Adds an RDMA READ WR from the remote `address`. */
static inline void rdmashim_wr_rdma_read(rdmashim_sq sq, uint32_t rkey, uint64_t address) {
  if (rdmashim_private_admit(sq, IBV_WR_RDMA_READ)) sq.private_wr->rdma_read(sq.private_wr, rkey, address);
}

/* Adds a compare-and-swap WR on 8 aligned remote bytes. Its SGE receives the old value. */
static inline void rdmashim_wr_atomic_cmp_swp(rdmashim_sq sq, uint32_t rkey, uint64_t address,
                                              uint64_t compare, uint64_t swap) {
  if (rdmashim_private_admit(sq, IBV_WR_ATOMIC_CMP_AND_SWP))
    sq.private_wr->atomic_cmp_swp(sq.private_wr, rkey, address, compare, swap);
}

/* Adds a fetch-and-add WR on 8 aligned remote bytes. Its SGE receives the old value. */
static inline void rdmashim_wr_atomic_fetch_add(rdmashim_sq sq, uint32_t rkey, uint64_t address,
                                                uint64_t add) {
  if (rdmashim_private_admit(sq, IBV_WR_ATOMIC_FETCH_AND_ADD))
    sq.private_wr->atomic_fetch_add(sq.private_wr, rkey, address, add);
}

/* Adds an ATOMIC WRITE WR of the 8 bytes at `value`. It takes no SGE. */
static inline void rdmashim_wr_atomic_write(rdmashim_sq sq, uint32_t rkey, uint64_t address,
                                            const void* value) {
  if (rdmashim_private_admit(sq, RDMASHIM_PRIVATE_ATOMIC_WRITE_BIT))
    sq.private_wr->atomic_write(sq.private_wr, rkey, address, value);
}

/* Adds a FLUSH WR for a remote range. `type` is enum ibv_placement_type, and `level` is enum
 * ibv_selectivity_level. */
static inline void rdmashim_wr_flush(rdmashim_sq sq, uint32_t rkey, uint64_t address, size_t length,
                                     uint8_t type, uint8_t level) {
  if (rdmashim_private_admit(sq, RDMASHIM_PRIVATE_FLUSH_BIT))
    sq.private_wr->flush(sq.private_wr, rkey, address, length, type, level);
}

/* Adds a WR that binds a type 2 MW, with `rkey` as its new key. */
static inline void rdmashim_wr_bind_mw(rdmashim_sq sq, struct ibv_mw* mw, uint32_t rkey,
                                       const struct ibv_mw_bind_info* info) {
  if (rdmashim_private_admit(sq, IBV_WR_BIND_MW)) sq.private_wr->bind_mw(sq.private_wr, mw, rkey, info);
}

/* Adds a WR that invalidates a local `rkey`. */
static inline void rdmashim_wr_local_inv(rdmashim_sq sq, uint32_t rkey) {
  if (rdmashim_private_admit(sq, IBV_WR_LOCAL_INV)) sq.private_wr->local_inv(sq.private_wr, rkey);
}

/* Sets the current WR's data to one SGE. The memory must stay valid until the WR completes. */
static inline void rdmashim_wr_set_sge(rdmashim_sq sq, uint32_t lkey, uint64_t address, uint32_t length) {
  if (rdmashim_private_has_wr(sq)) sq.private_wr->set_sge(sq.private_wr, lkey, address, length);
}

/* Sets the current WR's data to a list of at most max_send_sge SGEs. The list itself is copied. */
static inline void rdmashim_wr_set_sge_list(rdmashim_sq sq, size_t count, const struct ibv_sge* sges) {
  if (rdmashim_private_may_set(sq, count, sq.private_max_sge, RDMASHIM_PRIVATE_TOO_MANY_SGES))
    sq.private_wr->set_sge_list(sq.private_wr, count, sges);
}

/* Copies up to max_inline_data bytes into the current WR. It needs no MR and no IBV_SEND_INLINE. */
static inline void rdmashim_wr_set_inline_data(rdmashim_sq sq, const void* address, size_t length) {
  if (rdmashim_private_may_set(sq, length, sq.private_max_inline, RDMASHIM_PRIVATE_INLINE_TOO_LARGE))
    sq.private_wr->set_inline_data(sq.private_wr, address, length);
}

/* Copies several buffers into the current WR, up to max_inline_data bytes in total. */
static inline void rdmashim_wr_set_inline_data_list(rdmashim_sq sq, size_t count,
                                                    const rdmashim_buffer* buffers) {
  size_t length = 0;
  for (size_t i = 0; i < count; ++i) length += buffers[i].length;
  if (rdmashim_private_may_set(sq, length, sq.private_max_inline, RDMASHIM_PRIVATE_INLINE_TOO_LARGE))
    sq.private_wr->set_inline_data_list(sq.private_wr, count, buffers);
}

/* Sets the destination of the current WR on a UD QP. The AH must stay valid until the WR completes. */
static inline void rdmashim_wr_set_ud_addr(rdmashim_sq sq, struct ibv_ah* ah, uint32_t qp_number,
                                           uint32_t qkey) {
  if (rdmashim_private_has_wr(sq)) sq.private_wr->set_ud_addr(sq.private_wr, ah, qp_number, qkey);
}

/* Sets the destination SRQ of the current WR on an XRC QP. */
static inline void rdmashim_wr_set_xrc_srqn(rdmashim_sq sq, uint32_t srq_number) {
  if (rdmashim_private_has_wr(sq)) sq.private_wr->set_xrc_srqn(sq.private_wr, srq_number);
}

#ifdef __cplusplus
}
#endif
#endif
