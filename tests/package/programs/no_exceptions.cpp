// Built with -fno-exceptions and -fno-rtti. It moves data, and then commits the misuse that its argument
// names.
#include <rdmashim/rdmashim.hpp>

int main(int argc, char** argv) {
  const auto log = [](const rdmashim_log_entry& entry) {
    std::fprintf(stderr, "log: %s\n", entry.error->reason);
  };
  const auto device = rdmashim::Device::open(nullptr, {}, log).value();
  const auto pd = device.alloc_pd().value();
  const auto cq = device.create_cq(4).value();
  int words[2] = {42, 0};
  const auto mr = pd.reg_mr(words, sizeof words, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE).value();
  ibv_qp_init_attr_ex attr{};
  attr.send_cq = attr.recv_cq = cq.get();
  attr.cap = {1, 1, 1, 1, 0};
  attr.qp_type = IBV_QPT_RC;
  attr.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE;
  auto qp = pd.create_qp(attr).value();
  qp.prepare().and_then([&](const rdmashim_endpoint& self) { return qp.connect(self); }).value();
  auto batch = qp.batch();
  batch.add(1).write(mr.remote(&words[1])).sge(mr.sge(&words[0], sizeof words[0]));
  batch.post().value();
  if (cq.poll(1, [](rdmashim::Completion) {}) != 1U || words[1] != 42) return 1;

  const std::string misuse = argc > 1 ? argv[1] : "";
  if (misuse == "value") return device.query_port(9).value().lid;
  if (misuse == "arrow") return device.query_port(9)->lid;
  if (misuse == "error") return device.query_port(1).error().code;
  return 0;
}
