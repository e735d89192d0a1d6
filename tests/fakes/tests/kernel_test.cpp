// The fake kernel against answers recorded on real ones, and against the requests that it exists to catch.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest-spi.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "tests/fakes/tests/verbs_rig.hpp"

namespace rdmashim::fake {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

constexpr std::uint32_t kExtended = 0x80000000;
constexpr std::uint32_t kNoHandle = 0xffffffff;

struct Headers {
  ib_uverbs_cmd_hdr first;
  ib_uverbs_ex_cmd_hdr second;
};

// Raw requests on one descriptor. Each returns 0 or the errno.
class Wire {
 public:
  explicit Wire(int fd)
      : fd_(fd),
        page_(static_cast<std::size_t>(getpagesize())),
        pages_(static_cast<char*>(
            mmap(nullptr, 2 * page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0))) {
    mprotect(pages_ + page_, page_, PROT_NONE);
  }
  ~Wire() { munmap(pages_, 2 * page_); }

  int send(const void* request, std::size_t size) const { return write(fd_, request, size) < 0 ? errno : 0; }
  int call(const void* request) const { return ioctl(fd_, RDMA_VERBS_IOCTL, request) < 0 ? errno : 0; }

  int guarded(std::uint32_t command) { return send(before_guard(ib_uverbs_cmd_hdr{command, 2, 0}), 8); }

  int guarded_extended(std::uint32_t number, std::uint16_t in_words) {
    return send(before_guard(headers(number, in_words)), sizeof(Headers) + in_words * std::size_t{8});
  }

  int guarded_method(std::uint16_t object, std::uint16_t method, std::uint32_t driver = 14) {
    return call(before_guard(std::array<std::uint16_t, 12>{40, object, method, 1, 0, 0, 0, 0,
                                                           static_cast<std::uint16_t>(driver)}));
  }

  int query_device() {
    const std::pair<Headers, std::uint64_t> request{headers(1, 1), 0};
    return send(&request, sizeof request);
  }

  int modify(std::uint32_t handle, std::uint32_t mask, bool extended) {
    const ib_uverbs_modify_qp body{.qp_handle = handle, .attr_mask = mask};
    const std::pair<ib_uverbs_cmd_hdr, ib_uverbs_modify_qp> legacy{{26, 30, 0}, body};
    const std::pair<Headers, ib_uverbs_ex_modify_qp> modern{headers(26, 15), {body}};
    return extended ? send(&modern, sizeof modern) : send(&legacy, sizeof legacy);
  }

  Headers headers(std::uint32_t number, std::uint16_t in_words) {
    return {{kExtended | number, in_words, 128}, {reinterpret_cast<std::uintptr_t>(response.data())}};
  }

  std::array<std::uint32_t, 256> response{};

 private:
  template <class T>
  const void* before_guard(const T& value) {
    return std::memcpy(pages_ + page_ - sizeof value, &value, sizeof value);
  }

