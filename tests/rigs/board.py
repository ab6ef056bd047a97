"""A board: a real sshd on loopback, behind a cable that a test can cut or freeze."""

import getpass
import os
import shlex
import socket
import subprocess
import sys
import threading
from contextlib import suppress

from tests.emulation import program
from tests.rigs.common import Run, processes_with, script, wait_for


class Board:
    address = "ssh://board"

    def __init__(self, folder):
        self.folder, self.temporary, self.bin = folder, folder / "tmp", folder / "bin"
        self.temporary.mkdir(parents=True)
        self.bin.mkdir()
        self._sshd, self._servers, self._sockets = program("sshd"), [], []
        self._flowing = threading.Event()
        self._flowing.set()
        for key in ("host", "client"):
            keygen = [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
            subprocess.run(keygen, check=True)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.user = self._listener.getsockname()[1], getpass.getuser()
        (folder / "sshd_config").write_text(
            f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/client.pub\nStrictModes no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\n"
            f"SetEnv TMPDIR={self.temporary} HOME={folder} PATH={self.bin}:/usr/bin:/bin\n"
        )
        self.known_hosts = folder / "known_hosts"
        self.known_hosts.write_text(f"board {(folder / 'host.pub').read_text()}")
        (folder / "config").write_text(
            f"Host board\n  HostName 127.0.0.1\n  Port {self.port}\n"
            f"Host *\n  HostKeyAlias board\n  UserKnownHostsFile {self.known_hosts}\n"
            f"  IdentityFile {folder}/client\n  IdentitiesOnly yes\n  IdentityAgent none\n"
            "  KexAlgorithms curve25519-sha256\n"
        )
        # ssh finds ~/.ssh through the password file, so only -F keeps it off the real one.
        (folder / "client-bin").mkdir()
        script(folder / "client-bin/ssh", f'exec {program("ssh")} -F {folder}/config "$@"')
        self.set_python([sys.executable])
        threading.Thread(target=self._accept, daemon=True).start()

    def set_python(self, command, before=""):
        script(self.bin / "python3", f'{before}\nexec {shlex.join(map(str, command))} "$@"')

    def start(self, *arguments):
        path = f"{self.folder / 'client-bin'}:{os.environ['PATH']}"
        return Run(arguments, self.folder.parent, os.environ | {"PATH": path})

    def processes(self):
        return processes_with(f"TMPDIR={self.temporary}")

    def wait_for_worker(self):
        """The id of a process that has a runtime loaded."""

        def worker():
            for process in self.processes():
                with suppress(OSError), open(f"/proc/{process}/maps") as maps:
                    if any("onnxruntime" in line or "litert" in line for line in maps):
                        return process
            return None

        return wait_for(worker, "a worker")

    def assert_left_clean(self):
        wait_for(lambda: not self.processes(), "the board's processes to end")
        assert not list(self.temporary.iterdir())

    def cut(self):
        for connection in self._sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def freeze(self):
        """Pass nothing on, not even the end of the connection."""
        self._flowing.clear()

    def refuse(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.refuse()
        self.cut()
        self._flowing.set()
        for server in self._servers:
            server.kill()
            server.wait()
        for connection in (self._listener, *self._sockets):
            connection.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                outer, _ = self._listener.accept()
                outer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                inner, served = socket.socketpair()
                command = [self._sshd, "-i", "-q", "-f", self.folder / "sshd_config"]
                with served:
                    self._servers.append(subprocess.Popen(command, stdin=served, stdout=served))
                self._sockets += [outer, inner]
                for ends in ((outer, inner), (inner, outer)):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._flowing.wait()
                target.sendall(data)
        self._flowing.wait()
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)
