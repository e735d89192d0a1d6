// One stub for each interposed symbol, which passes its registers on to librdmashim.
#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <iterator>

#include "shim/preload/interposer/interposer.hpp"

namespace rdmashim::preload {
namespace {

// Every one of these calls has at most six arguments, all integers or pointers, and so one type serves for
// all.
using Word = std::uintptr_t;
using Verb = Word (*)(Word, Word, Word, Word, Word, Word);
static_assert(sizeof(Word) == 8, "a 64-bit argument would take two words");

std::atomic<Verb> targets[std::size(kSymbols)];

using Hook = decltype(&rdmashim_preload_hook);

// The program's own copy, or else the one beside this file. A run path would be lost to a sanitizer's dlopen.
void* open_shim() {
  if (void* loaded = dlopen("librdmashim.so.0", RTLD_LAZY | RTLD_NOLOAD)) return loaded;
  Dl_info self{};
  dladdr(static_cast<void*>(targets), &self);
  void* own = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  char path[PATH_MAX + 32] = "";
  if (own == nullptr || dlinfo(own, RTLD_DI_ORIGIN, path) != 0) return nullptr;
  const std::size_t length = std::strlen(path);
  std::snprintf(path + length, sizeof path - length, "/librdmashim.so.0");
  return dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}

Hook load_shim() {
  void* shim = open_shim();
  void* hook = shim != nullptr ? real_dlvsym()(shim, "rdmashim_preload_hook", "RDMASHIM_PRIVATE") : nullptr;
  static std::atomic<bool> told;
  if (hook == nullptr && !told.exchange(true))
    std::fprintf(stderr, "rdmashim: going on without the shim: %s\n", dlerror());
  return reinterpret_cast<Hook>(hook);
}

// For a weak reference that found the stub, where libibverbs has no such call.
Word missing(Word, Word, Word, Word, Word, Word) {
  errno = ENOSYS;
  return 0;
}

void* defined_in(const char* file, std::size_t symbol) {
  void* library = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* function = real_dlvsym()(library, kSymbols[symbol].name, kSymbols[symbol].version);
  dlclose(library);
  return function;
}

// Python wheels bundle a renamed libibverbs. The stubs take its callers too, and must hand them back.
void* bundled(std::size_t symbol) {
  const char* file = nullptr;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* found) {
        const char* slash = std::strrchr(object->dlpi_name, '/');
        if (slash == nullptr || std::strstr(slash, "ibverbs") == nullptr) return 0;
        *static_cast<const char**>(found) = object->dlpi_name;
        return 1;
      },
      static_cast<void*>(&file));
  return file != nullptr ? defined_in(file, symbol) : nullptr;
}

[[gnu::cold]] Verb resolve(std::size_t symbol) {
  const int callers_errno = errno;
  void* target = native(symbol);
  const Hook hook = target != nullptr ? load_shim() : nullptr;
  if (void* shimmed = hook != nullptr ? hook(kSymbols[symbol].name) : nullptr) target = shimmed;
  if (target == nullptr) target = bundled(symbol);

  errno = callers_errno;
  if (target == nullptr) return missing;
  targets[symbol].store(reinterpret_cast<Verb>(target), std::memory_order_release);
  return reinterpret_cast<Verb>(target);
}

Verb target_of(Symbol symbol) {
  const Verb known = targets[static_cast<std::size_t>(symbol)].load(std::memory_order_acquire);
  return known != nullptr ? known : resolve(static_cast<std::size_t>(symbol));
}

}  // namespace

#define RDMASHIM_EXPORT(verb, version)                                                                  \
  extern "C"                                                                                            \
      [[gnu::visibility("default")]] Word stub_##verb(Word a, Word b, Word c, Word d, Word e, Word f) { \
    return target_of(Symbol::verb)(a, b, c, d, e, f);                                                   \
  }                                                                                                     \
  asm(".symver stub_" #verb ", ibv_" #verb "@@IBVERBS_" version);
RDMASHIM_INTERPOSED(RDMASHIM_EXPORT)
#undef RDMASHIM_EXPORT

void* exported(std::size_t symbol) {
#define RDMASHIM_ADDRESS(verb, version) stub_##verb,
  static constexpr Verb kStubs[] = {RDMASHIM_INTERPOSED(RDMASHIM_ADDRESS)};
#undef RDMASHIM_ADDRESS
  return reinterpret_cast<void*>(kStubs[symbol]);
}

void* native(std::size_t symbol) { return defined_in("libibverbs.so.1", symbol); }

}  // namespace rdmashim::preload
