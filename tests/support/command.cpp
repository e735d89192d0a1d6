#include "tests/support/command.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace rdmashim::test {
namespace {

// Output goes to memory files, not pipes, so that a process left behind cannot keep the test waiting.
std::string drain(int fd) {
  std::string text(static_cast<std::size_t>(lseek(fd, 0, SEEK_END)), '\0');
  const ssize_t got = pread(fd, text.data(), text.size(), 0);
  close(fd);
  if (got < 0) throw std::system_error(errno, std::generic_category(), "pread");
  return text;
}

// An exception would make the child run the rest of the tests.
[[noreturn]] void become(Command command, int out, int err) noexcept {
  dup2(out, STDOUT_FILENO);
  dup2(err, STDERR_FILENO);
  for (std::string& setting : command.env) putenv(setting.data());
  if (command.before_exec) command.before_exec();
  std::vector<char*> argv;
  for (std::string& word : command.argv) argv.push_back(word.data());
  argv.push_back(nullptr);
  execvp(argv[0], argv.data());
  std::perror(argv[0]);
  _exit(127);
}

}  // namespace

Output run(const Command& command) {
  const int out = memfd_create("out", MFD_CLOEXEC);
  const int err = memfd_create("err", MFD_CLOEXEC);
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (child == 0) become(command, out, err);
  int status = 0;
  waitpid(child, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), drain(out), drain(err)};
}

std::string built(const std::string& program) { return RDMASHIM_BIN_DIR "/" + program; }

}  // namespace rdmashim::test
