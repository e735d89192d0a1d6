/* Posting work. All of it is inline. A classic post runs the same instructions as the verb, and a batch a few
 * more, to check it. Include <rdmashim/rdmashim.h> rather than this file. */
#ifndef RDMASHIM_POST_H
#define RDMASHIM_POST_H

#include <rdmashim/device.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The layout of ibv_qp_ex in the newest release, so that every operation can be named whatever the caller's
 * headers. Programs do not use it directly. */
typedef struct rdmashim_wr_ops rdmashim_wr_ops;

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

/* A QP's send queue, native or emulated. Pass it by value; it lasts as long as the QP. The fields are
 * private: what they point to may be the shim's, and must never reach a verb. */
typedef struct rdmashim_sq {
  rdmashim_wr_ops* private_wr;
  struct ibv_qp* private_post;
  rdmashim_sq_state* private_state;
  uint32_t private_max_sge;
  uint32_t private_max_inline;
} rdmashim_sq;

#define RDMASHIM_COLD __attribute__((cold))

/* Internal: error handlers for the inline post functions. Do not call them directly. */
RDMASHIM_API RDMASHIM_COLD rdmashim_status rdmashim_send_failed(rdmashim_sq_state* state,
                                                                struct ibv_qp* target, uint32_t max_sge,
                                                                uint32_t max_inline,
                                                                const struct ibv_send_wr* chain,
                                                                const struct ibv_send_wr* bad, int code);
RDMASHIM_API RDMASHIM_COLD void rdmashim_private_wr_mistake(rdmashim_sq_state* state,
                                                            enum rdmashim_private_mistake mistake,
                                                            size_t asked);
/* `code` is from ibv_wr_complete, or 0 for a batch with a mistake, which is still open. */
RDMASHIM_API RDMASHIM_COLD rdmashim_status rdmashim_private_wr_failed(rdmashim_sq_state* state, int code);
RDMASHIM_API RDMASHIM_COLD rdmashim_status rdmashim_recv_failed(rdmashim_device* device, struct ibv_qp* qp,
                                                                struct ibv_srq* srq,
                                                                const struct ibv_recv_wr* chain,
                                                                const struct ibv_recv_wr* bad, int code);

/* Tells the compiler that a way out never returns RDMASHIM_OK, so that the caller's own test costs nothing.
 */
static inline rdmashim_status rdmashim_as_failure(rdmashim_status status) {
  if (status == RDMASHIM_OK) __builtin_unreachable();
  return status;
}

/* The status for a provider's code. They read the handle only after a failure, so one that lies in memory
 * need not be loaded before the call. */
