// The feature catalog. The probes, the API, the report and docs/features.md all come from this table.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <string_view>

#include "compat/table_key.hpp"
#include "probes/verdict.hpp"

namespace rdmashim {

class Session;
struct FeatureRow;

// An error means "could not tell". It becomes `blocked` or `unknown`, and never `unsupported`.
using Probe = Result<Verdict>(Session& session, const FeatureRow& feature);

struct FeatureRow {
  std::string_view id;
  Level level;  // the level that settles it on a current kernel
  Probe* probe;
  std::string_view summary = {};  // empty where the family's question says it all
  std::uint16_t number = 0;       // the command, method, bit or type
  std::uint16_t qualifier = 0;    // an extended command's body in words; a method's object
};

namespace probes {
Probe legacy_command, extended_command, ioctl_method;  // commands.cpp
Probe core_mask_bit;                                   // core_mask.cpp
Probe qp_attr_bit;                                     // qp_attr.cpp
Probe device_attr;                                     // device_attr.cpp
Probe qp_type, qp_xrc, qp_wr_api, qp_ece;              // queues.cpp
Probe cq_extended, cq_timestamp, cq_moderation, cq_resize, srq_basic;
Probe mr_basic, mr_odp, mr_implicit_odp, mr_rereg, mr_iova, mr_dmabuf;  // memory.cpp
Probe mr_relaxed_ordering, mr_advise, mw_type, dm_alloc;
Probe op_transfer, op_send_inline, op_atomic, op_atomic_write, op_flush;       // traffic.cpp
Probe op_poll_drain, op_wr_lists, op_odp_write, op_iova_write, op_send_chain;  // fault_trials.cpp
Probe umad_abi, umad_register2, umad_smi;                                      // umad.cpp
}  // namespace probes

namespace catalog {
using enum Level;
using namespace probes;

// clang-format off
inline constexpr FeatureRow kRows[] = {
  {"qp.rc", objects, qp_type, "Reliable connected queue pairs", IBV_QPT_RC},
  {"qp.uc", objects, qp_type, "Unreliable connected queue pairs", IBV_QPT_UC},
  {"qp.ud", objects, qp_type, "Unreliable datagram queue pairs", IBV_QPT_UD},
  {"qp.xrc", objects, qp_xrc, "XRC domains, with sending and receiving queue pairs"},
  {"qp.raw_packet", objects, qp_type, "Raw Ethernet queue pairs; they need CAP_NET_RAW", IBV_QPT_RAW_PACKET},
  {"qp.wr_api", objects, qp_wr_api, "Posting with ibv_wr_*"},
  {"qp.ece", objects, qp_ece, "Enhanced connection establishment"},
  {"cq.extended", objects, cq_extended, "Polling with ibv_start_poll"},
  {"cq.timestamp", objects, cq_timestamp, "Completion timestamps from the device"},
  {"cq.moderation", objects, cq_moderation, "Moderation of completion events"},
  {"cq.resize", objects, cq_resize, "Resizing a completion queue"},
  {"srq.basic", objects, srq_basic, "Shared receive queues"},

  {"mr.basic", objects, mr_basic, "Registering ordinary memory"},
  {"mr.odp", objects, mr_odp, "On-demand paging of a given range"},
  {"mr.implicit_odp", objects, mr_implicit_odp, "On-demand paging of the whole address space"},
  {"mr.rereg", objects, mr_rereg, "Changing a region in place"},
  {"mr.iova", objects, mr_iova, "Registering under an address of the caller's choice"},
  {"mr.dmabuf", objects, mr_dmabuf, "Registering a dma-buf, such as GPU memory"},
  {"mr.relaxed_ordering", objects, mr_relaxed_ordering, "PCIe relaxed ordering"},
  {"mr.advise", objects, mr_advise, "Prefetching an on-demand region"},
  {"mw.type1", objects, mw_type, "Memory windows bound by a verb", IBV_MW_TYPE_1},
  {"mw.type2", objects, mw_type, "Memory windows bound by a work request", IBV_MW_TYPE_2},
  {"dm.alloc", objects, dm_alloc, "Memory on the device"},

  {"op.send", traffic, op_transfer, "SEND", IBV_WR_SEND},
  {"op.send_imm", traffic, op_transfer, "SEND with immediate data", IBV_WR_SEND_WITH_IMM},
  {"op.send_inline", traffic, op_send_inline, "SEND of inline data"},
  {"op.rdma_write", traffic, op_transfer, "RDMA WRITE", IBV_WR_RDMA_WRITE},
  {"op.rdma_write_imm", traffic, op_transfer, "RDMA WRITE with immediate data", IBV_WR_RDMA_WRITE_WITH_IMM},
  {"op.rdma_read", traffic, op_transfer, "RDMA READ", IBV_WR_RDMA_READ},
  {"op.fetch_add", traffic, op_atomic, "Atomic fetch and add", IBV_WR_ATOMIC_FETCH_AND_ADD},
  {"op.cmp_swap", traffic, op_atomic, "Atomic compare and swap", IBV_WR_ATOMIC_CMP_AND_SWP},
  {"op.atomic_write", traffic, op_atomic_write, "An 8-byte write that cannot tear"},
  {"op.flush", traffic, op_flush, "Flushing earlier writes to global visibility"},
  {"op.odp_write", traffic, op_odp_write, "RDMA WRITE into the middle of an on-demand page"},
  {"op.iova_write", traffic, op_iova_write, "RDMA WRITE to an iova that is not the virtual address"},
  {"op.wr_lists", traffic, op_wr_lists, "ibv_wr_set_sge_list and ibv_wr_set_inline_data_list, with unequal lengths"},
  {"op.poll_drain", traffic, op_poll_drain, "Draining a CQ with ibv_next_poll, and polling it again"},
  {"op.send_chain", traffic, op_send_chain, "ibv_post_send fails when it refuses a later WR of a chain"},

  {"umad.abi", kernel, umad_abi, "The kernel's interface for management datagrams, with its version"},
  {"umad.register2", kernel, umad_register2, "Registering an agent with REGISTER_AGENT2"},
  {"umad.smi", kernel, umad_smi, "Subnet management on some port; the value tells each port"},

  {"qp_attr.state", objects, qp_attr_bit, {}, 0},
  {"qp_attr.cur_state", objects, qp_attr_bit, {}, 1},
  {"qp_attr.en_sqd_async_notify", objects, qp_attr_bit, {}, 2},
  {"qp_attr.access_flags", objects, qp_attr_bit, {}, 3},
  {"qp_attr.pkey_index", objects, qp_attr_bit, {}, 4},
  {"qp_attr.port", objects, qp_attr_bit, {}, 5},
  {"qp_attr.qkey", objects, qp_attr_bit, {}, 6},
  {"qp_attr.av", objects, qp_attr_bit, {}, 7},
  {"qp_attr.path_mtu", objects, qp_attr_bit, {}, 8},
  {"qp_attr.timeout", objects, qp_attr_bit, {}, 9},
  {"qp_attr.retry_cnt", objects, qp_attr_bit, {}, 10},
  {"qp_attr.rnr_retry", objects, qp_attr_bit, {}, 11},
  {"qp_attr.rq_psn", objects, qp_attr_bit, {}, 12},
  {"qp_attr.max_qp_rd_atomic", objects, qp_attr_bit, {}, 13},
  {"qp_attr.alt_path", objects, qp_attr_bit, {}, 14},
  {"qp_attr.min_rnr_timer", objects, qp_attr_bit, {}, 15},
  {"qp_attr.sq_psn", objects, qp_attr_bit, {}, 16},
  {"qp_attr.max_dest_rd_atomic", objects, qp_attr_bit, {}, 17},
  {"qp_attr.path_mig_state", objects, qp_attr_bit, {}, 18},
  {"qp_attr.cap", objects, qp_attr_bit, {}, 19},
  {"qp_attr.dest_qpn", objects, qp_attr_bit, {}, 20},
  {"qp_attr.bit21", objects, qp_attr_bit, {}, 21},
  {"qp_attr.bit22", objects, qp_attr_bit, {}, 22},
  {"qp_attr.bit23", objects, qp_attr_bit, {}, 23},
  {"qp_attr.bit24", objects, qp_attr_bit, {}, 24},
  {"qp_attr.rate_limit", objects, qp_attr_bit, {}, 25},
  {"qp_attr.bit26", objects, qp_attr_bit, {}, 26},
  {"qp_attr.bit27", objects, qp_attr_bit, {}, 27},
  {"qp_attr.bit28", objects, qp_attr_bit, {}, 28},
  {"qp_attr.bit29", objects, qp_attr_bit, {}, 29},
  {"qp_attr.bit30", objects, qp_attr_bit, {}, 30},
  {"qp_attr.bit31", objects, qp_attr_bit, {}, 31},

  {"device_attr.odp_caps", context, device_attr, {}, 0},
  {"device_attr.completion_timestamp_mask", context, device_attr, {}, 1},
  {"device_attr.hca_core_clock", context, device_attr, {}, 2},
  {"device_attr.device_cap_flags_ex", context, device_attr, {}, 3},
  {"device_attr.tso_caps", context, device_attr, {}, 4},
  {"device_attr.rss_caps", context, device_attr, {}, 5},
  {"device_attr.max_wq_type_rq", context, device_attr, {}, 6},
  {"device_attr.packet_pacing_caps", context, device_attr, {}, 7},
  {"device_attr.raw_packet_caps", context, device_attr, {}, 8},
  {"device_attr.tm_caps", context, device_attr, {}, 9},
  {"device_attr.cq_mod_caps", context, device_attr, {}, 10},
  {"device_attr.max_dm_size", context, device_attr, {}, 11},
  {"device_attr.pci_atomic_caps", context, device_attr, {}, 12},
  {"device_attr.xrc_odp_caps", context, device_attr, {}, 13},
  {"device_attr.phys_port_cnt_ex", context, device_attr, {}, 14},

  {"uverbs.mask.dest_qpn", context, core_mask_bit, {}, 20},
  {"uverbs.mask.bit21", context, core_mask_bit, {}, 21},
  {"uverbs.mask.bit22", context, core_mask_bit, {}, 22},
  {"uverbs.mask.bit23", context, core_mask_bit, {}, 23},
  {"uverbs.mask.bit24", context, core_mask_bit, {}, 24},
  {"uverbs.mask.rate_limit", context, core_mask_bit, {}, 25},
  {"uverbs.mask.bit26", context, core_mask_bit, {}, 26},
  {"uverbs.mask.bit27", context, core_mask_bit, {}, 27},
  {"uverbs.mask.bit28", context, core_mask_bit, {}, 28},
  {"uverbs.mask.bit29", context, core_mask_bit, {}, 29},
  {"uverbs.mask.bit30", context, core_mask_bit, {}, 30},
  {"uverbs.mask.bit31", context, core_mask_bit, {}, 31},

  {"uverbs.write.get_context", kernel, legacy_command, {}, 0},
  {"uverbs.write.query_device", kernel, legacy_command, {}, 1},
  {"uverbs.write.query_port", kernel, legacy_command, {}, 2},
  {"uverbs.write.alloc_pd", kernel, legacy_command, {}, 3},
  {"uverbs.write.dealloc_pd", kernel, legacy_command, {}, 4},
  {"uverbs.write.create_ah", kernel, legacy_command, {}, 5},
  {"uverbs.write.modify_ah", kernel, legacy_command, {}, 6},
  {"uverbs.write.query_ah", kernel, legacy_command, {}, 7},
  {"uverbs.write.destroy_ah", kernel, legacy_command, {}, 8},
  {"uverbs.write.reg_mr", kernel, legacy_command, {}, 9},
  {"uverbs.write.reg_smr", kernel, legacy_command, {}, 10},
  {"uverbs.write.rereg_mr", kernel, legacy_command, {}, 11},
  {"uverbs.write.query_mr", kernel, legacy_command, {}, 12},
  {"uverbs.write.dereg_mr", kernel, legacy_command, {}, 13},
  {"uverbs.write.alloc_mw", kernel, legacy_command, {}, 14},
  {"uverbs.write.bind_mw", kernel, legacy_command, {}, 15},
  {"uverbs.write.dealloc_mw", kernel, legacy_command, {}, 16},
  {"uverbs.write.create_comp_channel", kernel, legacy_command, {}, 17},
  {"uverbs.write.create_cq", kernel, legacy_command, {}, 18},
  {"uverbs.write.resize_cq", kernel, legacy_command, {}, 19},
  {"uverbs.write.destroy_cq", kernel, legacy_command, {}, 20},
  {"uverbs.write.poll_cq", kernel, legacy_command, {}, 21},
  {"uverbs.write.peek_cq", kernel, legacy_command, {}, 22},
  {"uverbs.write.req_notify_cq", kernel, legacy_command, {}, 23},
  {"uverbs.write.create_qp", kernel, legacy_command, {}, 24},
  {"uverbs.write.query_qp", kernel, legacy_command, {}, 25},
  {"uverbs.write.modify_qp", kernel, legacy_command, {}, 26},
  {"uverbs.write.destroy_qp", kernel, legacy_command, {}, 27},
  {"uverbs.write.post_send", kernel, legacy_command, {}, 28},
  {"uverbs.write.post_recv", kernel, legacy_command, {}, 29},
  {"uverbs.write.attach_mcast", kernel, legacy_command, {}, 30},
  {"uverbs.write.detach_mcast", kernel, legacy_command, {}, 31},
  {"uverbs.write.create_srq", kernel, legacy_command, {}, 32},
  {"uverbs.write.modify_srq", kernel, legacy_command, {}, 33},
  {"uverbs.write.query_srq", kernel, legacy_command, {}, 34},
  {"uverbs.write.destroy_srq", kernel, legacy_command, {}, 35},
  {"uverbs.write.post_srq_recv", kernel, legacy_command, {}, 36},
  {"uverbs.write.open_xrcd", kernel, legacy_command, {}, 37},
  {"uverbs.write.close_xrcd", kernel, legacy_command, {}, 38},
  {"uverbs.write.create_xsrq", kernel, legacy_command, {}, 39},
  {"uverbs.write.open_qp", kernel, legacy_command, {}, 40},

  {"uverbs.ex.query_device", kernel, extended_command, {}, 1, 1},
  {"uverbs.ex.create_cq", kernel, extended_command, {}, 18, 4},
  {"uverbs.ex.create_qp", kernel, extended_command, {}, 24, 7},
  {"uverbs.ex.modify_qp", kernel, extended_command, {}, 26, 15},
  {"uverbs.ex.create_flow", kernel, extended_command, {}, 50, 3},
  {"uverbs.ex.destroy_flow", kernel, extended_command, {}, 51, 1},
  {"uverbs.ex.create_wq", kernel, extended_command, {}, 52, 4},
  {"uverbs.ex.modify_wq", kernel, extended_command, {}, 53, 2},
  {"uverbs.ex.destroy_wq", kernel, extended_command, {}, 54, 1},
  {"uverbs.ex.create_rwq_ind_tbl", kernel, extended_command, {}, 55, 1},
  {"uverbs.ex.destroy_rwq_ind_tbl", kernel, extended_command, {}, 56, 1},
  {"uverbs.ex.modify_cq", kernel, extended_command, {}, 57, 2},

  {"uverbs.ioctl.device.invoke_write", kernel, ioctl_method, {}, 0, 0},
  {"uverbs.ioctl.device.info_handles", kernel, ioctl_method, {}, 1, 0},
  {"uverbs.ioctl.device.query_port", kernel, ioctl_method, {}, 2, 0},
  {"uverbs.ioctl.device.get_context", kernel, ioctl_method, {}, 3, 0},
  {"uverbs.ioctl.device.query_context", kernel, ioctl_method, {}, 4, 0},
  {"uverbs.ioctl.device.query_gid_table", kernel, ioctl_method, {}, 5, 0},
  {"uverbs.ioctl.device.query_gid_entry", kernel, ioctl_method, {}, 6, 0},
  {"uverbs.ioctl.device.query_port_speed", kernel, ioctl_method, {}, 7, 0},
  {"uverbs.ioctl.device.query_comp_cntr_caps", kernel, ioctl_method, {}, 8, 0},
  {"uverbs.ioctl.pd.pd_destroy", kernel, ioctl_method, {}, 0, 1},
  {"uverbs.ioctl.cq.cq_create", kernel, ioctl_method, {}, 0, 3},
  {"uverbs.ioctl.cq.cq_destroy", kernel, ioctl_method, {}, 1, 3},
  {"uverbs.ioctl.qp.qp_create", kernel, ioctl_method, {}, 0, 4},
  {"uverbs.ioctl.qp.qp_destroy", kernel, ioctl_method, {}, 1, 4},
  {"uverbs.ioctl.qp.qp_attach_comp_cntr", kernel, ioctl_method, {}, 2, 4},
  {"uverbs.ioctl.srq.srq_create", kernel, ioctl_method, {}, 0, 5},
  {"uverbs.ioctl.srq.srq_destroy", kernel, ioctl_method, {}, 1, 5},
  {"uverbs.ioctl.ah.ah_destroy", kernel, ioctl_method, {}, 0, 6},
  {"uverbs.ioctl.mr.dm_mr_reg", kernel, ioctl_method, {}, 0, 7},
  {"uverbs.ioctl.mr.mr_destroy", kernel, ioctl_method, {}, 1, 7},
  {"uverbs.ioctl.mr.advise_mr", kernel, ioctl_method, {}, 2, 7},
  {"uverbs.ioctl.mr.query_mr", kernel, ioctl_method, {}, 3, 7},
  {"uverbs.ioctl.mr.reg_dmabuf_mr", kernel, ioctl_method, {}, 4, 7},
  {"uverbs.ioctl.mr.reg_mr", kernel, ioctl_method, {}, 5, 7},
  {"uverbs.ioctl.mw.mw_destroy", kernel, ioctl_method, {}, 0, 8},
  {"uverbs.ioctl.flow.flow_destroy", kernel, ioctl_method, {}, 0, 9},
  {"uverbs.ioctl.xrcd.xrcd_destroy", kernel, ioctl_method, {}, 0, 10},
  {"uverbs.ioctl.rwq_ind_tbl.rwq_ind_tbl_destroy", kernel, ioctl_method, {}, 0, 11},
  {"uverbs.ioctl.wq.wq_create", kernel, ioctl_method, {}, 0, 12},
  {"uverbs.ioctl.wq.wq_destroy", kernel, ioctl_method, {}, 1, 12},
  {"uverbs.ioctl.flow_action.flow_action_esp_create", kernel, ioctl_method, {}, 0, 13},
  {"uverbs.ioctl.flow_action.flow_action_destroy", kernel, ioctl_method, {}, 1, 13},
  {"uverbs.ioctl.flow_action.flow_action_esp_modify", kernel, ioctl_method, {}, 2, 13},
  {"uverbs.ioctl.dm.dm_alloc", kernel, ioctl_method, {}, 0, 14},
  {"uverbs.ioctl.dm.dm_free", kernel, ioctl_method, {}, 1, 14},
  {"uverbs.ioctl.counters.counters_create", kernel, ioctl_method, {}, 0, 15},
  {"uverbs.ioctl.counters.counters_destroy", kernel, ioctl_method, {}, 1, 15},
  {"uverbs.ioctl.counters.counters_read", kernel, ioctl_method, {}, 2, 15},
  {"uverbs.ioctl.async_event.async_event_alloc", kernel, ioctl_method, {}, 0, 16},
  {"uverbs.ioctl.dmah.dmah_alloc", kernel, ioctl_method, {}, 0, 17},
  {"uverbs.ioctl.dmah.dmah_free", kernel, ioctl_method, {}, 1, 17},
  {"uverbs.ioctl.dmabuf.dmabuf_alloc", kernel, ioctl_method, {}, 0, 18},
  {"uverbs.ioctl.comp_cntr.comp_cntr_create", kernel, ioctl_method, {}, 0, 19},
  {"uverbs.ioctl.comp_cntr.comp_cntr_destroy", kernel, ioctl_method, {}, 1, 19},
  {"uverbs.ioctl.comp_cntr.comp_cntr_modify", kernel, ioctl_method, {}, 2, 19},
  {"uverbs.ioctl.comp_cntr.comp_cntr_read", kernel, ioctl_method, {}, 3, 19},
};
// clang-format on

struct Family {
  std::string_view title;
  std::string_view prefixes;
  std::string_view question;
  bool for_specialists = false;  // the table sums it up unless every row is asked for
};

inline constexpr Family kFamilies[] = {
    {"Queues", "qp. cq. srq.", "Can a program use it through the installed library?"},
    {"Memory", "mr. mw. dm.", "Can a program use it through the installed library?"},
    {"Operations", "op.", "Does it complete on a loopback RC connection, with the right data?"},
    {"Management datagrams", "umad.", "Does the kernel offer it for this device? Nothing is sent."},
    {"QP attributes", "qp_attr.",
     "Does this attr_mask bit work for some QP type and transition that may carry it?"},
    {"Device attributes", "device_attr.", "Is this field of ibv_device_attr_ex reported at all?", true},
    {"Mask bits in the kernel core", "uverbs.mask.",
     "Does the legacy or the extended MODIFY_QP let this bit through to the driver?", true},
    {"Legacy write commands", "uverbs.write.", "Does the kernel have this command for this device?", true},
    {"Extended write commands", "uverbs.ex.", "Does the kernel have this command for this device?", true},
    {"ioctl methods", "uverbs.ioctl.", "Does the kernel have this method for this device?", true},
};

}  // namespace catalog

using Feature = TableKey<catalog::kRows>;

// The family of any id, in the catalog or not; null for a prefix that is not known.
const catalog::Family* family_of(std::string_view id);

// The row's own summary, or one made from its number.
std::string summary_of(const FeatureRow& feature);

// The row that a probe is given for this number.
std::optional<Feature> find_feature(Probe* probe, unsigned number, unsigned qualifier = 0);

}  // namespace rdmashim
