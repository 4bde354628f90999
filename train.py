"""The same as `vestige train`."""

import sys

from vestige.commands.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
