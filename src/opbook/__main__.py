import sys

from opbook._cli import main

sys.exit(main())
