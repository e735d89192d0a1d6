// Fork protection, only where the kernel needs it.
#include "compat/netlink.hpp"
#include "shim/entry.hpp"

using namespace rdmashim;

rdmashim_status rdmashim_protect_fork(bool* needed) {
  return entry_without_device({}, [&]() -> Result<> {
    RDMASHIM_TRY(library, load_verbs());
    const auto ask = library->is_fork_initialized.raw();
    const bool unneeded =
        ask != nullptr ? ask() == IBV_FORK_UNNEEDED : query_rdma_system().copies_pinned_pages_on_fork;
    if (const Native<> started = unneeded ? Native<>() : library->fork_init(); !started) {
      const Refusal& refusal = started.error();
      return fail(refusal.code == EINVAL ? Error("fork_protection_too_late").from(refusal) : refusal);
    }
    if (needed != nullptr) *needed = !unneeded;
    return {};
  });
}
