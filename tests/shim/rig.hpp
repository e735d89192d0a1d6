// librdmashim on a fake host, in this process, and the ways to state what its calls must return.
#pragma once

#include <gmock/gmock.h>
#include <rdmashim/rdmashim.h>

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "tests/fakes/fake_host.hpp"
#include "tests/fakes/memory_limits.hpp"

#define EXPECT_OK(call) EXPECT_TRUE(::rdmashim::fake::succeeded(call))
#define ASSERT_OK(call) ASSERT_TRUE(::rdmashim::fake::succeeded(call))
// EXPECT_FAILS(call, reason, "FIELD ASKED ALLOWED", words). The last two may be left out, and the numbers may
// be; an absent number is "-". The words are looked for in the error's text.
#define EXPECT_FAILS(call, ...) EXPECT_TRUE(::rdmashim::fake::failed(call, __VA_ARGS__))

namespace rdmashim::fake {

testing::AssertionResult succeeded(rdmashim_status status);
testing::AssertionResult failed(rdmashim_status status, std::string_view reason, std::string_view blame = {},
                                std::string_view words = {});

inline const rdmashim_error& error() { return *rdmashim_last_error(); }

// One device, "dev0".
Host on(const Driver& driver, const Kernel& kernel = kernels::v6_1, int release = 65);

constexpr unsigned kAllAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr std::uint64_t kRcOperations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
                                        IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                                        IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
                                        IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;

class Setting {
 public:
  Setting(const char* name, const std::string& value) : name_(name) { setenv(name, value.c_str(), 1); }
  ~Setting() { unsetenv(name_); }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;

 private:
  const char* name_;
};

struct Queue {
  ibv_qp* qp = nullptr;
  rdmashim_sq sq{};
  ibv_qp_cap cap{};
};

struct Pair {
  Queue sender;
  Queue receiver;
};

// The best device of a host, with a PD and a CQ. What its members make is destroyed with it, and anything
// that is left then fails the test.
class Rig {
 public:
  explicit Rig(const Host& description, const rdmashim_options& options = {});
  ~Rig();
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;

  template <class Object>
  Object* own(Object* object, rdmashim_status (*destroy)(rdmashim_device*, Object*)) {
    if (object != nullptr) clean_up_.emplace_back([=, this] { return destroy(device, object); });
    return object;
  }

  // Eight requests of two SGEs each way, and 64 bytes of inline data.
  ibv_qp_init_attr_ex request(ibv_qp_type type = IBV_QPT_RC, std::uint64_t operations = 0) const;
  rdmashim_status try_qp(ibv_qp_init_attr_ex attr, Queue* made = nullptr);
  Queue qp(const ibv_qp_init_attr_ex& attr);
  Queue qp(ibv_qp_type type = IBV_QPT_RC) { return qp(request(type)); }
  Pair pair(const ibv_qp_init_attr_ex& attr);
  Pair pair(std::uint64_t operations = 0) { return pair(request(IBV_QPT_RC, operations)); }
  // A UD or raw-packet QP in RTS.
  Queue unconnected(const ibv_qp_init_attr_ex& attr);
  ibv_qp_attr query(const Queue& queue) const;
  rdmashim_status modify(const Queue& queue, const ibv_qp_attr& attr, int mask) const;

  rdmashim_status try_cq(const ibv_cq_init_attr_ex& attr,
                         rdmashim_poller* poller = nullptr);  // it becomes `cq`
  rdmashim_status try_mr(void* address, std::size_t length, unsigned access = kAllAccess);
  rdmashim_status try_srq(ibv_srq_attr* size, ibv_srq** made = nullptr);

  // All of `memory`, registered on first use.
  ibv_mr* mr();
  std::uint64_t at(std::size_t offset) const { return reinterpret_cast<std::uintptr_t>(&memory.at(offset)); }
  ibv_sge sge(std::size_t offset, std::uint32_t length) { return {at(offset), length, mr()->lkey}; }
  rdmashim_status receive(const Queue& queue, std::uint64_t id, ibv_sge buffer) const;
  std::vector<ibv_wc> completions() const;
  // Whether an RDMA WRITE gets from one end to the other.
  bool moves_data(const Pair& ends);

  rdmashim_feature feature(const char* id) const;
  std::string taken() const;  // the fallbacks so far, separated by spaces

  alignas(4096) std::array<char, 16384> memory{};
  MemoryLimits limits;
  FakeHost host;
  rdmashim_device* device = nullptr;
  ibv_pd* pd = nullptr;
  ibv_cq* cq = nullptr;

 private:
  ibv_mr* mr_ = nullptr;
  std::vector<std::function<rdmashim_status()>> clean_up_;
};

}  // namespace rdmashim::fake
