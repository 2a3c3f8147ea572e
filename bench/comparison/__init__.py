"""Times Tote against its peers. bench/compare starts it, with scripts/ on the module path.

The command and the lists of rows need only the standard library. Each timing runs in a worker
process, in its peer's Python environment.
"""
