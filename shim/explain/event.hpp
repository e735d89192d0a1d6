// What an asynchronous event means.
#pragma once

#include "shim/explain/common.hpp"

namespace rdmashim {

// Empty for an event that is only news.
Fault explain_event(const ibv_async_event& event);

}  // namespace rdmashim
