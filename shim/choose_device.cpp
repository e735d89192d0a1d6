#include "shim/choose_device.hpp"

#include <algorithm>
#include <cstring>

#include "compat/addressing.hpp"
#include "compat/uverbs.hpp"
#include "shim/device_setting.hpp"

namespace rdmashim {
namespace {

// Higher is better, field by field.
struct DeviceRank {
  bool usable = false;
  bool hardware = false;
  bool ib_transport = false;  // InfiniBand and RoCE, as against iWARP and EFA
  std::uint32_t gbps = 0;
  int address = 0;

  auto operator<=>(const DeviceRank&) const = default;
};

// All of it comes from sysfs, so that no context is opened for a device that is not chosen. GIDs are most of
// the cost, so the rank is the best that the device could have until they have been read.
struct Candidate {
  ibv_device* device;
  Selector selector;
  std::vector<Port> ports;
  DeviceRank rank;
  bool exact = false;
  std::optional<Error> trouble;
  bool excluded = false;  // not to be opened even as a last resort

  KernelDevice in_kernel() const { return {device->name, device->dev_name}; }
  bool is_iwarp() const { return device->transport_type == IBV_TRANSPORT_IWARP; }
};

// In sysfs a software iWARP device looks like the network card under it, so there the kernel is asked.
const Driver& driver_of(const Candidate& candidate) {
  const KernelDevice device = candidate.in_kernel();
  if (!candidate.is_iwarp()) return identify_driver(device, std::nullopt);
  auto requests = GuardedRequests::create();
  const auto node = device.open_node();
  return identify_driver(
      device, requests && node ? requests->driver_id(node->get()).value_or(std::nullopt) : std::nullopt);
}

void rank_exactly(Candidate& candidate, Interfaces& interfaces, GidScan scan) {
  candidate.exact = true;
  candidate.rank = {.hardware = candidate.rank.hardware, .ib_transport = candidate.rank.ib_transport};
  for (Port& port : candidate.ports) {
    if (candidate.selector.allows_port(port.number)) read_gids(candidate.in_kernel(), port, interfaces, scan);
  }
  const Result<> fits = candidate.selector.narrow(candidate.ports);
  const auto best = fits.and_then([&] { return best_port(candidate.ports, candidate.is_iwarp()); });
  if (!best) {
    candidate.trouble = best.error();
    candidate.excluded =
        !fits || (!candidate.ports.empty() && std::ranges::all_of(candidate.ports, &Port::is_foreign));
    return;
  }
  candidate.rank.usable = true;
  candidate.rank.gbps = (*best)->gbps;
  candidate.rank.address = routability(**best);
}

void rank_by_links(Candidate& candidate) {
  candidate.ports = read_links(candidate.in_kernel());
  const bool hardware = !driver_of(candidate).in_software;
  const bool ib_transport = candidate.device->transport_type == IBV_TRANSPORT_IB;
  candidate.rank = {false, hardware, ib_transport};
  for (const Port& port : candidate.ports) {
    if (!port.active() || !candidate.selector.allows_port(port.number)) continue;
    candidate.rank = std::max(candidate.rank, {true, hardware, ib_transport, port.gbps,
                                               best_possible_routability(port, candidate.is_iwarp())});
  }
}

std::string passed_over(std::string_view name, const Error& why) { return text("{}: {}", name, why.message); }

// Between equals, the first. With no usable port anywhere it still opens a device, whose link may come up.
Result<ChosenDevice> open_best(std::vector<Candidate> left, std::vector<std::string> skipped,
                               Interfaces& interfaces, GidScan scan) {
  for (Candidate& candidate : left) {
    rank_by_links(candidate);
    if (!candidate.rank.usable) rank_exactly(candidate, interfaces, scan);
  }
  std::optional<Error> not_opened;
  std::optional<Error> not_fitting;
  while (!left.empty()) {
    const auto best = std::ranges::max_element(left, {}, &Candidate::rank);
    if (!best->exact) {
      rank_exactly(*best, interfaces, scan);
      continue;
    }
    auto context = best->excluded ? fail(best->trouble.value_or(Error())) : open_context(best->device);
    if (context) {
      for (const Candidate& other : left) {
        if (other.trouble && &other != &*best)
          skipped.push_back(passed_over(other.device->name, *other.trouble));
      }
      return ChosenDevice{std::move(*context), std::move(best->selector), join(skipped, "; ")};
    }
    skipped.push_back(passed_over(best->device->name, context.error()));
    std::optional<Error>& first = best->excluded ? not_fitting : not_opened;
    if (!first) first = context.error();
    left.erase(best);
  }
  if (not_opened) return fail(*not_opened);
  Error error = not_fitting.value_or(Error("no_device"));
  error.message = join(skipped, "; ");
  return fail(error);
}

// In the order of their names, so that hosts that are alike choose alike.
std::vector<Candidate> all_candidates(const DeviceList& list, const Selector& selector) {
  std::vector<Candidate> candidates;
  std::vector<ibv_device*> devices(list.devices().begin(), list.devices().end());
  std::ranges::sort(devices, [](auto* left, auto* right) { return strverscmp(left->name, right->name) < 0; });
  candidates.reserve(devices.size());
  for (ibv_device* device : devices) candidates.push_back({device, selector});
  return candidates;
}

Result<Candidate> candidate_for(const DeviceList& list, const AllowedDevice& allowed, Selector selector) {
  const auto device = std::ranges::find_if(
      list.devices(), [&](const ibv_device* each) { return each->name == allowed.name; });
  if (device == list.devices().end()) return fail(why_unlisted(allowed.name));
  if (allowed.ports.empty()) return Candidate{*device, std::move(selector)};
  std::vector<std::uint8_t> both = allowed.ports;
  std::erase_if(both, [&](std::uint8_t number) { return !selector.allows_port(number); });
  if (both.empty()) {
    return fail(
        Error("bad_port", text("the program asks for port {}, which is not listed", selector.ports.front()))
            .in("port", selector.ports.front())
            .fix("list that port, or the device with no port"));
  }
  selector.ports = std::move(both);
  return Candidate{*device, std::move(selector)};
}

// One list may serve unlike hosts and containers, so a device that is missing here is only passed over.
Result<std::vector<Candidate>> allowed_candidates(const DeviceList& list,
                                                  std::span<const AllowedDevice> allowed,
                                                  const Selector& selector,
                                                  std::vector<std::string>& skipped) {
  std::vector<Candidate> candidates;
  std::optional<Error> first_failure;
  for (const AllowedDevice& each : allowed) {
    auto candidate = candidate_for(list, each, selector);
    if (candidate) {
      candidates.push_back(std::move(*candidate));
      continue;
    }
    skipped.push_back(passed_over(each.name, candidate.error()));
    if (!first_failure) first_failure = candidate.error();
  }
  if (candidates.empty() && first_failure) return fail(*first_failure);
  return candidates;
}

// With nothing `allowed`, any device.
Result<ChosenDevice> open_among(std::span<const AllowedDevice> allowed, const Selector& selector) {
  RDMASHIM_TRY(list, DeviceList::get());
  if (list.devices().empty() && allowed.empty()) RDMASHIM_CHECK(usable_device_names());
  std::vector<std::string> skipped;
  RDMASHIM_TRY(candidates, allowed.empty() ? all_candidates(list, selector)
                                           : allowed_candidates(list, allowed, selector, skipped));
  Interfaces interfaces;
  if (candidates.size() == 1 && candidates.front().selector.allows_all() &&
      is_first_gid_local(candidates.front().in_kernel(), candidates.front().is_iwarp(), interfaces)) {
    RDMASHIM_TRY(only, open_context(candidates.front().device));
    return ChosenDevice{std::move(only), {}, join(skipped, "; ")};
  }
  auto chosen = open_best(candidates, skipped, interfaces, GidScan::quick);
  if (chosen || !selector.narrows_gids()) return chosen;
  return open_best(candidates, skipped, interfaces, GidScan::whole);
}

}  // namespace

Result<ChosenDevice> choose_device(const char* name, const Selector& selector) {
  if (name != nullptr && selector.allows_all()) {
    RDMASHIM_TRY(context, open_context(name));
    return ChosenDevice{std::move(context)};
  }
  if (name != nullptr) {
    RDMASHIM_TRY(chosen, open_among(std::array{AllowedDevice{name}}, selector));
    return ChosenDevice{std::move(chosen.context), selector};
  }
  RDMASHIM_TRY(allowed, read_device_setting());
  auto chosen = open_among(allowed, selector);
  if (!chosen && !allowed.empty()) chosen.error().message.insert(0, "RDMASHIM_DEVICE: ");
  return chosen;
}

}  // namespace rdmashim
