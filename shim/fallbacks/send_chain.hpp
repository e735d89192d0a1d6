// send_chain.check: for a provider that names the WR that it refused, and then returns its doorbell's
// success.
#pragma once

#include <infiniband/verbs.h>

#include "shim/device.hpp"

namespace rdmashim {

using PostSend = int (*)(ibv_qp*, ibv_send_wr*, ibv_send_wr**);

// After a call that returned 0 and set *bad. Posting the rest again either succeeds, or fails at its first
// WR, where no doorbell hides the code.
[[gnu::cold]] inline int post_refused_again(PostSend post, ibv_qp* qp, ibv_send_wr** bad) {
  int code = 0;
  for (ibv_send_wr* rest = nullptr; code == 0 && *bad != nullptr;) {
    if (*bad == rest) return ENOMEM;
    rest = std::exchange(*bad, nullptr);
    code = post(qp, rest, bad);
  }
  return code;
}

// Like ibv_post_send, and *bad is null after a success.
inline int post_checked(PostSend post, ibv_qp* qp, ibv_send_wr* chain, ibv_send_wr** bad) {
  *bad = nullptr;
  const int code = post(qp, chain, bad);
  return code == 0 && *bad != nullptr ? post_refused_again(post, qp, bad) : code;
}

// Records the fallback, now that the fault has been seen; or warns, if the policy forbids it.
void note_hidden_refusal(Device& device);

}  // namespace rdmashim
