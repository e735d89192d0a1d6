/* XRC domains, and SRQs of every type. Include <rdmashim/rdmashim.h> rather than this file. */
#ifndef RDMASHIM_XRC_H
#define RDMASHIM_XRC_H

#include <rdmashim/device.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Opens an XRC domain: a private one with fd -1 and O_CREAT, or the one that processes share through an open
 * file. The caller closes it with rdmashim_close_xrcd(). Fails with not_supported on a device without XRC. */
RDMASHIM_API rdmashim_status rdmashim_open_xrcd(rdmashim_device* device,
                                                const struct ibv_xrcd_init_attr* attr,
                                                struct ibv_xrcd** xrcd);

/* Closes an XRC domain. Fails with object_in_use while a QP or an SRQ is in it. */
RDMASHIM_API rdmashim_status rdmashim_close_xrcd(rdmashim_device* device, struct ibv_xrcd* xrcd);

/* Opens an XRC receiving QP that exists in a domain, by its number. The caller closes it with
 * rdmashim_destroy_qp(). */
RDMASHIM_API rdmashim_status rdmashim_open_qp(rdmashim_device* device, const struct ibv_qp_open_attr* attr,
                                              struct ibv_qp** qp);

/* Creates a basic, XRC or tag-matching SRQ, and writes the granted sizes to attr->attr. The caller destroys
 * it with rdmashim_destroy_srq(). Fails with bad_request for a part that the type needs and comp_mask lacks.
 * Fallback: limits.clamp. */
RDMASHIM_API rdmashim_status rdmashim_create_srq_ex(rdmashim_device* device,
                                                    struct ibv_srq_init_attr_ex* attr, struct ibv_srq** srq);

/* Gives the number that senders put in a WR to reach an XRC SRQ. */
RDMASHIM_API rdmashim_status rdmashim_get_srq_num(rdmashim_device* device, struct ibv_srq* srq,
                                                  uint32_t* number);

#ifdef __cplusplus
}
#endif
#endif
