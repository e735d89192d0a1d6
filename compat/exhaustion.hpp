// Diagnoses the host limits that any object creation can hit.
#pragma once

#include "compat/error.hpp"

namespace rdmashim {

// Blames the rdma cgroup or the file descriptor limit, if one is exhausted. Otherwise the error has only the
// errno.
Error explain_exhaustion(const Refusal& refusal, std::string_view device);

}  // namespace rdmashim
