import sys

from dnnact._cli import main

sys.exit(main())
