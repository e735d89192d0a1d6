#include "tests/mad/simulator.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

namespace rdmashim::fake::mad {
namespace {

template <class Condition>
void await(const char* what, Condition holds) {
  for (const Stopwatch watch; !holds(); usleep(20'000)) {
    if (watch.ms() > 60'000) throw std::runtime_error(std::string(what) + " did not start");
  }
}

bool is_listening(const std::string& socket) {
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    if (line.find(socket) != std::string::npos) return true;
  }
  return false;
}

// Debian keeps these programs where an ordinary user's PATH does not look.
std::string search_path() {
  const char* path = std::getenv("PATH");
  return std::string("PATH=/usr/sbin:") + (path != nullptr ? path : "/usr/bin");
}

}  // namespace

Simulator::Simulator() {
  start({{"ibsim", "-s", "-n", RDMASHIM_SOURCE_DIR "/tests/mad/fabric.net"}, {"IBSIM_SOCKNAME=" + socket_}});
  await("ibsim", [&] { return is_listening(socket_ + ":out9"); });
}

Simulator::~Simulator() {
  for (const pid_t server : servers_) {
    kill(server, SIGKILL);
    waitpid(server, nullptr, 0);
  }
}

void Simulator::start_manager() {
  test::Command manager = on("manager", {"opensm", "--config", "/dev/null", "--log_file", "opensm.log"});
  manager.env.insert(manager.env.end(), {"OSM_TMP_DIR=.", "OSM_CACHE_DIR=."});
  start(manager);
  await("OpenSM", [&] {
    return run_on("client", {"ibstat"}).out.find("State: Active") != std::string::npos &&
           run_on("client", {"saquery", "ClassPortInfo"}).status == 0;
  });
}

test::Output Simulator::run_on(const std::string& node, const Words& argv) const {
  return test::run(on(node, argv));
}

// Each client makes a sysfs of its own in its working directory.
test::Command Simulator::on(const std::string& node, const Words& argv) const {
  test::Command command{argv, preloading(RDMASHIM_UMAD2SIM),
                        [this] { std::filesystem::current_path(folder_.path()); }};
  command.env.insert(command.env.end(), {"IBSIM_SOCKNAME=" + socket_, "SIM_HOST=" + node, search_path()});
  return command;
}

void Simulator::start(test::Command command) {
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (child > 0) return servers_.push_back(child);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::filesystem::current_path(folder_.path());
  const int log = open("servers.log", O_WRONLY | O_CREAT | O_APPEND, 0600);
  dup2(log, STDOUT_FILENO);
  dup2(log, STDERR_FILENO);
  for (std::string& setting : command.env) putenv(setting.data());
  std::vector<char*> argv;
  for (std::string& word : command.argv) argv.push_back(word.data());
  argv.push_back(nullptr);
  execvp(argv[0], argv.data());
  _exit(127);
}

}  // namespace rdmashim::fake::mad
