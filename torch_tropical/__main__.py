"""python -m torch_tropical"""

import sys

from torch_tropical._command import main

if __name__ == "__main__":
    sys.exit(main())
