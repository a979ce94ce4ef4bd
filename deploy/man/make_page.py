#!/usr/bin/python3
"""Usage: make_page.py TEMPLATE PROGRAM. Prints space(1), with the verbs' own help texts in it."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path


def output_of(*argv: str) -> str:
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def escape(text: str) -> str:
    return r"\&" + text.strip().replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")


def format_help(text: str) -> Iterator[str]:
    for line in text.splitlines():
        if option := re.fullmatch(r" +(-\S+(?: \S+)*)(?:  +(.*))?", line):
            yield from (".TP", rf"\fB{escape(option[1])}\fR")
            if option[2]:
                yield escape(option[2])
        elif not line or line.endswith("Options:"):
            yield ".PP"
        else:
            yield escape(line)


def format_verbs(program: str) -> Iterator[str]:
    for line in output_of(program, "--help").splitlines():
        if heading := re.fullmatch(r"(\w.*):", line):
            yield f".SH {heading[1].upper()}"
        elif verb := re.match(r"  (\w\S*) ", line):
            yield f".SS space {escape(verb[1])}"
            yield from format_help(output_of(program, verb[1], "--help"))


if __name__ == "__main__":
    template, space = Path(sys.argv[1]).read_text(), str(Path(sys.argv[2]).resolve())
    template = template.replace("@VERSION@", output_of(space, "--version").strip())
    print(template.replace("@VERBS@", "\n".join(format_verbs(space))), end="")
