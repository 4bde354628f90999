"""The same as `vestige unlearn`."""

import sys

from vestige.commands.main import main

if __name__ == "__main__":
    sys.exit(main(["unlearn", *sys.argv[1:]]))
