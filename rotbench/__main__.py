"""`python -m rotbench`, which is also how `torchrun` starts it."""

from rotbench.cli import main

raise SystemExit(main())
