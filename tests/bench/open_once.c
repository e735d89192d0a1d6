/* A whole program that opens a device and closes it. It is built twice, linked to one library each time. */
#include <rdmashim/rdmashim.h>

#ifdef WITH_VERBS
int main(void) {
  struct ibv_device** list = ibv_get_device_list(NULL);
  struct ibv_context* context = list != NULL && *list != NULL ? ibv_open_device(*list) : NULL;
  if (context == NULL) return 1;
  ibv_free_device_list(list);
  return ibv_close_device(context);
}
#else
int main(void) {
  rdmashim_device* device;
  if (rdmashim_open(NULL, NULL, &device)) return 1;
  rdmashim_close(device);
  return 0;
}
#endif