  int fd_;
  std::size_t page_;
  char* pages_;
};

struct WireRig : VerbsRig, Wire {
  explicit WireRig(const Kernel& kernel, const Driver& driver = drivers::rxe())
      : VerbsRig(kernel, driver), Wire(context->cmd_fd) {}
  using Wire::modify;
};

using Answers = std::map<int, std::vector<unsigned>>;

TEST(FakeKernel, GivesTheLegacyAnswersRecordedOn49) {
  WireRig rig(kernels::v4_9);
  Answers answers;
  for (unsigned number = 0; number <= 41; ++number) answers[rig.guarded(number)].push_back(number);
  EXPECT_EQ(answers, (Answers{{ENOSPC, {0, 1, 2, 3, 5, 9, 17, 18, 24, 32, 34}},
                              {EFAULT, {4, 8, 13, 19, 20, 21, 23, 25, 26, 27, 28, 29, 30, 31, 33, 35, 36}},
                              {EINVAL, {6, 7, 22, 41}},
                              {EOPNOTSUPP, {10, 11, 12, 14, 15, 16, 37, 38, 39, 40}}}));
}

TEST(FakeKernel, GivesTheExtendedAnswersRecordedOn49) {
  WireRig rig(kernels::v4_9);
  const std::map<unsigned, std::uint16_t> in_words{{1, 1},  {2, 1},  {18, 4}, {24, 7}, {26, 15},
                                                   {50, 3}, {51, 1}, {52, 4}, {53, 2}, {54, 1},
                                                   {55, 1}, {56, 1}, {57, 2}, {63, 1}};
  Answers answers;
  for (const auto& [number, words] : in_words) answers[rig.guarded_extended(number, words)].push_back(number);
  EXPECT_EQ(answers, (Answers{{EFAULT, {1, 18, 24}},
                              {ENOSYS, {2, 26}},
                              {EOPNOTSUPP, {50, 51, 52, 53, 54, 55, 56}},
                              {EINVAL, {57, 63}}}));
}

TEST(FakeKernel, GivesTheOtherAnswersRecordedOn49) {
  WireRig rig(kernels::v4_9);
  EXPECT_EQ(rig.guarded_method(0, 0), ENOTTY);
  for (int number = 19; number <= 31; ++number) EXPECT_EQ(rig.modify(kNoHandle, bit(number), false), EINVAL);
  rig.response.fill(0xa5a5a5a5);
  ASSERT_EQ(rig.query_device(), 0);
  EXPECT_EQ(rig.response[180 / 4], 252U);
  EXPECT_THAT(std::vector(rig.response.begin() + 252 / 4, rig.response.end()), Each(0xa5a5a5a5));
}

TEST(FakeKernel, EachEraHasItsFingerprint) {
  const std::map<Era, std::vector<int>> fingerprints{{Era::a, {EFAULT, EINVAL, EINVAL}},
                                                     {Era::b, {EFAULT, EINVAL, ENOSYS}},
                                                     {Era::c, {EFAULT, EOPNOTSUPP, ENOSYS}},
                                                     {Era::d, {EFAULT, EOPNOTSUPP, EOPNOTSUPP}},
                                                     {Era::e, {ENOSPC, EOPNOTSUPP, EOPNOTSUPP}}};
  for (const Kernel& kernel : kernels::all) {
    WireRig rig(kernel, drivers::mlx5_ib());
    const std::vector seen{rig.guarded(4), rig.guarded(10), rig.guarded(kExtended | 2)};
    EXPECT_EQ(seen, fingerprints.at(kernel.era())) << kernel.name.c_str();
  }
}

TEST(FakeKernel, OnlyEraEListsCommandsWithoutAContext) {
  for (const Kernel& kernel : kernels::all) {
    WireRig rig(kernel);
    const int fd = open("/dev/infiniband/uverbs0", O_RDWR | O_CLOEXEC);
    EXPECT_EQ(Wire(fd).guarded(1), kernel.era() == Era::e ? ENOSPC : EINVAL) << kernel.name.c_str();
    close(fd);
  }
}

TEST(FakeKernel, AMissingExtendedCommandBelowTheHighestGivesEinvalInEraE) {
  WireRig rig(kernels::v6_1);
  EXPECT_EQ(rig.guarded_extended(2, 1), EINVAL);
  EXPECT_EQ(rig.guarded_extended(50, 3), EOPNOTSUPP);
  EXPECT_EQ(rig.guarded_extended(26, 15), EFAULT);
}

TEST(FakeKernel, TooLongAWorkQueueRequestLooksAbsentBefore50) {
  WireRig rig(kernels::v4_14, drivers::mlx5_roce());
  EXPECT_EQ(rig.guarded_extended(54, 1), EFAULT);
  EXPECT_EQ(rig.guarded_extended(54, 8), EOPNOTSUPP);
}

TEST(FakeKernel, TheCoreTestsHighMaskBitsBeforeTheHandle) {
  const auto answers = [](const Kernel& kernel) {
    WireRig rig(kernel, drivers::mlx5_ib());
    return std::vector{rig.modify(kNoHandle, bit(21), false), rig.modify(kNoHandle, bit(21), true),
                       rig.modify(kNoHandle, bit(25), true), rig.modify(kNoHandle, bit(26), true)};
  };
  EXPECT_THAT(answers(kernels::v5_10), ElementsAre(EOPNOTSUPP, EINVAL, EINVAL, EOPNOTSUPP));
  EXPECT_THAT(answers(kernels::v6_1), ElementsAre(EOPNOTSUPP, EOPNOTSUPP, ENOENT, EOPNOTSUPP));
}

TEST(FakeKernel, AnIoctlNeedsTheDriverIdAndAKnownMethod) {
  WireRig rig(kernels::v6_1);
  EXPECT_EQ(rig.guarded_method(0xfff, 0, 1), EINVAL);
  EXPECT_EQ(rig.guarded_method(0xfff, 0), EPROTONOSUPPORT);
  EXPECT_EQ(rig.guarded_method(7, 4), EFAULT);
  EXPECT_EQ(rig.guarded_method(14, 0), EPROTONOSUPPORT);
}

TEST(FakeKernel, AnIoctlNeedsAContextOn418Only) {
  for (const Kernel& kernel : {kernels::v4_18, kernels::v4_19}) {
    WireRig rig(kernel);
    const int fd = open("/dev/infiniband/uverbs0", O_RDWR | O_CLOEXEC);
    EXPECT_EQ(Wire(fd).guarded_method(14, 0), kernel.tree == 418 ? EINVAL : EFAULT);
    EXPECT_EQ(rig.guarded_method(14, 0), EFAULT);
    close(fd);
  }
}

TEST(FakeKernel, CatchesAShortWriteFromAnOrdinaryBufferBefore50) {
  for (const Kernel& kernel : kernels::all) {
    WireRig rig(kernel);
    const std::array<ib_uverbs_cmd_hdr, 4> dealloc_pd{{{4, 2, 0}}};
    rig.send(dealloc_pd.data(), 8);
    EXPECT_THAT(rig.host.take_violations(), SizeIs(kernel.era() == Era::e ? 0 : 1)) << kernel.name.c_str();
  }
}

TEST(FakeKernel, CatchesTheShortWritesThatRunFrom50) {
  WireRig rig(kernels::v6_1, drivers::mlx5_roce());
  for (const unsigned number : {26, 51}) {
    const Headers empty = rig.headers(number, 0);
    rig.send(&empty, sizeof empty);
  }
  const std::array<ib_uverbs_cmd_hdr, 2> destroy_cq{{{20, 4, 0}}};
  rig.send(destroy_cq.data(), 16);
  EXPECT_THAT(rig.host.take_violations(),
              ElementsAre(HasSubstr("MODIFY_QP"), HasSubstr("DESTROY_FLOW"), HasSubstr("DESTROY_CQ")));
}

TEST(FakeKernel, CatchesAnIoctlThatReachesItsHandler) {
  WireRig rig(kernels::v6_1);
  const ib_uverbs_ioctl_hdr get_context{.length = 24, .method_id = 3, .driver_id = 14};
  rig.call(&get_context);
  EXPECT_THAT(rig.host.take_violations(), ElementsAre(HasSubstr("method 3 of object 0")));
}

TEST(FakeKernel, CatchesAnEmptyInvokeWriteOfAnExtendedCommand) {
  WireRig rig(kernels::v6_1);
  const auto invoke = [&](std::uint64_t command) {
    const ib_uverbs_ioctl_hdr header{.length = 40, .num_attrs = 1, .driver_id = 14};
    const ib_uverbs_attr attribute{.attr_id = 2, .len = 8, .data = command};
    std::array<char, 40> request{};
    std::memcpy(request.data(), &header, sizeof header);
    std::memcpy(request.data() + sizeof header, &attribute, sizeof attribute);
    return rig.call(request.data());
  };
  EXPECT_EQ(invoke(4), ENOSPC);
  EXPECT_EQ(invoke(10), EOPNOTSUPP);
  invoke(kExtended | 18);
  EXPECT_THAT(rig.host.take_violations(), ElementsAre(HasSubstr("CREATE_CQ")));
}

TEST(FakeKernel, AllowsOnlyTheExtendedRawModifyOfALiveQp) {
  WireRig rig(kernels::v6_1);
  const std::uint32_t handle = rig.qp()->handle;
  EXPECT_EQ(rig.modify(handle, IBV_QP_RATE_LIMIT, true), EOPNOTSUPP);
  rig.modify(handle, IBV_QP_STATE, false);
  rig.modify(handle + 1, IBV_QP_STATE, true);
  EXPECT_THAT(rig.host.take_violations(), SizeIs(2));
}

TEST(FakeKernel, CatchesAWriteOnAnInheritedDescriptor) {
  WireRig rig(kernels::v4_9);
  const pid_t child = fork();
  if (child == 0) _exit(rig.guarded(1));
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), EACCES);
  EXPECT_THAT(rig.host.take_violations(), ElementsAre(HasSubstr("credentials")));
}

