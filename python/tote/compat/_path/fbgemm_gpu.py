"""Found first by processes that inherit a path from one where tote.compat is installed."""

import sys

from tote.compat import _finder

_finder.adopt(sys.modules[__name__])
