// Follows standard error when the program redirects it, with a call that names descriptor 2 or its stream.
#include <cstdio>

#include "shim/output.hpp"
#include "shim/preload/interposer/interposer.hpp"

namespace rdmashim::preload {
namespace {

constinit StandardError standard_error;

// This library is linked to be initialised first, before another's constructor can open a file.
[[gnu::constructor]] void note_inherited_stderr() {
  const int left = errno;
  standard_error.note_inherited();
  errno = left;
}

// Calls the next definition of `name`, which replaces the descriptor `target` unless it returns `failure`.
template <class Returned, class... Args>
Returned redirect(std::atomic<void*>& known, const char* name, int target, Returned failure, Args... args) {
  const auto next = reinterpret_cast<Returned (*)(Args...)>(next_definition(known, name));
  if (target != STDERR_FILENO || has_installed_filter()) return next(args...);
  const int callers_errno = errno;
  const std::uint64_t replaced = StandardError::file_at(STDERR_FILENO);
  errno = callers_errno;
  const Returned returned = next(args...);
  const int left = errno;
  if (returned != failure) standard_error.note_redirected(replaced);
  errno = left;
  return returned;
}

FILE* reopen(std::atomic<void*>& known, const char* name, const char* path, const char* mode, FILE* stream) {
  return redirect<FILE*>(known, name, stream == stderr ? STDERR_FILENO : -1, nullptr, path, mode, stream);
}

}  // namespace

// Named by their labels, since the headers' declarations change with the feature macros.
[[gnu::visibility("default")]] int watch_dup2(int from, int to) asm("dup2");
[[gnu::visibility("default")]] int watch_dup3(int from, int to, int flags) asm("dup3");
[[gnu::visibility("default")]] FILE* watch_freopen(const char* path, const char* mode,
                                                   FILE* stream) asm("freopen");
[[gnu::visibility("default")]] FILE* watch_freopen64(const char* path, const char* mode,
                                                     FILE* stream) asm("freopen64");

int watch_dup2(int from, int to) {
  static std::atomic<void*> known;
  return redirect(known, "dup2", from != to ? to : -1, -1, from, to);
}

int watch_dup3(int from, int to, int flags) {
  static std::atomic<void*> known;
  return redirect(known, "dup3", to, -1, from, to, flags);
}

FILE* watch_freopen(const char* path, const char* mode, FILE* stream) {
  static std::atomic<void*> known;
  return reopen(known, "freopen", path, mode, stream);
}

FILE* watch_freopen64(const char* path, const char* mode, FILE* stream) {
  static std::atomic<void*> known;
  return reopen(known, "freopen64", path, mode, stream);
}

}  // namespace rdmashim::preload

bool rdmashim_preload_has_stderr() { return rdmashim::preload::standard_error.is_at_descriptor_2(); }
