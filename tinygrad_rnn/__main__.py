"""`python -m tinygrad_rnn` is the `tinygrad-rnn` command, for where scripts are not on PATH."""

import sys

from tinygrad_rnn.demos.cli import main

sys.exit(main())
