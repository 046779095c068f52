import sys

from dnnact._cli.commands import main

sys.exit(main())
