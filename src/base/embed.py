#!/usr/bin/env python3
"""Usage: embed.py OUTPUT.c SYMBOL FILE...

Writes a C table of EmbeddedFile (see embedded.h), in the order given.
"""

import sys
from pathlib import Path


def table_row(path: Path) -> str:
    data = path.read_bytes()
    literal = "".join(f"\\{byte:03o}" for byte in data)
    return f'    {{"{path.name}", "{literal}", {len(data)}}},\n'


def main() -> None:
    output, symbol, *paths = sys.argv[1:]
    rows = "".join(table_row(Path(path)) for path in paths)
    Path(output).write_text(
        f'#include "base/embedded.h"\n\nconst EmbeddedFile {symbol}[] = {{\n{rows}    {{0}},\n}};\n'
    )


if __name__ == "__main__":
    main()
