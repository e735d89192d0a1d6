#include "shim/read_depth.hpp"

#include <algorithm>
#include <bit>

#include "shim/explain/common.hpp"

namespace rdmashim {
namespace {

// A query shows 0 for a depth that was never set, too. The depth is set along with the peer, and RESET clears
// neither.
std::optional<std::uint8_t> depth_held(const ibv_qp_attr& attr) {
  const bool was_set = attr.max_dest_rd_atomic != 0 || attr.dest_qp_num != 0;
  return was_set ? std::optional(attr.max_dest_rd_atomic) : std::nullopt;
}

}  // namespace

Result<std::optional<std::uint8_t>> fixed_read_depth(Device& device, ibv_qp* qp) {
  if (qp->qp_type != IBV_QPT_RC || !device.driver().read_depth_must_not_rise) return std::nullopt;
  const auto current = query_qp(qp);
  if (!current) return fail(explain_common(device, current.error()));
  // The driver rounds up to a power of two.
  const std::uint8_t largest = std::bit_floor(
      static_cast<std::uint8_t>(std::clamp<int>(device.attrs().orig_attr.max_qp_rd_atom, 0, UINT8_MAX)));
  return std::min(largest, depth_held(*current).value_or(largest));
}

void warn_of_rising_read_depth(Device& device, ibv_qp* qp, const ibv_qp_attr& attr, std::uint32_t mask) {
  if ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) == 0 || !device.driver().read_depth_must_not_rise) return;
  const auto held = query_qp(qp).map(depth_held).value_or(std::nullopt);
  if (!held || attr.max_dest_rd_atomic <= *held) return;
  Error warning =
      Error("feature_faulty",
            text("max_dest_rd_atomic rises from {} to {} on a QP that was connected before, "
                 "which corrupts kernel memory in some releases of {}; the call goes ahead",
                 *held, attr.max_dest_rd_atomic, device.driver().name))
          .on(device.name())
          .in("max_dest_rd_atomic", attr.max_dest_rd_atomic, *held)
          .inferred()
          .fix("create a new QP, or give a QP its largest max_dest_rd_atomic from the first connection on");
  warning.call = "ibv_modify_qp";
  device.log().write(warning);
}

}  // namespace rdmashim
