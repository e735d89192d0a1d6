#include "probes/isolation.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <list>

#include "compat/cgroup.hpp"
#include "compat/files.hpp"
#include "probes/session.hpp"
#include "probes/transfer.hpp"

namespace rdmashim {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr std::size_t kChildrenAtOnce = 8;
constexpr std::size_t kMostRestarts = 64;
// How long a killed child may take to die. One that is stuck in the kernel never does.
constexpr auto kGrace = 1s;

// Shared between a child and its parent. Only the pages that are written take memory.
struct Board {
  std::atomic<Clock::rep> last_progress;
  std::atomic<bool> finished;
  std::array<char, 256> step;
  std::array<std::byte, std::size_t{16} << 20> report;
};

struct Skipped {
  std::string step;
  Error why;
};

class ChildWatch final : public Watch {
 public:
  ChildWatch(Board& board, const std::vector<Skipped>& skipped) : board_(board), skipped_(skipped) {}

  Result<> enter(std::string_view step) override {
    step = step.substr(0, board_.step.size() - 1);
    const auto found = std::ranges::find(skipped_, step, &Skipped::step);
    if (found != skipped_.end()) return fail(found->why);
    steps_.push_back(step);
    publish();
    return {};
  }

  void leave() override {
    steps_.pop_back();
    publish();
  }

 private:
  void publish() {
    const std::string_view innermost = steps_.empty() ? "" : steps_.back();
    board_.step[innermost.copy(board_.step.data(), innermost.size())] = '\0';
    board_.last_progress = Clock::now().time_since_epoch().count();
  }

  Board& board_;
  const std::vector<Skipped>& skipped_;
  std::vector<std::string_view> steps_;
};

// Lets no step run, which gives a report with every verdict unknown and touches no device.
class Refuse final : public Watch {
 public:
  explicit Refuse(Error why) : why_(std::move(why)) {}
  Result<> enter(std::string_view) override { return fail(why_); }
  void leave() override {}

