import sys

from vecgpu.cli import main

sys.exit(main())
