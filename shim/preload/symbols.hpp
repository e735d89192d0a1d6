// The symbols of libibverbs that the preload takes over. Every exported call that takes a QP or a CQ must be
// here, since it could be handed an emulated one.
#pragma once

#include <cerrno>
#include <cstdint>

// The verb, its version, what its first argument is, and what it returns when the library lacks it.
// clang-format off
#define RDMASHIM_INTERPOSED(X)                                                                    \
  X(create_comp_channel,    "1.0",  context, 0)                                                   \
  X(destroy_comp_channel,   "1.0",  object,  EOPNOTSUPP)                                          \
  X(get_device_list,        "1.1",  nothing, 0)                                                   \
  X(open_device,            "1.1",  device,  0)                                                   \
  X(close_device,           "1.1",  context, -1)                                                  \
  X(fork_init,              "1.1",  nothing, EOPNOTSUPP)                                          \
  X(query_device,           "1.1",  context, EOPNOTSUPP)                                          \
  X(query_port,             "1.1",  context, EOPNOTSUPP)                                          \
  X(query_gid,              "1.1",  context, -1)                                                  \
  X(alloc_pd,               "1.1",  context, 0)                                                   \
  X(dealloc_pd,             "1.1",  object,  EOPNOTSUPP)                                          \
  X(reg_mr,                 "1.1",  object,  0)                                                   \
  X(rereg_mr,               "1.1",  object,  -1) /* IBV_REREG_MR_ERR_INPUT: the MR is intact */   \
  X(dereg_mr,               "1.1",  object,  EOPNOTSUPP)                                          \
  X(create_cq,              "1.1",  context, 0)                                                   \
  X(resize_cq,              "1.1",  object,  EOPNOTSUPP)                                          \
  X(destroy_cq,             "1.1",  object,  EOPNOTSUPP)                                          \
  X(get_cq_event,           "1.1",  object,  -1)                                                  \
  X(ack_cq_events,          "1.1",  object,  0)                                                   \
  X(create_srq,             "1.1",  object,  0)                                                   \
  X(modify_srq,             "1.1",  object,  EOPNOTSUPP)                                          \
  X(destroy_srq,            "1.1",  object,  EOPNOTSUPP)                                          \
  X(create_qp,              "1.1",  object,  0)                                                   \
  X(modify_qp,              "1.1",  object,  EOPNOTSUPP)                                          \
  X(query_qp,               "1.1",  object,  EOPNOTSUPP)                                          \
  X(destroy_qp,             "1.1",  object,  EOPNOTSUPP)                                          \
  X(attach_mcast,           "1.1",  object,  EOPNOTSUPP)                                          \
  X(detach_mcast,           "1.1",  object,  EOPNOTSUPP)                                          \
  X(create_ah,              "1.1",  object,  0)                                                   \
  X(destroy_ah,             "1.1",  object,  EOPNOTSUPP)                                          \
  X(get_async_event,        "1.1",  context, -1)                                                  \
  X(ack_async_event,        "1.1",  event,   0)                                                   \
  X(qp_to_qp_ex,            "1.6",  object,  0)                                                   \
  X(reg_mr_iova,            "1.7",  object,  0)                                                   \
  X(reg_mr_iova2,           "1.8",  object,  0)                                                   \
  X(import_device,          "1.10", nothing, 0)                                                   \
  X(query_ece,              "1.10", object,  EOPNOTSUPP)                                          \
  X(set_ece,                "1.10", object,  EOPNOTSUPP)                                          \
  X(reg_dmabuf_mr,          "1.12", object,  0)                                                   \
  X(query_qp_data_in_order, "1.14", object,  0) /* no order is promised */                        \
  X(qp_attach_comp_cntr,    "1.18", object,  EOPNOTSUPP)
// clang-format on

namespace rdmashim::preload {

enum class Symbol {
#define RDMASHIM_ENUMERATE(verb, ...) verb,
  RDMASHIM_INTERPOSED(RDMASHIM_ENUMERATE)
#undef RDMASHIM_ENUMERATE
};

// An `object` starts with a pointer to its context, and a context with one to its device.
enum class Takes : std::uint8_t { nothing, event, device, context, object };

struct SymbolRow {
  const char* name;
  const char* version;
  Takes takes;
  int when_missing;
};

inline constexpr SymbolRow kSymbols[] = {
#define RDMASHIM_ROW(verb, version, takes, when_missing) \
  {"ibv_" #verb, "IBVERBS_" version, Takes::takes, when_missing},
    RDMASHIM_INTERPOSED(RDMASHIM_ROW)
#undef RDMASHIM_ROW
};

}  // namespace rdmashim::preload

// librdmashim's version of a symbol; null when libibverbs is not there. It is private to the two libraries.
extern "C" __attribute__((visibility("default"))) void* rdmashim_preload_hook(const char* name);
