#include "tests/guest/isolation.hpp"

#include <grp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <stdexcept>

#include "tests/guest/cell.hpp"
#include "tests/guest/device.hpp"
#include "tests/support/command.hpp"

namespace rdmashim::test {
namespace {

constexpr const char* kSecondLink = "second0";

void or_exit(int result, const std::string& what) {
  if (result == 0) return;
  std::perror(what.c_str());
  _exit(126);
}

}  // namespace

void become_ordinary_user() {
  constexpr uid_t kNobody = 65534;
  or_exit(setgroups(0, nullptr), "setgroups");
  or_exit(setgid(kNobody), "setgid");
  or_exit(setuid(kNobody), "setuid");
}

void limit_locked_memory(rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  or_exit(setrlimit(RLIMIT_MEMLOCK, &limit), "setrlimit");
}

void enter_private_mounts() {
  or_exit(unshare(CLONE_NEWNS), "unshare");
  or_exit(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "making mounts private");
}

void cover_with_empty_folder(const std::string& folder) {
  or_exit(mount("none", folder.c_str(), "tmpfs", 0, "mode=755"), "covering " + folder);
}

void cover_with(const std::string& replacement, const std::string& path) {
  or_exit(mount(replacement.c_str(), path.c_str(), nullptr, MS_BIND, nullptr), "covering " + path);
}

std::string must_run(const std::vector<std::string>& argv) {
  cell();
  const Output output = run({.argv = argv});
  if (output.status != 0) throw std::runtime_error(argv.front() + " failed: " + output.err);
  return output.out;
}

SecondDevice::SecondDevice() : name_(cell().driver + "_second") {
  must_run({"ip", "link", "add", kSecondLink, "up", "type", "veth", "peer", "name", "second1"});
  must_run({"ip", "link", "set", "second1", "up"});
  must_run({"ip", "address", "add", std::string(kAddress) + "/24", "dev", kSecondLink});
  must_run({"rdma", "link", "add", name_, "type", cell().driver, "netdev", kSecondLink});
  chmod(node().c_str(), 0666);
}

SecondDevice::~SecondDevice() {
  run({.argv = {"rdma", "link", "delete", name_}});
  run({.argv = {"ip", "link", "delete", kSecondLink}});
}

std::string SecondDevice::node() const { return uverbs_node(name_); }

void SecondDevice::take_link_down() const { must_run({"ip", "link", "set", kSecondLink, "down"}); }

}  // namespace rdmashim::test
