#include "compat/drivers.hpp"

#include <infiniband/verbs.h>

#include <algorithm>

#include "compat/files.hpp"

namespace rdmashim {
namespace {

// iWARP connections take their parameters from the connection manager, not from modify_qp.
constexpr std::uint32_t kAllButStateAndAccess = ~std::uint32_t{IBV_QP_STATE | IBV_QP_ACCESS_FLAGS};

constexpr Driver kUnknown{0, "unknown", "", ""};

// clang-format off
constexpr Driver kDrivers[] = {
  {.id = 1, .name = "mlx5", .bus_drivers = "mlx5_core mlx5_core.sf", .relaxes_ordering = true,
   .provider_adds_caps = true},
  {.id = 2, .name = "mlx4", .bus_drivers = "mlx4_core", .provider_adds_caps = true},
  {.id = 3, .name = "cxgb3", .bus_drivers = "cxgb3", .ignores_on_iwarp = kAllButStateAndAccess},
  {.id = 4, .name = "cxgb4", .bus_drivers = "cxgb4", .ignores_on_iwarp = kAllButStateAndAccess},
  {.id = 5, .name = "mthca", .bus_drivers = "ib_mthca"},
  {.id = 6, .name = "bnxt_re", .bus_drivers = "bnxt_en", .relaxes_ordering = true, .provider_adds_caps = true},
  {.id = 7, .name = "ocrdma", .bus_drivers = "be2net"},
  {.id = 8, .name = "nes", .bus_drivers = "iw_nes", .ignores_on_iwarp = kAllButStateAndAccess},
  {.id = 9, .name = "irdma", .bus_drivers = "i40e ice idpf", .ignores_on_iwarp = kAllButStateAndAccess,
   .ignores_on_roce = IBV_QP_TIMEOUT | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE},
  {.id = 10, .name = "vmw_pvrdma", .bus_drivers = "vmw_pvrdma"},
  {.id = 11, .name = "qedr", .bus_drivers = "qede"},
  {.id = 12, .name = "hns", .bus_drivers = "hns3 hns_roce"},
  {.id = 13, .name = "usnic", .bus_drivers = "enic"},
  {.id = 14, .name = "rxe", .bus_drivers = "", .ignores_raw_packet = true, .misplaces_paged_data = true,
   .in_software = true},
  {.id = 15, .name = "hfi1", .bus_drivers = "hfi1", .provider = "hfi1verbs"},
  {.id = 16, .name = "qib", .bus_drivers = "ib_qib", .provider = "ipathverbs"},
  {.id = 17, .name = "efa", .bus_drivers = "efa"},
  {.id = 18, .name = "siw", .bus_drivers = "", .ignores_on_iwarp = kAllButStateAndAccess, .ignores_iova = true, .memlock_binds_root = true,
   .in_software = true},
  {.id = 19, .name = "erdma", .bus_drivers = "erdma"},
  {.id = 20, .name = "mana", .bus_drivers = "mana"},
  {.id = 21, .name = "ionic", .bus_drivers = "ionic"},
};
// clang-format on

template <class Predicate>
const Driver& driver_where(Predicate matches) {
  const Driver* found = std::find_if(std::begin(kDrivers), std::end(kDrivers), matches);
  return found == std::end(kDrivers) ? kUnknown : *found;
}

}  // namespace

const Driver& driver_named(std::string_view name) {
  return driver_where([&](const Driver& driver) { return driver.name == name; });
}

const Driver& identify_driver(const KernelDevice& device, std::optional<int> id) {
  if (id.value_or(0) != 0) return driver_where([&](const Driver& driver) { return driver.id == id; });

  // A software device can hang under its network card, whose driver then says nothing about it.
  if (exists(device.path("parent"))) return driver_named(device.is_iwarp() ? "siw" : "rxe");
  const std::string link = real_path(device.path("device/driver"));
  const Driver& by_bus = driver_where([&](const Driver& driver) {
    const auto names = split(driver.bus_drivers, " ");
    return std::find(names.begin(), names.end(), base_name(link)) != names.end();
  });
  if (by_bus.known()) return by_bus;
  // Kernels that give no id cannot rename devices either.
  return driver_where([&](const Driver& driver) { return device.name.starts_with(driver.name); });
}

}  // namespace rdmashim
