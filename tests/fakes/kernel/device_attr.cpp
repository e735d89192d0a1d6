// The reply to QUERY_DEVICE, which grew from kernel to kernel.
#include <endian.h>
#include <rdma/ib_user_verbs.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "tests/fakes/kernel/kernel.hpp"

namespace rdmashim::fake::kernel {
namespace {

constexpr std::uint64_t kFlushAndAtomicWrite = 7ULL << 38;

// Takes out what the driver gained only in a later kernel.
void remove_newer(const Device& device, ibv_device_attr_ex& attr) {
  if (!driver_has(device, Op::odp)) {
    attr.odp_caps = {};
    attr.xrc_odp_caps = 0;
  }
  if (!driver_has(device, Op::implicit_odp)) attr.odp_caps.general_caps &= IBV_ODP_SUPPORT;
  if (!driver_has(device, Op::mw)) {
    attr.orig_attr.max_mw = 0;
    attr.orig_attr.device_cap_flags &= ~(IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
  }
}

ib_uverbs_query_device_resp encode(const ibv_device_attr& attr) {
  const auto wire = [](int value) { return static_cast<std::uint32_t>(value); };
  return {.node_guid = attr.node_guid,
          .sys_image_guid = attr.sys_image_guid,
          .max_mr_size = attr.max_mr_size,
          .page_size_cap = attr.page_size_cap,
          .vendor_id = attr.vendor_id,
          .max_qp = wire(attr.max_qp),
          .max_qp_wr = wire(attr.max_qp_wr),
          .device_cap_flags = attr.device_cap_flags,
          .max_sge = wire(attr.max_sge),
          .max_sge_rd = wire(attr.max_sge_rd),
          .max_cq = wire(attr.max_cq),
          .max_cqe = wire(attr.max_cqe),
          .max_mr = wire(attr.max_mr),
          .max_pd = wire(attr.max_pd),
          .max_qp_rd_atom = wire(attr.max_qp_rd_atom),
          .max_qp_init_rd_atom = wire(attr.max_qp_init_rd_atom),
          .atomic_cap = attr.atomic_cap,
          .max_mw = wire(attr.max_mw),
          .max_mcast_grp = wire(attr.max_mcast_grp),
          .max_ah = wire(attr.max_ah),
          .max_srq = wire(attr.max_srq),
          .max_srq_wr = wire(attr.max_srq_wr),
          .max_srq_sge = wire(attr.max_srq_sge),
          .max_pkeys = attr.max_pkeys,
          .phys_port_cnt = attr.phys_port_cnt};
}

ib_uverbs_ex_query_device_resp encode(const ibv_device_attr_ex& attr, std::uint32_t length) {
  const auto& odp = attr.odp_caps.per_transport_caps;
  const ibv_rss_caps& rss = attr.rss_caps;
  const ibv_tm_caps& tm = attr.tm_caps;
  return {
      .base = encode(attr.orig_attr),
      .response_length = length,
      .odp_caps = {attr.odp_caps.general_caps, {odp.rc_odp_caps, odp.uc_odp_caps, odp.ud_odp_caps}},
      .timestamp_mask = attr.completion_timestamp_mask,
      .hca_core_clock = attr.hca_core_clock,
      .device_cap_flags_ex = attr.device_cap_flags_ex,
      .rss_caps = {rss.supported_qpts, rss.max_rwq_indirection_tables, rss.max_rwq_indirection_table_size},
      .max_wq_type_rq = attr.max_wq_type_rq,
      .raw_packet_caps = attr.raw_packet_caps,
      .tm_caps = {tm.max_rndv_hdr_size, tm.max_num_tags, tm.flags, tm.max_ops, tm.max_sge},
      .cq_moderation_caps = {attr.cq_mod_caps.max_cq_count, attr.cq_mod_caps.max_cq_period},
      .max_dm_size = attr.max_dm_size,
      .xrc_odp_caps = attr.xrc_odp_caps};
}

}  // namespace

std::uint32_t device_attr_length() {
  constexpr std::pair<int, std::uint32_t> kGrowth[] = {{kernels::future.tree, 320},
                                                       {504, 304},
                                                       {418, 296},
                                                       {415, 288},
                                                       {414, 280},
                                                       {409, 252},
                                                       {407, 232},
                                                       {402, 224},
                                                       {401, 208}};
  for (const auto& [since, length] : kGrowth) {
    if (tree() >= since) return length;
  }
  return sizeof(ib_uverbs_query_device_resp);
}

ibv_device_attr_ex device_attr(const Adapter& device, std::uint32_t length) {
  ibv_device_attr_ex all = device.driver.attr;
  remove_newer(device, all);
  ibv_device_attr_ex attr{.orig_attr = all.orig_attr};
  attr.orig_attr.node_guid = attr.orig_attr.sys_image_guid = htobe64(world().guid_of(device));
  attr.orig_attr.phys_port_cnt = static_cast<std::uint8_t>(device.port_count);
  if (length >= 208) attr.odp_caps = all.odp_caps;
  if (length >= 216) attr.completion_timestamp_mask = all.completion_timestamp_mask;
  if (length >= 224) attr.hca_core_clock = all.hca_core_clock;
  if (length >= 232) {
    attr.device_cap_flags_ex = all.device_cap_flags_ex | all.orig_attr.device_cap_flags;
    if (driver_has(device, Op::atomic_write)) attr.device_cap_flags_ex |= kFlushAndAtomicWrite;
  }
  if (length >= 248) attr.rss_caps = all.rss_caps;
  if (length >= 252) attr.max_wq_type_rq = all.max_wq_type_rq;
  if (length >= 256) attr.raw_packet_caps = all.raw_packet_caps;
  if (length >= 280) attr.tm_caps = all.tm_caps;
  if (length >= 288) attr.cq_mod_caps = all.cq_mod_caps;
  if (length >= 296) attr.max_dm_size = all.max_dm_size;
  if (length >= 300) attr.xrc_odp_caps = all.xrc_odp_caps;
  return attr;
}

int write_device_attr(const Adapter& device, std::uintptr_t response, std::size_t room) {
  const auto length = static_cast<std::uint32_t>(std::min<std::size_t>(device_attr_length(), room));
  const ib_uverbs_ex_query_device_resp reply = encode(device_attr(device, length), length);
  // From 5.0 the rest of the caller's buffer is cleared.
  std::vector<char> bytes(tree() >= 500 ? room : length);
  std::copy_n(reinterpret_cast<const char*>(&reply), std::min<std::size_t>(length, sizeof reply),
              bytes.begin());
  return copy_to_user(response, bytes.data(), bytes.size()) ? 0 : EFAULT;
}

}  // namespace rdmashim::fake::kernel
