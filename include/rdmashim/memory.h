/* Protection domains, memory regions and windows. Include <rdmashim/rdmashim.h> rather than this file. */
#ifndef RDMASHIM_MEMORY_H
#define RDMASHIM_MEMORY_H

#include <rdmashim/device.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Allocates a protection domain (PD), like ibv_alloc_pd(). Free it with rdmashim_dealloc_pd(). */
RDMASHIM_API rdmashim_status rdmashim_alloc_pd(rdmashim_device* device, struct ibv_pd** pd);

/* Frees a PD. Fails with object_in_use while an MR, MW, QP, SRQ or AH belongs to it. */
RDMASHIM_API rdmashim_status rdmashim_dealloc_pd(rdmashim_device* device, struct ibv_pd* pd);

/* Registers a memory region (MR), like ibv_reg_mr(). `access` is enum ibv_access_flags. Free the MR with
 * rdmashim_dereg_mr(); the memory stays the caller's. The error names the cause, such as memlock or an
 * unmapped page. Fallbacks: relaxed_ordering.drop, odp.pin. */
RDMASHIM_API rdmashim_status rdmashim_reg_mr(rdmashim_device* device, struct ibv_pd* pd, void* address,
                                             size_t length, unsigned access, struct ibv_mr** mr);

/* Registers an MR that WRs address from `iova`, like ibv_reg_mr_iova(). Free it with rdmashim_dereg_mr().
 * Fails on a driver that would accept the iova and ignore it. Fallbacks: those of rdmashim_reg_mr(), and
 * registration.legacy. */
RDMASHIM_API rdmashim_status rdmashim_reg_mr_iova(rdmashim_device* device, struct ibv_pd* pd, void* address,
                                                  size_t length, uint64_t iova, unsigned access,
                                                  struct ibv_mr** mr);

/* Registers part of a dma-buf, like ibv_reg_dmabuf_mr(). Free the MR with rdmashim_dereg_mr(); `fd` stays the
 * caller's. Fails with RDMASHIM_ERR_UNSUPPORTED where the stack has no dma-buf support, which cannot be
 * emulated. Fallback: relaxed_ordering.drop. */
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

/* The attributes of an MR, for rdmashim_rereg_mr(). */
typedef struct rdmashim_region {
  struct ibv_pd* pd;
  void* address;
  size_t length;
  uint64_t iova; /* read only with has_iova */
  unsigned access;
  bool has_iova;
} rdmashim_region;

RDMASHIM_API rdmashim_status rdmashim_rereg_mr_sized(rdmashim_device* device, struct ibv_mr** mr, int flags,
                                                     const rdmashim_region* region, size_t size);

/* Changes an MR, like ibv_rereg_mr(). `flags` is enum ibv_rereg_mr_flags. `region` must give every attribute,
 * including those that do not change, because the fallback rereg.replace registers a new MR and frees the old
 * one. Then *mr changes, and so do its keys. After a failure the old MR is still valid, unless the reason is
 * region_lost. */
static inline rdmashim_status rdmashim_rereg_mr(rdmashim_device* device, struct ibv_mr** mr, int flags,
                                                const rdmashim_region* region) {
  return rdmashim_rereg_mr_sized(device, mr, flags, region, sizeof *region);
}

/* Deregisters an MR. Fails with object_in_use while an MW is bound to it. */
RDMASHIM_API rdmashim_status rdmashim_dereg_mr(rdmashim_device* device, struct ibv_mr* mr);

/* Prefetches ranges of on-demand MRs, like ibv_advise_mr(). `advice` is an enum ibv_advise_mr_advice.
 * Fallback: advise.drop. */
RDMASHIM_API rdmashim_status rdmashim_advise_mr(rdmashim_device* device, struct ibv_pd* pd, int advice,
                                                uint32_t flags, struct ibv_sge* ranges, uint32_t count);

/* MRs that together cover one range, in order of address. No SGE and no remote access may cross from one to
 * the next. The library allocates the structure, and its fields are read-only. */
typedef struct rdmashim_chunks {
  size_t count;
  struct ibv_mr** mrs;
} rdmashim_chunks;

/* Registers a range as several MRs, for a range that is too large for one. Free them with
 * rdmashim_dereg_chunks(). Each is at most `chunk_size` bytes, rounded down to whole pages; 0 means the
 * device's largest MR. After a failure none is left registered. The memlock limit applies to the total. */
RDMASHIM_API rdmashim_status rdmashim_reg_chunks(rdmashim_device* device, struct ibv_pd* pd, void* address,
                                                 size_t length, unsigned access, size_t chunk_size,
                                                 rdmashim_chunks** chunks);

/* Returns the MR that contains `address`, or NULL. It still belongs to `chunks`. */
RDMASHIM_API struct ibv_mr* rdmashim_find_chunk(const rdmashim_chunks* chunks, const void* address);

/* Deregisters all the MRs, and frees `chunks`. After a failure, `chunks` holds those that are still
 * registered, and the call may be repeated. */
RDMASHIM_API rdmashim_status rdmashim_dereg_chunks(rdmashim_device* device, rdmashim_chunks* chunks);

typedef struct rdmashim_registrable {
  uint64_t bytes;       /* how much more this process can register, at most */
  const char* bound_by; /* "memlock", "memory_cgroup", "physical_memory" or "translation_table" */
} rdmashim_registrable;

RDMASHIM_API rdmashim_status rdmashim_get_registrable_sized(rdmashim_device* device,
                                                            rdmashim_registrable* registrable, size_t size);

/* Computes how many more bytes this process can register, and which limit decides that. It registers nothing.
 * Other users of memory and of the adapter can make the real figure lower. */
static inline rdmashim_status rdmashim_get_registrable(rdmashim_device* device,
                                                       rdmashim_registrable* registrable) {
  return rdmashim_get_registrable_sized(device, registrable, sizeof *registrable);
}

/* Makes fork() safe for registered memory, like ibv_fork_init(). Call it before any registration. Where the
 * kernel copies pinned pages on fork, it does nothing, so registration is not slowed, and sets *needed to
 * false. `needed` may be NULL. */
RDMASHIM_API rdmashim_status rdmashim_protect_fork(bool* needed);

/* Allocates a memory window (MW), like ibv_alloc_mw(). Free it with rdmashim_dealloc_mw(). Fails with
 * RDMASHIM_ERR_UNSUPPORTED on a device without MWs. */
RDMASHIM_API rdmashim_status rdmashim_alloc_mw(rdmashim_device* device, struct ibv_pd* pd,
                                               enum ibv_mw_type type, struct ibv_mw** mw);

/* Posts a WR that binds a type 1 MW to an MR, like ibv_bind_mw(). For type 2, use rdmashim_wr_bind_mw() or
 * IBV_WR_BIND_MW. */
RDMASHIM_API rdmashim_status rdmashim_bind_mw(rdmashim_device* device, struct ibv_qp* qp, struct ibv_mw* mw,
                                              struct ibv_mw_bind* bind);

/* Unbinds and frees an MW. */
RDMASHIM_API rdmashim_status rdmashim_dealloc_mw(rdmashim_device* device, struct ibv_mw* mw);

#ifdef __cplusplus
}
#endif
#endif
