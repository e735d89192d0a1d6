// librdmashim-preload.so. It holds no RDMA logic and needs only libc: until a program makes its first verbs
// call, neither librdmashim nor libibverbs is loaded.
#pragma once

#include <cstddef>

#include "shim/preload/symbols.hpp"

namespace rdmashim::preload {

using Dlvsym = void* (*)(void* handle, const char* name, const char* version);

// The C library's own.
Dlvsym real_dlvsym();

// The symbol in libibverbs; null when that is not loaded, or is too old to have it.
void* native(std::size_t symbol);

// What this library exports under that name.
void* exported(std::size_t symbol);

}  // namespace rdmashim::preload
