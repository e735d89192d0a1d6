#include "compat/native_call.hpp"

#include "compat/verbs.hpp"

namespace rdmashim {

Result<void*> load_library(const char* soname, Reason if_missing) {
  void* library = dlopen(soname, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) return fail(Error(if_missing, dlerror()));
  return library;
}

// A provider's functions lie in its own file, or are helpers that libibverbs exports. Stubs are neither.
bool is_stub(const void* function) {
  Dl_info found{};
  Dl_info library{};
  return dladdr(function, &found) != 0 &&
         dladdr(reinterpret_cast<const void*>(verbs().open_device.raw()), &library) != 0 &&
         found.dli_fbase == library.dli_fbase && found.dli_saddr != function;
}

}  // namespace rdmashim
