// The known faults, each tried with plain verbs. True means that the result was right. They throw
// std::system_error when a verb refuses.
#pragma once

namespace rdmashim::test {

bool polls_each_completion_once();
bool lists_arrive_whole();
bool paged_write_lands_in_place();
bool refused_chain_fails();

}  // namespace rdmashim::test
