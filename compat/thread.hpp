// Starts a background thread without disturbing the application.
#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace rdmashim {

// Starts a thread with every signal blocked, so that none of the program's handlers runs on it. The caller's
// mask is restored. Throws what std::thread throws.
template <class Work>
std::thread start_quiet_thread(Work work) {
  struct Blocked {
    Blocked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    Blocked(const Blocked&) = delete;
    Blocked& operator=(const Blocked&) = delete;
    ~Blocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }

    sigset_t before{};
  };
  const Blocked inherited;
  return std::thread(std::move(work));
}

}  // namespace rdmashim
