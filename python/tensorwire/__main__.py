"""`python -m tensorwire` is the `tensorwire` command."""

import sys

from ._cli import main

sys.exit(main())
