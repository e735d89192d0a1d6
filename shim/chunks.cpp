// Registration in chunks, and how much can be registered.
#include "compat/process.hpp"
#include "probes/registrable.hpp"
#include "shim/entry.hpp"
#include "shim/registration.hpp"

namespace rdmashim {
namespace {

struct Chunks : rdmashim_chunks {
  std::vector<ibv_mr*> regions;

  void publish() { static_cast<rdmashim_chunks&>(*this) = {regions.size(), regions.data()}; }
};

std::uint64_t largest_region(Device& device) {
  const std::uint64_t stated = device.attrs().orig_attr.max_mr_size;
  const auto table = device.driver().translation_table;
  // A region of exactly the table's largest size fails on some adapters, so stay a power of two below it.
  return std::min(stated != 0 ? stated : UINT64_MAX,
                  table != nullptr ? table().largest_region / 2 : UINT64_MAX);
}

// Chunks end at page boundaries, so that no page is pinned twice.
Result<std::vector<Owned<ibv_mr>>> register_all(Device& device, rdmashim_region rest, std::uint64_t most) {
  std::vector<Owned<ibv_mr>> regions;
  do {
    rdmashim_region chunk = rest;
    chunk.length = std::min<std::uint64_t>(
        rest.length, most - reinterpret_cast<std::uintptr_t>(rest.address) % page_size());
    auto registered = register_region(device, chunk);
    if (!registered) {
      registered.error().message += text(" (in chunk {}; none is left registered)", regions.size());
      return fail(registered.error());
    }
    regions.push_back(std::move(*registered));
    rest.address = static_cast<std::byte*>(rest.address) + chunk.length;
    rest.length -= chunk.length;
  } while (rest.length != 0);
  return regions;
}

}  // namespace
}  // namespace rdmashim

using namespace rdmashim;

rdmashim_status rdmashim_reg_chunks(rdmashim_device* device, ibv_pd* pd, void* address, size_t length,
                                    unsigned access, size_t chunk_size, rdmashim_chunks** chunks) {
  return entry(device, {RDMASHIM_NEED(pd), RDMASHIM_NEED(address), RDMASHIM_NEED(chunks)}, [&]() -> Result<> {
    const std::uint64_t most = chunk_size != 0 ? chunk_size : largest_region(*device);
    if (most < page_size()) {
      return fail(
          Error("bad_argument", "a chunk must be at least a page").in("chunk_size", most, page_size()));
    }
    RDMASHIM_TRY(regions,
                 register_all(*device, {.pd = pd, .address = address, .length = length, .access = access},
                              most - most % page_size()));
    auto made = std::make_unique<Chunks>();
    made->regions.reserve(regions.size());
    for (Owned<ibv_mr>& region : regions) made->regions.push_back(region.release());
    made->publish();
    *chunks = made.release();
    return {};
  });
}

ibv_mr* rdmashim_find_chunk(const rdmashim_chunks* chunks, const void* address) {
  if (chunks == nullptr) return nullptr;
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  const auto start = [](const ibv_mr* region) { return reinterpret_cast<std::uintptr_t>(region->addr); };
  const std::span regions(chunks->mrs, chunks->count);
  const auto after = std::ranges::upper_bound(regions, at, {}, start);
  return after != regions.begin() && at - start(after[-1]) < after[-1]->length ? after[-1] : nullptr;
}

rdmashim_status rdmashim_dereg_chunks(rdmashim_device* device, rdmashim_chunks* chunks) {
  return entry(device, {RDMASHIM_NEED(chunks)}, [&]() -> Result<> {
    auto* all = static_cast<Chunks*>(chunks);
    while (!all->regions.empty()) {
      RDMASHIM_CHECK(destroy_explained(*device, all->regions.back()));
      all->regions.pop_back();
      all->publish();
    }
    delete all;
    return {};
  });
}

rdmashim_status rdmashim_get_registrable_sized(rdmashim_device* device, rdmashim_registrable* registrable,
                                               size_t size) {
  return entry(device, {RDMASHIM_NEED(registrable)}, [&]() -> Result<> {
    const Registrable most = rdmashim::registrable(device->driver(), pinned_bytes());
    write_sized(registrable, size, {most.bytes, most.bound_by});
    return {};
  });
}
