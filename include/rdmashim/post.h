/* Posting work. All of it is inline, and runs the same instructions as the verbs. Include
 * <rdmashim/rdmashim.h> rather than this file. */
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

/* A QP's send queue, native or emulated. Pass it by value; it lasts as long as the QP. The fields are
 * private: what they point to may be the shim's, and must never reach a verb. */
typedef struct rdmashim_sq {
  rdmashim_wr_ops* private_wr;
  struct ibv_qp* private_post;
  rdmashim_device* private_device;
  uint32_t private_max_sge;
  uint32_t private_max_inline;
} rdmashim_sq;

#define RDMASHIM_COLD __attribute__((cold))

/* The ways out of the inline calls. */
RDMASHIM_API RDMASHIM_COLD rdmashim_status rdmashim_send_failed(rdmashim_device* device,
                                                                struct ibv_qp* target, uint32_t max_sge,
                                                                uint32_t max_inline,
                                                                const struct ibv_send_wr* chain,
                                                                const struct ibv_send_wr* bad, int code);
RDMASHIM_API RDMASHIM_COLD rdmashim_status rdmashim_batch_failed(rdmashim_device* device,
                                                                 rdmashim_wr_ops* ops, uint32_t max_sge,
                                                                 uint32_t max_inline, int code);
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
  return rdmashim_as_failure(rdmashim_send_failed(sq->private_device, sq->private_post, sq->private_max_sge,
                                                  sq->private_max_inline, chain, *bad, code));
}
static inline rdmashim_status rdmashim_batch_outcome(const rdmashim_sq* sq, int code) {
  if (code == 0) return RDMASHIM_OK;
  return rdmashim_as_failure(rdmashim_batch_failed(sq->private_device, sq->private_wr, sq->private_max_sge,
                                                   sq->private_max_inline, code));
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
static inline void rdmashim_wr_start(rdmashim_sq sq) { sq.private_wr->start(sq.private_wr); }
static inline void rdmashim_wr_abort(rdmashim_sq sq) { sq.private_wr->abort(sq.private_wr); }

/* After a failure nothing was posted, with one exception. If an emulated queue fills in mid-batch, the error
 * is "batch_cut_short" with the field "requests", and `allowed` says how many from the front were posted. */
static inline rdmashim_status rdmashim_wr_complete(rdmashim_sq sq) {
  return rdmashim_batch_outcome(&sq, sq.private_wr->complete(sq.private_wr));
}

/* The id and the enum ibv_send_flags of the operations that follow. */
static inline void rdmashim_wr_next(rdmashim_sq sq, uint64_t wr_id, unsigned flags) {
  sq.private_wr->wr_id = wr_id;
  sq.private_wr->wr_flags = flags;
}

/* Immediate data is in network byte order, as in the verbs. */
static inline void rdmashim_wr_send(rdmashim_sq sq) { sq.private_wr->send(sq.private_wr); }
static inline void rdmashim_wr_send_imm(rdmashim_sq sq, uint32_t immediate) {
  sq.private_wr->send_imm(sq.private_wr, immediate);
}
static inline void rdmashim_wr_send_inv(rdmashim_sq sq, uint32_t rkey) {
  sq.private_wr->send_inv(sq.private_wr, rkey);
}
static inline void rdmashim_wr_send_tso(rdmashim_sq sq, const void* header, uint16_t header_size,
                                        uint16_t mss) {
  sq.private_wr->send_tso(sq.private_wr, header, header_size, mss);
}
static inline void rdmashim_wr_rdma_write(rdmashim_sq sq, uint32_t rkey, uint64_t address) {
  sq.private_wr->rdma_write(sq.private_wr, rkey, address);
}
static inline void rdmashim_wr_rdma_write_imm(rdmashim_sq sq, uint32_t rkey, uint64_t address,
                                              uint32_t immediate) {
  sq.private_wr->rdma_write_imm(sq.private_wr, rkey, address, immediate);
}
static inline void rdmashim_wr_rdma_read(rdmashim_sq sq, uint32_t rkey, uint64_t address) {
  sq.private_wr->rdma_read(sq.private_wr, rkey, address);
}
static inline void rdmashim_wr_atomic_cmp_swp(rdmashim_sq sq, uint32_t rkey, uint64_t address,
                                              uint64_t compare, uint64_t swap) {
  sq.private_wr->atomic_cmp_swp(sq.private_wr, rkey, address, compare, swap);
}
static inline void rdmashim_wr_atomic_fetch_add(rdmashim_sq sq, uint32_t rkey, uint64_t address,
                                                uint64_t add) {
  sq.private_wr->atomic_fetch_add(sq.private_wr, rkey, address, add);
}
static inline void rdmashim_wr_atomic_write(rdmashim_sq sq, uint32_t rkey, uint64_t address,
                                            const void* value) {
  sq.private_wr->atomic_write(sq.private_wr, rkey, address, value);
}
static inline void rdmashim_wr_flush(rdmashim_sq sq, uint32_t rkey, uint64_t address, size_t length,
                                     uint8_t type, uint8_t level) {
  sq.private_wr->flush(sq.private_wr, rkey, address, length, type, level);
}
static inline void rdmashim_wr_bind_mw(rdmashim_sq sq, struct ibv_mw* mw, uint32_t rkey,
                                       const struct ibv_mw_bind_info* info) {
  sq.private_wr->bind_mw(sq.private_wr, mw, rkey, info);
}
static inline void rdmashim_wr_local_inv(rdmashim_sq sq, uint32_t rkey) {
  sq.private_wr->local_inv(sq.private_wr, rkey);
}

static inline void rdmashim_wr_set_sge(rdmashim_sq sq, uint32_t lkey, uint64_t address, uint32_t length) {
  sq.private_wr->set_sge(sq.private_wr, lkey, address, length);
}
static inline void rdmashim_wr_set_sge_list(rdmashim_sq sq, size_t count, const struct ibv_sge* sges) {
  sq.private_wr->set_sge_list(sq.private_wr, count, sges);
}
/* The data is copied before these two return. Give IBV_SEND_INLINE to rdmashim_wr_next() as well: rxe's own
 * batches need it. */
static inline void rdmashim_wr_set_inline_data(rdmashim_sq sq, const void* address, size_t length) {
  sq.private_wr->set_inline_data(sq.private_wr, address, length);
}
static inline void rdmashim_wr_set_inline_data_list(rdmashim_sq sq, size_t count,
                                                    const rdmashim_buffer* buffers) {
  sq.private_wr->set_inline_data_list(sq.private_wr, count, buffers);
}
static inline void rdmashim_wr_set_ud_addr(rdmashim_sq sq, struct ibv_ah* ah, uint32_t qp_number,
                                           uint32_t qkey) {
  sq.private_wr->set_ud_addr(sq.private_wr, ah, qp_number, qkey);
}
static inline void rdmashim_wr_set_xrc_srqn(rdmashim_sq sq, uint32_t srq_number) {
  sq.private_wr->set_xrc_srqn(sq.private_wr, srq_number);
}

#ifdef __cplusplus
}
#endif
#endif
