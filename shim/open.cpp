// Listing, opening and adopting devices.
#include "shim/choose_device.hpp"
#include "shim/entry.hpp"
#include "shim/observer.hpp"

namespace rdmashim {
namespace {

template <class Open>
rdmashim_status make_device(const rdmashim_options* given, std::size_t size, rdmashim_device** device,
                            Open open) {
  return entry_without_device({RDMASHIM_NEED(device)}, [&]() -> Result<> {
    RDMASHIM_TRY(options, read_sized(given, size));
    RDMASHIM_TRY(log, Log::open(options));
    Result<> made = [&]() -> Result<> {
      RDMASHIM_TRY(policy, Policy::read(options));
      return open(policy, log);
    }();
    if (!made) log.write(made.error());
    return made;
  });
}

}  // namespace
}  // namespace rdmashim

using namespace rdmashim;

rdmashim_status rdmashim_list_devices(rdmashim_device_name* names, size_t capacity, size_t* count) {
  return entry_without_device({RDMASHIM_NEED(count)}, [&]() -> Result<> {
    RDMASHIM_TRY(usable, usable_device_names());
    for (std::size_t i = 0; names != nullptr && i < std::min(capacity, usable.size()); ++i)
      copy_text(names[i].name, usable[i]);
    *count = usable.size();
    return {};
  });
}

rdmashim_status rdmashim_open_sized(const char* name, const rdmashim_options* options, size_t size,
                                    rdmashim_device** device) {
  return rdmashim_open_matching_sized(name, nullptr, 0, options, size, device);
}

rdmashim_status rdmashim_open_matching_sized(const char* name, const rdmashim_wish* wish, size_t wish_size,
                                             const rdmashim_options* options, size_t size,
                                             rdmashim_device** device) {
  return make_device(options, size, device, [&](const Policy& policy, const Log& log) -> Result<> {
    RDMASHIM_TRY(selector, Selector::read(wish, wish_size));
    RDMASHIM_TRY(chosen, choose_device(name, selector));
    ibv_context* context = chosen.context.get();
    *device = new rdmashim_device(context, std::move(chosen.context), policy, log, std::move(chosen.skipped),
                                  std::move(chosen.selector));
    observer().opened(context);
    return {};
  });
}

rdmashim_status rdmashim_adopt_sized(ibv_context* context, const rdmashim_options* options, size_t size,
                                     rdmashim_device** device) {
  return make_device(options, size, device, [&](const Policy& policy, const Log& log) -> Result<> {
    if (context == nullptr)
      return fail(Error("bad_argument", "the argument `context` is NULL").in("context"));
    RDMASHIM_CHECK(load_verbs());
    *device = new rdmashim_device(context, nullptr, policy, log, std::nullopt);
    return {};
  });
}

void rdmashim_close(rdmashim_device* device) {
  const Inside inside;
  if (device != nullptr && device->owns_context()) observer().closing(device->context());
  delete device;
}

ibv_context* rdmashim_context(const rdmashim_device* device) {
  return device != nullptr ? device->context() : nullptr;
}
