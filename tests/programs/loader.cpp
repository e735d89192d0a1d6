// A program that is not linked against libibverbs. It prints what its look-ups find.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <span>
#include <string_view>

#pragma weak ibv_query_ece
#pragma weak ibv_set_ece
#pragma weak ibv_reg_dmabuf_mr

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

// One binary for old and new releases. No verb looks at its arguments here, since the release lacks them all.
int call_weak_references() {
  dlopen("libibverbs.so.1", RTLD_NOW);
  if (ibv_query_ece == nullptr) return 1;
  std::printf("%d %d, ", ibv_query_ece(nullptr, nullptr), ibv_set_ece(nullptr, nullptr));
  const ibv_mr* mr = ibv_reg_dmabuf_mr(nullptr, 0, 0, 0, -1, 0);
  std::printf("mr %s, errno %d\n", found(mr), errno);
  return 0;
}

// Each step is "local:FILE" or "global:FILE" to load and use a build of extension.cpp, "again" to use the
// first one once more, "unload" for the last one, or "direct:FILE" to use a libibverbs through dlsym.
int use_extensions(std::span<char*> steps) {
  void* first = nullptr;
  void* last = nullptr;
  for (const std::string_view step : steps) {
    const char* file = step.substr(step.find(':') + 1).data();
    if (step == "unload") {
      dlclose(last);
      // Or the next load would be at the same addresses.
      static_cast<void>(mmap(nullptr, 100 << 10, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
      continue;
    }
    last = step == "again" ? first : dlopen(file, RTLD_NOW | (step.starts_with("global") ? RTLD_GLOBAL : 0));
    if (last == nullptr) return std::puts(dlerror());
    if (first == nullptr) first = last;
#define IN_LAST(type, name) reinterpret_cast<type>(dlsym(last, name))
    const bool direct = step.starts_with("direct");
    ibv_device** devices =
        IN_LAST(ibv_device * *(*)(int*), direct ? "ibv_get_device_list" : "list_devices")(nullptr);
    if (devices == nullptr || devices[0] == nullptr) return std::puts("no device");
    ibv_context* context =
        IN_LAST(ibv_context * (*)(ibv_device*), direct ? "ibv_open_device" : "open_device")(devices[0]);
    const ibv_cq* cq = IN_LAST(decltype(&ibv_create_cq), direct ? "ibv_create_cq" : "create_cq")(
        context, 1 << 30, nullptr, nullptr, 0);
    std::printf("cq %s, errno %d", found(cq), errno);
    // The fake's devices lie in its own file. A real provider's function tells which library it came with.
    Dl_info owner{};
    if (dladdr(devices[0], &owner) == 0)
      dladdr(reinterpret_cast<void*>(context->ops._compat_alloc_pd), &owner);
    std::printf(", %s", std::string_view(owner.dli_fname).find("wheel") != std::string_view::npos ? "bundled"
                                                                                                  : "system");
    std::printf(", closed %d\n",
                IN_LAST(int (*)(ibv_context*), direct ? "ibv_close_device" : "close_device")(context));
    IN_LAST(decltype(&ibv_free_device_list), "ibv_free_device_list")(devices);
#undef IN_LAST
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view how = argc > 1 ? argv[1] : "";
  if (how == "weak") return call_weak_references();
  if (how == "extensions") return use_extensions({argv + 2, argv + argc});
  return how == "stay-away" ? stay_away() : load(how == "dlvsym");
}
