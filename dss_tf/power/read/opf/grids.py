"""Open a grid with its costs and limits."""

from dss_tf.errors import InputError
from dss_tf.power.model.economics import Economics
from dss_tf.power.model.grid import Grid
from dss_tf.power.read.grids import GridLike, read_layout
from dss_tf.power.read.opf.matpower_costs import economics_of_case
from dss_tf.power.read.opf.pandapower_costs import economics_of_net


def open_economics(source: GridLike | Economics) -> Economics:
    if isinstance(source, Economics):
        return source
    return economics_of(read_layout(source))


def economics_of(layout: Grid) -> Economics:
    if layout.source is None:
        raise InputError(f"{layout.name} has no costs. Pass the grid's file or pandapower net.")
    try:
        is_net = hasattr(layout.source, "ext_grid")
        return (economics_of_net if is_net else economics_of_case)(layout)
    except InputError as error:
        raise InputError(f"{layout.name}: {error}") from error
