#include "tests/fakes/sysfs.hpp"

#include <cstdio>
#include <fstream>
#include <span>

namespace rdmashim::fake {
namespace {

namespace fs = std::filesystem;

// As in "fe80:0000:0000:0001".
std::string in_groups(std::span<const std::uint8_t> bytes) {
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); i += 2) {
    char group[6];
    std::snprintf(group, sizeof group, "%02x%02x:", bytes[i], bytes[i + 1]);
    text += group;
  }
  text.pop_back();
  return text;
}

std::string guid_text(std::uint64_t guid) {
  std::array<std::uint8_t, 8> bytes{};
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::uint8_t>(guid >> (56 - 8 * i));
  return in_groups(bytes);
}

std::string hex(std::uint16_t value) {
  char text[8];
  std::snprintf(text, sizeof text, "0x%x", value);
  return text;
}

void link(const fs::path& path, const fs::path& target) {
  fs::create_directories(path.parent_path());
  fs::create_symlink(target, path);
}

// An empty slot's attributes open, and then fail to read with EINVAL. So does a namespace file.
void write_gid_attribute(const fs::path& path, const std::string& line) {
  if (line.empty()) return link(path, "/proc/self/ns/uts");
  write_line(path, line);
}

void write_gids(const Port& port, const fs::path& folder, const World& world) {
  for (int index = 0; index < port.gid_slots; ++index) {
    const bool hidden = world.hides_foreign_gids && port.gids.at(index).foreign;
    const Gid slot = hidden ? Gid{} : port.gids.at(index);
    const std::string name = std::to_string(index);
    write_line(folder / "gids" / name, in_groups(slot.raw));
    if (world.kernel.tree < 405) continue;
    const char* type = slot.type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1";
    write_gid_attribute(folder / "gid_attrs/types" / name, slot.empty() ? "" : type);
    write_gid_attribute(folder / "gid_attrs/ndevs" / name, slot.empty() ? "" : slot.netdev.c_str());
  }
}

void write_port(const Device& device, const Port& port, const fs::path& folder) {
  constexpr std::array kStates{"0: NOP", "1: DOWN", "2: INIT", "3: ARMED", "4: ACTIVE", "5: ACTIVE_DEFER"};
  constexpr std::array kLinkLayers{"Unknown", "InfiniBand", "Ethernet"};
  write_line(folder / "state", kStates.at(port.state));
  write_line(folder / "phys_state", port.state == IBV_PORT_DOWN ? "2: Polling" : "5: LinkUp");
  write_line(folder / "link_layer", kLinkLayers.at(device.driver.link_layer));
  write_line(folder / "rate",
             std::to_string(25 * port.lanes) + " Gb/sec (" + std::to_string(port.lanes) + "X EDR)");
  write_line(folder / "lid", hex(port.lid));
  write_line(folder / "sm_lid", hex(port.sm_lid));
  write_line(folder / "pkeys/0", "0xffff");
}

const char* node_type_text(ibv_node_type type) {
  if (type == IBV_NODE_CA) return "1: CA";
  return type == IBV_NODE_RNIC ? "4: RNIC" : "7: unspecified";
}

void write_device(const World& world, const Adapter& device, const fs::path& root) {
  const int index = world.index_of(device);
  const fs::path node = root / "class/infiniband_verbs" / ("uverbs" + std::to_string(index));
  write_line(node / "ibdev", device.name.c_str());
  write_line(node / "abi_version", "1");
  write_line(node / "dev", std::to_string(kNodeMajor) + ":" + std::to_string(kFirstNodeMinor + index));

  const Driver& driver = device.driver;
  const fs::path folder = root / "class/infiniband" / device.name.view();
  write_line(folder / "node_type", node_type_text(driver.node_type));
  write_line(folder / "node_guid", guid_text(world.guid_of(device)));
  write_line(folder / "fw_ver", driver.attr.orig_attr.fw_ver);
  if (driver.module.view().empty()) {
    write_line(folder / "parent", "eth0");
    fs::create_directories(root / "module" / (driver.is("rxe") ? "rdma_rxe" : driver.name.view()));
  } else {
    const fs::path bound = root / "bus/pci/drivers" / driver.module.view();
    fs::create_directories(bound);
    fs::create_directories(root / "module" / driver.module.view());
    link(folder / "device/driver", bound);
  }
  if (driver.is("mthca")) {
    write_line(root / "module/ib_mthca/parameters/num_mtt", "1048576");
    write_line(root / "module/ib_mthca/parameters/log_mtts_per_seg", "3");
  }
  for (int number = 1; number <= device.port_count; ++number) {
    const fs::path port = folder / "ports" / std::to_string(number);
    write_port(device, device.port(number), port);
    write_gids(device.port(number), port, world);
  }
}

}  // namespace

void write_line(const fs::path& path, const std::string& line) {
  fs::create_directories(path.parent_path());
  fs::remove(path);
  std::ofstream(path) << line << '\n';
}

void build_sysfs(const World& world, const fs::path& root) {
  fs::create_directories(root / "class");
  if (!world.rdma_modules) return;
  for (const char* folder : {"class/infiniband", "module/ib_core", "module/ib_uverbs"}) {
    fs::create_directories(root / folder);
  }
  write_line(root / "class/infiniband_verbs/abi_version", "6");
  write_line(root / "class/infiniband_mad/abi_version", "5");  // tests/mad has the ports that carry MADs
  for (int i = 0; i < world.device_count; ++i) write_device(world, world.devices.at(i), root);
}

}  // namespace rdmashim::fake
