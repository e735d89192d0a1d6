// The table of reasons: every error and finding has exactly one. Ids are stable. docs/reasons.md is made
// from this table.
#pragma once

#include <rdmashim/error.h>

#include <cstdint>
#include <string_view>

#include "compat/layer.hpp"
#include "compat/table_key.hpp"

namespace rdmashim {

enum class ErrorClass : std::uint8_t {
  unsupported = RDMASHIM_ERR_UNSUPPORTED,
  invalid = RDMASHIM_ERR_INVALID,
  limit = RDMASHIM_ERR_LIMIT,
  denied = RDMASHIM_ERR_DENIED,
  unreachable = RDMASHIM_ERR_UNREACHABLE,
  retry = RDMASHIM_ERR_RETRY,
  gone = RDMASHIM_ERR_GONE,
  unknown = RDMASHIM_ERR_UNKNOWN,
};

struct ReasonRow {
  std::string_view id;
  ErrorClass error_class;
  Layer layer;  // an error may name another, where it saw better
  std::string_view meaning;
  std::string_view remedy;  // an error may give a more exact one
};

namespace reason_table {
using enum ErrorClass;
using enum Layer;

// clang-format off
inline constexpr ReasonRow kRows[] = {
  // A failure with nothing more to go on than its code.
  {"unexplained", unknown, driver, "The call failed, and no cause was found",
   "look for a line from the driver in `dmesg`"},
  {"not_supported", unsupported, driver, "A layer lacks the operation",
   "`rdmashim probe` shows which layers refuse, and the fallbacks"},
  {"permission_denied", denied, host, "The kernel refused the call for lack of privilege",
   "check the process's capabilities, and any seccomp or security policy"},
  {"out_of_resources", limit, host, "Memory, descriptors or a device resource ran out",
   "check `ulimit -l`, `ulimit -n` and `rdma resource`"},
  {"device_gone", gone, driver, "The device was removed or has failed",
   "close the device, and open it again when it is back"},

  // The host.
  {"library_missing", unreachable, library, "libibverbs could not be loaded",
   "install rdma-core: `apt install libibverbs1 ibverbs-providers`, or `dnf install libibverbs`"},
  {"rdmacm_missing", unreachable, library, "librdmacm could not be loaded",
   "`apt install librdmacm1`, or `dnf install librdmacm`"},
  {"rdma_modules_missing", unreachable, host, "The kernel's RDMA core is not loaded",
   "`modprobe ib_uverbs`, and load the adapter's RDMA driver"},
  {"uverbs_missing", unreachable, host, "The kernel has the device, but offers programs no interface to it",
   "`modprobe ib_uverbs`"},
  {"no_device", unreachable, host, "The kernel has no RDMA device",
   "load the adapter's RDMA driver, or add a software device: `rdma link add rxe0 type rxe netdev NETDEV`"},
  {"no_provider", unreachable, provider, "libibverbs has no provider for the device",
   "install the providers of the same rdma-core release: `apt install ibverbs-providers`"},
  {"node_missing", unreachable, host, "The device's node is missing from /dev/infiniband",
   "in a container, pass `--device /dev/infiniband`; on a host, run `udevadm trigger`"},
  {"node_denied", denied, host, "This user may not open the device's node",
   "`chmod 666 /dev/infiniband/uverbs*`, as rdma-core's udev rules do"},
  {"memlock_low", limit, host, "The limit on locked memory is too low for most RDMA programs",
   "`ulimit -l unlimited`; under systemd, `LimitMEMLOCK=infinity`; for Docker, `--ulimit memlock=-1`"},
  {"port_down", unreachable, fabric, "The port is not active",
   "check the cable and the link; InfiniBand also needs a subnet manager"},
  {"no_address", unreachable, host, "The port has no address that fits",
   "give its network interface an IP address: `ip addr add ADDRESS/PREFIX dev NETDEV`"},

  // Probing.
  {"level_too_low", unknown, application, "The answer needs a deeper level of probing",
   "run `rdmashim probe --level LEVEL`"},
  {"probe_inconclusive", unknown, kernel, "A probe's control failed, or its answer fits no known kernel",
   "report it, with the output of `rdmashim probe --format json`"},
  {"probe_timeout", unknown, driver, "A probe did not finish in time, and was stopped",
   "look in `dmesg` for a stuck driver; on a slow host, raise `--timeout`"},
  {"probe_crashed", unknown, provider, "A probe crashed",
   "upgrade the provider, or report it with the output of `rdmashim probe --format json`"},

  // Using the library.
  {"bad_argument", invalid, application, "An argument of an rdmashim call is missing or malformed",
   "see the call's description in its header"},
  {"unknown_name", invalid, application, "No device, feature or fallback has that name",
   "use one of the names in the message"},

  // Queue pairs.
  {"rate_limit_unsupported", unsupported, driver, "IBV_QP_RATE_LIMIT does not work on this QP",
   "allow rate_limit.drop to go on with no limit"},
};
// clang-format on

}  // namespace reason_table

using Reason = TableKey<reason_table::kRows>;

}  // namespace rdmashim
