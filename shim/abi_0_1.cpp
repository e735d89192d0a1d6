// The entry points of release 0.1 that take a structure without its size. Each passes the size that it had
// then.
//
// A new field must start at or after a structure's old size, since callers leave tail padding uninitialised.
#include <rdmashim/rdmashim.h>

#include <cstddef>

namespace {

// The size of a structure that ends at this offset.
template <class T>
constexpr std::size_t size_up_to(std::size_t end) {
  return (end + alignof(T) - 1) / alignof(T) * alignof(T);
}

}  // namespace

#define RDMASHIM_SIZE_THROUGH(type, last) \
  size_up_to<type>(offsetof(type, last) + sizeof(decltype(type::last)))

static_assert(offsetof(rdmashim_port, skipped) ==
                  offsetof(rdmashim_port, gid) + RDMASHIM_SIZE_THROUGH(rdmashim_gid, netdev),
              "before rdmashim_gid grows, rdmashim_port needs a type of its own with the first four fields");

// The headers use these names for the inline calls.
extern "C" {
RDMASHIM_API size_t fallbacks_taken_0_1(rdmashim_device*, rdmashim_fallback*,
                                        size_t) __asm__("rdmashim_fallbacks_taken");
RDMASHIM_API rdmashim_status query_gids_0_1(rdmashim_device*, uint8_t, rdmashim_gid*, size_t,
                                            size_t*) __asm__("rdmashim_query_gids");
RDMASHIM_API rdmashim_status rereg_mr_0_1(rdmashim_device*, ibv_mr**, int,
                                          const rdmashim_region*) __asm__("rdmashim_rereg_mr");
RDMASHIM_API rdmashim_status get_registrable_0_1(rdmashim_device*,
                                                 rdmashim_registrable*) __asm__("rdmashim_get_registrable");
}

size_t fallbacks_taken_0_1(rdmashim_device* device, rdmashim_fallback* taken, size_t capacity) {
  return rdmashim_fallbacks_taken_sized(device, taken, RDMASHIM_SIZE_THROUGH(rdmashim_fallback, count),
                                        capacity);
}

rdmashim_status query_gids_0_1(rdmashim_device* device, uint8_t port, rdmashim_gid* gids, size_t capacity,
                               size_t* count) {
  return rdmashim_query_gids_sized(device, port, gids, RDMASHIM_SIZE_THROUGH(rdmashim_gid, netdev), capacity,
                                   count);
}

rdmashim_status rereg_mr_0_1(rdmashim_device* device, ibv_mr** mr, int flags, const rdmashim_region* region) {
  return rdmashim_rereg_mr_sized(device, mr, flags, region, RDMASHIM_SIZE_THROUGH(rdmashim_region, has_iova));
}

rdmashim_status get_registrable_0_1(rdmashim_device* device, rdmashim_registrable* registrable) {
  return rdmashim_get_registrable_sized(device, registrable,
                                        RDMASHIM_SIZE_THROUGH(rdmashim_registrable, bound_by));
}

rdmashim_status rdmashim_prepare_qp_sized(rdmashim_device* device, ibv_qp* qp, const rdmashim_port* port,
                                          const rdmashim_connect_options* options, size_t size,
                                          rdmashim_endpoint* local) {
  return rdmashim_prepare_qp_sized2(device, qp, port, RDMASHIM_SIZE_THROUGH(rdmashim_port, skipped), options,
                                    size, local);
}
