"""`python -m tinygrad_rnn` is the `tinygrad-rnn` command, for where scripts are not on PATH."""

from tinygrad_rnn.demos.cli import main

main()
