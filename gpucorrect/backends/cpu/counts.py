"""The CPU's share of `CountOperations`."""

from gpucorrect.backends.cpu import redraw, tallies


class CpuCounts:
    measure_cells = staticmethod(tallies.measure_cells)
    add_rows = staticmethod(tallies.add_rows)
    shrunk_ratios = staticmethod(tallies.shrunk_ratios)
    redraw = staticmethod(redraw.redraw)
