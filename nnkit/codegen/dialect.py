"""From the spelling of OpenCL C to that of C++. templates/cpp/kernels.h.j2 supplies the rest."""

from __future__ import annotations

import re

# In OpenCL a char is signed and a long has 64 bits. In C++ that depends on the device.
_TYPES = {
    "char": "int8_t",
    "uchar": "uint8_t",
    "short": "int16_t",
    "ushort": "uint16_t",
    "uint": "uint32_t",
    "long": "int64_t",
    "ulong": "uint64_t",
}
_SPELLINGS = {
    r"\b(\d+)L\b": r"INT64_C(\1)",
    r"\b(\d+)UL\b": r"UINT64_C(\1)",
    r"\bLONG_(MIN|MAX)\b": r"INT64_\1",
    r"\bULONG_MAX\b": "UINT64_MAX",
    r"\((VECTOR\(\w+\))\)\((.*)\);": r"\1{\2};",
    r"\bglobal ": "",
    r"\brestrict\b": "__restrict",
    r"#pragma unroll (\d+)": r"UNROLL(\1)",
    r"(?s)#ifdef cl_khr_fp64\n#pragma[^\n]*\n(.*?)#else.*?#endif\n": r"\1",
}


def as_cpp(kernels: str) -> str:
    for pattern, spelling in _SPELLINGS.items():
        kernels = re.sub(pattern, spelling, kernels)
    words = rf"//.*|\b(?:{'|'.join(_TYPES)})\b"  # a comment is one word, and stays
    return re.sub(words, lambda found: _TYPES.get(found[0], found[0]), kernels)
