// After ibv_reg_mr or ibv_dereg_mr, libibverbs refuses ibv_fork_init for the rest of the process. It also
// leaves the provider's own two functions in retired slots of the context, and those have no such effect.
#include "probes/scratch_mr.hpp"

#include <bit>

#include "compat/handles.hpp"
#include "probes/session.hpp"

namespace rdmashim {
namespace {

template <class Signature>
NativeCall<Signature> retired_slot(const char* name, void* (*function)()) {
  return {name, std::bit_cast<Signature*>(function), Layer::provider};
}

Native<ibv_mr*> register_in_provider(ibv_pd* pd, void* pages, std::size_t length, int access,
                                     std::optional<std::uint64_t> iova) {
  // Before kernel 5.12, a fork in another thread would leave the device with the child's copy of the page.
  if ((access & IBV_ACCESS_ON_DEMAND) == 0 && madvise(pages, length, MADV_DONTFORK) != 0)
    return tl::unexpected(refused_by_system("madvise"));
  const auto reg_mr = retired_slot<ibv_mr*(ibv_pd*, void*, std::size_t, std::uint64_t, int)>(
      iova ? "ibv_reg_mr_iova" : "ibv_reg_mr", pd->context->ops._compat_reg_mr);
  const Native<ibv_mr*> region =
      reg_mr(pd, pages, length, iova.value_or(reinterpret_cast<std::uintptr_t>(pages)), access);
  if (!region) return region;
  (*region)->context = pd->context;
  (*region)->pd = pd;
  (*region)->addr = pages;
  (*region)->length = length;
  return region;
}

}  // namespace

void Deregister::operator()(ibv_mr* region) const {
  if (!in_provider) return Destroy()(region);
  static_cast<void>(
      retired_slot<int(ibv_mr*)>("ibv_dereg_mr", region->context->ops._compat_dereg_mr)(region));
}

Native<ScratchMr> register_scratch(const Session& session, ibv_pd* pd, void* pages, std::size_t length,
                                   int access, std::optional<std::uint64_t> iova) {
  // The provider's function has had these arguments since rdma-core 25, which added ibv_reg_mr_iova.
  const bool in_provider = session.may_share_process() && verbs().reg_mr_iova.raw() != nullptr;
  const auto owned = [&](ibv_mr* region) { return ScratchMr(region, {in_provider}); };
  if (in_provider) return register_in_provider(pd, pages, length, access, iova).map(owned);
  if (iova) return verbs().reg_mr_iova(pd, pages, length, *iova, access).map(owned);
  return verbs().reg_mr(pd, pages, length, access).map(owned);
}

}  // namespace rdmashim
