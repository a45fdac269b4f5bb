"""An arm, and the configuration of its manager."""

import json
import re
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from guest import Guest

Json = dict[str, Any]

# Too slow under emulation, or with nothing behind them in this kernel.
DISABLED_CALLS = [
    "syz_mount_image",
    "syz_read_part_table",
    "syz_usb_*",
    "openat$kvm",
    "syz_kvm_*",
    "syz_80211_*",
    "perf_event_open",
]


class ArmError(Exception):
    """An arm cannot start, or ended by itself."""


@dataclass(frozen=True)
class Setup:
    """What the arms have in common."""

    guest: Guest
    syzkaller: Path
    kvm: bool = False


@dataclass(frozen=True)
class Arm:
    name: str
    core: int = 0
    syzkaller: Path | None = None  # in place of the setup's
    corpus: Path | None = None  # copied, since a manager rewrites it
    settings: Json = field(default_factory=dict)  # merged into the configuration
    config: Path | None = None  # a whole configuration, used as it is
    environment: Mapping[str, str] = field(default_factory=dict)
    daemon: Sequence[str] = ()  # a command that runs on the same core, at the arm's cost


def merge(base: Json, changes: Json) -> Json:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if nested else value
    return merged


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def configuration(setup: Setup, arm: Arm, folder: Path) -> Json:
    """For a manager that works in `folder`. The manager itself restricts the guest's network."""
    guest = setup.guest
    base = {
        "name": arm.name,
        "target": "linux/amd64",
        "http": f"127.0.0.1:{free_port()}",
        "rpc": "127.0.0.1:0",
        "workdir": str(folder.resolve()),
        "syzkaller": str((arm.syzkaller or setup.syzkaller).resolve()),
        "kernel_obj": str(guest.kernel),
        "image": str(guest.disk),
        "sshkey": str(guest.key),
        "procs": 8,
        "sandbox": "none",
        "reproduce": False,
        "disable_syscalls": DISABLED_CALLS,
        "type": "qemu",
        "vm": {
            "count": 1,
            "cpu": 1,
            "mem": 1536,
            "kernel": str(guest.image),
            "cmdline": "root=/dev/vda init=/init loglevel=5",
            "image_device": "drive if=virtio,format=raw,file=",
            "network_device": "virtio-net-pci",
            "qemu_args": "-enable-kvm -cpu host" if setup.kvm else "-accel tcg -cpu qemu64",
        },
    }
    return merge(base, arm.settings)


def read_configuration(path: Path) -> Json:
    """As a manager does, which allows lines of comment. It must keep to loopback."""
    config: Json = json.loads(re.sub(r"(?m)^\s*#.*", "", path.read_text()))
    for key in "workdir", "syzkaller", "kernel_obj":
        if key not in config:
            raise ArmError(f"{path} has no {key}")
    for key in "http", "rpc":
        if not config.get(key, "").startswith(("127.0.0.1:", "localhost:")):
            raise ArmError(f"{path}: {key} must be an address on 127.0.0.1")
    return config
