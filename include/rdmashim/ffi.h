/* Exported versions of the inline post and poll calls, for languages that cannot call inline C. Each costs
 * one more function call. Include <rdmashim/rdmashim.h> rather than this file. */
#ifndef RDMASHIM_FFI_H
#define RDMASHIM_FFI_H

#include <rdmashim/poll.h>
#include <rdmashim/post.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Posts send WRs, like rdmashim_post_send(). It takes the handle by address. */
RDMASHIM_API rdmashim_status rdmashim_ffi_post_send(const rdmashim_sq* sq, struct ibv_send_wr* chain,
                                                    struct ibv_send_wr** bad);

/* Posts receive WRs to a QP, like rdmashim_post_recv(). */
RDMASHIM_API rdmashim_status rdmashim_ffi_post_recv(rdmashim_device* device, struct ibv_qp* qp,
                                                    struct ibv_recv_wr* chain, struct ibv_recv_wr** bad);

/* Posts receive WRs to an SRQ, like rdmashim_post_srq_recv(). */
RDMASHIM_API rdmashim_status rdmashim_ffi_post_srq_recv(rdmashim_device* device, struct ibv_srq* srq,
                                                        struct ibv_recv_wr* chain, struct ibv_recv_wr** bad);

/* Polls a CQ, like rdmashim_poll_cq(). */
RDMASHIM_API rdmashim_status rdmashim_ffi_poll_cq(rdmashim_device* device, struct ibv_cq* cq, int capacity,
                                                  struct ibv_wc* completions, int* count);

#ifdef __cplusplus
}
#endif
#endif
