// Protection domains, memory regions and windows, and device memory.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "tests/fakes/provider/objects.hpp"

namespace rdmashim::fake::provider {
namespace {

constexpr unsigned kFlushAccess = bit(8) | bit(9);
constexpr unsigned kOptionalAccess = bit(30) - bit(20);

std::uint32_t new_key() {
  static std::uint32_t index = 0;
  return ++index << 8;
}

std::uint64_t page_offset(std::uint64_t address) {
  return address % static_cast<std::uint64_t>(getpagesize());
}

ibv_pd* alloc_pd(ibv_context* context) {
  if (enter(context, Verb::alloc_pd) != 0) return nullptr;
  const auto guard = kernel::lock();
  Pd* pd = make<Pd>(context);
  pd->context = context;
  pd->handle = context_of(context).file->next_handle++;
  return pd;
}

int dealloc_pd(ibv_pd* pd) {
  Pd& mine = own<Pd>(pd);
  if (const int error = enter(pd->context, Verb::dealloc_pd)) return error;
  const auto guard = kernel::lock();
  return mine.users != 0 ? from_kernel(EBUSY) : dispose(pd->context, mine);
}

int check_access(const Device& device, unsigned access) {
  const int tree = kernel::tree();
  const bool remote_change = (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  if (remote_change && (access & IBV_ACCESS_LOCAL_WRITE) == 0) return EINVAL;
  const unsigned known = 0xff | kOptionalAccess | (tree >= 612 ? kFlushAccess : 0);
  if (tree >= 510 && (access & ~known) != 0) return EINVAL;
  if (tree >= 612 && (access & kFlushAccess) != 0 && !kernel::driver_has(device, Op::atomic_write)) {
    return EOPNOTSUPP;
  }
  // 3.10 does not know the flag, and pins the memory.
  if ((access & IBV_ACCESS_ON_DEMAND) == 0 || tree < 401 || kernel::driver_has(device, Op::odp)) return 0;
  return tree >= 612 ? EOPNOTSUPP : EINVAL;
}

int check_region(const Device& device, const Region& region) {
  const auto address = reinterpret_cast<std::uintptr_t>(region.memory);
  if (page_offset(address) != page_offset(region.iova)) return EINVAL;
  if (const int error = check_access(device, region.access)) return error;
  const bool on_demand = (region.access & IBV_ACCESS_ON_DEMAND) != 0 && kernel::tree() >= 401;
  if (on_demand && address == 0 && region.length == SIZE_MAX) {
    return kernel::driver_has(device, Op::implicit_odp) ? 0 : EINVAL;
  }
  if (region.length == 0 || address + region.length < address) return EINVAL;
  if (region.length > device.driver.attr.orig_attr.max_mr_size) return EINVAL;
  if (on_demand) return 0;
  void* first_page = reinterpret_cast<void*>(address - page_offset(address));
  if (msync(first_page, region.length + page_offset(address), MS_ASYNC) != 0) return EFAULT;
  return region.length > device.driver.largest_region ? ENOMEM : 0;
}

ibv_mr* add_region(const Region& region) {
  const auto guard = kernel::lock();
  Mr* mr = make<Mr>(region.pd->context);
  mr->context = region.pd->context;
  mr->pd = region.pd;
  mr->length = region.length;
  mr->lkey = mr->rkey = new_key();
  regions()[mr->lkey] = region;
  ++own<Pd>(region.pd).users;
  return mr;
}

ibv_mr* reg_mr(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova, unsigned access) {
  own<Pd>(pd);
  if (enter(pd->context, Verb::reg_mr) != 0) return nullptr;
  Region region{pd, static_cast<char*>(address), iova, length, access};
  if (const int error = check_region(adapter_of(pd->context), region)) return refuse(error);
  if (driver_of(pd->context).ignores_iova) region.iova = reinterpret_cast<std::uintptr_t>(address);
  ibv_mr* mr = add_region(region);
  mr->addr = address;
  return mr;
}

// Any open descriptor passes for a dma-buf. The region has no memory behind it.
ibv_mr* reg_dmabuf_mr(ibv_pd* pd, std::uint64_t offset, std::size_t length, std::uint64_t iova, int fd,
                      int access) {
  own<Pd>(pd);
  if (const int error = enter(pd->context, Verb::reg_dmabuf_mr, Op::dmabuf)) {
    const bool no_method = kernel::tree() < 515 && (error == EOPNOTSUPP || error == ENOSYS);
    return refuse(no_method ? (kernel::tree() < 418 ? ENOTTY : EPROTONOSUPPORT) : error);
  }
  if (page_offset(offset) != page_offset(iova)) return refuse(EINVAL);
  if (const int error = check_access(adapter_of(pd->context), access)) return refuse(error);
  if (fcntl(fd, F_GETFD) < 0) return refuse(EBADF);
  ibv_mr* mr = add_region({pd, nullptr, iova, 0, static_cast<unsigned>(access)});
  mr->length = length;
  return mr;
}

int rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* address, std::size_t length, int access) {
  own<Mr>(mr);
  if (const int error = enter(mr->context, Verb::rereg_mr, Op::rereg)) return error;
  const auto guard = kernel::lock();
  Region region = regions().at(mr->lkey);
  if ((flags & IBV_REREG_MR_CHANGE_PD) != 0) region.pd = pd;
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) != 0) region.access = access;
  if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
    region = {region.pd, static_cast<char*>(address), reinterpret_cast<std::uintptr_t>(address), length,
              region.access};
  }
  if (const int error = check_region(adapter_of(mr->context), region)) return from_kernel(error);
  --own<Pd>(mr->pd).users;
  ++own<Pd>(region.pd).users;
  regions()[mr->lkey] = region;
  return 0;
}

