// Another preloaded library, which finds the next definition of a libc call and of a verb.
#include <dlfcn.h>

#include <cstdio>

struct ibv_context;
struct ibv_device;

extern "C" int getpagesize() {
  std::puts("interposer: getpagesize");
  return reinterpret_cast<int (*)()>(dlsym(RTLD_NEXT, "getpagesize"))();
}

extern "C" ibv_context* ibv_open_device(ibv_device* device) {
  std::puts("interposer: ibv_open_device");
  return reinterpret_cast<ibv_context* (*)(ibv_device*)>(dlvsym(RTLD_NEXT, "ibv_open_device", "IBVERBS_1.1"))(
      device);
}
