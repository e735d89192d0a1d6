// Under the preload, an unmodified program holds emulated ibv_qp_ex and ibv_cq_ex objects, and may cast them
// to ibv_qp and ibv_cq. Providers find their own data from an object's address, so they must be given the
// real one.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace rdmashim::preload {

// The kernel's handles are small indexes.
constexpr std::uint32_t kStandInHandle = 0xFFFFFFFE;

template <class Object>
bool is_stand_in(const Object* object) {
  return object->handle == kStandInHandle;
}

// The real object's address goes where the condition variable would be: only libibverbs uses that.
template <class Object>
void make_stand_in(Object& copy, Object* real) {
  copy.handle = kStandInHandle;
  std::memcpy(&copy.cond, &real, sizeof(void*));
}

// Any other argument is returned as it is.
template <class Argument>
Argument real(Argument argument) {
  if constexpr (std::is_same_v<Argument, ibv_qp*> || std::is_same_v<Argument, ibv_cq*>) {
    if (argument != nullptr && is_stand_in(argument)) std::memcpy(&argument, &argument->cond, sizeof(void*));
  }
  return argument;
}

}  // namespace rdmashim::preload
