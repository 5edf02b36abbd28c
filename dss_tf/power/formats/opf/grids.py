"""Open a grid with its costs and limits."""

from dss_tf.errors import InputError
from dss_tf.power.formats.grids import GridLike, read_network
from dss_tf.power.formats.opf.matpower_costs import economics_of_case
from dss_tf.power.formats.opf.pandapower_costs import economics_of_net
from dss_tf.power.opf.economics import Economics


def open_economics(grid: GridLike | Economics) -> Economics:
    if isinstance(grid, Economics):
        return grid
    network = read_network(grid, dispatched=True)
    if network.source is None:
        raise InputError(f"{network.name} has no costs. Pass the grid's file or pandapower net.")
    try:
        is_net = hasattr(network.source, "ext_grid")
        return (economics_of_net if is_net else economics_of_case)(network)
    except InputError as error:
        raise InputError(f"{network.name}: {error}") from error
