#!/usr/bin/env python3
"""Usage: stubs.py OUTPUT.S LIBRARY.so...

Writes a stand-in for each function of the libraries, which loads its library at the first call
(see bind.c). The linker drops those that the program does not use.
"""

import re
import subprocess
import sys
from pathlib import Path

# The registers that may hold arguments are kept. The stub has put its LazyFunction in r11.
BIND = """
.text
lazy_enter:
    .cfi_startproc
    push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16
    mov %rsp, %rbp; .cfi_def_cfa_register %rbp
    push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax
    sub $520, %rsp; fxsave (%rsp)
    mov %r11, %rdi; call lazy_bind; mov %rax, %r11
    fxrstor (%rsp); add $520, %rsp
    pop %rax; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi
    pop %rbp; .cfi_def_cfa %rsp, 8
    jmp *%r11
    .cfi_endproc
.section .note.GNU-stack, "", @progbits
"""
STUB = """
.section .text.{name}, "ax"
.globl {name}; .hidden {name}; .type {name}, @function
{name}: lea 1f(%rip), %r11; jmp *(%r11)
.section .data.{name}, "aw"
.balign 8
1: .quad lazy_enter, 2f, 3f
2: .asciz "{name}"
3: .asciz "{soname}"
"""


def stubs_of(library: str) -> str:
    listing = subprocess.check_output(
        ["readelf", "-W", "--dynamic", "--dyn-syms", library], text=True
    )
    (soname,) = re.findall(r"\(SONAME\).*\[(.+)\]", listing)
    names = re.findall(r" FUNC +GLOBAL +DEFAULT +\d+ ([A-Za-z]\w*)", listing)
    return "".join(STUB.format(name=name, soname=soname) for name in sorted(set(names)))


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(BIND + "".join(map(stubs_of, sys.argv[2:])))
