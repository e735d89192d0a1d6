#include "shim/fallbacks/send_chain.hpp"

#include "shim/entry.hpp"

namespace rdmashim {

void note_hidden_refusal(Device& device) {
  const auto cause = [] {
    const Verdict seen =
        ignored(Layer::provider, "ibv_post_send returned 0 for a chain that it posted only in part");
    return fault_error(*fault_of("op.send_chain"), seen).from({"ibv_post_send", 0, {}});
  };
  const int left = errno;
  entry(&device, {}, [&] { return device.fall_back_or_warn("send_chain.check", cause), Result<>(); });
  errno = left;
}

}  // namespace rdmashim
