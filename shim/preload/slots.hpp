// The control verbs that verbs.h inlines, reached through the context's slots.
#pragma once

#include "shim/preload/contexts.hpp"

namespace rdmashim::preload {

void hook_control_slots(Attached& record);
// Providers use their slots while they close.
void unhook_control_slots(Attached& record);

}  // namespace rdmashim::preload
