// Shared receive queues and XRC domains.
#include "tests/fakes/provider/objects.hpp"

namespace rdmashim::fake::provider {
namespace {

ibv_srq* create(ibv_pd* pd, void* user, const ibv_srq_attr& attr, ibv_xrcd* xrcd) {
  Pd& domain = own<Pd>(pd);
  if (enter(pd->context, Verb::create_srq, Op::srq) != 0) return nullptr;
  const ibv_device_attr& limits = driver_of(pd->context).attr.orig_attr;
  if (attr.max_wr == 0 && driver_of(pd->context).is("siw"))
    kernel::violation("a queue depth of 0 reached siw");
  if (attr.max_wr == 0 || attr.max_wr > static_cast<unsigned>(limits.max_srq_wr) ||
      attr.max_sge > static_cast<unsigned>(limits.max_srq_sge)) {
    return refuse(EINVAL);
  }
  const auto guard = kernel::lock();
  Srq* srq = make<Srq>(pd->context);
  srq->context = pd->context;
  srq->srq_context = user;
  srq->pd = pd;
  srq->handle = context_of(pd->context).file->next_handle++;
  srq->attr = attr;
  srq->xrcd = xrcd;
  ++domain.users;
  if (xrcd != nullptr) ++own<Xrcd>(xrcd).users;
  return srq;
}

ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr* init) {
  return create(pd, init->srq_context, init->attr, nullptr);
}

ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* init) {
  if ((init->comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0) return refuse(EINVAL);
  if ((init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) == 0 || init->srq_type == IBV_SRQT_BASIC) {
    return create(init->pd, init->srq_context, init->attr, nullptr);
  }
  if (init->srq_type != IBV_SRQT_XRC || !provider_has(adapter_of(context), Op::xrc))
    return refuse(EOPNOTSUPP);
  constexpr unsigned kNeeded = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
  if ((init->comp_mask & kNeeded) != kNeeded) return refuse(EINVAL);
  own<Cq>(init->cq);
  return create(init->pd, init->srq_context, init->attr, init->xrcd);
}

int get_srq_num(ibv_srq* srq, std::uint32_t* number) {
  *number = own<Srq>(srq).handle;
  return 0;
}

int modify_srq(ibv_srq* srq, ibv_srq_attr* attr, int mask) {
  Srq& mine = own<Srq>(srq);
  if (const int error = enter(srq->context, Verb::modify_srq)) return error;
  const auto guard = kernel::lock();
  if ((mask & IBV_SRQ_MAX_WR) != 0 || attr->srq_limit > mine.attr.max_wr) return from_kernel(EINVAL);
  if ((mask & IBV_SRQ_LIMIT) != 0) mine.attr.srq_limit = attr->srq_limit;
  return 0;
}

int query_srq(ibv_srq* srq, ibv_srq_attr* attr) {
  const Srq& mine = own<Srq>(srq);
  if (const int error = enter(srq->context, Verb::query_srq, Op::query_srq)) return error;
  *attr = mine.attr;
  return 0;
}

int destroy_srq(ibv_srq* srq) {
  Srq& mine = own<Srq>(srq);
  if (const int error = enter(srq->context, Verb::destroy_srq)) return error;
  const auto guard = kernel::lock();
  if (mine.users != 0) return from_kernel(EBUSY);
  --own<Pd>(srq->pd).users;
  if (mine.xrcd != nullptr) --own<Xrcd>(mine.xrcd).users;
  return dispose(srq->context, mine);
}

ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* attr) {
  if (attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) return refuse(EINVAL);
  if (enter(context, Verb::open_xrcd, Op::xrc) != 0) return nullptr;
  Xrcd* xrcd = make<Xrcd>(context);
  xrcd->context = context;
  return xrcd;
}

int close_xrcd(ibv_xrcd* xrcd) {
  Xrcd& mine = own<Xrcd>(xrcd);
  if (const int error = enter(xrcd->context, Verb::close_xrcd)) return error;
  const auto guard = kernel::lock();
  return mine.users != 0 ? from_kernel(EBUSY) : dispose(xrcd->context, mine);
}

}  // namespace

void install_srq(const Device& device, Ops& ops) {
  if (provider_has(device, Op::srq)) {
    ops.hidden.create_srq = create_srq;
    ops.hidden.modify_srq = modify_srq;
    ops.hidden.destroy_srq = destroy_srq;
  }
  if (provider_has(device, Op::query_srq)) ops.hidden.query_srq = query_srq;
  if (provider_has(device, Op::srq_ex)) ops.slots.create_srq_ex = create_srq_ex;
  if (provider_has(device, Op::xrc)) {
    ops.slots.open_xrcd = open_xrcd;
    ops.slots.close_xrcd = close_xrcd;
    ops.slots.get_srq_num = get_srq_num;
  }
}

}  // namespace rdmashim::fake::provider
