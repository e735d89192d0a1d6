#include "probes/registrable.hpp"

#include <algorithm>

#include "compat/cgroup.hpp"
#include "compat/process.hpp"

namespace rdmashim {

Registrable registrable(const Driver& driver, std::uint64_t pinned) {
  Registrable least{physical_memory(), "physical_memory"};
  const auto consider = [&](std::optional<std::uint64_t> limit, const char* name) {
    if (limit && *limit < least.bytes) least = {*limit, name};
  };
  const Memlock memlock = read_memlock();
  if (!memlock.exempt || driver.memlock_binds_root) consider(memlock.soft, "memlock");
  consider(cgroup_memory_limit(), "memory_cgroup");
  if (driver.translation_table != nullptr) consider(driver.translation_table().bytes, "translation_table");
  least.bytes -= std::min(least.bytes, pinned);
  least.bytes -= least.bytes % page_size();
  return least;
}

}  // namespace rdmashim
