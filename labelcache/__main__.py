import sys

from labelcache._cli import main

sys.exit(main())
