// The umad interface, from sysfs and ioctls. Nothing is sent, and libibumad is not loaded.
#pragma once

#include <vector>

#include "compat/error.hpp"

namespace rdmashim {

class Session;

// What keeps management tools from the device's InfiniBand ports. Ethernet ports do not need them, and it is
// usual for the node to be closed to ordinary users, so neither is a fault.
std::vector<Error> umad_faults(Session& session);

}  // namespace rdmashim