static inline rdmashim_status rdmashim_send_outcome(const rdmashim_sq* sq, const struct ibv_send_wr* chain,
                                                    struct ibv_send_wr* const* bad, int code) {
  if (code == 0) return RDMASHIM_OK;
  return rdmashim_as_failure(rdmashim_send_failed(sq->private_state, sq->private_post, sq->private_max_sge,
                                                  sq->private_max_inline, chain, *bad, code));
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

/* As with the verbs, the requests before *bad have been posted, and `bad` must not be NULL. A full queue is
 * RDMASHIM_ERR_RETRY whatever the provider's own code for it, and so is a post that rate_limit.pace holds
 * back. */
static inline rdmashim_status rdmashim_post_send(rdmashim_sq sq, struct ibv_send_wr* chain,
                                                 struct ibv_send_wr** bad) {
  return rdmashim_send_outcome(&sq, chain, bad, ibv_post_send(sq.private_post, chain, bad));
}

static inline rdmashim_status rdmashim_post_recv(rdmashim_device* device, struct ibv_qp* qp,
                                                 struct ibv_recv_wr* chain, struct ibv_recv_wr** bad) {
  const int code = ibv_post_recv(qp, chain, bad);
  if (code == 0) return RDMASHIM_OK;
  return rdmashim_as_failure(rdmashim_recv_failed(device, qp, NULL, chain, *bad, code));
}

static inline rdmashim_status rdmashim_post_srq_recv(rdmashim_device* device, struct ibv_srq* srq,
                                                     struct ibv_recv_wr* chain, struct ibv_recv_wr** bad) {
  const int code = ibv_post_srq_recv(srq, chain, bad);
  if (code == 0) return RDMASHIM_OK;
  return rdmashim_as_failure(rdmashim_recv_failed(device, NULL, srq, chain, *bad, code));
}

/* A batch, as with ibv_wr_*: start; then for each request rdmashim_wr_next(), one operation that was named in
 * send_ops_flags, and its setters; then complete or abort. From start to end the thread holds the queue's
 * lock. */
static inline void rdmashim_wr_start(rdmashim_sq sq) {
  sq.private_wr->start(sq.private_wr);
  sq.private_state->requests = 0;
}
static inline void rdmashim_wr_abort(rdmashim_sq sq) { sq.private_wr->abort(sq.private_wr); }

/* Posts all of the batch, or none of it. RDMASHIM_ERR_RETRY means that it will fit once the SQ has room. An
 * operation outside send_ops_flags, too many SGEs, too much inline data and more WRs than max_send_wr are
 * other errors, on every provider.
 *
 * Only if a provider refuses a WR of an emulated batch for a cause that it does not advertise, the reason is
 * "batch_cut_short", and the error's `allowed` says how many WRs from the front were posted. */
static inline rdmashim_status rdmashim_wr_complete(rdmashim_sq sq) {
  int code = 0;
  if (sq.private_state->requests >= 0) {
    code = sq.private_wr->complete(sq.private_wr);
    if (code == 0) return RDMASHIM_OK;
  }
  return rdmashim_as_failure(rdmashim_private_wr_failed(sq.private_state, code));
}

/* The id and the enum ibv_send_flags of the operations that follow. */
static inline void rdmashim_wr_next(rdmashim_sq sq, uint64_t wr_id, unsigned flags) {
  sq.private_wr->wr_id = wr_id;
  sq.private_wr->wr_flags = flags;
}

/* Immediate data is in network byte order, as in the verbs. */
static inline void rdmashim_wr_send(rdmashim_sq sq) {
  if (rdmashim_private_admit(sq, IBV_WR_SEND)) sq.private_wr->send(sq.private_wr);
}
static inline void rdmashim_wr_send_imm(rdmashim_sq sq, uint32_t immediate) {
  if (rdmashim_private_admit(sq, IBV_WR_SEND_WITH_IMM)) sq.private_wr->send_imm(sq.private_wr, immediate);
}
static inline void rdmashim_wr_send_inv(rdmashim_sq sq, uint32_t rkey) {
  if (rdmashim_private_admit(sq, IBV_WR_SEND_WITH_INV)) sq.private_wr->send_inv(sq.private_wr, rkey);
}
static inline void rdmashim_wr_send_tso(rdmashim_sq sq, const void* header, uint16_t header_size,
                                        uint16_t mss) {
  if (rdmashim_private_admit(sq, IBV_WR_TSO))
    sq.private_wr->send_tso(sq.private_wr, header, header_size, mss);
}
static inline void rdmashim_wr_rdma_write(rdmashim_sq sq, uint32_t rkey, uint64_t address) {
  if (rdmashim_private_admit(sq, IBV_WR_RDMA_WRITE)) sq.private_wr->rdma_write(sq.private_wr, rkey, address);
}
static inline void rdmashim_wr_rdma_write_imm(rdmashim_sq sq, uint32_t rkey, uint64_t address,
                                              uint32_t immediate) {
  if (rdmashim_private_admit(sq, IBV_WR_RDMA_WRITE_WITH_IMM))
    sq.private_wr->rdma_write_imm(sq.private_wr, rkey, address, immediate);
}
static inline void rdmashim_wr_rdma_read(rdmashim_sq sq, uint32_t rkey, uint64_t address) {
  if (rdmashim_private_admit(sq, IBV_WR_RDMA_READ)) sq.private_wr->rdma_read(sq.private_wr, rkey, address);
}
static inline void rdmashim_wr_atomic_cmp_swp(rdmashim_sq sq, uint32_t rkey, uint64_t address,
                                              uint64_t compare, uint64_t swap) {
  if (rdmashim_private_admit(sq, IBV_WR_ATOMIC_CMP_AND_SWP))
    sq.private_wr->atomic_cmp_swp(sq.private_wr, rkey, address, compare, swap);
}
static inline void rdmashim_wr_atomic_fetch_add(rdmashim_sq sq, uint32_t rkey, uint64_t address,
                                                uint64_t add) {
  if (rdmashim_private_admit(sq, IBV_WR_ATOMIC_FETCH_AND_ADD))
    sq.private_wr->atomic_fetch_add(sq.private_wr, rkey, address, add);
}
static inline void rdmashim_wr_atomic_write(rdmashim_sq sq, uint32_t rkey, uint64_t address,
                                            const void* value) {
  if (rdmashim_private_admit(sq, RDMASHIM_PRIVATE_ATOMIC_WRITE_BIT))
    sq.private_wr->atomic_write(sq.private_wr, rkey, address, value);
}
static inline void rdmashim_wr_flush(rdmashim_sq sq, uint32_t rkey, uint64_t address, size_t length,
                                     uint8_t type, uint8_t level) {
  if (rdmashim_private_admit(sq, RDMASHIM_PRIVATE_FLUSH_BIT))
    sq.private_wr->flush(sq.private_wr, rkey, address, length, type, level);
}
static inline void rdmashim_wr_bind_mw(rdmashim_sq sq, struct ibv_mw* mw, uint32_t rkey,
                                       const struct ibv_mw_bind_info* info) {
  if (rdmashim_private_admit(sq, IBV_WR_BIND_MW)) sq.private_wr->bind_mw(sq.private_wr, mw, rkey, info);
}
static inline void rdmashim_wr_local_inv(rdmashim_sq sq, uint32_t rkey) {
  if (rdmashim_private_admit(sq, IBV_WR_LOCAL_INV)) sq.private_wr->local_inv(sq.private_wr, rkey);
}

static inline void rdmashim_wr_set_sge(rdmashim_sq sq, uint32_t lkey, uint64_t address, uint32_t length) {
  if (rdmashim_private_has_wr(sq)) sq.private_wr->set_sge(sq.private_wr, lkey, address, length);
}
static inline void rdmashim_wr_set_sge_list(rdmashim_sq sq, size_t count, const struct ibv_sge* sges) {
  if (rdmashim_private_may_set(sq, count, sq.private_max_sge, RDMASHIM_PRIVATE_TOO_MANY_SGES))
    sq.private_wr->set_sge_list(sq.private_wr, count, sges);
}
/* The data is copied before these two return. IBV_SEND_INLINE is not needed. */
static inline void rdmashim_wr_set_inline_data(rdmashim_sq sq, const void* address, size_t length) {
  if (rdmashim_private_may_set(sq, length, sq.private_max_inline, RDMASHIM_PRIVATE_INLINE_TOO_LARGE))
    sq.private_wr->set_inline_data(sq.private_wr, address, length);
}
static inline void rdmashim_wr_set_inline_data_list(rdmashim_sq sq, size_t count,
                                                    const rdmashim_buffer* buffers) {
  size_t length = 0;
  for (size_t i = 0; i < count; ++i) length += buffers[i].length;
  if (rdmashim_private_may_set(sq, length, sq.private_max_inline, RDMASHIM_PRIVATE_INLINE_TOO_LARGE))
    sq.private_wr->set_inline_data_list(sq.private_wr, count, buffers);
}
static inline void rdmashim_wr_set_ud_addr(rdmashim_sq sq, struct ibv_ah* ah, uint32_t qp_number,
                                           uint32_t qkey) {
  if (rdmashim_private_has_wr(sq)) sq.private_wr->set_ud_addr(sq.private_wr, ah, qp_number, qkey);
}
static inline void rdmashim_wr_set_xrc_srqn(rdmashim_sq sq, uint32_t srq_number) {
  if (rdmashim_private_has_wr(sq)) sq.private_wr->set_xrc_srqn(sq.private_wr, srq_number);
}

#ifdef __cplusplus
}
#endif
#endif
