import sys

from labelcache.cli import main

sys.exit(main())