TEST(FakeKernel, CatchesAFailedQpCreationOnAnOldRxeOnly) {
  for (const Kernel& kernel : {kernels::v4_19, kernels::v5_10}) {
    WireRig rig(kernel);
    EXPECT_EQ(rig.qp(IBV_QPT_RC, {1, 1, 1, 1, 1024}), nullptr);
    EXPECT_THAT(rig.host.take_violations(), SizeIs(kernel.tree < 510 ? 1 : 0));
  }
}

TEST(FakeKernel, CatchesAnEmptyQueueOnSiw) {
  WireRig rig(kernels::v6_1, drivers::siw());
  rig.qp(IBV_QPT_RC, {1, 0, 1, 1, 0});
  EXPECT_THAT(rig.host.take_violations(), ElementsAre(HasSubstr("depth of 0")));
}

TEST(FakeKernel, CatchesABadPortABadStateAndAFalseCurrentState) {
  VerbsRig rig(kernels::v4_9, drivers::rxe());
  ibv_qp* qp = rig.qp();
  VerbsRig::modify(qp, {.qp_state = IBV_QPS_INIT, .port_num = 2}, VerbsRig::kToInit);
  VerbsRig::modify(qp, {.qp_state = IBV_QPS_UNKNOWN}, IBV_QP_STATE);
  VerbsRig::modify(qp, {.qp_state = IBV_QPS_RTS, .cur_qp_state = IBV_QPS_RTS},
                   IBV_QP_STATE | IBV_QP_CUR_STATE);
  EXPECT_THAT(rig.host.take_violations(),
              ElementsAre(HasSubstr("port"), HasSubstr("invalid state"), HasSubstr("CUR_STATE")));
}

TEST(FakeKernel, AViolationThatIsNotTakenFailsTheTest) {
  const auto misbehave = [] { WireRig(kernels::v6_1, drivers::siw()).qp(IBV_QPT_RC, {}); };
  EXPECT_NONFATAL_FAILURE(misbehave(), "depth of 0");
}

}  // namespace
}  // namespace rdmashim::fake
