/* Completion queues, queue pairs, shared receive queues and address handles. Include <rdmashim/rdmashim.h>
 * rather than this file. */
#ifndef RDMASHIM_QUEUES_H
#define RDMASHIM_QUEUES_H

#include <rdmashim/device.h>
#include <rdmashim/poll.h>
#include <rdmashim/post.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_ece;

/* The size granted is (*cq)->cqe. Fallback: limits.clamp. */
RDMASHIM_API rdmashim_status rdmashim_create_cq(rdmashim_device* device, int entries, void* cq_context,
                                                struct ibv_comp_channel* channel, int vector,
                                                struct ibv_cq** cq);

RDMASHIM_API rdmashim_status rdmashim_create_cq_ex_sized(rdmashim_device* device,
                                                         const struct ibv_cq_init_attr_ex* attr, size_t size,
                                                         struct ibv_cq** cq, rdmashim_poller* poller);

/* Gives the provider's CQ, and the handle for extended polling. Destroy it with rdmashim_destroy_cq().
 * Fallbacks: cq_extended.emulate, timestamp.software, limits.clamp. */
static inline rdmashim_status rdmashim_create_cq_ex(rdmashim_device* device,
                                                    const struct ibv_cq_init_attr_ex* attr,
                                                    struct ibv_cq** cq, rdmashim_poller* poller) {
  return rdmashim_create_cq_ex_sized(device, attr, sizeof *attr, cq, poller);
}

/* Fallback: limits.clamp. */
RDMASHIM_API rdmashim_status rdmashim_resize_cq(rdmashim_device* device, struct ibv_cq* cq, int entries);
/* ibv_modify_cq. Fallback: cq_moderation.drop. */
RDMASHIM_API rdmashim_status rdmashim_moderate_cq(rdmashim_device* device, struct ibv_cq* cq, uint16_t count,
                                                  uint16_t period_us);
RDMASHIM_API rdmashim_status rdmashim_destroy_cq(rdmashim_device* device, struct ibv_cq* cq);

RDMASHIM_API rdmashim_status rdmashim_create_qp_ex_sized(rdmashim_device* device,
                                                         struct ibv_qp_init_attr_ex* attr, size_t size,
                                                         struct ibv_qp** qp, rdmashim_sq* sq);

/* Gives the provider's QP, and the handle for posting to it; `sq` may be NULL, and then nothing is emulated.
 * attr->cap becomes what was granted. With a handle, destroy the QP with rdmashim_destroy_qp(). Fallbacks:
 * wr_api.emulate, limits.clamp.
 */
static inline rdmashim_status rdmashim_create_qp_ex(rdmashim_device* device, struct ibv_qp_init_attr_ex* attr,
                                                    struct ibv_qp** qp, rdmashim_sq* sq) {
  return rdmashim_create_qp_ex_sized(device, attr, sizeof *attr, qp, sq);
}

/* The same from the older request, for rdmashim_post_send() only. */
RDMASHIM_API rdmashim_status rdmashim_create_qp(rdmashim_device* device, struct ibv_pd* pd,
                                                struct ibv_qp_init_attr* attr, struct ibv_qp** qp,
                                                rdmashim_sq* sq);

/* The handle for rdmashim_post_send() on a QP that was created elsewhere. Destroy that with
 * rdmashim_destroy_qp(). */
RDMASHIM_API rdmashim_status rdmashim_adopt_qp(rdmashim_device* device, struct ibv_qp* qp, rdmashim_sq* sq);

RDMASHIM_API rdmashim_status rdmashim_modify_qp_sized(rdmashim_device* device, struct ibv_qp* qp,
                                                      const struct ibv_qp_attr* attr, size_t size, int mask);

/* The mask goes down as it is, bits 21 to 24 included. Fallbacks: rate_limit.pace, which holds back what is
 * posted through the rdmashim_sq that came with the QP, and otherwise rate_limit.drop. */
static inline rdmashim_status rdmashim_modify_qp(rdmashim_device* device, struct ibv_qp* qp,
                                                 const struct ibv_qp_attr* attr, int mask) {
  return rdmashim_modify_qp_sized(device, qp, attr, sizeof *attr, mask);
}

RDMASHIM_API rdmashim_status rdmashim_query_qp_sized(rdmashim_device* device, struct ibv_qp* qp,
                                                     struct ibv_qp_attr* attr, size_t size, int mask,
                                                     struct ibv_qp_init_attr* init_attr);

/* `init_attr` may be NULL. */
static inline rdmashim_status rdmashim_query_qp(rdmashim_device* device, struct ibv_qp* qp,
                                                struct ibv_qp_attr* attr, int mask,
                                                struct ibv_qp_init_attr* init_attr) {
  return rdmashim_query_qp_sized(device, qp, attr, sizeof *attr, mask, init_attr);
}

RDMASHIM_API rdmashim_status rdmashim_destroy_qp(rdmashim_device* device, struct ibv_qp* qp);

/* These two never fall back, because programs use their result as a probe. */
RDMASHIM_API rdmashim_status rdmashim_query_ece(rdmashim_device* device, struct ibv_qp* qp,
                                                struct ibv_ece* ece);
RDMASHIM_API rdmashim_status rdmashim_set_ece(rdmashim_device* device, struct ibv_qp* qp,
                                              struct ibv_ece* ece);

RDMASHIM_API rdmashim_status rdmashim_attach_mcast(rdmashim_device* device, struct ibv_qp* qp,
                                                   const union ibv_gid* gid, uint16_t lid);
RDMASHIM_API rdmashim_status rdmashim_detach_mcast(rdmashim_device* device, struct ibv_qp* qp,
                                                   const union ibv_gid* gid, uint16_t lid);

/* attr->attr becomes what was granted. Fallback: limits.clamp. */
RDMASHIM_API rdmashim_status rdmashim_create_srq(rdmashim_device* device, struct ibv_pd* pd,
                                                 struct ibv_srq_init_attr* attr, struct ibv_srq** srq);
RDMASHIM_API rdmashim_status rdmashim_modify_srq(rdmashim_device* device, struct ibv_srq* srq,
                                                 struct ibv_srq_attr* attr, int mask);
RDMASHIM_API rdmashim_status rdmashim_query_srq(rdmashim_device* device, struct ibv_srq* srq,
                                                struct ibv_srq_attr* attr);
RDMASHIM_API rdmashim_status rdmashim_destroy_srq(rdmashim_device* device, struct ibv_srq* srq);

RDMASHIM_API rdmashim_status rdmashim_create_ah(rdmashim_device* device, struct ibv_pd* pd,
                                                const struct ibv_ah_attr* attr, struct ibv_ah** ah);
/* The address for a reply to a received datagram. */
RDMASHIM_API rdmashim_status rdmashim_create_ah_from_wc(rdmashim_device* device, struct ibv_pd* pd,
                                                        struct ibv_wc* wc, struct ibv_grh* grh, uint8_t port,
                                                        struct ibv_ah** ah);
RDMASHIM_API rdmashim_status rdmashim_destroy_ah(rdmashim_device* device, struct ibv_ah* ah);

#ifdef __cplusplus
}
#endif
#endif
