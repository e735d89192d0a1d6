/* Completion channels and asynchronous events. Include <rdmashim/rdmashim.h> rather than this file. */
#ifndef RDMASHIM_EVENTS_H
#define RDMASHIM_EVENTS_H

#include <rdmashim/device.h>

#ifdef __cplusplus
extern "C" {
#endif

RDMASHIM_API rdmashim_status rdmashim_create_comp_channel(rdmashim_device* device,
                                                          struct ibv_comp_channel** channel);
RDMASHIM_API rdmashim_status rdmashim_destroy_comp_channel(rdmashim_device* device,
                                                           struct ibv_comp_channel* channel);

RDMASHIM_API rdmashim_status rdmashim_req_notify_cq(rdmashim_device* device, struct ibv_cq* cq,
                                                    bool solicited_only);

/* The two waits return RDMASHIM_EMPTY when no event came in `timeout_ms`, or at once on a non-blocking
 * descriptor; -1 waits for ever. They are cancellation points. Several threads may wait with a time-out on
 * one descriptor only if it is non-blocking. Every event must be acknowledged before its object is destroyed.
 */
RDMASHIM_API rdmashim_status rdmashim_get_cq_event(rdmashim_device* device, struct ibv_comp_channel* channel,
                                                   int timeout_ms, struct ibv_cq** cq);
RDMASHIM_API void rdmashim_ack_cq_events(struct ibv_cq* cq, unsigned count);

RDMASHIM_API rdmashim_status rdmashim_get_async_event(rdmashim_device* device, int timeout_ms,
                                                      struct ibv_async_event* event);
RDMASHIM_API void rdmashim_ack_async_event(struct ibv_async_event* event);

/* RDMASHIM_OK for an event that is only news, and otherwise the error that it stands for. Call it before the
 * event is acknowledged. */
RDMASHIM_API rdmashim_status rdmashim_check_event(rdmashim_device* device,
                                                  const struct ibv_async_event* event);

#ifdef __cplusplus
}
#endif
#endif
