// The plug-ins of libibverbs, one for each driver.
#pragma once

#include "compat/drivers.hpp"

namespace rdmashim {

// Loads this driver's provider alone. libibverbs loads every provider it has unless each device is matched.
void preload_provider(const Driver& driver);

// For a device whose node opens, and which libibverbs still leaves out of its list.
Error why_no_provider(const KernelDevice& device, const Driver& driver);

}  // namespace rdmashim
