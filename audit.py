"""The same as `vestige audit`."""

import sys

from vestige.commands.main import main

if __name__ == "__main__":
    sys.exit(main(["audit", *sys.argv[1:]]))
