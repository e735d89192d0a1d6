// Shared receive queues.
#include "shim/entry.hpp"
#include "shim/explain/queues.hpp"
#include "shim/fallbacks/clamp.hpp"

using namespace rdmashim;

rdmashim_status rdmashim_create_srq(rdmashim_device* device, ibv_pd* pd, ibv_srq_init_attr* attr,
                                    ibv_srq** srq) {
  return entry(device, {RDMASHIM_NEED(pd), RDMASHIM_NEED(attr), RDMASHIM_NEED(srq)}, [&] {
    ibv_srq_init_attr request = *attr;
    const auto create = [&]() -> Result<> {
      RDMASHIM_CHECK(
          device->policy().check("max_srq_wr", "ibv_create_srq", "attr.max_wr", request.attr.max_wr));
      RDMASHIM_CHECK(
          device->policy().check("max_srq_sge", "ibv_create_srq", "attr.max_sge", request.attr.max_sge));
      ibv_srq_init_attr granted = request;
      const auto made = device->attempt("srq.basic", verbs().create_srq, pd, &granted);
      if (made) *attr = granted;
      return deliver(made, srq, [&](const Refusal& refusal) {
        if (is_lack_of(*device, "srq.basic", refusal)) return explain_lack(*device, "srq.basic", refusal);
        return explain_srq(*device, request.attr, refusal);
      });
    };
    const Clampable sizes[] = {{"attr.max_wr", &request.attr.max_wr},
                               {"attr.max_sge", &request.attr.max_sge}};
    return create_within_limits(*device, sizes, create);
  });
}

rdmashim_status rdmashim_modify_srq(rdmashim_device* device, ibv_srq* srq, ibv_srq_attr* attr, int mask) {
  return entry(device, {RDMASHIM_NEED(srq), RDMASHIM_NEED(attr)}, [&]() -> Result<> {
    const Native<> modified = verbs().modify_srq(srq, attr, mask);
    if (!modified) return fail(explain_srq_change(*device, srq, *attr, mask, modified.error()));
    return {};
  });
}

rdmashim_status rdmashim_query_srq(rdmashim_device* device, ibv_srq* srq, ibv_srq_attr* attr) {
  return entry(device, {RDMASHIM_NEED(srq), RDMASHIM_NEED(attr)},
               [&] { return explained(*device, verbs().query_srq(srq, attr)); });
}

rdmashim_status rdmashim_destroy_srq(rdmashim_device* device, ibv_srq* srq) {
  return destroy_entry(device, "srq", srq);
}
