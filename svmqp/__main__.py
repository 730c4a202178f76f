"""``python -m svmqp``: the command."""

import sys

from svmqp.cli import main

if __name__ == "__main__":
    sys.exit(main())
