// What a context holds for the operations that its provider lacks.
#pragma once

#include "tests/fakes/provider/provider.hpp"

namespace rdmashim::fake::verbs {

// Every slot filled with a stub. The stubs are part of libibverbs and are not exported.
provider::Ops stubs();

// The slots that releases after 44 put in front of query_port, lowest address first.
std::array<void*, 6> newest_slots();

}  // namespace rdmashim::fake::verbs
