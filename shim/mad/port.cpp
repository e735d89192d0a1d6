#include "shim/mad/port.hpp"

#include <algorithm>

namespace rdmashim::mad {
namespace {

Result<std::vector<KernelDevice>> devices_named(std::string_view name) {
  if (name.empty()) return list_kernel_devices();
  RDMASHIM_TRY(device, find_kernel_device(name));
  return std::vector{device};
}

Result<std::vector<UmadPort>> candidates(std::string_view device_name, std::uint8_t number) {
  RDMASHIM_TRY(devices, devices_named(device_name));
  std::vector<UmadPort> ports;
  std::uint8_t highest = 0;
  for (const KernelDevice& device : devices) {
    for (UmadPort& port : read_umad_ports(device, read_ports(device))) {
      highest = std::max(highest, port.number);
      if (number == 0 || port.number == number) ports.push_back(std::move(port));
    }
  }
  if (!ports.empty()) return ports;
  if (number == 0) return fail(Error("port_without_mads", "sysfs shows no port").on(device_name));
  return fail(Error("bad_port", text("there is no port {}; the highest is {}", number, highest))
                  .in("port", number, highest)
                  .on(device_name));
}

Result<> check_flawless(const UmadPort& port) {
  RDMASHIM_CHECK(port.check_carries_mads());
  RDMASHIM_CHECK(port.check_configured());
  return port.check_subnet_management();
}

// An InfiniBand port that is down beats an Ethernet port that is up: its cable is what the user needs to hear
// of.
auto rank(const UmadPort& port) {
  return std::tuple(!port.node.empty(), !port.ethernet(), port.check_link().has_value(),
                    port.check_configured().has_value(), port.check_subnet_management().has_value(),
                    port.active());
}

std::string why_skipped(const std::vector<UmadPort>& ports, const UmadPort& chosen) {
  std::vector<std::string> reasons;
  for (const UmadPort& port : ports) {
    if (&port == &chosen) continue;
    if (const Result<> good = check_flawless(port); !good)
      reasons.push_back(text("{}: {}", port.device.name, good.error().message));
  }
  return join(reasons, "; ");
}

}  // namespace

Result<> OpenPort::refresh() {
  for (UmadPort& port : read_umad_ports(facts.device, read_ports(facts.device))) {
    if (port.number != facts.number) continue;
    facts = std::move(port);
    return {};
  }
  return fail(Error("device_gone", "the device has been removed or renamed").on(facts.device.name));
}

Result<OpenPort> open_port(std::string_view device, std::uint8_t number) {
  RDMASHIM_TRY(ports, candidates(device, number));
  const UmadPort& best = *std::ranges::max_element(ports, {}, rank);
  std::string skipped = why_skipped(ports, best);
  RDMASHIM_CHECK(best.check_carries_mads());
  if (Result<> link = best.check_link(); !link && number == 0) {
    if (!skipped.empty()) link.error().message += "; " + skipped;
    return fail(std::move(link.error()));
  }
  RDMASHIM_TRY(file, UmadFile::open(best));
  return OpenPort{best, std::move(file), std::move(skipped)};
}

}  // namespace rdmashim::mad
