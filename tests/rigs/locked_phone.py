"""A phone whose owner never allows debugging: it answers adb with one challenge after another."""

import socket
import struct
import sys

HEADER = struct.Struct("<4s5I")
TOKEN, PUBLIC_KEY = 1, 3

with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as server:
    connection, _ = server.accept()
    stream = connection.makefile("rb")
    while header := stream.read(HEADER.size):
        command, kind, _, length, _, _ = HEADER.unpack(header)
        stream.read(length)
        if (command, kind) != (b"AUTH", PUBLIC_KEY):
            magic = int.from_bytes(b"AUTH", "little") ^ 0xFFFFFFFF
            connection.sendall(HEADER.pack(b"AUTH", TOKEN, 0, 20, 0, magic) + bytes(20))
