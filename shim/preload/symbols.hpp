// The symbols of libibverbs that the preload takes over, each with its version. Every exported call that
// takes a QP or a CQ must be here, since it could be handed an emulated one.
#pragma once

// clang-format off
#define RDMASHIM_INTERPOSED(X) \
  X(create_comp_channel, "1.0") X(destroy_comp_channel, "1.0") \
  X(get_device_list, "1.1") X(open_device, "1.1") X(close_device, "1.1") X(fork_init, "1.1") \
  X(query_device, "1.1") X(query_port, "1.1") X(query_gid, "1.1") \
  X(alloc_pd, "1.1") X(dealloc_pd, "1.1") X(reg_mr, "1.1") X(rereg_mr, "1.1") X(dereg_mr, "1.1") \
  X(create_cq, "1.1") X(resize_cq, "1.1") X(destroy_cq, "1.1") X(get_cq_event, "1.1") X(ack_cq_events, "1.1") \
  X(create_srq, "1.1") X(modify_srq, "1.1") X(destroy_srq, "1.1") \
  X(create_qp, "1.1") X(modify_qp, "1.1") X(query_qp, "1.1") X(destroy_qp, "1.1") \
  X(attach_mcast, "1.1") X(detach_mcast, "1.1") X(create_ah, "1.1") X(destroy_ah, "1.1") \
  X(get_async_event, "1.1") X(ack_async_event, "1.1") \
  X(qp_to_qp_ex, "1.6") X(reg_mr_iova, "1.7") X(reg_mr_iova2, "1.8") \
  X(import_device, "1.10") X(query_ece, "1.10") X(set_ece, "1.10") X(reg_dmabuf_mr, "1.12") \
  X(query_qp_data_in_order, "1.14") X(qp_attach_comp_cntr, "1.18")
// clang-format on

namespace rdmashim::preload {

enum class Symbol {
#define RDMASHIM_ENUMERATE(verb, version) verb,
  RDMASHIM_INTERPOSED(RDMASHIM_ENUMERATE)
#undef RDMASHIM_ENUMERATE
};

struct SymbolName {
  const char* name;
  const char* version;
};

inline constexpr SymbolName kSymbols[] = {
#define RDMASHIM_NAME(verb, version) {"ibv_" #verb, "IBVERBS_" version},
    RDMASHIM_INTERPOSED(RDMASHIM_NAME)
#undef RDMASHIM_NAME
};

}  // namespace rdmashim::preload

// librdmashim's version of a symbol; null when libibverbs is not there. It is private to the two libraries.
extern "C" __attribute__((visibility("default"))) void* rdmashim_preload_hook(const char* name);
