#include "shim/preload/adapter.hpp"

#include "shim/fallbacks/cq_extended.hpp"

namespace rdmashim::preload {

int as_native(rdmashim_status status, int callers_errno) {
  errno = callers_errno;
  if (status == RDMASHIM_OK) return 0;
  const rdmashim_error& error = *rdmashim_last_error();
  const NativeFailure native = last_native_failure();
  if (native.happened) {
    if (native.left_in_errno != 0) errno = native.left_in_errno;
    return native.returned;
  }
  // The policy refused it, as a poorer host would have.
  const int code = error.domain == RDMASHIM_DOMAIN_ERRNO ? error.code
                   : status == RDMASHIM_ERR_UNSUPPORTED  ? EOPNOTSUPP
                                                         : EINVAL;
  return errno = code;
}

ibv_cq* as_known(ibv_cq* cq) {
  auto* emulation = emulation_of<EmulatedCq>(cq);
  return emulation != nullptr ? ibv_cq_ex_to_cq(emulation->face()) : cq;
}

}  // namespace rdmashim::preload
