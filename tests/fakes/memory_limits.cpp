#include "tests/fakes/memory_limits.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

namespace rdmashim::fake {
namespace {

bool pretending = false;
std::uint64_t physical = 0;
std::uint64_t memlock = 0;

// Returns whether the thread had it before.
bool use_ipc_lock(bool wanted) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  syscall(SYS_capget, &header, sets.data());
  const std::uint32_t before = sets[0].effective;
  sets[0].effective = wanted ? before | CAP_TO_MASK(CAP_IPC_LOCK) : before & ~CAP_TO_MASK(CAP_IPC_LOCK);
  syscall(SYS_capset, &header, sets.data());
  return (before & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

}  // namespace

MemoryLimits::MemoryLimits() : had_capability_(use_ipc_lock(false)) {
  set_physical(64ULL << 30);
  set_memlock(RLIM_INFINITY);
  pretending = true;
}

MemoryLimits::~MemoryLimits() {
  pretending = false;
  use_ipc_lock(had_capability_);
}

void MemoryLimits::set_physical(std::uint64_t bytes) { physical = bytes; }
void MemoryLimits::set_memlock(std::uint64_t bytes) { memlock = bytes; }

}  // namespace rdmashim::fake

// The sanitizers' run-times call these two before they are ready to check anything.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier)
extern "C" {

long __sysconf(int name) noexcept;  // NOLINT(readability-redundant-declaration): only newer glibc declares it

__attribute__((no_sanitize("address", "undefined", "thread"))) long sysconf(int name) noexcept {
  using namespace rdmashim::fake;
  return pretending && name == _SC_PHYS_PAGES ? static_cast<long>(physical / getpagesize()) : __sysconf(name);
}

__attribute__((no_sanitize("address", "undefined", "thread"))) int getrlimit(__rlimit_resource_t resource,
                                                                             rlimit* limit) noexcept {
  using namespace rdmashim::fake;
  if (!pretending || resource != RLIMIT_MEMLOCK)
    return static_cast<int>(syscall(SYS_prlimit64, 0, resource, nullptr, limit));
  limit->rlim_cur = limit->rlim_max = memlock;
  return 0;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier)
