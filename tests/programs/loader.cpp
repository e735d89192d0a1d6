// A program that is not linked against libibverbs. It prints what its look-ups find.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <cstdio>
#include <string_view>

namespace {

const char* found(const void* symbol) { return symbol != nullptr ? "found" : "absent"; }

const char* loaded(const char* library) { return found(dlopen(library, RTLD_LAZY | RTLD_NOLOAD)); }

int stay_away() {
  std::printf("page size %d\n", getpagesize());
  Dl_info next{};
  dladdr(dlsym(RTLD_NEXT, "getpagesize"), &next);
  std::printf("next getpagesize in %s\n", next.dli_fname);
  std::printf("default ibv_open_device %s\n", found(dlsym(RTLD_DEFAULT, "ibv_open_device")));
  std::printf("dlerror %s\n", found(dlerror()));
  std::printf("libibverbs %s, librdmashim %s\n", loaded("libibverbs.so.1"), loaded("librdmashim.so.0"));
  return 0;
}

// As NCCL does it.
int load(bool versioned) {
  void* library = dlopen("libibverbs.so.1", RTLD_NOW);
  const auto find = [&](const char* name, const char* version = "IBVERBS_1.1") {
    return versioned ? dlvsym(library, name, version) : dlsym(library, name);
  };
#define VERB(name) reinterpret_cast<decltype(&(name))>(find(#name))
  ibv_device** devices = VERB(ibv_get_device_list)(nullptr);
  ibv_context* context = VERB(ibv_open_device)(devices[0]);
  const ibv_cq* cq = VERB(ibv_create_cq)(context, 1 << 30, nullptr, nullptr, 0);
  std::printf("cq %s, errno %d\n", found(cq), errno);
  std::printf("ibv_reg_dmabuf_mr %s\n", found(find("ibv_reg_dmabuf_mr", "IBVERBS_1.12")));
  std::printf("wrong version %s\n", found(dlvsym(library, "ibv_create_comp_channel", "IBVERBS_1.1")));
  VERB(ibv_free_device_list)(devices);
  return VERB(ibv_close_device)(context);
#undef VERB
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view how = argc > 1 ? argv[1] : "";
  return how == "stay-away" ? stay_away() : load(how == "dlvsym");
}
