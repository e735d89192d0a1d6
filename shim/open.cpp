// Listing, opening and adopting devices.
#include "probes/addressing.hpp"
#include "shim/entry.hpp"
#include "shim/preload/contexts.hpp"

namespace rdmashim {
namespace {

// Its rank is the best that it could have, until its GIDs have been read. With no port up, it is -1.
struct Candidate {
  ibv_device* device;
  int rank = -1;
  bool exact = false;
  std::string trouble;
};

// From sysfs, so that no context is opened for a device that is not chosen.
Candidate rank_exactly(ibv_device* device) {
  const std::vector<Port> ports = read_ports({.name = device->name});
  const auto port = best_port(ports, device->transport_type == IBV_TRANSPORT_IWARP);
  if (!port) return {device, -1, true, text("{}: {}", device->name, port.error().message)};
  return {device, routability(**port), true};
}

Candidate rank_by_links(ibv_device* device) {
  const bool iwarp = device->transport_type == IBV_TRANSPORT_IWARP;
  int rank = -1;
  for (const Port& port : read_links({.name = device->name})) {
    if (port.active()) rank = std::max(rank, best_possible_routability(port, iwarp));
  }
  return rank >= 0 ? Candidate{device, rank} : rank_exactly(device);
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
  if (list.devices().empty()) RDMASHIM_CHECK(usable_device_names());
  std::vector<Candidate> left;
  for (ibv_device* device : list.devices()) left.push_back(rank_by_links(device));
  std::optional<Error> first_failure;
  std::vector<std::string> skipped;
  while (!left.empty()) {
    const auto best = std::ranges::max_element(left, {}, &Candidate::rank);
    if (!best->exact) {
      *best = rank_exactly(best->device);
      continue;
    }
    auto context = open_context(best->device);
    for (const Candidate& other : left) {
      if (context && best->rank >= 0 && other.rank < 0) skipped.push_back(other.trouble);
    }
    if (context) return Opened{std::move(*context), join(skipped, "; ")};
    skipped.push_back(text("{}: {}", best->device->name, context.error().message));
    if (!first_failure) first_failure = context.error();
    left.erase(best);
  }
  return fail(first_failure.value_or(Error("no_device")));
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
