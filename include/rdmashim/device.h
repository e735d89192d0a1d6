/* Devices, their features, and the policy on fallbacks. Include <rdmashim/rdmashim.h> rather than this file.
 */
#ifndef RDMASHIM_DEVICE_H
#define RDMASHIM_DEVICE_H

#include <infiniband/verbs.h>
#include <rdmashim/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An open device: an ibv_context, with its fallback policy and cached probe results. */
typedef struct rdmashim_device rdmashim_device;

/* What a log callback receives. Later releases add fields only at the end. */
typedef struct rdmashim_log_entry {
  const char* fallback;        /* the fallback that was taken, or "" for a call that failed */
  const rdmashim_error* error; /* the failure, or the one that caused the fallback */
  const char* text;            /* ready to print, with no final newline */
} rdmashim_log_entry;

/* A log callback. It is called for each failed call, except a full or paced queue, and for the first use of
 * each fallback. It runs in the calling thread, with no lock held. The entry is valid until it returns. It
 * should not throw: the call would then fail with internal_error, or with out_of_resources for
 * std::bad_alloc. */
typedef void (*rdmashim_log_fn)(void* context, const rdmashim_log_entry* entry);

/* Lists are names separated by commas or spaces; a misspelt one is an error. NULL is the empty list. */
typedef struct rdmashim_options {
  const char* allow;   /* fallbacks that change meaning, in addition to those in RDMASHIM_ALLOW */
  const char* forbid;  /* fallbacks never to take, or "all", in addition to those in RDMASHIM_FORBID */
  const char* without; /* features to treat as missing, in addition to those in RDMASHIM_WITHOUT */
  rdmashim_log_fn log;
  void* log_context;
} rdmashim_options;

typedef struct rdmashim_device_name {
  char name[64];
} rdmashim_device_name;

/* Lists the usable devices. Writes up to `capacity` names, and sets *count to the total. `names` may be NULL.
 * If there is no device it fails, and the error says why. */
RDMASHIM_API rdmashim_status rdmashim_list_devices(rdmashim_device_name* names, size_t capacity,
                                                   size_t* count);

RDMASHIM_API rdmashim_status rdmashim_open_sized(const char* name, const rdmashim_options* options,
                                                 size_t size, rdmashim_device** device);
RDMASHIM_API rdmashim_status rdmashim_adopt_sized(struct ibv_context* context,
                                                  const rdmashim_options* options, size_t size,
                                                  rdmashim_device** device);

/* Opens a device. Close it with rdmashim_close(). `options` may be NULL. Probes nothing.
 *
 * With a NULL name it takes the best of the devices that RDMASHIM_DEVICE lists ("mlx5_0,mlx5_1:1"), or of
 * all: a usable port first, hardware before software, InfiniBand and RoCE before other transports, then the
 * higher rate, then the more routable address. It never takes a device whose GIDs all belong to other network
 * namespaces. See also rdmashim_open_matching(). */
static inline rdmashim_status rdmashim_open(const char* name, const rdmashim_options* options,
                                            rdmashim_device** device) {
  return rdmashim_open_sized(name, options, sizeof *options, device);
}

/* Wraps a context that the application or librdmacm opened. The context stays the caller's,
 * and must outlive the device. Free the device with rdmashim_close(). `options` may be NULL. */
static inline rdmashim_status rdmashim_adopt(struct ibv_context* context, const rdmashim_options* options,
                                             rdmashim_device** device) {
  return rdmashim_adopt_sized(context, options, sizeof *options, device);
}

/* Frees a device, and closes its context unless that was adopted. Destroy the device's objects first. NULL is
 * allowed. */
RDMASHIM_API void rdmashim_close(rdmashim_device* device);

/* Returns the device's ibv_context, for use with plain verbs, or NULL for a NULL device. Do not close it
 * while the device is open. */
RDMASHIM_API struct ibv_context* rdmashim_context(const rdmashim_device* device);

typedef enum rdmashim_state {
  RDMASHIM_SUPPORTED = 0,
  RDMASHIM_UNSUPPORTED = 1,
  RDMASHIM_IGNORED = 2, /* accepted, with no effect */
  RDMASHIM_BLOCKED = 3, /* permissions or a limit stopped the probe */
  RDMASHIM_UNKNOWN = 4
} rdmashim_state;

typedef struct rdmashim_feature {
  rdmashim_state state;
  uint32_t refused_by;  /* rdmashim_layer bits */
  bool likely;          /* inferred, not seen */
  char needs_level[15]; /* when only `rdmashim probe --level LEVEL` can settle it */
  char fallbacks[104];  /* separated by commas */
  char evidence[256];
} rdmashim_feature;

RDMASHIM_API rdmashim_status rdmashim_get_feature_sized(rdmashim_device* device, const char* id,
                                                        rdmashim_feature* feature, size_t size);

/* Reports whether the device supports a feature of docs/features.md, such as "mr.odp". The first call probes,
 * on a private descriptor, and creates no object except for the trials of docs/known-faults.md. Conclusive
 * answers are cached. It fails only for an unknown id. */
static inline rdmashim_status rdmashim_get_feature(rdmashim_device* device, const char* id,
                                                   rdmashim_feature* feature) {
  return rdmashim_get_feature_sized(device, id, feature, sizeof *feature);
}

/* Lists the feature ids of the running library: returns the one at `index` as a static string, or NULL past
 * the last. The order may change between releases. It needs no device. */
RDMASHIM_API const char* rdmashim_feature_id(size_t index);

