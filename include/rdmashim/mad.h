/* Management datagrams, over libibumad. Include <rdmashim/rdmashim.h> rather than this file.
 *
 * These calls need no rdmashim_device, and do not load libibverbs. Numbers are in host byte order; the bytes
 * of an attribute are as on the wire. */
#ifndef RDMASHIM_MAD_H
#define RDMASHIM_MAD_H

#include <infiniband/verbs.h>
#include <rdmashim/error.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An open port, with the agents that have been registered on it. */
typedef struct rdmashim_mad_port rdmashim_mad_port;

/* Opens a port for sending MADs. Close it with rdmashim_mad_close(). A NULL `device` matches any device, and
 * a `number` of 0 any port. It prefers InfiniBand to Ethernet, an active port to one that only has a link,
 * and one that can do subnet management. A port that is down is opened only by its number, and can still be
 * queried about itself. Nothing is sent, and no issm node is opened. */
RDMASHIM_API rdmashim_status rdmashim_mad_open(const char* device, uint8_t number, rdmashim_mad_port** port);

/* Closes a port and unregisters its agents. NULL is allowed. */
RDMASHIM_API void rdmashim_mad_close(rdmashim_mad_port* port);

typedef struct rdmashim_mad_port_info {
  char device[64];
  enum ibv_port_state state;
  uint16_t lid; /* this and the next are 0 until a subnet manager has configured the port */
  uint16_t sm_lid;
  uint8_t number;
  bool ethernet;
  bool subnet_management;
  char skipped[509]; /* the ports that were passed over, and why */
} rdmashim_mad_port_info;

RDMASHIM_API rdmashim_status rdmashim_mad_query_port_sized(rdmashim_mad_port* port,
                                                           rdmashim_mad_port_info* info, size_t size);

/* Queries the port's current state and LIDs. It sends no MAD. */
static inline rdmashim_status rdmashim_mad_query_port(rdmashim_mad_port* port, rdmashim_mad_port_info* info) {
  return rdmashim_mad_query_port_sized(port, info, sizeof *info);
}

enum rdmashim_mad_class {
  RDMASHIM_MAD_SMP = 0x01, /* routed by LID when the request has one, and otherwise directed */
  RDMASHIM_MAD_SA = 0x03,
  RDMASHIM_MAD_PERF = 0x04,
  RDMASHIM_MAD_BASEBOARD = 0x05,
  RDMASHIM_MAD_DEVICE = 0x06,
  RDMASHIM_MAD_CONGESTION = 0x21,
  RDMASHIM_MAD_SMP_DIRECTED = 0x81
};

enum rdmashim_mad_method {
  RDMASHIM_MAD_GET = 0x01,
  RDMASHIM_MAD_SET = 0x02,
  RDMASHIM_MAD_SEND = 0x03,
  RDMASHIM_MAD_GET_TABLE = 0x12
};

/* Zero is the default of every field but the class and the attribute. */
typedef struct rdmashim_mad_request {
  uint8_t mgmt_class;
  uint8_t class_version; /* default: the class's usual one */
  uint8_t method;        /* default: Get */
  uint8_t sl;
  uint16_t attribute;
  /* The target: a LID, a route or a GID. With none it is the port itself, or for the SA the subnet manager.
   */
  uint16_t lid;
  const char* route; /* for subnet management: "0,1,3" leaves by port 1, and the next node by port 3 */
  /* The only address on Ethernet. On InfiniBand it adds a GRH, and needs a LID too */
  const union ibv_gid* gid;
  uint32_t modifier;
  uint32_t oui;            /* for the vendor classes 0x30 to 0x4F */
  uint64_t key;            /* the M_Key, SM_Key, B_Key or CC_Key */
  uint64_t component_mask; /* for the SA */
  const void* data;        /* the attribute, without any header. It must fit one packet */
  size_t length;
  size_t min_reply_length; /* a reply with less data than this is an error */
  uint32_t timeout_ms;     /* for the whole call, with its retries and redirections. Default: 1000 */
  uint16_t pkey_index;
  uint8_t gid_index; /* of the source, when `gid` is given */
  bool send_once;    /* never repeat it for lack of an answer. A Send or a Trap never is */
} rdmashim_mad_request;

/* Later releases add fields only at the end. */
typedef struct rdmashim_mad_reply {
  size_t size;         /* of this structure in the running library */
  const uint8_t* data; /* the attribute, or the records of a table */
  size_t length;
  const uint8_t* packet; /* the same with all its headers */
  size_t packet_length;
  uint32_t qpn; /* who answered, after any redirection */
  uint16_t lid;
  uint16_t redirects;
  uint32_t busy_replies;
} rdmashim_mad_reply;

RDMASHIM_API rdmashim_status rdmashim_mad_call_sized(rdmashim_mad_port* port,
                                                     const rdmashim_mad_request* request, size_t size,
                                                     rdmashim_mad_reply** reply);
RDMASHIM_API rdmashim_status rdmashim_mad_send_sized(rdmashim_mad_port* port,
                                                     const rdmashim_mad_request* request, size_t size);

/* Sends a request MAD and waits for its reply. Free that with rdmashim_mad_free_reply(). It retries while the
 * agent is busy, follows up to four redirections, and returns by the deadline even if signals arrive. Calls
 * on one port are serialised, and the time-out starts when the call gets the port.
 *
 * RDMASHIM_OK always means a complete reply to this request, with a good status. A refusal has the domain
 * RDMASHIM_DOMAIN_MAD_STATUS. No reply gives mad_no_answer, port_down or no_subnet_manager, with the domain
 * RDMASHIM_DOMAIN_UMAD_STATUS if the kernel reported it. A Send that gets no reply gives mad_sent_no_reply.
 */
static inline rdmashim_status rdmashim_mad_call(rdmashim_mad_port* port, const rdmashim_mad_request* request,
                                                rdmashim_mad_reply** reply) {
  return rdmashim_mad_call_sized(port, request, sizeof *request, reply);
}

/* Sends a MAD once, and does not wait for a reply. RDMASHIM_OK means only that the kernel took the packet. */
static inline rdmashim_status rdmashim_mad_send(rdmashim_mad_port* port,
                                                const rdmashim_mad_request* request) {
  return rdmashim_mad_send_sized(port, request, sizeof *request);
}

/* Frees a reply, which may outlive its port. NULL is allowed. */
RDMASHIM_API void rdmashim_mad_free_reply(rdmashim_mad_reply* reply);

/* Explains the statuses of a MAD that the program received itself. Returns RDMASHIM_OK if both are good.
 * `umad_status` takes precedence, since after a time-out the packet is the request, whose own status is 0. */
RDMASHIM_API rdmashim_status rdmashim_mad_check_status(int umad_status, uint8_t mgmt_class,
                                                       uint16_t mad_status);

#ifdef __cplusplus
}
#endif
#endif
