/* Protection domains, memory regions and windows. Include <rdmashim/rdmashim.h> rather than this file. */
#ifndef RDMASHIM_MEMORY_H
#define RDMASHIM_MEMORY_H

#include <rdmashim/device.h>

#ifdef __cplusplus
extern "C" {
#endif

RDMASHIM_API rdmashim_status rdmashim_alloc_pd(rdmashim_device* device, struct ibv_pd** pd);
RDMASHIM_API rdmashim_status rdmashim_dealloc_pd(rdmashim_device* device, struct ibv_pd* pd);

/* Fallbacks: relaxed_ordering.drop, odp.pin. */
RDMASHIM_API rdmashim_status rdmashim_reg_mr(rdmashim_device* device, struct ibv_pd* pd, void* address,
                                             size_t length, unsigned access, struct ibv_mr** mr);

/* The same, and registration.legacy. It fails on a driver that would accept the iova and ignore it. */
RDMASHIM_API rdmashim_status rdmashim_reg_mr_iova(rdmashim_device* device, struct ibv_pd* pd, void* address,
                                                  size_t length, uint64_t iova, unsigned access,
                                                  struct ibv_mr** mr);

/* Nothing can stand in for a dma-buf. Fallback: relaxed_ordering.drop. */
RDMASHIM_API rdmashim_status rdmashim_reg_dmabuf_mr(rdmashim_device* device, struct ibv_pd* pd,
                                                    uint64_t offset, size_t length, uint64_t iova, int fd,
                                                    unsigned access, struct ibv_mr** mr);

/* struct ibv_mr_init_attr of rdma-core 59 and later, with the same layout and mask, for older headers too.
 * Only the fields that comp_mask names are read. */
enum {
  RDMASHIM_REG_MR_IOVA = 1 << 0,
  RDMASHIM_REG_MR_ADDR = 1 << 1,
  RDMASHIM_REG_MR_FD = 1 << 2,
  RDMASHIM_REG_MR_FD_OFFSET = 1 << 3,
  RDMASHIM_REG_MR_DMAH = 1 << 4
};
struct ibv_dmah;
typedef struct rdmashim_mr_init_attr {
  size_t length;
  int access;
  uint64_t comp_mask;
  uint64_t iova;
  void* addr;
  int fd;
  uint64_t fd_offset;
  struct ibv_dmah* dmah;
} rdmashim_mr_init_attr;

/* Registers host memory (ADDR, and perhaps IOVA) or a dma-buf (FD, FD_OFFSET and IOVA), as ibv_reg_mr_ex()
 * does. Those two work on any provider and release that has the older call, with its errors and fallbacks.
 * Anything more, such as a DMA handle, fails with not_supported unless the provider has ibv_reg_mr_ex(). The
 * caller deregisters the MR. */
RDMASHIM_API rdmashim_status rdmashim_reg_mr_ex(rdmashim_device* device, struct ibv_pd* pd,
                                                rdmashim_mr_init_attr* attr, struct ibv_mr** mr);

typedef struct rdmashim_region {
  struct ibv_pd* pd;
  void* address;
  size_t length;
  uint64_t iova; /* read only with has_iova */
  unsigned access;
  bool has_iova;
} rdmashim_region;

/* Changes *mr as `flags` (enum ibv_rereg_mr_flags) say. `region` describes the whole region as it is to be,
 * the parts that stay included, because rereg.replace registers it anew: then *mr is another object, with new
 * keys. After a failure the old region is still good, unless the reason is "region_lost". */
RDMASHIM_API rdmashim_status rdmashim_rereg_mr(rdmashim_device* device, struct ibv_mr** mr, int flags,
                                               const rdmashim_region* region);

RDMASHIM_API rdmashim_status rdmashim_dereg_mr(rdmashim_device* device, struct ibv_mr* mr);

/* `advice` is an enum ibv_advise_mr_advice. Fallback: advise.drop. */
RDMASHIM_API rdmashim_status rdmashim_advise_mr(rdmashim_device* device, struct ibv_pd* pd, int advice,
                                                uint32_t flags, struct ibv_sge* ranges, uint32_t count);

/* Regions that together cover one range, in order of address. No SGE and no remote access may cross from one
 * to the next. Owned by the shim; the fields are for reading. */
typedef struct rdmashim_chunks {
  size_t count;
  struct ibv_mr** mrs;
} rdmashim_chunks;

/* Registers all of the range or none of it. A chunk is at most `chunk_size` bytes, rounded down to whole
 * pages; with 0, as large as the device lets one region be. It does not get round memlock. */
RDMASHIM_API rdmashim_status rdmashim_reg_chunks(rdmashim_device* device, struct ibv_pd* pd, void* address,
                                                 size_t length, unsigned access, size_t chunk_size,
                                                 rdmashim_chunks** chunks);

/* The chunk that holds `address`, or NULL. */
RDMASHIM_API struct ibv_mr* rdmashim_find_chunk(const rdmashim_chunks* chunks, const void* address);

/* After a failure, `chunks` holds those that are still registered, and the call may be made again. */
RDMASHIM_API rdmashim_status rdmashim_dereg_chunks(rdmashim_device* device, rdmashim_chunks* chunks);

typedef struct rdmashim_registrable {
  uint64_t bytes;       /* how much more this process can register, at most */
  const char* bound_by; /* "memlock", "memory_cgroup", "physical_memory" or "translation_table" */
} rdmashim_registrable;

/* Computed from the limits, never found by trial. Other users of memory and of the adapter can make it less.
 */
RDMASHIM_API rdmashim_status rdmashim_get_registrable(rdmashim_device* device,
                                                      rdmashim_registrable* registrable);

/* Makes fork() safe for this process's registered memory. Where the kernel copies pinned pages itself,
 * nothing is done, and registration stays as fast as before. Call it before any registration. `needed` may be
 * NULL. */
RDMASHIM_API rdmashim_status rdmashim_protect_fork(bool* needed);

RDMASHIM_API rdmashim_status rdmashim_alloc_mw(rdmashim_device* device, struct ibv_pd* pd,
                                               enum ibv_mw_type type, struct ibv_mw** mw);
/* For a window of type 1. Type 2 is bound by a work request. */
RDMASHIM_API rdmashim_status rdmashim_bind_mw(rdmashim_device* device, struct ibv_qp* qp, struct ibv_mw* mw,
                                              struct ibv_mw_bind* bind);
RDMASHIM_API rdmashim_status rdmashim_dealloc_mw(rdmashim_device* device, struct ibv_mw* mw);

#ifdef __cplusplus
}
#endif
#endif
