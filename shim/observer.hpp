// What a layer above the library may watch and decide, for the whole process.
#pragma once

#include <infiniband/verbs.h>

#include "compat/error.hpp"

namespace rdmashim {

// The base class is the library on its own.
class Observer {
 public:
  // For the contexts that the library opens and closes. The program may use plain verbs on them too.
  virtual void opened(ibv_context* /*context*/) {}
  virtual void closing(ibv_context* /*context*/) {}
  virtual void destroying(const ibv_qp& /*qp*/) {}

  // True if it has taken over the logging of this failure or fallback. `fallback` is empty for a failure.
  virtual bool logs(const Error& /*error*/, std::string_view /*fallback*/) { return false; }
  // Whether descriptor 2 is still the program's standard error.
  virtual bool has_stderr();
  virtual bool may_start_thread() { return true; }

 protected:
  ~Observer() = default;
};

Observer& observer();

// Call it before any device is opened. The observer must last as long as the process.
void set_observer(Observer& replacement);

}  // namespace rdmashim
