// Refuses the WRs of an operation that the policy withholds. Only a QP under such a policy posts through
// this.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <utility>

namespace rdmashim {

// An opcode that ibv_post_send can carry is also the number of its bit in send_ops_flags.
inline bool is_among(std::uint64_t operations, const ibv_send_wr& request) {
  return request.opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD && (operations >> request.opcode & 1) != 0;
}

// Has `post` take the WRs before the first withheld one, and refuses that as a provider would.
template <class Post>
int post_unless_withheld(std::uint64_t withheld, ibv_send_wr* chain, ibv_send_wr** bad, Post post) {
  ibv_send_wr** link = &chain;
  while (withheld != 0 && *link != nullptr && !is_among(withheld, **link)) link = &(*link)->next;
  if (withheld == 0 || *link == nullptr) return post();
  ibv_send_wr* const refused = std::exchange(*link, nullptr);
  const int code = chain != nullptr ? post() : 0;
  *link = refused;
  if (code != 0) return code;
  *bad = refused;
  return EINVAL;
}

}  // namespace rdmashim
