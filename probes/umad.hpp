// The umad interface, from sysfs and ioctls. Nothing is sent, and libibumad is not loaded.
#pragma once

#include <vector>

#include "compat/error.hpp"

namespace rdmashim {

class Session;

// Lists the problems that keep MAD tools from the device's InfiniBand ports. Ignores Ethernet ports, which do
// not need them, and a root-only umad node, which is normal.
std::vector<Error> umad_faults(Session& session);

}  // namespace rdmashim
