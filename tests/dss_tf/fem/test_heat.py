"""Every kind of cell, as Gmsh and scikit-fem write it, against exact solutions."""

import numpy as np
import pytest
import skfem
from skfem.helpers import dot, grad

from dss_tf import InputError, solve_mesh
from dss_tf.fem.formats import abaqus, by_meshio, msh
from dss_tf.fem.mesh import Mesh
from dss_tf.fem.mesh_files import as_mesh
from tests.helpers import assert_close, run_python

# A bar of two metals, with a section of 0.04 on each of its other axes, and a disc.
BY_GMSH = """
import gmsh, itertools
gmsh.initialize(readConfigFiles=False)
option, model = gmsh.option.setNumber, gmsh.model
for top, boxes, order in itertools.product((1, 2, 3), (0, 1), (1, 2, 3)):
    gmsh.clear()
    low, ends, metals = [(0, model.geo.addPoint(0, 0, 0))], [], []
    for side in [(0, 0.04, 0), (0, 0, 0.04)][: top - 1]:
        low = model.geo.extrude(low, *side, [2], recombine=bool(boxes))[1:2]
    for _ in range(2):
        made = model.geo.extrude(ends[-1:] or low, 0.05, 0, 0, [2], recombine=bool(boxes))
        ends.append(made[0]), metals.append(made[1])
    model.geo.synchronize()
    for name, (dimension, tag) in zip(
        ("hot", "joint", "cooled", "steel", "copper"), (*low, *ends, *metals)
    ):
        model.addPhysicalGroup(dimension, [tag], name=name)
    option("Mesh.ElementOrder", min(order, 2)), option("Mesh.SecondOrderIncomplete", order == 3)
    option("Mesh.SaveGroupsOfNodes", 1)
    model.mesh.generate(top)
    for version, ending in ((2.2, "-old.msh"), (4.1, ".msh"), (4.1, ".inp"), (4.1, ".vtk")):
        option("Mesh.MshFileVersion", version)
        gmsh.write(f"{top}{boxes}{order}{ending}")
gmsh.clear()
model.occ.addDisk(0, 0, 0, 1, 1), model.occ.synchronize()
option("Mesh.MeshSizeMax", 0.3), model.mesh.generate(2), gmsh.write("disc.msh")
"""
KINDS = {
    "101": "line",
    "102": "line3",
    "201": "triangle",
    "202": "triangle6",
    "211": "quad",
    "212": "quad9",
    "213": "quad8",
    "301": "tetra",
    "302": "tetra10",
    "311": "hexahedron",
    "312": "hexahedron27",
    "313": "hexahedron20",
}
METALS = {"steel": 15, "copper": 400}
ENDS = dict(dirichlet={"hot": 100}, robin={"cooled": (500, 20)})
DENSITY = 80 / (0.05 / 15 + 0.05 / 400 + 1 / 500)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gmsh")
    result = run_python("-c", BY_GMSH, cwd=folder)
    assert result.returncode == 0, result.stderr

    def read(name):
        path = folder / name
        return as_mesh(path, {".msh": msh, ".inp": abaqus}.get(path.suffix, by_meshio).read(path))

    return read


@pytest.mark.parametrize(
    "name", [x + y for x in KINDS for y in (".msh", "-old.msh", ".inp") if x + y != "312.inp"]
)
def test_the_bar_carries_its_exact_heat(read, name):
    mesh = read(name)
    found, flow = solve_mesh(mesh, 0, METALS, **ENDS), DENSITY * 0.04 ** (int(name[0]) - 1)
    assert mesh.kind == KINDS[name[:3]]
    wanted = {"hot": -flow, "cooled": flow, "boundary": 0}
    assert {x: found.flux[x] for x in wanted} == pytest.approx(wanted, abs=1e-9 * flow)
    drops = np.cumsum([0, 0.05 / 15, 0.05 / 400])
    exact = 100 - DENSITY * np.interp(mesh.points[:, 0], [0, 0.05, 0.1], drops)
    assert_close(found.value, exact, 1e-9)


@pytest.mark.parametrize("ending", [".msh", ".vtk"])
@pytest.mark.parametrize("name", [x for x in KINDS if x[2] != "1"])
def test_quadratic_cells_hold_a_quadratic_exactly(read, name, ending):
    mesh = read(name + ending)
    found = solve_mesh(mesh, -2, dirichlet={"boundary": "x^2 + x*y - y*z"})
    x, y, z = mesh.points.T
    assert_close(found.value, x**2 + x * y - y * z, 1e-9)


