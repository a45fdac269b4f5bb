"""Builds a small guest that a manager can fuzz quickly under emulation."""

import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

DEFCONFIG = Path(__file__).with_name("linux-6.12.defconfig")
IMAGE = "arch/x86/boot/bzImage"

# Every program forks, and under emulation KCOV in these folders costs more than the program does.
UNINSTRUMENTED = [
    "mm",
    "lib",
    "security",
    "kernel",
    *(f"kernel/{name}" for name in ("locking", "entry", "time", "cgroup", "events")),
    *(f"arch/x86/{name}" for name in ("kernel", "mm", "lib", "entry")),
]
NO_KCOV = "\nKCOV_INSTRUMENT := n\n"

PROGRAMS = ["/bin/busybox", "/usr/sbin/sshd", "/usr/bin/scp", "/usr/lib/openssh/sftp-server"]

# The executor maps files in the root folder, so the root moves to memory.
INIT = """\
#!/bin/busybox sh
export PATH=/bin
busybox mount -t tmpfs -o mode=755 tmpfs /memory
busybox cp -a /bin /etc /lib /lib64 /root /usr /memory
cd /memory
busybox mkdir -p dev disk proc run/sshd sys tmp
busybox pivot_root . disk
cd /
/bin/busybox --install -s /bin
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t debugfs debugfs /sys/kernel/debug
chown -R 0:0 /etc /root
ifconfig lo up
ifconfig eth0 10.0.2.15 netmask 255.255.255.0 up
/usr/sbin/sshd
while true; do sleep 3600; done
"""

FILES = {
    "init": INIT,
    "etc/passwd": "root:*:0:0::/root:/bin/sh\nsshd:*:100:100::/run/sshd:/bin/false\n",
    "etc/group": "root:x:0:\n",
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/ssh/sshd_config": "HostKey /etc/ssh/key\n"
    "KexAlgorithms curve25519-sha256\n"
    "PasswordAuthentication no\n"
    "Subsystem sftp /usr/lib/openssh/sftp-server\n",
}


@dataclass(frozen=True)
class Guest:
    """A folder with a built kernel tree, a disk and the key to log in with."""

    folder: Path

    @property
    def kernel(self) -> Path:
        return (self.folder / "linux").resolve()

    @property
    def image(self) -> Path:
        return self.kernel / IMAGE

    @property
    def disk(self) -> Path:
        return self.folder.resolve() / "disk.img"

    @property
    def key(self) -> Path:
        return self.folder.resolve() / "key"


def run(*command: str | Path) -> None:
    subprocess.run([str(word) for word in command], check=True)


def build_kernel(tarball: Path, tree: Path) -> None:
    # The configuration is written last, so a tree that has one only needs `make` to go on.
    if not (tree / ".config").exists():
        tree.mkdir(exist_ok=True)
        run("tar", "-xf", tarball, "-C", tree, "--strip-components=1")
        for folder in UNINSTRUMENTED:
            with (tree / folder / "Makefile").open("a") as makefile:
                makefile.write(NO_KCOV)
        shutil.copyfile(DEFCONFIG, tree / ".config")
    run("make", "-C", tree, "olddefconfig")
    run("make", "-C", tree, f"-j{len(os.sched_getaffinity(0))}", "bzImage")


def with_libraries(program: str) -> list[str]:
    # ldd fails for a static program, which needs nothing.
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    return [program, *re.findall(r"(/\S+) \(0x", listing)]


def make_key(path: Path) -> None:
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path)


def build_disk(guest: Guest) -> None:
    if not guest.key.exists():
        make_key(guest.key)
    with tempfile.TemporaryDirectory(dir=guest.folder) as scratch:
        root = Path(scratch, "root")
        for folder in "dev", "memory", "etc/ssh", "root/.ssh":
            (root / folder).mkdir(mode=0o755, parents=True)
        for file in {file for program in PROGRAMS for file in with_libraries(program)}:
            copy = root / file.lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
        for name, text in FILES.items():
            (root / name).write_text(text)
        (root / "init").chmod(0o755)
        make_key(root / "etc/ssh/key")
        shutil.copy(f"{guest.key}.pub", root / "root/.ssh/authorized_keys")
        disk = Path(scratch, "disk.img")
        run("/sbin/mke2fs", "-q", "-t", "ext4", "-d", root, disk, "64M")
        disk.replace(guest.disk)


def build_guest(linux: Path, folder: Path) -> Guest:
    """`linux` is a source tarball, or a tree that is already built."""
    guest = Guest(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if linux.is_dir():
        if not (linux / IMAGE).exists():
            raise FileNotFoundError(f"{linux} has no {IMAGE}: name a built tree, or a tarball")
        if linux.resolve() != guest.kernel:
            (folder / "linux").symlink_to(linux.resolve())
    elif not guest.image.exists():
        build_kernel(linux, guest.kernel)
    build_disk(guest)
    return guest
