"""Kinds of CPU, and which of them this machine has."""

from __future__ import annotations

import functools
import platform
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnkit.plan.data import Tiling

_AVX2 = Tiling(for_cpu=True, lanes=8, registers=16, dots="pairs")
_AVX512 = Tiling(for_cpu=True, lanes=16, registers=32, dots="pairs")
_ARM64 = Tiling(for_cpu=True, lanes=4, registers=32)
CPUS = {
    "avx2": _AVX2,
    "avx2_vnni": replace(_AVX2, dots="quads"),
    "avx512": _AVX512,
    "avx512_vnni": replace(_AVX512, dots="quads"),
    "arm64": _ARM64,
    "arm64_dotprod": replace(_ARM64, dots="signed_quads"),
    "simd128": Tiling(for_cpu=True, lanes=4, registers=16),
}


@functools.cache
def features() -> frozenset[str]:
    """Linux's names for the CPU's extensions. NumPy, which knows them elsewhere, lists fewer."""
    listing = Path("/proc/cpuinfo")
    own = listing.read_text().split() if listing.exists() else ()
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    found = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    names = {"X86_V3": "avx2", "X86_V4": "avx512bw", "AVX512_SKX": "avx512bw"}
    names["AVX512_ICL"] = "avx512_vnni"
    return frozenset({*own, *(names.get(name, name.lower()) for name in found)})


def this_cpu() -> str:
    has = features()
    if platform.machine().lower() in ("aarch64", "arm64"):
        return "arm64_dotprod" if "asimddp" in has else "arm64"
    if "avx512bw" in has:
        return "avx512_vnni" if "avx512_vnni" in has else "avx512"
    if "avx2" in has:
        return "avx2_vnni" if "avx_vnni" in has else "avx2"
    return "simd128"


def with_x86_dots(tiling: Tiling) -> Tiling:
    """For a driver that compiles for this CPU with Clang, but may take it for an older one."""
    if tiling.lanes == 16 and "avx512_vnni" in features():
        return replace(tiling, dots="quads", extension="__AVX512VNNI__")
    if tiling.lanes == 8 and "avx_vnni" in features():
        return replace(tiling, dots="quads", extension="__AVXVNNI__")
    return replace(tiling, dots="pairs") if "avx2" in features() else tiling
