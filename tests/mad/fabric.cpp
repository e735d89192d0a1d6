#include "tests/mad/fabric.hpp"

#include <algorithm>
#include <fstream>

namespace rdmashim::fake::mad {

namespace fs = std::filesystem;

TemporaryFolder::TemporaryFolder() {
  std::string name = fs::temp_directory_path() / "rdmashim-mad-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category(), "mkdtemp");
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

Words preloading(const std::string& library) {
  // The loader would only warn, and the program would go on to this machine's own adapters.
  if (!fs::exists(library)) throw std::runtime_error(library + " is missing; ci/test installs it");
  return {"LD_PRELOAD=" + library, "ASAN_OPTIONS=verify_asan_link_order=0:suppressions='" RDMASHIM_SOURCE_DIR
                                   "/tests/mad/umad2sim.supp'"};
}

Fabric::Fabric() {
  setenv("SYSFS_PATH", folder.path().c_str(), 1);
  setenv("FAKE_UMAD_WORLD", (folder.path() / "world").c_str(), 1);
  world = map_world();
  *world = World{};
  write("infiniband_mad/abi_version", "5");
  set({});
}

Fabric::~Fabric() {
  EXPECT_FALSE(world->claimed_requests);
  EXPECT_FALSE(world->opened_issm);
  EXPECT_EQ(world->open_files, 0);
  unsetenv("SYSFS_PATH");
  unsetenv("FAKE_UMAD_WORLD");
}

void Fabric::set(const FakePort& port) {
  const std::string number = std::to_string(port.number);
  const std::string at = "infiniband/" + port.device + "/ports/" + number + "/";
  write("infiniband/" + port.device + "/node_type", "1: CA");
  write(at + "state", port.state);
  write(at + "link_layer", port.link_layer);
  write(at + "lid", std::to_string(port.lid));
  write(at + "sm_lid", std::to_string(port.sm_lid));
  write(at + "sm_sl", "3");
  write(at + "pkeys/0", "0xffff");
  write(at + "pkeys/1", "0x8002");
  write(at + "gids/0", "fe80:0000:0000:0000:0000:0000:0000:0007");

  if (std::ranges::count(nodes_, at) == 0) nodes_.push_back(at);
  const std::string index = std::to_string(std::ranges::find(nodes_, at) - nodes_.begin());
  for (const auto& [kind, wanted] : {std::pair("umad", port.umad), {"issm", port.umad && port.issm}}) {
    const std::string node = std::string("infiniband_mad/").append(kind).append(index);
    remove(node);
    if (!wanted) continue;
    write(node + "/ibdev", port.device);
    write(node + "/port", number);
  }
}

void Fabric::set_ethernet(const std::string& device) {
  set({.device = device, .link_layer = "Ethernet", .lid = 0, .sm_lid = 0, .issm = false});
  world->has_qp0 = device != "hca0";
}

void Fabric::write(const std::string& path, const std::string& line) const {
  const fs::path file = folder.path() / "class" / path;
  fs::create_directories(file.parent_path());
  std::ofstream(file) << line << '\n';
}

void Fabric::remove(const std::string& path) const { fs::remove_all(folder.path() / "class" / path); }

test::Output Fabric::rdmashim(const Words& arguments, const std::string& library) {
  test::Command command{{test::built("rdmashim")}, preloading(RDMASHIM_FAKES_DIR "/libfake_umad_nodes.so")};
  command.argv.insert(command.argv.end(), arguments.begin(), arguments.end());
  command.env.push_back("LD_LIBRARY_PATH=" + (fs::path(RDMASHIM_FAKES_DIR) / library).string());
  return test::run(command);
}

}  // namespace rdmashim::fake::mad
