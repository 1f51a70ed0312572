"""`python -m rl_ext`, the form that torchrun takes."""

from rl_ext.cli import main

main()
