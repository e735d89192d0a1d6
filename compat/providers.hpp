// Loads and diagnoses libibverbs providers.
#pragma once

#include "compat/drivers.hpp"

namespace rdmashim {

// Loads this driver's provider alone. libibverbs loads every provider it has unless each device is matched.
void preload_provider(const Driver& driver);

// Explains why libibverbs omits a device whose uverbs node can be opened.
Error why_no_provider(const KernelDevice& device, const Driver& driver);

}  // namespace rdmashim