int dereg_mr(ibv_mr* mr) {
  Mr& mine = own<Mr>(mr);
  if (const int error = enter(mr->context, Verb::dereg_mr)) return error;
  const auto guard = kernel::lock();
  regions().erase(mr->lkey);
  --own<Pd>(mr->pd).users;
  return dispose(mr->context, mine);
}

int advise_mr(ibv_pd* pd, ibv_advise_mr_advice /*advice*/, std::uint32_t /*flags*/, ibv_sge* sges,
              std::uint32_t count) {
  own<Pd>(pd);
  if (const int error = enter(pd->context, Verb::advise_mr, Op::advise)) return error;
  const auto guard = kernel::lock();
  for (std::uint32_t i = 0; i < count; ++i) {
    const auto found = regions().find(sges[i].lkey);
    if (found == regions().end()) return from_kernel(ENOENT);
    if ((found->second.access & IBV_ACCESS_ON_DEMAND) == 0) return from_kernel(EINVAL);
  }
  return count == 0 ? from_kernel(EINVAL) : 0;
}

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  Pd& domain = own<Pd>(pd);
  if (enter(pd->context, Verb::alloc_mw, Op::mw) != 0) return nullptr;
  if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2) return refuse(EINVAL);
  const auto guard = kernel::lock();
  Mw* mw = make<Mw>(pd->context);
  mw->context = pd->context;
  mw->pd = pd;
  mw->type = type;
  mw->rkey = new_key();
  ++domain.users;
  return mw;
}

int dealloc_mw(ibv_mw* mw) {
  Mw& mine = own<Mw>(mw);
  if (const int error = enter(mw->context, Verb::dealloc_mw)) return error;
  const auto guard = kernel::lock();
  std::erase_if(regions(), [&](const auto& entry) { return entry.first >> 8 == mw->rkey >> 8; });
  --own<Pd>(mw->pd).users;
  return dispose(mw->context, mine);
}

int copy_to_dm(ibv_dm* dm, std::uint64_t offset, const void* from, std::size_t length) {
  std::vector<char>& bytes = own<Dm>(dm).bytes;
  if (offset + length > bytes.size()) return EFAULT;
  if ((offset | length) % 4 != 0) return EINVAL;
  std::memcpy(bytes.data() + offset, from, length);
  return 0;
}

int copy_from_dm(void* to, ibv_dm* dm, std::uint64_t offset, std::size_t length) {
  const std::vector<char>& bytes = own<Dm>(dm).bytes;
  if (offset + length > bytes.size()) return EFAULT;
  std::memcpy(to, bytes.data() + offset, length);
  return 0;
}

ibv_dm* alloc_dm(ibv_context* context, ibv_alloc_dm_attr* attr) {
  if (enter(context, Verb::alloc_dm, Op::dm) != 0) return nullptr;
  if (attr->length == 0 || attr->length > driver_of(context).attr.max_dm_size) return refuse(EINVAL);
  Dm* dm = make<Dm>(context);
  dm->context = context;
  dm->memcpy_to_dm = copy_to_dm;
  dm->memcpy_from_dm = copy_from_dm;
  dm->bytes.resize(attr->length);
  return dm;
}

int free_dm(ibv_dm* dm) {
  Dm& mine = own<Dm>(dm);
  if (const int error = enter(dm->context, Verb::free_dm)) return error;
  return dispose(dm->context, mine);
}

ibv_mr* reg_dm_mr(ibv_pd* pd, ibv_dm* dm, std::uint64_t offset, std::size_t length, unsigned access) {
  std::vector<char>& bytes = own<Dm>(dm).bytes;
  if (enter(pd->context, Verb::reg_mr, Op::dm) != 0) return nullptr;
  if ((access & IBV_ACCESS_ZERO_BASED) == 0 || offset + length > bytes.size()) return refuse(EINVAL);
  return add_region({pd, bytes.data() + offset, 0, length, access});
}

}  // namespace

std::map<std::uint32_t, Region>& regions() {
  static std::map<std::uint32_t, Region> table;
  return table;
}

void install_memory(const Device& device, Ops& ops) {
  ops.hidden.alloc_pd = alloc_pd;
  ops.hidden.dealloc_pd = dealloc_pd;
  ops.hidden.reg_mr = reg_mr;
  ops.hidden.dereg_mr = dereg_mr;
  if (provider_has(device, Op::dmabuf)) ops.hidden.reg_dmabuf_mr = reg_dmabuf_mr;
  if (provider_has(device, Op::rereg)) ops.hidden.rereg_mr = rereg_mr;
  if (provider_has(device, Op::advise)) ops.slots.advise_mr = advise_mr;
  if (provider_has(device, Op::mw)) {
    ops.slots.context.ops.alloc_mw = alloc_mw;
    ops.slots.context.ops.dealloc_mw = dealloc_mw;
  }
  if (provider_has(device, Op::dm)) {
    ops.slots.alloc_dm = alloc_dm;
    ops.slots.free_dm = free_dm;
    ops.slots.reg_dm_mr = reg_dm_mr;
  }
}

}  // namespace rdmashim::fake::provider
