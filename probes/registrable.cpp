#include "probes/registrable.hpp"

#include <algorithm>
#include <bit>

#include "compat/cgroup.hpp"
#include "compat/files.hpp"
#include "compat/process.hpp"

namespace rdmashim {
namespace {

constexpr std::uint64_t kDefaultSegments = 1 << 20;

std::optional<std::uint64_t> module_parameter(std::string_view module, std::string_view name,
                                              std::uint64_t most) {
  const auto value = read_number(text("{}/module/{}/parameters/{}", sysfs_root(), module, name));
  return value <= most ? value : std::nullopt;
}

// Each region takes a power of two of segments, and some are reserved, so none can have the whole table.
TranslationTable mthca_table() {
  const std::uint64_t segments =
      module_parameter("ib_mthca", "num_mtt", INT32_MAX).value_or(kDefaultSegments);
  const std::uint64_t log_size = module_parameter("ib_mthca", "log_mtts_per_seg", 5).value_or(3);
  const std::uint64_t bytes = (segments << log_size) * page_size();
  return {bytes, bytes / 2, "ib_mthca.num_mtt", segments};
}

// The upstream driver sizes it for twice the memory. Vendor builds have a parameter instead.
TranslationTable mlx4_table() {
  const std::uint64_t log_size = module_parameter("mlx4_core", "log_mtts_per_seg", 7).value_or(0);
  const std::uint64_t log_count = module_parameter("mlx4_core", "log_num_mtt", 31).value_or(0);
  const std::uint64_t for_memory =
      std::min(2 * physical_memory() / page_size(), std::uint64_t{1} << 31) >> log_size;
  const std::uint64_t segments =
      log_count != 0 ? std::uint64_t{1} << log_count : std::bit_ceil(std::max(kDefaultSegments, for_memory));
  const std::uint64_t bytes = (segments << log_size) * page_size();
  if (log_count != 0) return {bytes, bytes / 2, "mlx4_core.log_num_mtt", log_count};
  return {bytes, bytes / 2, "mlx4_core.log_mtts_per_seg", log_size};
}

}  // namespace

std::uint64_t physical_memory() { return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * page_size(); }

std::optional<TranslationTable> translation_table(const Driver& driver) {
  if (driver.name == "mthca") return mthca_table();
  if (driver.name == "mlx4") return mlx4_table();
  return std::nullopt;
}

Registrable registrable(const Driver& driver, std::uint64_t pinned) {
  Registrable least{physical_memory(), "physical_memory"};
  const auto consider = [&](std::optional<std::uint64_t> limit, const char* name) {
    if (limit && *limit < least.bytes) least = {*limit, name};
  };
  const Memlock memlock = read_memlock();
  if (!memlock.exempt || driver.memlock_binds_root) consider(memlock.soft, "memlock");
  consider(cgroup_memory_limit(), "memory_cgroup");
  if (const auto table = translation_table(driver)) consider(table->bytes, "translation_table");
  least.bytes -= std::min(least.bytes, pinned);
  least.bytes -= least.bytes % page_size();
  return least;
}

}  // namespace rdmashim
