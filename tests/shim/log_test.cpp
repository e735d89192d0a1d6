// The library's log when its callback throws, or when it has nowhere to write.
#include <sys/mman.h>
#include <sys/stat.h>

#include <stdexcept>

#include "tests/shim/rig.hpp"

namespace rdmashim::fake {
namespace {

TEST(LogCallback, AnExceptionIsAnInternalErrorAndTheDeviceGoesOn) {
  Rig rig(on(drivers::rxe()),
          {.log = [](void*, const rdmashim_log_entry*) { throw std::runtime_error("disk on fire"); }});
  EXPECT_FAILS(rig.try_cq({.cqe = 40000}), "internal_error", "", "disk on fire");
  EXPECT_OK(rig.try_cq({.cqe = 16}));
}

TEST(LogCallback, SoIsOneOfAnyType) {
  Rig rig(on(drivers::rxe()), {.log = [](void*, const rdmashim_log_entry*) { throw 7; }});
  EXPECT_FAILS(rig.try_cq({.cqe = 40000}), "internal_error");
}

TEST(LogCallback, OnlyBadAllocIsOutOfMemory) {
  Rig rig(on(drivers::rxe()), {.log = [](void*, const rdmashim_log_entry*) { throw std::bad_alloc(); }});
  EXPECT_FAILS(rig.try_cq({.cqe = 40000}), "out_of_resources", "", "out of memory");
}

TEST(LogCallback, AnExceptionAtAFallbackLeavesNoObjectBehind) {
  Rig rig(
      on(drivers::rxe(), kernels::v6_1, 28),
      {.allow = "odp.pin", .log = [](void*, const rdmashim_log_entry*) { throw std::runtime_error("no"); }});
  EXPECT_FAILS(rig.try_mr(rig.memory.data(), 8, IBV_ACCESS_ON_DEMAND), "internal_error");
  EXPECT_FAILS(rig.try_qp(rig.request(IBV_QPT_RC, kRcOperations)), "internal_error");
  EXPECT_EQ(rig.host.live(Object::mr), 0);
  EXPECT_EQ(rig.host.live(Object::qp), 0);
}

TEST(LogCallback, CanEndItsThread) {
  static int mark;
  Rig rig(on(drivers::rxe()), {.log = [](void*, const rdmashim_log_entry*) { pthread_exit(&mark); }});
  const auto fail_a_call = [](void* device) -> void* {
    ibv_cq* cq = nullptr;
    rdmashim_create_cq(static_cast<rdmashim_device*>(device), 40000, nullptr, nullptr, 0, &cq);
    return nullptr;
  };
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, nullptr, fail_a_call, rig.device), 0);
  void* result = nullptr;
  pthread_join(thread, &result);
  EXPECT_EQ(result, &mark);
}

TEST(LogSetting, OneThatCannotBeUsedFailsNoCall) {
  const std::string fifo = testing::TempDir() + "rdmashim-fifo-" + std::to_string(getpid());
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  for (const char* target : {"/no/such/folder/log", "/dev/full", "yes", fifo.c_str()}) {
    const Setting log("RDMASHIM_LOG", target);
    Rig rig(on(drivers::rxe()));
    EXPECT_FAILS(rig.try_cq({.cqe = 40000}), "over_device_limit");
  }
  unlink(fifo.c_str());
}

TEST(LogSetting, StderrIsNotAFileThatTookDescriptor2) {
  const Setting log("RDMASHIM_LOG", "stderr");
  const int kept = dup(STDERR_FILENO);
  close(STDERR_FILENO);
  const int data = memfd_create("data", 0);
  EXPECT_EQ(data, STDERR_FILENO);
  EXPECT_FAILS(Rig(on(drivers::rxe())).try_cq({.cqe = 40000}), "over_device_limit");
  EXPECT_EQ(lseek(data, 0, SEEK_END), 0);
  dup2(kept, STDERR_FILENO);
  close(kept);
}

}  // namespace
}  // namespace rdmashim::fake
