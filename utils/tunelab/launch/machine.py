"""Finding out what this machine has."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import psutil

from tunelab.specs.hardware import Gpu, Machine

_QUERY = "--query-gpu=index,uuid,name,memory.total,compute_cap,driver_version"


def detect() -> Machine:
    cpu = _cpu_fields()
    return Machine(
        system=platform.system(),
        architecture=platform.machine(),
        cpu=cpu.get("model name", platform.machine()),
        cores=len(usable_cores()),
        gpus=_gpus(),
        cpu_model=", ".join(
            f"{name} {cpu[name]}" for name in ("cpu family", "model") if name in cpu
        ),
        id=hashlib.sha256(f"{platform.node()} {psutil.boot_time()}".encode()).hexdigest()[:6],
    )


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def visible_cards(machine: Machine) -> list[str]:
    """Its GPUs, as CUDA_VISIBLE_DEVICES names them."""
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
    return named or [str(number) for number in range(len(machine.gpus))]


def _cpu_fields() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    text = info.read_text("utf-8") if info.exists() else ""
    return dict(re.findall(r"^(.+?)\s*: (.+?)\s*$", text, re.MULTILINE))


def _gpus() -> tuple[Gpu, ...]:
    """The NVIDIA GPUs that CUDA_VISIBLE_DEVICES lets a server use."""
    if not shutil.which("nvidia-smi"):
        return ()
    command = ["nvidia-smi", _QUERY, "--format=csv,noheader,nounits"]
    answer = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    if answer.returncode:
        return ()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    chosen = [word.strip() for word in (visible or "").split(",") if word.strip()]
    gpus = []
    for line in answer.stdout.strip().splitlines():
        index, uuid, name, mib, capability, driver = (word.strip() for word in line.split(","))
        shown = visible is None or any(c == index or uuid.startswith(c) for c in chosen)
        if shown and mib.isdigit():
            gpus.append(Gpu(name, int(mib) / 1024, float(capability), driver))
    return tuple(gpus)
