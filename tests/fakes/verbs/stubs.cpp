#include "tests/fakes/verbs/stubs.hpp"

#include <cstring>
#include <type_traits>

namespace rdmashim::fake::verbs {
namespace {

template <class Result, class... Arguments>
Result stub(Arguments... /*unused*/) {
  if constexpr (std::is_pointer_v<Result>) {
    return provider::refuse(provider::unsupported());
  } else {
    return provider::unsupported();
  }
}

template <class Result, class... Arguments>
void fill_one(Result (*&slot)(Arguments...)) {
  slot = stub<Result, Arguments...>;
}

void fill(auto&... slots) { (fill_one(slots), ...); }

// In 28.1 to 31 this stub answers by itself, and leaves the extended fields as the caller had them.
int query_base_only(ibv_context* context, const ibv_query_device_ex_input* /*input*/,
                    ibv_device_attr_ex* attr, std::size_t /*size*/) {
  std::memset(&attr->orig_attr, 0, sizeof attr->orig_attr);
  return provider::context_of(context).hidden.query_device(context, &attr->orig_attr);
}

}  // namespace

provider::Ops stubs() {
  provider::Ops ops{};
  provider::PrivateOps& h = ops.hidden;
  fill(h.reg_dmabuf_mr, h.rereg_mr, h.create_cq_ex, h.resize_cq, h.create_srq, h.modify_srq, h.query_srq,
       h.destroy_srq, h.query_qp, h.create_ah, h.destroy_ah, h.attach_mcast, h.detach_mcast, h.query_ece,
       h.set_ece);
  ibv_context_ops& c = ops.slots.context.ops;
  fill(c.alloc_mw, c.bind_mw, c.dealloc_mw, c.post_srq_recv);
  verbs_context& v = ops.slots;
  fill(v.advise_mr, v.alloc_null_mr, v.read_counters, v.attach_counters_point_flow, v.create_counters,
       v.destroy_counters, v.reg_dm_mr, v.alloc_dm, v.free_dm, v.modify_flow_action_esp,
       v.destroy_flow_action, v.create_flow_action_esp, v.modify_qp_rate_limit, v.alloc_parent_domain,
       v.dealloc_td, v.alloc_td, v.modify_cq, v.post_srq_ops, v.destroy_rwq_ind_table, v.create_rwq_ind_table,
       v.destroy_wq, v.modify_wq, v.create_wq, v.query_rt_values, v.query_device_ex, v.ibv_destroy_flow,
       v.ibv_create_flow, v.open_qp, v.create_qp_ex, v.get_srq_num, v.create_srq_ex, v.open_xrcd,
       v.close_xrcd);
  if (kernel::release() >= 28 && kernel::release() < 32) v.query_device_ex = query_base_only;
  return ops;
}

std::array<void*, 6> newest_slots() {
  auto* const no_object = reinterpret_cast<void*>(&stub<void*>);
  auto* const no_code = reinterpret_cast<void*>(&stub<int>);
  return {no_code, no_object, no_code, no_object, no_code, no_object};
}

}  // namespace rdmashim::fake::verbs
