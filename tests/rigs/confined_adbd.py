"""Become adbd, after making sure that nothing outside this network namespace can reach it.

adbd is a root shell without authentication. It listens on every interface, and on vsock, which no
network namespace contains.
"""

import ctypes
import errno
import os
import socket
import sys

ALLOW, FAIL_WITH, EQUALS = 0x7FFF0000, 0x00050000, 4


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operation", ctypes.c_int),
        ("value", ctypes.c_uint64),
        ("unused", ctypes.c_uint64),
    )


def deny_vsock():
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
    call = seccomp.seccomp_syscall_resolve_name(b"socket")
    is_vsock = ctypes.byref(Comparison(0, EQUALS, socket.AF_VSOCK))
    refusal = FAIL_WITH | errno.EACCES
    if seccomp.seccomp_rule_add_array(rules, refusal, call, 1, is_vsock) or seccomp.seccomp_load(
        rules
    ):
        sys.exit("cannot deny vsock")


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("not in an empty network namespace")
    deny_vsock()
    try:
        socket.socket(socket.AF_VSOCK)
    except PermissionError:
        os.execv(sys.argv[1], sys.argv[1:])
    sys.exit("vsock is still open")
