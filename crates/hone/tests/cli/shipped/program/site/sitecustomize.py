import atexit
import json
import sys

import fast

applied = fast.apply()
assert "torch" not in sys.modules and "layers" not in sys.modules
atexit.register(lambda: print(json.dumps(applied.counts())))
