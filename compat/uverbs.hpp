// Raw uverbs requests. Use only these forms: a naively truncated command can still be executed.
// docs/probing.md gives the reason for each.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "compat/handles.hpp"

namespace rdmashim {

// Sends a request's headers from the last bytes of a page, with nothing readable behind them. A command that
// exists faults on its first read of the body, before it has done anything. Each call returns the errno, or
// 0 if the kernel accepted the request.
class GuardedRequests {
 public:
  static Native<GuardedRequests> create();

  // Sends a header and no body. For a wire::kExtended command, only a table-driven kernel answers reliably.
  int header_only(int fd, std::uint32_t command);
  // Sends both headers, declaring a body of `in_words`. It must be the command's exact size: some handlers
  // look at excess bytes first, and call a fault there "unsupported".
  int extended(int fd, std::uint32_t command, std::uint16_t in_words);
  // Sends an ioctl header. It declares one attribute, because a method that requires none would run.
  int method(int fd, std::uint32_t driver_id, std::uint16_t object, std::uint16_t method);

  // Returns the driver id for the ioctl interface; empty on a kernel without that interface.
  Native<std::optional<int>> driver_id(int fd);

 private:
  explicit GuardedRequests(Mapping pages) : pages_(std::move(pages)) {}

  template <class Headers>
  void* before_guard(const Headers& headers);

  Mapping pages_;
};

// Sends extended QUERY_DEVICE, and returns the reply cut to its response_length.
Native<std::vector<std::byte>> raw_query_device(int fd);

// Sends MODIFY_QP with an invalid handle. Since 4.10 the core tests the mask before it looks for the QP.
int raw_modify_no_qp(int fd, bool extended, std::uint32_t attr_mask);

// Sends extended MODIFY_QP with RATE_LIMIT, bypassing the provider. For scratch QPs only. It restates `state`
// if given.
int raw_set_rate_limit(const ibv_qp& qp, std::optional<ibv_qp_state> state, std::uint32_t kbps);

}  // namespace rdmashim
