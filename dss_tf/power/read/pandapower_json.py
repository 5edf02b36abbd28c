"""pandapower's JSON, read as plain data.

`pandapower.from_json` imports whatever module a file names, and follows paths to other files.
Here only tables and numbers are built, and every other object is refused or left unbuilt.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dss_tf.errors import InputError
from dss_tf.power.model.grid import bus_table
from dss_tf.power.read.pandapower_checks import SUPPORTED
from dss_tf.power.read.pandapower_nets import Tables, quietly

NET = ("pandapower.auxiliary", "pandapowerNet")
TABLES = {("pandas.core.frame", "DataFrame"), ("pandas", "DataFrame")}
SCALARS: dict[tuple[str, str], Any] = {
    **{("numpy", f"{kind}{bits}"): int for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{("numpy", name): float for name in ("float16", "float32", "float64")},
    **{("numpy", name): lambda value: value in (True, "true") for name in ("bool", "bool_")},
}
UNBUILT = {
    *(("builtins", name) for name in ("tuple", "set", "frozenset", "complex")),
    *(("pandas", name) for name in ("Series", "Index", "RangeIndex", "Int64Index")),
    *(("shapely", name) for name in ("Point", "LineString", "Polygon")),
    ("numpy", "array"),
    ("pandas.core.series", "Series"),
    ("geopandas.geodataframe", "GeoDataFrame"),
    ("networkx", "MultiGraph"),
}
# Controllers and relays: only their attributes are kept.
OWN_OBJECTS = ("pandapower.control.", "pandapower.timeseries.", "pandapower.protection.")
NUMERIC = re.compile(r"bool|boolean|(u?int|U?Int|[fF]loat)(8|16|32|64)")
CURRENT_FORMAT = "3.3.0"  # Any other is converted by pandapower, which takes seconds to import.
NEEDED = {*SUPPORTED, "controller", "poly_cost", "pwl_cost", "sn_mva", "f_hz", "user_pf_options"}


def read_json_net(path: Path, whole: bool = True) -> Any:
    """Unless a `whole` pandapower net is asked for, the tables alone may do."""
    try:
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or _tag(document) != NET:
            raise InputError("It is JSON, but not a net that pandapower.to_json wrote.")
        contents = _decode(document)
        bus_table(np.arange(len(contents.get("bus", []))))  # Too many are refused at once.
        if not whole and contents.get("format_version") == CURRENT_FORMAT and {*contents} >= NEEDED:
            return Tables(contents)
        from pandapower import convert_format, create_empty_network

        net = create_empty_network(add_stdtypes=False)
        net.update(contents)
        net["format_version"] = contents.get("format_version", net.version)
        # Converting an old format would look inside the objects, which were not built.
        held = {key: net[key] for key in ("controller", "characteristic") if key in net}
        net.update({key: table[:0] for key, table in held.items()})
        with quietly():
            convert_format(net)
        net.update(held)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise InputError(f"It is truncated or not a pandapower net: {error}") from error
    except RecursionError as error:
        raise InputError("It is nested too deeply to be a pandapower net.") from error
    return net


def _tag(value: dict[str, Any]) -> tuple[str, str]:
    return str(value.get("_module")), str(value.get("_class"))


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) if isinstance(item, list | dict) else item for item in value]
    if not isinstance(value, dict):
        return value
    if "_module" not in value and "_class" not in value:
        return {key: _decode(item) for key, item in value.items()}
    tag, content = _tag(value), value.get("_object")
    if tag in SCALARS:
        return SCALARS[tag](content)
    if tag not in {NET, *TABLES, *UNBUILT} and not tag[0].startswith(OWN_OBJECTS):
        raise InputError(f"It names {'.'.join(tag)}, and a grid file may not load code.")
    if isinstance(content, str) and content.lstrip().startswith(("{", "[")):
        content = json.loads(content)
    elif tag in TABLES:
        raise InputError(f"A table refers to {str(content)[:80]!r}, and must hold its own data.")
    if tag == NET and isinstance(content, dict):
        return {key: _decode(x) for key, x in content.items() if not key.startswith(("_", "res_"))}
    content = _decode(content)
    if tag[0].startswith(OWN_OBJECTS) and isinstance(content, dict):
        return content | {"class": tag[1]}
    return _table(content, value) if tag in TABLES else content if type(content) is list else None


def _table(content: dict[str, Any], header: dict[str, Any]) -> pd.DataFrame:
    if header.get("orient") == "split":
        table = pd.DataFrame(content["data"], content["index"], content["columns"], dtype=object)
    else:
        table = pd.DataFrame(content, dtype=object)
    index, kinds = table.index, header.get("dtype", {})
    if all(str(label).isdecimal() for label in index):
        index = index.astype("int64")
    columns = {
        name: _typed(cells, kinds.get(name, ""))
        for name, cells in zip(table.columns, table.to_numpy().T, strict=True)
    }
    return pd.DataFrame(columns, index, copy=False)


def _typed(cells: np.ndarray, kind: str) -> Any:
    if not NUMERIC.fullmatch(kind):
        return cells
    return cells.astype(kind) if kind in np.sctypeDict else pd.array(cells, kind)
