#include "compat/sysfs.hpp"

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cstdlib>

#include "compat/exhaustion.hpp"
#include "compat/files.hpp"

namespace rdmashim {
namespace {

std::string verbs_class() { return sysfs_root() + "/class/infiniband_verbs/"; }

void attach_nodes(std::vector<KernelDevice>& devices) {
  for (const std::string& node : list_folder(verbs_class()).value_or(std::vector<std::string>{})) {
    if (!node.starts_with("uverbs")) continue;
    const auto owner = read_file(verbs_class() + node + "/ibdev");
    for (KernelDevice& device : devices) {
      if (owner == device.name) device.node = node;
    }
  }
}

// A stale node can belong to another device, and raw requests must never go there.
bool is_node(const std::string& path, std::string_view number) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return errno == EACCES;
  return S_ISCHR(status.st_mode) && text("{}:{}", major(status.st_rdev), minor(status.st_rdev)) == number;
}

Error cannot_open(const std::string& path, const Refusal& refusal) {
  if (refusal.code != EACCES && refusal.code != EPERM) return explain_exhaustion(refusal, "");
  return Error("node_denied", text("this user may not open {}", path)).from(refusal);
}

}  // namespace

std::string sysfs_root() {
  const char* chosen = secure_getenv("SYSFS_PATH");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/sys";
}

std::string KernelDevice::path(std::string_view attribute) const {
  return text("{}/class/infiniband/{}/{}", sysfs_root(), name, attribute);
}

bool KernelDevice::is_iwarp() const { return read_number(path("node_type")) == IBV_NODE_RNIC; }

Result<Descriptor> KernelDevice::open_node() const {
  if (node.empty()) return fail(Error("uverbs_missing").on(name));
  const std::string number = read_file(verbs_class() + node + "/dev").value_or("");
  const std::string usual = "/dev/infiniband/" + node;
  // libibverbs looks in the same two places.
  for (const std::string& candidate : {usual, "/dev/char/" + number}) {
    if (!is_node(candidate, number)) continue;
    Descriptor opened(open(candidate.c_str(), O_RDWR | O_CLOEXEC));
    if (!opened) return fail(cannot_open(candidate, refused_by_system("open")).on(name));
    return opened;
  }
  const std::string state = exists(usual) ? "is not character device " + number : "does not exist";
  return fail(Error("node_missing", text("{} {}", usual, state)).on(name));
}

Result<std::vector<KernelDevice>> list_kernel_devices() {
  const auto names = list_folder(sysfs_root() + "/class/infiniband");
  if (!names && names.error().code == ENOENT) return fail(Error("rdma_modules_missing"));
  RDMASHIM_CHECK(names);
  if (names->empty()) return fail(Error("no_device"));
  std::vector<KernelDevice> devices;
  for (const std::string& name : *names) devices.push_back({.name = name});
  attach_nodes(devices);
  return devices;
}

Result<KernelDevice> find_kernel_device(std::string_view name) {
  RDMASHIM_TRY(devices, list_kernel_devices());
  std::vector<std::string_view> names;
  for (const KernelDevice& device : devices) {
    if (device.name == name) return device;
    names.push_back(device.name);
  }
  return fail(unknown_name("device", name, names));
}

}  // namespace rdmashim