 private:
  Error why_;
};

Error why_not_started(const Refusal& refusal) {
  const auto over = [&](const std::string& limit, std::string remedy) {
    return Error("probe_not_started", text("no process could be started to probe it: {}", limit))
        .from(refusal)
        .fix(std::move(remedy));
  };
  rlimit limit{};
  if (refusal.code != EAGAIN) {
    if (refusal.code == ENOMEM && getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
      return over(text("the address space is limited to {}", byte_count(limit.rlim_cur)),
                  "raise `ulimit -v`");
    return over(std::strerror(refusal.code), "check the free memory, and any seccomp or security policy");
  }
  for (const std::string& folder : cgroup_folders("pids")) {
    const auto most = read_number(folder + "/pids.max");
    if (most && read_number(folder + "/pids.current") >= most)
      return over(text("the cgroup {} allows {} processes", folder, *most), "raise its pids.max");
  }
  if (getrlimit(RLIMIT_NPROC, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
    return over(text("RLIMIT_NPROC allows this user {} processes", limit.rlim_cur), "raise `ulimit -u`");
  return over("the system has no process left", "raise `sysctl kernel.threads-max` or `kernel.pid_max`")
      .inferred();
}

class Job {
 public:
  Job(const KernelDevice& device, const ProbeOptions& options, DeviceReport& report)
      : device_(device), options_(options), report_(report) {
    start();
  }

  bool done() const { return done_; }
  bool not_started() const { return not_started_; }

  Clock::time_point deadline() const {
    return killed_at_ ? *killed_at_ + kGrace
                      : Clock::time_point(Clock::duration(board().last_progress)) + options_.timeout;
  }

  void poll() {
    int status = 0;
    if (waitpid(child_, &status, WNOHANG) != 0) return ended(status, true);
    if (Clock::now() < deadline()) return;
    if (killed_at_) return ended(0, false);
    kill(child_, SIGKILL);
    killed_at_ = Clock::now();
  }

 private:
  Board& board() const { return *reinterpret_cast<Board*>(memory_.get()); }

  void start() {
    auto memory = map_memory(sizeof(Board), MAP_SHARED);
    if (!memory) return cannot_start(memory.error());
    memory_ = std::move(*memory);
    board().last_progress = Clock::now().time_since_epoch().count();
    killed_at_.reset();
    const pid_t parent = getpid();
    child_ = fork();
    if (child_ < 0) return cannot_start(refused_by_system("fork"));
    if (child_ == 0) work(parent);
  }

  void cannot_start(const Refusal& refusal) {
    not_started_ = true;
    give_up(why_not_started(refusal));
  }

  // The node is opened only here: the kernel refuses writes on an inherited descriptor, and old ones WARN.
  [[noreturn]] void work(pid_t parent) noexcept {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    dup2(STDERR_FILENO, STDOUT_FILENO);  // Some providers print there.

    ChildWatch watch(board(), skipped_);
    Session session(device_, options_.level, &watch);
    DeviceReport report = probe_device(session, options_.questions);
    board().finished = Transfer<true>(board().report)(report);
    if (watch.enter("closing the device")) session.release();
    _exit(0);
  }

  Error failure(const std::string& step, int status) const {
    const std::string subject = step.empty() ? "the probe" : step;
    if (killed_at_)
      return {"probe_timeout", text("{} did not finish in {} ms", subject, options_.timeout.count())};
    if (!WIFSIGNALED(status))
      return {"probe_crashed", text("{} exited with status {}", subject, WEXITSTATUS(status))};
    return {"probe_crashed", text("{} crashed with signal {}", subject, WTERMSIG(status))};
  }

  void ended(int status, bool reaped) {
    const bool finished = board().finished;
    if (finished && status == 0 && !killed_at_) return collect();
    const std::string step(board().step.data(), strnlen(board().step.data(), board().step.size()));
    skipped_.push_back({step, failure(step, status).on(device_.name)});
    if (finished) return collect();
    // Each further attempt could leave another process stuck in the driver.
    stuck_ += reaped ? 0 : 1;
    if (step.empty() || stuck_ > 1 || skipped_.size() > kMostRestarts) return give_up(skipped_.back().why);
    start();
  }

  void collect() {
    if (!Transfer<false>(board().report)(report_))
      return give_up(Error("probe_crashed", "the result was damaged"));
    finish();
  }

  void give_up(const Error& why) {
    Refuse refuse(why);
    Session session(device_, options_.level, &refuse);
    report_ = probe_device(session, options_.questions);

    finish();
  }

  void finish() {
    for (Skipped& skipped : skipped_) {
      const auto same = [&](const Finding& finding) { return finding.error.message == skipped.why.message; };
      if (std::ranges::none_of(report_.findings, same))
        report_.findings.push_back({Severity::warning, std::move(skipped.why)});
    }
    done_ = true;
  }

  const KernelDevice& device_;
  const ProbeOptions& options_;
  DeviceReport& report_;
  Mapping memory_;
  pid_t child_ = -1;
  std::optional<Clock::time_point> killed_at_;
  std::vector<Skipped> skipped_;
  int stuck_ = 0;
  bool not_started_ = false;
  bool done_ = false;
};

// Holds SIGCHLD back so that it can be waited for. If it were ignored, children would leave no status.
class ChildSignals {
 public:
  ChildSignals() {
    sigemptyset(&set_);
    sigaddset(&set_, SIGCHLD);
    const struct sigaction usual {};
    sigaction(SIGCHLD, &usual, &old_action_);
    pthread_sigmask(SIG_BLOCK, &set_, &old_mask_);
  }
  ChildSignals(const ChildSignals&) = delete;
  ChildSignals& operator=(const ChildSignals&) = delete;
  ~ChildSignals() {
    pthread_sigmask(SIG_SETMASK, &old_mask_, nullptr);
    sigaction(SIGCHLD, &old_action_, nullptr);
  }

  void wait_until(Clock::time_point deadline) const {
    const auto left = std::clamp<std::chrono::nanoseconds>(deadline - Clock::now(), 0ms, 100ms);
    const timespec pause{.tv_nsec = left.count()};
    sigtimedwait(&set_, nullptr, &pause);
  }

 private:
  sigset_t set_{};
  sigset_t old_mask_{};
  struct sigaction old_action_ {};
};

}  // namespace

std::vector<DeviceReport> probe_in_children(const std::vector<KernelDevice>& devices,
                                            const ProbeOptions& options) {
  std::vector<DeviceReport> reports(devices.size());
  const ChildSignals signals;
  std::list<Job> running;
  std::size_t at_once = kChildrenAtOnce;
  for (std::size_t next = 0; next < devices.size() || !running.empty();) {
    if (next < devices.size() && running.size() < at_once) {
      const Job& job = running.emplace_back(devices[next], options, reports[next]);
      // Under a limit on processes, this device waits for another's child to end.
      if (job.not_started() && running.size() > 1) {
        at_once = running.size() - 1;
      } else {
        ++next;
      }
    } else {
      signals.wait_until(std::ranges::min_element(running, {}, &Job::deadline)->deadline());
      for (Job& job : running) job.poll();
    }
    std::erase_if(running, [](const Job& job) { return job.done(); });
  }
  return reports;
}

}  // namespace rdmashim
