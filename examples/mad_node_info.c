/* Asks the node at the end of a directed route who it is, and whether it is a switch. It needs no subnet
 * manager. An adapter's refusal of the second question shows how a MAD status reaches the caller.
 *
 * usage: example_mad_node_info [ROUTE] */
#include "example.h"

enum { NODE_INFO = 0x11, SWITCH_INFO = 0x12 };

int main(int argc, char** argv) {
  rdmashim_mad_port* port;
  rdmashim_mad_port_info local;
  check(rdmashim_mad_open(NULL, 0, &port));
  check(rdmashim_mad_query_port(port, &local));
  printf("from %s port %u\n", local.device, local.number);

  rdmashim_mad_request request = {
      .mgmt_class = RDMASHIM_MAD_SMP, .attribute = NODE_INFO, .route = argc > 1 ? argv[1] : "0"};
  rdmashim_mad_reply* reply;
  check(rdmashim_mad_call(port, &request, &reply));
  printf("node 0x");
  for (int i = 12; i < 20; ++i) printf("%02x", reply->data[i]);
  printf(", ports: %u\n", reply->data[3]);
  rdmashim_mad_free_reply(reply);

  request.attribute = SWITCH_INFO;
  const rdmashim_status status = rdmashim_mad_call(port, &request, &reply);
  if (status == RDMASHIM_ERR_UNSUPPORTED) {
    printf("not a switch: %s\n", rdmashim_last_error()->text);
  } else {
    check(status);
    printf("a switch, with room for %d LIDs\n", reply->data[0] << 8 | reply->data[1]);
    rdmashim_mad_free_reply(reply);
  }
  rdmashim_mad_close(port);
  return 0;
}
