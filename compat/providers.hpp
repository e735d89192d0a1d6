// The plug-ins of libibverbs, one for each driver.
#pragma once

#include <infiniband/verbs.h>

#include "compat/drivers.hpp"

namespace rdmashim {

// Loads this driver's provider alone. libibverbs loads every provider it has unless each device is matched.
void preload_provider(const Driver& driver);

// For a device whose node opens, and which libibverbs still leaves out of its list.
Error why_no_provider(const KernelDevice& device, const Driver& driver);

// Calls that a provider is known to report as a success when they were none. No probe can see these without
// posting work, so they go by the provider's name and by the symbols that its release of libibverbs lacks.
struct ProviderFaults {
  bool miscounts_lists;  // ibv_wr_set_sge_list and ibv_wr_set_inline_data_list send the wrong length
  bool overruns_cq;      // ibv_end_poll, after ibv_next_poll found nothing, steps past the producer
  bool hides_refusals;   // ibv_post_send returns 0 for a chain that it has posted only in part
};

// It makes no system call.
ProviderFaults known_faults(const ibv_context& context);

}  // namespace rdmashim
