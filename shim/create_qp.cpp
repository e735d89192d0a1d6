// Creating queue pairs, and the handles for posting to them.
#include "compat/newer_verbs.hpp"
#include "compat/qp_states.hpp"
#include "probes/scratch_qp.hpp"
#include "shim/entry.hpp"
#include "shim/explain/queues.hpp"
#include "shim/fallbacks/clamp.hpp"
#include "shim/fallbacks/wr_api.hpp"
#include "shim/preload/contexts.hpp"

namespace rdmashim {
namespace {

using QpRequest = Sized<ibv_qp_init_attr_ex>;

struct Operation {
  std::uint64_t flag;
  Feature feature;
  std::uint64_t device_flags = 0;  // set where providers accept the operation on kernels that lack it
};

constexpr Operation kOperations[] = {
    {IBV_QP_EX_WITH_SEND, "op.send"},
    {IBV_QP_EX_WITH_SEND_WITH_IMM, "op.send_imm"},
    {IBV_QP_EX_WITH_RDMA_WRITE, "op.rdma_write"},
    {IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM, "op.rdma_write_imm"},
    {IBV_QP_EX_WITH_RDMA_READ, "op.rdma_read"},
    {IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, "op.fetch_add"},
    {IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP, "op.cmp_swap"},
    {IBV_QP_EX_WITH_ATOMIC_WRITE, "op.atomic_write", newer::kDeviceAtomicWrite},
    {newer::kQpWithFlush, "op.flush", newer::kDeviceFlushGlobal | newer::kDeviceFlushPersistent},
};

struct Made {
  Owned<ibv_qp> qp;
  ibv_qp_cap granted;
  rdmashim_wr_ops* native_ops = nullptr;
};

std::uint64_t operations_in(const ibv_qp_init_attr_ex& request) {
  return (request.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0 ? request.send_ops_flags : 0;
}

Native<Made> create_qp_natively(const Device& device, QpRequest request) {
  const bool extended = (request->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
  const auto type = feature_of(request->qp_type);
  if ((type && device.policy().withholds(*type)) || (extended && device.policy().withholds("qp.wr_api"))) {
    return tl::unexpected(Device::withheld("ibv_create_qp"));
  }
  // An older library must not be given a bit that it does not know.
  if (extended && verbs().qp_to_qp_ex.raw() == nullptr)
    return tl::unexpected(Refusal{"ibv_qp_to_qp_ex", EOPNOTSUPP, Layer::library});
  auto qp = own(create_qp(device.context(), request.get()));
  if (!qp) return tl::unexpected(qp.error());
  auto* ops = extended ? reinterpret_cast<rdmashim_wr_ops*>(verbs().qp_to_qp_ex.raw()(qp->get())) : nullptr;
  if (extended && (ops == nullptr || ops->start == nullptr))
    return tl::unexpected(Refusal{"ibv_qp_to_qp_ex", EOPNOTSUPP, Layer::provider});
  return Made{std::move(*qp), request->cap, ops};
}

// `refusal` is the provider's, where it made one.
Error lacks_operation(Device& device, Feature feature, Layer by,
                      Refusal refusal = {"ibv_create_qp_ex", EOPNOTSUPP, {}}) {
  refusal.by |= by;
  Error error = explain_lack(device, feature, refusal, "send_ops_flags");
  if (by == Layer::driver)
    error.message = text("the device does not advertise {}, and nothing can stand in for it", feature->id);
  return error;
}

// libibverbs follows these before it checks anything.
Result<> check_pointers(const ibv_qp_init_attr_ex& request) {
  const auto null = [](const char* field) {
    return fail(
        Error("bad_request", text("{} is NULL", field)).from({"ibv_create_qp", EINVAL, {}}).in(field));
  };
  if ((request.comp_mask & IBV_QP_INIT_ATTR_PD) != 0 && request.pd == nullptr) return null("pd");
  const bool own_queues = feature_of(request.qp_type) && request.qp_type != IBV_QPT_XRC_RECV &&
                          (request.comp_mask & IBV_QP_INIT_ATTR_IND_TABLE) == 0;
  if (own_queues && request.send_cq == nullptr) return null("send_cq");
  if (own_queues && request.recv_cq == nullptr && request.qp_type != IBV_QPT_XRC_SEND) return null("recv_cq");
  return {};
}

Result<> check_policy(Device& device, const ibv_qp_init_attr_ex& request) {
  for (const auto& [flag, feature, device_flags] : kOperations) {
    if ((operations_in(request) & flag) != 0 && device.policy().withholds(feature))
      return fail(lacks_operation(device, feature, Layer::host));
  }
  for (const QpCapacity& capacity : kQpCapacities) {
    if (capacity.for_receiving && request.srq != nullptr) continue;
    const Ceiling limit = capacity.limit == nullptr                     ? Ceiling("max_inline_data")
                          : capacity.limit == &ibv_device_attr::max_sge ? Ceiling("max_sge")
                                                                        : "max_qp_wr";
    RDMASHIM_CHECK(
        device.policy().check(limit, "ibv_create_qp", capacity.field, request.cap.*capacity.member));
  }
  return {};
}

Result<> check_truly_accepted(Device& device, std::uint64_t operations) {
  for (const auto& [flag, feature, device_flags] : kOperations) {
    if ((operations & flag) == 0 || device_flags == 0 || device.has_flags(device_flags)) continue;
    RDMASHIM_CHECK(device.false_success(lacks_operation(device, feature, Layer::driver)));
  }
  return {};
}

// A QP with one SGE and no inline data has no list to miscount, and keeps the provider's batches. So does the
// QP of a caller that forbids the emulation.
Result<> mend_lists(Device& device, const ibv_qp_init_attr_ex& request, Made& made) {
  if (made.native_ops == nullptr || !device.policy().permits("wr_api.emulate") ||
      !device.provider_faults().miscounts_lists)
    return {};
  if (request.cap.max_send_sge <= 1 && request.cap.max_inline_data == 0) {
    made.granted.max_send_sge = request.cap.max_send_sge;
    made.granted.max_inline_data = 0;
    return {};
  }
  const auto cause = [] {
    return Error("not_supported",
                 "this provider's own batches send the wrong length for lists of SGEs and of inline data")
        .from({"ibv_create_qp_ex", 0, {}})
        .by(Layer::provider)
        .fix("upgrade to rdma-core 64 or later");
  };
  if ((operations_in(request) & ~EmulatedSq::operations_of(request.qp_type)) != 0) {
    return fail(cause()
                    .in("send_ops_flags")
                    .fix("with flush or atomic write, ask for one SGE and no inline data; or forbid "
                         "wr_api.emulate and set no lists; or upgrade to rdma-core 64 or later"));
  }
  made.native_ops = nullptr;
  return device.fall_back("wr_api.emulate", cause);
}

Result<> check_emulable(Device& device, const ibv_qp_init_attr_ex& request, const Refusal& refusal) {
  const std::uint64_t wanted = operations_in(request);
  const std::uint64_t beyond = wanted & ~EmulatedSq::operations_of(request.qp_type);
  const bool has_atomics = device.attrs().orig_attr.atomic_cap != IBV_ATOMIC_NONE;
  for (const auto& [flag, feature, device_flags] : kOperations) {
    if (device_flags != 0 && (beyond & flag) != 0) {
      return fail(lacks_operation(device, feature,
                                  device.has_flags(device_flags) ? Layer::provider : Layer::driver, refusal));
    }
    const bool atomic = feature == "op.fetch_add" || feature == "op.cmp_swap";
    if (atomic && (wanted & flag) != 0 && !has_atomics)
      return fail(lacks_operation(device, feature, Layer::driver, refusal));
  }
  if (beyond == 0) return {};
  return fail(Error("bad_opcode", text("send_ops_flags has {:#x}, which a QP of type {} cannot carry", beyond,
                                       name(request.qp_type)))
                  .from(refusal)
                  .in("send_ops_flags", wanted, wanted & ~beyond));
}

// Providers refuse the extended operations in different ways. That they were the cause shows when the rest
// works. The emulation is reached only through a handle.
Result<Made> create(Device& device, const QpRequest& request, bool with_handle) {
  RDMASHIM_CHECK(check_pointers(*request));
  RDMASHIM_CHECK(check_policy(device, *request));
  auto native = create_qp_natively(device, request);
  if (native) {
    RDMASHIM_CHECK(check_truly_accepted(device, operations_in(*request)));
    if (with_handle) RDMASHIM_CHECK(mend_lists(device, *request, *native));
    return std::move(*native);
  }
  const Refusal refusal = native.error();
  const bool worth_retry =
      refusal.says_unsupported() || (refusal.code == EINVAL && device.may_fail_qp_creation());
  if ((request->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) == 0 || !worth_retry) {
    return fail(explain_qp(device, *request, refusal));
  }
  QpRequest classic = request;
  classic->comp_mask &= ~std::uint32_t{IBV_QP_INIT_ATTR_SEND_OPS_FLAGS};
  auto plain = create_qp_natively(device, classic);
  if (!plain) return fail(explain_qp(device, *classic, plain.error()));
  RDMASHIM_CHECK(check_emulable(device, *request, refusal));
  if (!with_handle)
    return fail(explain_lack(device, "qp.wr_api", refusal).fix("pass an rdmashim_sq, and post through it"));
  RDMASHIM_CHECK(
      device.fall_back("wr_api.emulate", [&] { return explain_lack(device, "qp.wr_api", refusal); }));
  return std::move(*plain);
}

bool lower_capacity(ibv_qp_cap& cap, std::string_view field, std::uint32_t most) {
  const auto* found = std::ranges::find(kQpCapacities, field, &QpCapacity::field);
  if (found != std::end(kQpCapacities)) cap.*found->member = most;
  return found != std::end(kQpCapacities);
}

// A rate comes later than the handle, so a QP that may need pacing is given its gate from the start.
bool may_need_pacing(Device& device, const ibv_qp_init_attr_ex& request) {
  if (!device.policy().permits("rate_limit.pace")) return false;
  if ((operations_in(request) & ~EmulatedSq::operations_of(request.qp_type)) != 0) return false;
  const bool native =
      request.qp_type < 32 && (device.attrs().packet_pacing_caps.supported_qpts >> request.qp_type & 1) != 0;
  return !native || device.policy().withholds("qp_attr.rate_limit");
}

rdmashim_sq make_handle(rdmashim_device& device, const Made& made, const ibv_qp_init_attr_ex& granted) {
  rdmashim_sq sq{made.native_ops, made.qp.get(), &device, granted.cap.max_send_sge,
                 granted.cap.max_inline_data};
  // The gate is also where a refusal that the provider hides is caught.
  const bool gated = may_need_pacing(device, granted) || device.provider_faults().hides_refusals;
  std::unique_ptr<EmulatedSq> emulation;
  if (gated || (made.native_ops == nullptr && operations_in(granted) != 0)) {
    emulation = std::make_unique<EmulatedSq>(made.qp.get(), granted, gated);
    sq.private_wr = emulation->face();
    if (gated) sq.private_post = emulation->gate();
  }
  if (sq.private_wr == nullptr) sq.private_wr = EmulatedSq::refusing_face();
  device.keep(made.qp.get(), std::move(emulation));
  return sq;
}

ibv_qp* gate_of(Device& device, ibv_qp* qp) {
  if (auto* known = dynamic_cast<EmulatedSq*>(device.state_of(qp))) return known->gate();
  auto emulation = std::make_unique<EmulatedSq>(qp, ibv_qp_init_attr_ex{}, true);
  ibv_qp* gate = emulation->gate();
  device.keep(qp, std::move(emulation));
  return gate;
}

Result<> create_with_handle(rdmashim_device& device, QpRequest request, ibv_qp_cap* granted, ibv_qp** qp,
                            rdmashim_sq* sq) {
  RDMASHIM_TRY(made, create_within_limits(
                         device, [&] { return create(device, request, sq != nullptr); },
                         [&](std::string_view field, std::uint32_t most) {
                           return lower_capacity(request->cap, field, most);
                         }));
  request->cap = made.granted;
  if (sq != nullptr) *sq = make_handle(device, made, *request);
  if (sq == nullptr) device.keep(made.qp.get(), nullptr);
  *granted = made.granted;
  *qp = made.qp.release();
  return {};
}

}  // namespace
}  // namespace rdmashim

using namespace rdmashim;

rdmashim_status rdmashim_create_qp_ex_sized(rdmashim_device* device, ibv_qp_init_attr_ex* attr, size_t size,
                                            ibv_qp** qp, rdmashim_sq* sq) {
  return entry(device, {RDMASHIM_NEED(attr), RDMASHIM_NEED(qp)}, [&]() -> Result<> {
    RDMASHIM_TRY(request, QpRequest::from(attr, size));
    return create_with_handle(*device, request, &attr->cap, qp, sq);
  });
}

rdmashim_status rdmashim_create_qp(rdmashim_device* device, ibv_pd* pd, ibv_qp_init_attr* attr, ibv_qp** qp,
                                   rdmashim_sq* sq) {
  return entry(device, {RDMASHIM_NEED(pd), RDMASHIM_NEED(attr), RDMASHIM_NEED(qp)}, [&]() -> Result<> {
    // The older request is a prefix of the newer one.
    RDMASHIM_TRY(request, QpRequest::from(reinterpret_cast<ibv_qp_init_attr_ex*>(attr),
                                          offsetof(ibv_qp_init_attr_ex, comp_mask)));
    request->comp_mask = IBV_QP_INIT_ATTR_PD;
    request->pd = pd;
    return create_with_handle(*device, request, &attr->cap, qp, sq);
  });
}

rdmashim_status rdmashim_adopt_qp(rdmashim_device* device, ibv_qp* qp, rdmashim_sq* sq) {
  return entry(device, {RDMASHIM_NEED(qp), RDMASHIM_NEED(sq)}, [&]() -> Result<> {
    const ibv_qp_cap cap = capacities_of(qp);
    ibv_qp* target = device->provider_faults().hides_refusals ? gate_of(*device, qp) : qp;
    *sq = {EmulatedSq::refusing_face(), target, device, cap.max_send_sge, cap.max_inline_data};
    return {};
  });
}

rdmashim_status rdmashim_destroy_qp(rdmashim_device* device, ibv_qp* qp) {
  // The QP may have been created through the preload, by another part of the program.
  if (qp != nullptr && under_preload()) preload::forget_qp(*qp);
  return destroy_entry(device, "qp", qp);
}
