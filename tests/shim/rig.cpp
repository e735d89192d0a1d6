#include "tests/shim/rig.hpp"

#include <stdexcept>

#include "tests/support/reasons.hpp"

namespace rdmashim::fake {
namespace {

void require(rdmashim_status status) {
  if (status != RDMASHIM_OK) throw std::runtime_error(std::string("setting up: ") + error().text);
}

std::string number(bool given, std::uint64_t value) { return given ? std::to_string(value) : "-"; }

}  // namespace

testing::AssertionResult succeeded(rdmashim_status status) {
  if (status == RDMASHIM_OK) return testing::AssertionSuccess();
  return testing::AssertionFailure() << (status == RDMASHIM_EMPTY ? "empty" : error().text);
}

testing::AssertionResult failed(rdmashim_status status, std::string_view reason, std::string_view blame,
                                std::string_view words) {
  testing::StringMatchResultListener why;
  if (!test::FailsWith(reason).MatchAndExplain(status, &why))
    return testing::AssertionFailure() << "status " << status << ", " << why.str();
  const rdmashim_error& last = error();
  const std::string blamed = std::string(last.field) + " " + number(last.has_asked, last.asked) + " " +
                             number(last.has_allowed, last.allowed);
  const bool blames = blame.empty() || blame == last.field || blame == blamed;
  if (blames && std::string_view(last.text).find(words) != std::string_view::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "it blames \"" << blamed << "\": " << last.text;
}

Host on(const Driver& driver, const Kernel& kernel, int release) {
  return {.kernel = kernel, .library = {release}, .devices = {{"dev0", driver}}};
}

Rig::Rig(const Host& description, const rdmashim_options& options) : host(description) {
  host.activate();
  require(rdmashim_open(nullptr, &options, &device));
  require(rdmashim_alloc_pd(device, &pd));
  own(pd, rdmashim_dealloc_pd);
  require(rdmashim_create_cq(device, 256, nullptr, nullptr, 0, &cq));
  own(cq, rdmashim_destroy_cq);
}

Rig::~Rig() {
  host.clear_faults();
  for (; !clean_up_.empty(); clean_up_.pop_back()) EXPECT_OK(clean_up_.back()());
  rdmashim_close(device);
  EXPECT_THAT(host.leaks(), testing::IsEmpty());
}

ibv_qp_init_attr_ex Rig::request(ibv_qp_type type, std::uint64_t operations) const {
  const std::uint32_t extended = operations != 0 ? std::uint32_t{IBV_QP_INIT_ATTR_SEND_OPS_FLAGS} : 0;
  return {.send_cq = cq,
          .recv_cq = cq,
          .cap = {8, 8, 2, 2, 64},
          .qp_type = type,
          .comp_mask = IBV_QP_INIT_ATTR_PD | extended,
          .pd = pd,
          .send_ops_flags = operations};
}

rdmashim_status Rig::try_qp(ibv_qp_init_attr_ex attr, Queue* made) {
  Queue queue;
  const rdmashim_status status = rdmashim_create_qp_ex(device, &attr, &queue.qp, &queue.sq);
  queue.cap = attr.cap;
  own(queue.qp, rdmashim_destroy_qp);
  if (made != nullptr) *made = queue;
  return status;
}

Queue Rig::qp(const ibv_qp_init_attr_ex& attr) {
  Queue queue;
  require(try_qp(attr, &queue));
  return queue;
}

Pair Rig::pair(const ibv_qp_init_attr_ex& attr) {
  const Pair ends{qp(attr), qp(attr)};
  rdmashim_endpoint first{};
  rdmashim_endpoint second{};
  require(rdmashim_prepare_qp(device, ends.sender.qp, nullptr, nullptr, &first));
  require(rdmashim_prepare_qp(device, ends.receiver.qp, nullptr, nullptr, &second));
  require(rdmashim_connect_qp(device, ends.sender.qp, &first, &second, sizeof second, nullptr));
  require(rdmashim_connect_qp(device, ends.receiver.qp, &second, &first, sizeof first, nullptr));
  return ends;
}

Queue Rig::unconnected(const ibv_qp_init_attr_ex& attr) {
  const Queue queue = qp(attr);
  const bool datagram = attr.qp_type == IBV_QPT_UD;
  require(modify(queue, {.qp_state = IBV_QPS_INIT, .qkey = 1, .port_num = 1},
                 IBV_QP_STATE | IBV_QP_PORT | (datagram ? IBV_QP_PKEY_INDEX | IBV_QP_QKEY : 0)));
  require(modify(queue, {.qp_state = IBV_QPS_RTR}, IBV_QP_STATE));
  require(modify(queue, {.qp_state = IBV_QPS_RTS}, datagram ? IBV_QP_STATE | IBV_QP_SQ_PSN : IBV_QP_STATE));
  return queue;
}

ibv_qp_attr Rig::query(const Queue& queue) const {
  ibv_qp_attr attr{};
  require(rdmashim_query_qp(device, queue.qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, nullptr));
  return attr;
}

rdmashim_status Rig::modify(const Queue& queue, const ibv_qp_attr& attr, int mask) const {
  return rdmashim_modify_qp(device, queue.qp, &attr, mask);
}

rdmashim_status Rig::try_cq(const ibv_cq_init_attr_ex& attr, rdmashim_poller* poller) {
  ibv_cq* made = nullptr;
  rdmashim_poller unused{};
  const rdmashim_status status =
      rdmashim_create_cq_ex(device, &attr, &made, poller != nullptr ? poller : &unused);
  if (own(made, rdmashim_destroy_cq) != nullptr) cq = made;
  return status;
}

rdmashim_status Rig::try_mr(void* address, std::size_t length, unsigned access) {
  ibv_mr* made = nullptr;
  const rdmashim_status status = rdmashim_reg_mr(device, pd, address, length, access, &made);
  own(made, rdmashim_dereg_mr);
  return status;
}

rdmashim_status Rig::try_srq(ibv_srq_attr* size, ibv_srq** made) {
  ibv_srq_init_attr attr{.attr = *size};
  ibv_srq* srq = nullptr;
  const rdmashim_status status = rdmashim_create_srq(device, pd, &attr, &srq);
  own(srq, rdmashim_destroy_srq);
  *size = attr.attr;
  if (made != nullptr) *made = srq;
  return status;
}

ibv_mr* Rig::mr() {
  if (mr_ != nullptr) return mr_;
  require(rdmashim_reg_mr(device, pd, memory.data(), memory.size(), kAllAccess | IBV_ACCESS_MW_BIND, &mr_));
  return own(mr_, rdmashim_dereg_mr);
}

rdmashim_status Rig::receive(const Queue& queue, std::uint64_t id, ibv_sge buffer) const {
  ibv_recv_wr wr{id, nullptr, &buffer, 1};
  ibv_recv_wr* bad = nullptr;
  return rdmashim_post_recv(device, queue.qp, &wr, &bad);
}

std::vector<ibv_wc> Rig::completions() const {
  std::vector<ibv_wc> found(256);
  int count = 0;
  require(rdmashim_poll_cq(device, cq, static_cast<int>(found.size()), found.data(), &count));
  found.resize(count);
  return found;
}

bool Rig::moves_data(const Pair& ends) {
  memory[16000] = 'x';
  memory[16001] = 0;
  ibv_sge source = sge(16000, 1);
  ibv_send_wr wr{
      .sg_list = &source, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  wr.wr.rdma = {at(16001), mr()->rkey};
  ibv_send_wr* bad = nullptr;
  require(rdmashim_post_send(ends.sender.sq, &wr, &bad));
  return completions().size() == 1 && memory[16001] == 'x';
}

rdmashim_feature Rig::feature(const char* id) const {
  rdmashim_feature answer{};
  require(rdmashim_get_feature(device, id, &answer));
  return answer;
}

std::string Rig::taken() const {
  std::array<rdmashim_fallback, 32> all{};
  const std::size_t count = rdmashim_fallbacks_taken(device, all.data(), all.size());
  std::string ids;
  for (std::size_t i = 0; i < count; ++i) ids.append(i == 0 ? "" : " ").append(all.at(i).id);
  return ids;
}

}  // namespace rdmashim::fake
