#!/usr/bin/python3
"""Does an RDMA WRITE from a QP to itself, through ctypes and the exported functions only.

usage: ctypes_write.py [PATH_OF_LIBRDMASHIM]
"""

import ctypes as c
import sys
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p, sizeof

LOCAL_AND_REMOTE_WRITE = 3
QPT_RC = 2
WR_RDMA_WRITE = 0


class Error(c.Structure):
    """The start of rdmashim_error."""

    _fields_ = (("size", c_size_t), ("reason", c.c_char_p))


class Feature(c.Structure):
    """The start of rdmashim_feature. A _sized call writes only the size that it is given."""

    _fields_ = (("state", c_int),)


class Mr(c.Structure):
    """struct ibv_mr."""

    _fields_ = (("other", c_void_p * 4), ("handle", c_uint32), ("lkey", c_uint32), ("rkey", c_uint32))


class QpInitAttr(c.Structure):
    """struct ibv_qp_init_attr."""

    _fields_ = (
        ("qp_context", c_void_p),
        ("send_cq", c_void_p),
        ("recv_cq", c_void_p),
        ("srq", c_void_p),
        ("cap", c_uint32 * 5),
        ("qp_type", c_int),
        ("sq_sig_all", c_int),
    )


class Sge(c.Structure):
    """struct ibv_sge."""

    _fields_ = (("addr", c_uint64), ("length", c_uint32), ("lkey", c_uint32))


class SendWr(c.Structure):
    """struct ibv_send_wr, with the `rdma` member of its union."""

    _fields_ = (
        ("wr_id", c_uint64),
        ("next", c_void_p),
        ("sg_list", c.POINTER(Sge)),
        ("num_sge", c_int),
        ("opcode", c_int),
        ("send_flags", c_uint32),
        ("imm_data", c_uint32),
        ("remote_addr", c_uint64),
        ("rkey", c_uint32),
        ("other", c_uint32 * 19),
    )


class Wc(c.Structure):
    """struct ibv_wc."""

    _fields_ = (("wr_id", c_uint64), ("status", c_int), ("other", c_uint32 * 9))


lib = c.CDLL(sys.argv[1] if len(sys.argv) > 1 else "librdmashim.so.0")
lib.rdmashim_last_error.restype = c.POINTER(Error)
lib.rdmashim_state_name.restype = c.c_char_p


def call(name: str, *arguments: object) -> None:
    """Calls rdmashim_NAME, and exits if it fails."""
    if lib[f"rdmashim_{name}"](*arguments) != 0:
        sys.exit(f"rdmashim_{name}: {lib.rdmashim_last_error().contents.reason.decode()}")


def main() -> None:
    device, pd, cq, qp, mr = c_void_p(), c_void_p(), c_void_p(), c_void_p(), c.POINTER(Mr)()
    no_size = c_size_t(0)  # for a structure that is NULL
    call("open_sized", None, None, no_size, byref(device))
    odp = Feature()
    call("get_feature_sized", device, b"mr.odp", byref(odp), c_size_t(sizeof(odp)))
    print("mr.odp:", lib.rdmashim_state_name(odp.state).decode())

    memory = c.create_string_buffer(b"hello", 16)
    call("alloc_pd", device, byref(pd))
    call("reg_mr", device, pd, memory, c_size_t(sizeof(memory)), LOCAL_AND_REMOTE_WRITE, byref(mr))
    call("create_cq", device, 2, None, None, 0, byref(cq))
    sq = (c_uint64 * 4)()  # rdmashim_sq
    attr = QpInitAttr(send_cq=cq, recv_cq=cq, cap=(1, 1, 1, 1, 0), qp_type=QPT_RC, sq_sig_all=1)
    call("create_qp", device, pd, byref(attr), byref(qp), sq)
    endpoint = c.create_string_buffer(64)  # rdmashim_endpoint
    call("prepare_qp_sized2", device, qp, None, no_size, None, no_size, endpoint)
    call("connect_qp_sized", device, qp, endpoint, endpoint, c_size_t(sizeof(endpoint)), None, no_size)

    sge = Sge(c.addressof(memory), 5, mr.contents.lkey)
    wr = SendWr(sg_list=c.pointer(sge), num_sge=1, opcode=WR_RDMA_WRITE)
    wr.remote_addr, wr.rkey = c.addressof(memory) + 8, mr.contents.rkey
    call("ffi_post_send", sq, byref(wr), byref(c_void_p()))
    wc, count = Wc(), c_int(0)
    while count.value == 0:
        call("ffi_poll_cq", device, cq, 1, byref(wc), byref(count))
    call("check_completion", device, wc.status, qp, WR_RDMA_WRITE)
    if memory.raw[8:13] != b"hello":
        sys.exit("the data is wrong")
    print("5 bytes written, all verified")

    for destroy, handle in (("destroy_qp", qp), ("destroy_cq", cq), ("dereg_mr", mr), ("dealloc_pd", pd)):
        call(destroy, device, handle)
    lib.rdmashim_close(device)


if __name__ == "__main__":
    main()
