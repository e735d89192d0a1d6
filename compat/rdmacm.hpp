// librdmacm, loaded at run time. iWARP devices connect in no other way.
#pragma once

#include <rdma/rdma_cma.h>

#include "compat/native_call.hpp"
#include "compat/once.hpp"

namespace rdmashim {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define RDMASHIM_CM_CALL(call) \
  NativeCall<decltype(rdma_##call)> call { library, "rdma_" #call, "RDMACM_1.0" }
// NOLINTEND(bugprone-macro-parentheses)

struct Rdmacm {
  void* library;

  RDMASHIM_CM_CALL(create_event_channel);
  RDMASHIM_CM_CALL(destroy_event_channel);
  RDMASHIM_CM_CALL(create_id);
  RDMASHIM_CM_CALL(destroy_id);
  RDMASHIM_CM_CALL(bind_addr);
  RDMASHIM_CM_CALL(listen);
  RDMASHIM_CM_CALL(resolve_addr);
  RDMASHIM_CM_CALL(resolve_route);
  RDMASHIM_CM_CALL(connect);
  RDMASHIM_CM_CALL(accept);
  RDMASHIM_CM_CALL(get_cm_event);
  RDMASHIM_CM_CALL(ack_cm_event);
};

#undef RDMASHIM_CM_CALL

inline Result<const Rdmacm*> load_rdmacm() {
  RDMASHIM_TRY(library, load_library("librdmacm.so.1", "rdmacm_missing"));
  static constinit Once<Rdmacm> loaded;
  return &loaded.get([&] { return Rdmacm{library}; });
}

}  // namespace rdmashim