/* Returns the name of a state, such as "supported", as a static string; "" for an unknown value. */
RDMASHIM_API const char* rdmashim_state_name(rdmashim_state state);

typedef struct rdmashim_fallback {
  const char* id;  /* both strings last until the device is closed */
  const char* why; /* the failure that first caused it */
  uint64_t count;
} rdmashim_fallback;

RDMASHIM_API size_t rdmashim_fallbacks_taken_sized(rdmashim_device* device, rdmashim_fallback* taken,
                                                   size_t size, size_t capacity);

/* Lists the fallbacks that the device has taken, in order of first use. Writes up to `capacity` of them, and
 * returns the total. `taken` may be NULL. */
static inline size_t rdmashim_fallbacks_taken(rdmashim_device* device, rdmashim_fallback* taken,
                                              size_t capacity) {
  return rdmashim_fallbacks_taken_sized(device, taken, sizeof *taken, capacity);
}

/* One bit for each extended field of ibv_device_attr_ex. */
enum rdmashim_device_attr {
  RDMASHIM_ATTR_ODP_CAPS = 1 << 0,
  RDMASHIM_ATTR_COMPLETION_TIMESTAMP_MASK = 1 << 1,
  RDMASHIM_ATTR_HCA_CORE_CLOCK = 1 << 2,
  RDMASHIM_ATTR_DEVICE_CAP_FLAGS_EX = 1 << 3,
  RDMASHIM_ATTR_TSO_CAPS = 1 << 4,
  RDMASHIM_ATTR_RSS_CAPS = 1 << 5,
  RDMASHIM_ATTR_MAX_WQ_TYPE_RQ = 1 << 6,
  RDMASHIM_ATTR_PACKET_PACING_CAPS = 1 << 7,
  RDMASHIM_ATTR_RAW_PACKET_CAPS = 1 << 8,
  RDMASHIM_ATTR_TM_CAPS = 1 << 9,
  RDMASHIM_ATTR_CQ_MOD_CAPS = 1 << 10,
  RDMASHIM_ATTR_MAX_DM_SIZE = 1 << 11,
  RDMASHIM_ATTR_PCI_ATOMIC_CAPS = 1 << 12,
  RDMASHIM_ATTR_XRC_ODP_CAPS = 1 << 13,
  RDMASHIM_ATTR_PHYS_PORT_CNT_EX = 1 << 14
};

RDMASHIM_API rdmashim_status rdmashim_query_device_ex_sized(rdmashim_device* device,
                                                            struct ibv_device_attr_ex* attr, size_t size,
                                                            uint64_t* reported);

/* Queries the device's attributes, like ibv_query_device_ex(). The capabilities follow the policy: features
 * that are treated as missing are cleared, and those that an allowed fallback supplies are set.
 *
 * `reported` may be NULL. Otherwise it gets an enum rdmashim_device_attr bit for each field that the stack
 * filled in, which tells a real zero from no answer; the first such call probes. Fallback: query.legacy. */
static inline rdmashim_status rdmashim_query_device_ex(rdmashim_device* device,
                                                       struct ibv_device_attr_ex* attr, uint64_t* reported) {
  return rdmashim_query_device_ex_sized(device, attr, sizeof *attr, reported);
}

RDMASHIM_API rdmashim_status rdmashim_query_port_sized(rdmashim_device* device, uint8_t port,
                                                       struct ibv_port_attr* attr, size_t size);

/* Queries a port's attributes, like ibv_query_port(). Fields that the running libibverbs lacks are zero.
 * Fails with bad_port if there is no such port. Fallback: query.legacy. */
static inline rdmashim_status rdmashim_query_port(rdmashim_device* device, uint8_t port,
                                                  struct ibv_port_attr* attr) {
  return rdmashim_query_port_sized(device, port, attr, sizeof *attr);
}

typedef enum rdmashim_gid_type {
  RDMASHIM_GID_ANY = 0, /* in a selector, matches any type; never the type of a GID */
  RDMASHIM_GID_IB = 1,
  RDMASHIM_GID_ROCE_V1 = 2,
  RDMASHIM_GID_ROCE_V2 = 3,
  RDMASHIM_GID_IWARP = 4
} rdmashim_gid_type;

typedef struct rdmashim_gid {
  union ibv_gid gid;
  uint32_t index; /* it can change whenever addresses come and go */
  rdmashim_gid_type type;
  char netdev[16];
} rdmashim_gid;

RDMASHIM_API rdmashim_status rdmashim_query_gids_sized(rdmashim_device* device, uint8_t port,
                                                       rdmashim_gid* gids, size_t size, size_t capacity,
                                                       size_t* count);

/* Lists the valid entries of a port's GID table, without those of other network namespaces. Writes up to
 * `capacity` of them, and sets *count to the total. `gids` may be NULL. Fails with bad_port if there is no
 * such port. Fallback: query.legacy. */
static inline rdmashim_status rdmashim_query_gids(rdmashim_device* device, uint8_t port, rdmashim_gid* gids,
                                                  size_t capacity, size_t* count) {
  return rdmashim_query_gids_sized(device, port, gids, sizeof *gids, capacity, count);
}

/* Reads one entry of a port's P_Key table, like ibv_query_pkey(), but in host byte order. */
RDMASHIM_API rdmashim_status rdmashim_query_pkey(rdmashim_device* device, uint8_t port, int index,
                                                 uint16_t* pkey);

#ifdef __cplusplus
}
#endif
#endif
