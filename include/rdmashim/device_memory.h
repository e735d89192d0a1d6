/* Memory on the adapter. Include <rdmashim/rdmashim.h> rather than this file. */
#ifndef RDMASHIM_DEVICE_MEMORY_H
#define RDMASHIM_DEVICE_MEMORY_H

#include <rdmashim/device.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Allocates memory on the adapter. The caller frees it with rdmashim_free_dm(). Fails with not_supported on a
 * device that has none, over_device_limit above max_dm_size, and out_of_resources when too little is free. */
RDMASHIM_API rdmashim_status rdmashim_alloc_dm(rdmashim_device* device, const struct ibv_alloc_dm_attr* attr,
                                               struct ibv_dm** dm);

/* Frees device memory. Fails with object_in_use while an MR covers it. */
RDMASHIM_API rdmashim_status rdmashim_free_dm(rdmashim_device* device, struct ibv_dm* dm);

/* Registers part of device memory. The MR's addresses start at 0, so `access` must have
 * IBV_ACCESS_ZERO_BASED. The caller deregisters it with rdmashim_dereg_mr(). */
RDMASHIM_API rdmashim_status rdmashim_reg_dm_mr(rdmashim_device* device, struct ibv_pd* pd, struct ibv_dm* dm,
                                                uint64_t offset, size_t length, unsigned access,
                                                struct ibv_mr** mr);

/* Copy `length` bytes to and from device memory at `offset`. They fail with bad_request for a range past its
 * end, and for an offset or a length that the adapter needs to be a multiple of 4. */
RDMASHIM_API rdmashim_status rdmashim_memcpy_to_dm(rdmashim_device* device, struct ibv_dm* dm,
                                                   uint64_t offset, const void* source, size_t length);
RDMASHIM_API rdmashim_status rdmashim_memcpy_from_dm(rdmashim_device* device, void* target, struct ibv_dm* dm,
                                                     uint64_t offset, size_t length);

#ifdef __cplusplus
}
#endif
#endif
