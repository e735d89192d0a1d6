// What bench_scale times: the same work through the verbs, the C calls and the C++ owners.
#pragma once

#include <rdmashim/rdmashim.hpp>
#include <span>

namespace rdmashim::bench {

constexpr std::size_t kPage = 4096;

// One thread's own objects.
struct Site {
  explicit Site(const Device& opened);

  ibv_qp_init_attr_ex request() const;

  const Device& device;
  ibv_context* context;
  char* page;  // the one after it allows no access
  Pd pd;
  Mr mr;
  Cq cq;
  Qp spare;      // in any state
  Qp connected;  // to itself
  Qp full;       // its receive queue is
  ibv_qp* extended = nullptr;
  ibv_ah_attr address;
};

// True when it went as meant.
using Way = bool(Site& site);

struct Call {
  const char* name;
  Way *verbs, *c, *cxx;
};

std::span<const Call> calls();

}  // namespace rdmashim::bench
