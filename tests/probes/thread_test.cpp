#include "compat/thread.hpp"

#include <gtest/gtest.h>

namespace rdmashim {
namespace {

bool is_blocked(int signal) {
  sigset_t mask;
  pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  return sigismember(&mask, signal) == 1;
}

TEST(QuietThread, BlocksSignalsInTheNewThreadAlone) {
  bool blocked = false;
  start_quiet_thread([&] { blocked = is_blocked(SIGUSR1) && is_blocked(SIGRTMAX); }).join();
  EXPECT_TRUE(blocked);
  EXPECT_FALSE(is_blocked(SIGUSR1));
}

}  // namespace
}  // namespace rdmashim
