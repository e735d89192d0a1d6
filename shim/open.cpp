// Listing, opening and adopting devices.
#include "probes/addressing.hpp"
#include "shim/entry.hpp"
#include "shim/preload/contexts.hpp"

namespace rdmashim {
namespace {

struct Choice {
  std::string name;
  std::string skipped;
};

// From sysfs, so that no context is opened for a device that is not chosen. With no port up, it is the first.
std::vector<Choice> by_preference(const std::vector<std::string>& names) {
  std::vector<std::pair<int, Choice>> ranked;
  std::vector<std::string> skipped;
  for (const std::string& name : names) {
    const KernelDevice device{.name = name};
    const std::vector<Port> ports = read_ports(device);
    const auto port = best_port(ports, device.is_iwarp());
    if (!port) skipped.push_back(text("{}: {}", name, port.error().message));
    ranked.emplace_back(port ? routability(**port) : -1, Choice{name});
  }
  std::ranges::stable_sort(ranked, std::greater(), &std::pair<int, Choice>::first);
  std::vector<Choice> choices;
  choices.reserve(ranked.size());
  for (auto& [rank, choice] : ranked) choices.push_back({choice.name, rank < 0 ? "" : join(skipped, "; ")});
  return choices;
}

struct Opened {
  Owned<ibv_context> context;
  std::optional<std::string> skipped;
};

Result<Opened> open_named(const char* name) {
  RDMASHIM_TRY(context, open_context(name));
  return Opened{std::move(context)};
}

Result<Opened> open_best() {
  RDMASHIM_TRY(list, DeviceList::get());
  if (list.devices().size() == 1) {
    RDMASHIM_TRY(only, open_context(list.devices().front()));
    return Opened{std::move(only), ""};
  }
  RDMASHIM_TRY(names, usable_device_names());
  std::optional<Error> first_failure;
  std::vector<std::string> skipped;
  for (const Choice& choice : by_preference(names)) {
    auto context = open_context(choice.name);
    if (context && !choice.skipped.empty()) skipped.push_back(choice.skipped);
    if (context) return Opened{std::move(*context), join(skipped, "; ")};
    skipped.push_back(text("{}: {}", choice.name, context.error().message));
    if (!first_failure) first_failure = context.error();
  }
  return fail(first_failure.value());
}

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
  return make_device(options, size, device, [&](const Policy& policy, const Log& log) -> Result<> {
    RDMASHIM_TRY(opened, name != nullptr ? open_named(name) : open_best());
    ibv_context* context = opened.context.get();
    *device = new rdmashim_device(context, std::move(opened.context), policy, log, std::move(opened.skipped));
    // The program may use plain verbs on it too.
    if (under_preload()) preload::attach(context);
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
  if (device != nullptr && device->owns_context() && under_preload()) preload::detach(device->context());
  delete device;
}

ibv_context* rdmashim_context(const rdmashim_device* device) {
  return device != nullptr ? device->context() : nullptr;
}
