// The limits of the host that any call which creates something can run into.
#pragma once

#include "compat/error.hpp"

namespace rdmashim {

// Names the rdma cgroup or the limit on descriptors, when one is seen to be used up. Otherwise it is the code
// alone.
Error explain_exhaustion(const Refusal& refusal, std::string_view device);

}  // namespace rdmashim
