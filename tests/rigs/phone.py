"""Phones: the real adb client and server and real adbds, all in one empty network namespace."""

import os
import subprocess
import sys
from pathlib import Path

from edgekit.device_bench.benchmark_model import MIRROR_VARIABLE
from tests.emulation import TOOLS, program, require
from tests.rigs.common import Run, processes_with, script, wait_for

HERE = Path(__file__).parent
ADBD_ROOT = TOOLS / "adbd"
SERVER_PORT = 5037
# A root of its own for adbd: the host's folders, and the phone's /data.
BOOT = """
root=$1 data=$2 space=$3; shift 3
mount -t tmpfs none "$root"
for entry in /*; do
    if [ -L "$entry" ]; then cp -P "$entry" "$root"
    elif [ -d "$entry" ]; then mkdir "$root$entry"; mount --rbind "$entry" "$root$entry"; fi
done
mkdir -p "$root/data"; mount --bind "$data" "$root/data"
[ -z "$space" ] || mount -t tmpfs -o "size=$space" none "$root/data/local/tmp"
exec chroot "$root" "$@"
"""


class Phone:
    def __init__(self, serial, data, process):
        self.serial, self.data, self.process = serial, data, process

    def behave(self, behaviour):
        (self.data / "behaviour").write_text(behaviour)

    def wait_for_benchmark(self):
        wait_for((self.data / "started").exists, "benchmark_model to start")

    def benchmarks(self):
        return [c for c in processes_with(f"PHONE={self.data}").values() if "--graph" in c]

    def assert_left_clean(self):
        wait_for(lambda: not self.benchmarks(), "benchmark_model to end", seconds=20)
        wait_for(lambda: not list((self.data / "local/tmp").iterdir()), "the files to go")


class Desk:
    """A computer with adb, to which phones get connected."""

    def __init__(self, folder):
        require((ADBD_ROOT / "ready").exists() and os.geteuid() == 0, "adbd, and root")
        adb, ip = program("adb"), program("ip")
        self.folder, self._ports = folder, iter(range(6001, 6100))
        self.program = folder / "cache/edgekit/android_aarch64_benchmark_model"
        self.program.parent.mkdir(parents=True)
        self.program.write_text(f"#!{sys.executable}\n{(HERE / 'benchmark_model.py').read_text()}")
        self.environment = {
            **{name: value for name, value in os.environ.items() if "ANDROID" not in name},
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "ADB_MDNS": "0",
            "ADB_EMU": "0",
            "ADB_USB": "0",
            MIRROR_VARIABLE: (folder / "empty-mirror").as_uri(),
        }
        self._processes = []
        start = f"{ip} link set lo up && exec {adb} nodaemon server"
        server = self._spawn(["unshare", "--net", "sh", "-c", start])
        self._inside = ["nsenter", f"--net=/proc/{server.pid}/ns/net"]
        wait_for(lambda: Path(f"/proc/{server.pid}/comm").read_text() != "unshare\n", "a namespace")
        self._wait_for_port(SERVER_PORT)

    def start(self, *arguments):
        return Run(arguments, self.folder.parent, self.environment, self._inside)

    def adb(self, *arguments):
        command = [*self._inside, "adb", *arguments]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True).stdout

    def connect(self, abi="arm64-v8a", space="", thermal_status=0):
        port = next(self._ports)
        data, root = self.folder / f"{port}/data", self.folder / f"{port}/root"
        for folder in (root, data / "local/tmp", data / "bin"):
            folder.mkdir(parents=True)
        properties = {"ro.product.cpu.abi": abi, "ro.product.model": "Rig 1"}
        lines = " ".join(f"'[{name}]: [{value}]'" for name, value in properties.items())
        script(data / "bin/getprop", f"printf '%s\\n' {lines}")
        script(
            data / "bin/dumpsys",
            f"case $1 in thermalservice) echo 'Thermal Status: {thermal_status}';;"
            " battery) echo '  temperature: 315';; esac",
        )
        libraries = [
            *ADBD_ROOT.glob("usr/lib/*-linux-gnu/android"),
            *ADBD_ROOT.glob("usr/lib/*-gnu"),
        ]
        adbd = ADBD_ROOT / "usr/lib/android-sdk/platform-tools/adbd"
        process = self._spawn(
            [
                *self._inside,
                *("unshare", "--mount", "--pid", "--fork", "--kill-child"),
                *("sh", "-ec", BOOT, "boot", root, data, space),
                *(sys.executable, HERE / "confined_adbd.py", "/usr/bin/ld.so"),
                *("--library-path", ":".join(map(str, libraries)), adbd),
            ],
            ADBD_PORT=str(port),
            PHONE=str(data),
            PATH=f"{data / 'bin'}:/usr/sbin:/usr/bin:/bin",
        )
        phone = Phone(self._plug_in(port, "device"), data, process)
        phone.behave("classic")
        return phone

    def connect_locked(self):
        port = next(self._ports)
        self._spawn([*self._inside, sys.executable, HERE / "locked_phone.py", str(port)])
        return self._plug_in(port, "unauthorized")

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def _spawn(self, command, **settings):
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen(
                command, env=self.environment | settings, stdout=log, stderr=log
            )
        self._processes.append(process)
        return process

    def _wait_for_port(self, port):
        listening = [*self._inside, "ss", "-Hltn", f"sport = {port}"]
        wait_for(lambda: subprocess.check_output(listening), f"port {port}")

    def _plug_in(self, port, state):
        serial = f"127.0.0.1:{port}"
        self._wait_for_port(port)
        # `adb connect` waits ten seconds for a locked phone's owner.
        self._spawn([*self._inside, "adb", "connect", serial])
        wait_for(lambda: f"{serial}\t{state}" in self.adb("devices"), f"a phone that is {state}")
        return serial
