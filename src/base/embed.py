#!/usr/bin/env python3
"""Usage: embed.py OUTPUT.c SYMBOL FILE...

Writes a C table of EmbeddedFile (see embedded.h), in the order given. The assembler reads the
files, which is quick for whole programs too.
"""

import sys
from pathlib import Path


def definition(label: str, path: Path) -> str:
    lines = [".pushsection .rodata", f"{label}:", f'.incbin \\"{path}\\"', ".byte 0", ".popsection"]
    assembly = "\\n".join(lines)
    return f'__asm__("{assembly}");\nextern const char {label}[];\n'


def main() -> None:
    output, symbol, *paths = sys.argv[1:]
    files = {f"{symbol}_{index}": Path(path).resolve() for index, path in enumerate(paths)}
    definitions = "".join(definition(label, path) for label, path in files.items())
    rows = "".join(
        f'    {{"{path.name}", {label}, {path.stat().st_size}}},\n' for label, path in files.items()
    )
    Path(output).write_text(
        f'#include "base/embedded.h"\n\n{definitions}\n'
        f"const EmbeddedFile {symbol}[] = {{\n{rows}    {{0}},\n}};\n"
    )


if __name__ == "__main__":
    main()
