"""Stands in for fbgemm_gpu in a process that inherited its path from one that uses tote.compat."""

import sys

from tote.compat import _finder

_finder.adopt(sys.modules[__name__])
