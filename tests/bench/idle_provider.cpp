// Runs each loop on a provider whose data path does nothing, under callgrind. native_path.sh reads the
// counts.
#include <valgrind/callgrind.h>

#include <cstdio>
#include <string>

#include "tests/bench/connected.hpp"
#include "tests/fakes/fake_host.hpp"

namespace {
long allocations = 0;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier)
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void* malloc(std::size_t size) noexcept { return ++allocations, __libc_malloc(size); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier)

namespace rdmashim::bench {
namespace {

template <class Result, class... Arguments>
void idle(Result (*&slot)(Arguments...)) {
  slot = [](Arguments...) { return Result(); };
}

void make_idle(ibv_context& context) {
  idle(context.ops.post_send);
  idle(context.ops.post_recv);
  context.ops.poll_cq = [](ibv_cq*, int, ibv_wc* completion) { return completion->wr_id = 0, 1; };
}

void make_idle(ibv_qp_ex& qp, ibv_cq_ex& cq) {
  [](auto&... slots) { (idle(slots), ...); }(qp.wr_start, qp.wr_rdma_write, qp.wr_set_sge, qp.wr_complete,
                                             cq.start_poll, cq.next_poll, cq.end_poll, cq.read_byte_len);
}

const Connected& owners(const queues* of) { return static_cast<const Connected&>(*of); }

// The loops of loops.c, over the C++ owners.
int cxx_post_send(const queues* of, int count, int batch) {
  const Qp& qp = owners(of).pair;
  ibv_send_wr request{}, *bad = nullptr;
  for (; count > 0; count -= batch) {
    if (!qp.post_send(&request, &bad)) return 1;
  }
  return 0;
}

int cxx_post_recv(const queues* of, int count, int batch) {
  const Qp& qp = owners(of).pair;
  ibv_recv_wr request{}, *bad = nullptr;
  for (; count > 0; count -= batch) {
    if (!qp.post_recv(&request, &bad)) return 1;
  }
  return 0;
}

int cxx_poll_cq(const queues* of, int count, int batch) {
  const Cq& cq = owners(of).completions;
  ibv_wc completion;
  for (; count > 0; count -= batch) {
    const Expected<int> polled = cq.poll(&completion, 1);
    if (!polled) return 1;
    if (*polled != 0) sum_read += completion.wr_id;
  }
  return 0;
}

int cxx_post_batch(const queues* of, int count, int batch) {
  const Qp& qp = owners(of).pair;
  for (; count > 0; count -= batch) {
    Batch requests = qp.batch();
    for (int left = batch; left != 0; --left) requests.add(1).write({of->remote, of->rkey}).sge(of->data);
    if (!requests.post()) return 1;
  }
  return 0;
}

int cxx_poll_extended(const queues* of, int count, int batch) {
  const Cq& cq = owners(of).completions;
  const auto read = [](Completion done) {
    const std::uint64_t length = done.byte_len();
    sum_read += length + done.id() + done.status();
  };
  for (; count > 0; count -= batch) {
    if (!cq.poll(batch, read)) return 1;
  }
  return 0;
}

[[gnu::noinline]] void dump_one_run(const char* label, loop* run, const queues& on, int count, int batch) {
  CALLGRIND_ZERO_STATS;
  const int failed = run(&on, count, batch);
  CALLGRIND_DUMP_STATS_AT(label);
  if (failed != 0) throw std::runtime_error(label);
}

// Two runs of different lengths, whose difference is free of the cost of entering the loop.
void count_instructions(const std::string& label, loop* run, const queues& on, int batch) {
  for (const int count : {kDepth, 2 * kDepth}) dump_one_run(label.c_str(), run, on, count, batch);
}

void measure_native() {
  const Connected native;
  make_idle(*native.opened.context());
  make_idle(*native.qp_ex, *native.cq_ex);
  const struct {
    std::string name;
    loop *raw, *c, *cxx;
    int batch;
  } paths[] = {{"post_send", raw_post_send, c_post_send, cxx_post_send, 1},
               {"post_recv", raw_post_recv, c_post_recv, cxx_post_recv, 1},
               {"poll_cq", raw_poll_cq, c_poll_cq, cxx_poll_cq, 1},
               {"wr_batch_1", raw_post_batch, c_post_batch, cxx_post_batch, 1},
               {"wr_batch_16", raw_post_batch, c_post_batch, cxx_post_batch, 16},
               {"poll_batch_1", raw_poll_extended, c_poll_extended, cxx_poll_extended, 1},
               {"poll_batch_16", raw_poll_extended, c_poll_extended, cxx_poll_extended, 16}};
  for (const auto& [name, raw, c, cxx, batch] : paths) {
    count_instructions(name + " raw", raw, native, batch);
    count_instructions(name + " c", c, native, batch);
    count_instructions(name + " cxx", cxx, native, batch);
  }
}

long allocations_when_emulated() {
  Connected emulated(kEmulated);
  make_idle(*emulated.opened.context());
  // The emulation takes the provider's poll_cq when it is made.
  const Cq cq = emulated.opened.create_cq(kDepth).value();
  emulated.poller = cq.poller();
  const long before = allocations;
  for (const int batch : kBatches) {
    if (c_post_batch(&emulated, kDepth, batch) != 0 || c_poll_extended(&emulated, kDepth, batch) != 0)
      throw std::runtime_error("an emulated call failed");
  }
  return allocations - before;
}

}  // namespace
}  // namespace rdmashim::bench

int main(int argc, char** /*argv*/) try {
  using namespace rdmashim;
  fake::FakeHost host({.devices = {{"dev0", argc > 1 ? fake::drivers::rxe() : fake::drivers::mlx5_roce()}}});
  host.activate();
  // With any argument, it counts allocations instead.
  if (argc > 1) {
    std::printf("%ld\n", bench::allocations_when_emulated());
  } else {
    bench::measure_native();
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
