#include "compat/native_call.hpp"

#include "compat/verbs.hpp"

// Null unless the preload is there to define it.
extern "C" [[gnu::weak, gnu::visibility("default")]] void* rdmashim_preload_dlvsym(void*, const char*,
                                                                                   const char*);

namespace rdmashim {

bool under_preload() { return rdmashim_preload_dlvsym != nullptr; }

void* find_symbol(void* library, const char* name, const char* version) {
  return under_preload() ? rdmashim_preload_dlvsym(library, name, version) : dlvsym(library, name, version);
}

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
