"""The `mortar` command, which is a native program inside this package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    program = Path(__file__).with_name("mortar")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on
    os.execv(program, ["mortar", *sys.argv[1:]])


if __name__ == "__main__":
    main()