def test_curved_cells_follow_a_disc(read):
    found = solve_mesh(mesh := read("disc.msh"), 4, robin={"boundary": (2, 10)})
    assert np.abs(found.value - (12 - (mesh.points**2).sum(axis=1))).max() < 1e-3
    assert found.flux["boundary"] == pytest.approx(4 * np.pi, rel=1e-4)


def test_every_way_to_give_a_coefficient(read):
    mesh = read("301-old.msh")
    in_steel = mesh.points[mesh.cells, 0].mean(axis=1) < 0.05
    for given in (
        np.where(in_steel, 15, 400),
        lambda points: np.where(points[:, 0] < 0.05, 15, 400),
        "207.5 + 192.5 * sign(x - 0.05)",
        {"STEEL": "15", "*": lambda _: 400},
    ):
        assert solve_mesh(mesh, 0, given, **ENDS).flux["cooled"] == pytest.approx(23.4504, abs=5e-5)
    by_node, by_formula = (solve_mesh(mesh, x, **ENDS) for x in (1e6 * mesh.points[:, 0], "1e6*x"))
    assert_close(by_node.value, by_formula.value, 1e-12)


def test_the_flows_add_up_to_the_source(read):
    conditions = dict(neumann={"cooled": 100, "joint": 50}, dirichlet={"hot": "y"})
    flux = solve_mesh(read("212.msh"), {"copper": 1000}, METALS, **conditions).flux
    assert flux == pytest.approx({"hot": 8, "cooled": -4, "joint": -2, "boundary": 4})


def test_a_point_that_is_held_takes_all_the_heat(read):
    mesh = read("201.msh")
    held = Mesh(mesh.points, mesh.cells, {"pin": [np.array([[0]])]})
    flux = solve_mesh(held, 1000, dirichlet={"pin": 0}).flux
    assert flux == pytest.approx({"pin": 4, "boundary": 0})


@pytest.mark.parametrize("kind", ["MeshQuad1", "MeshHex1", "MeshTri2", "MeshTet2", "MeshHex2"])
def test_the_same_answer_as_scikit_fem_on_its_own_files(kind, tmp_path):
    plain = getattr(skfem, kind[:-1])().refined(1)
    plain = plain.morphed(lambda x: x[0] * (1 + x[1] / 3))
    sides = {"low": lambda x: x[1] == 0, "high": lambda x: x[1] == 1}
    mesh = getattr(skfem, kind).from_mesh(plain).with_boundaries(sides)
    mesh.save(path := tmp_path / "a.vtu")
    order = 2 if kind.endswith("1") else 5
    cells = skfem.Basis(mesh, mesh.elem(), intorder=order)
    top = cells.boundary("high", intorder=order)
    matrix = skfem.BilinearForm(lambda u, v, w: (1 + w.x[0]) * dot(grad(u), grad(v))).assemble(
        cells
    )
    matrix += skfem.BilinearForm(lambda u, v, w: 3 * u * v).assemble(top)
    load = skfem.LinearForm(lambda v, w: 3 * w.x[0] * v).assemble(top)
    wanted = skfem.solve(*skfem.condense(matrix, load, D=cells.get_dofs("low")))
    ours = as_mesh(path, by_meshio.read(path))
    found = solve_mesh(ours, 0, "1 + x", {"low": 0}, robin={"high": (3, "x")})
    assert_close(found.value, wanted, 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(coefficient={"steel": 15}), "in none of steel"),
        (dict(coefficient=np.ones(5)), "has 5 values, and the mesh 8 cells and 15 nodes"),
        (dict(source=[1, np.nan]), "one finite real number"),
        (dict(source=lambda x: x[0]), r"must take points \[n, 3\]"),
        (dict(source=lambda x: np.nan), "not finite"),
        (dict(robin={"cooled": 500}), "must be a pair"),
        (dict(robin={"steel": (1, 2)}), "no boundary facets"),
    ],
)
def test_refusals(read, options, message):
    with pytest.raises(InputError, match=message):
        solve_mesh(read("211.msh"), **options)


def test_bad_cells():
    points = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [2, 0, 0], [3, 0, 0]])
    with pytest.raises(InputError, match="folds over itself"):
        solve_mesh(Mesh(points, np.array([[0, 1, 3, 2]]), {}, kind="quad"))
    with pytest.raises(InputError, match="whose sides differ"):
        Mesh(
            points, np.array([[0, 1, 2]]), {}, others={"triangle6": np.array([[0, 1, 2, 3, 4, 5]])}
        )
