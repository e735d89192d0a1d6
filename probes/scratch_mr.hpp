// MRs for probes and trials.
#pragma once

#include <memory>
#include <optional>

#include "compat/verbs.hpp"

namespace rdmashim {

class Session;

struct Deregister {
  bool in_provider = false;
  void operator()(ibv_mr* region) const;
};
using ScratchMr = std::unique_ptr<ibv_mr, Deregister>;

// Like ibv_reg_mr, or ibv_reg_mr_iova when there is an iova. In a program's own process, it leaves the
// program free to call ibv_fork_init later. `pages` must be a mapping of the probe's own.
Native<ScratchMr> register_scratch(const Session& session, ibv_pd* pd, void* pages, std::size_t length,
                                   int access, std::optional<std::uint64_t> iova = {});

}  // namespace rdmashim
