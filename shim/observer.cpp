#include "shim/observer.hpp"

#include "shim/output.hpp"

namespace rdmashim {
namespace {

struct Alone final : Observer {};

constinit Alone alone;
constinit Observer* current_observer = &alone;
constinit StandardError standard_error_at_load;

[[gnu::constructor]] void note_stderr_at_load() {
  const int left = errno;
  standard_error_at_load.note_inherited();
  errno = left;
}

}  // namespace

bool Observer::has_stderr() { return standard_error_at_load.is_at_descriptor_2(); }

Observer& observer() { return *current_observer; }

void set_observer(Observer& replacement) { current_observer = &replacement; }

}  // namespace rdmashim
