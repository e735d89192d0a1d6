// Writes a buffer from one QP to another in one batch, and checks it.
//
// usage: example_rdma_write [DEVICE]
#include <iostream>
#include <numeric>
#include <rdmashim/rdmashim.hpp>
#include <vector>

#include "example.h"

namespace {

constexpr std::uint32_t kPieces = 16;
constexpr std::uint32_t kPieceSize = 512;

rdmashim::Qp create_qp(const rdmashim::Pd& pd, const rdmashim::Cq& cq) {
  ibv_qp_init_attr_ex attr{};
  attr.send_cq = attr.recv_cq = cq.get();
  attr.cap = {kPieces, 1, 1, 1, 0};
  attr.qp_type = IBV_QPT_RC;
  attr.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE;
  return pd.create_qp(attr).value();
}

bool transfer(const char* name) {
  std::vector<std::uint8_t> source(std::size_t{kPieces} * kPieceSize);
  std::vector<std::uint8_t> target(source.size());
  std::iota(source.begin(), source.end(), 1);

  // This program polls for all that it posts, so emulated batches serve it on any adapter.
  rdmashim_options options{};
  options.allow = "wr_api.emulate";
  // These owners may be destroyed in any order: each keeps alive what it was created from.
  const auto device = rdmashim::Device::open(name, options).value();
  const auto pd = device.alloc_pd().value();
  const auto from = pd.reg_mr(source.data(), source.size(), 0).value();
  const auto to =
      pd.reg_mr(target.data(), target.size(), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE).value();
  const auto cq = device.create_cq(kPieces).value();
  auto writer = create_qp(pd, cq);
  auto holder = create_qp(pd, cq);

  // Between hosts, these two descriptions are all that has to cross.
  const rdmashim_endpoint writers = writer.prepare().value();
  const rdmashim_endpoint holders = holder.prepare().value();
  holder.connect(writers).value();
  writer.connect(holders).value();

  auto batch = writer.batch();
  for (std::size_t at = 0; at < source.size(); at += kPieceSize) {
    batch.add(at).write(to.remote(&target[at])).sge(from.sge(&source[at], kPieceSize));
  }
  batch.post().value();

  for (std::size_t done = 0; done < kPieces;) {
    done += cq.poll(kPieces, [&](rdmashim::Completion completion) {
                completion.check(writer.get(), IBV_WR_RDMA_WRITE).value();
              }).value();
  }
  if (source != target) return false;
  std::cout << source.size() << " bytes written in " << kPieces << " requests, all verified" << std::endl;
  print_fallbacks(device.get());
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (transfer(argc > 1 ? argv[1] : nullptr)) return 0;
    std::cerr << "the data is wrong\n";
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  return 1;
}
