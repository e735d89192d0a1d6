// A module that links libibverbs, as a Python extension does. The tests make a second one, bound to a renamed
// copy of the library.
#include <infiniband/verbs.h>

extern "C" {

ibv_device** list_devices(int* /*unused*/) {
  int count = 0;
  ibv_device** devices = ibv_get_device_list(&count);
  return count >= 0 ? devices : nullptr;
}

// Tail calls: the verb's return address is not in this module.
ibv_context* open_device(ibv_device* device) { return ibv_open_device(device); }

int close_device(ibv_context* context) { return ibv_close_device(context); }

ibv_cq* create_cq(ibv_context* context, int entries, void* cq_context, ibv_comp_channel* channel,
                  int vector) {
  return ibv_create_cq(context, entries, cq_context, channel, vector);
}
}
