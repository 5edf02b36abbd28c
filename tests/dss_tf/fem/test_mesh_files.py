"""Each format, from its own writer. Most tests call a reader directly, to save a process."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from dss_tf import InputError, solve_mesh
from dss_tf._support.files.foreign import reading
from dss_tf.fem.formats import abaqus, by_meshio, msh, obj
from dss_tf.fem.mesh_files import as_mesh, read_mesh
from tests.helpers import ROOT, run_python

FILES = Path(__file__).with_name("files")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:meshio")

# A square and a cube. The side x = 0 is in three groups, of which one reverses it.
BY_GMSH = """
import gmsh, numpy as np
gmsh.initialize(readConfigFiles=False)
option, model = gmsh.option.setNumber, gmsh.model
for name, top in (("square", 2), ("cube", 3)):
    gmsh.clear()
    model.occ.addBox(0, 0, 0, 1, 1, 1) if top == 3 else model.occ.addRectangle(0, 0, 0, 1, 1)
    model.occ.synchronize()
    left = model.getEntitiesInBoundingBox(-1, -1, -1, 0.1, 2, 2, top - 1)[0][1]
    model.addPhysicalGroup(top - 1, [tag for _, tag in model.getEntities(top - 1)], 5, "rim")
    model.addPhysicalGroup(top - 1, [-left], 6, "left")
    model.addPhysicalGroup(top - 1, [left], 7)
    model.addPhysicalGroup(top, [1], 7)
    option("Mesh.MeshSizeMin", 0.4), option("Mesh.MeshSizeMax", 0.4)
    model.mesh.generate(top)
    cells = model.mesh.getElementsByType(2 if top == 2 else 4)[1]
    np.save(name, [len(model.mesh.getNodes()[0]), len(cells) // (top + 1)])
    for binary in (0, 1):
        option("Mesh.Binary", binary)
        for version in (2.2, 4.1):
            option("Mesh.MshFileVersion", version)
            gmsh.write(f"{name}-{version}-{binary}.msh")
        for suffix in ("vtk", "stl"):
            gmsh.write(f"{name}-{binary}.{suffix}")
        option("Mesh.SaveAll", 1), option("Mesh.SaveParametric", 1)
        gmsh.write(f"{name}-all-{binary}.msh")
        option("Mesh.SaveAll", 0), option("Mesh.SaveParametric", 0)
    option("Mesh.Binary", 0), option("Mesh.SaveGroupsOfNodes", 1)
    for suffix in ("inp", "mesh", "obj", "su2"):
        gmsh.write(f"{name}.{suffix}")
model.removePhysicalGroups([(3, 7)])
gmsh.write("skin.msh")
"""
MSH = [f"-{version}-{binary}.msh" for version in ("2.2", "4.1", "all") for binary in (0, 1)]


@pytest.fixture(scope="module")
def by_gmsh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gmsh")
    result = run_python("-c", BY_GMSH, cwd=folder)
    assert result.returncode == 0, result.stderr
    return folder


def read(path):
    with reading(path, "a mesh"):
        reader = {".msh": msh, ".inp": abaqus, ".obj": obj}.get(path.suffix, by_meshio)
        return as_mesh(path, reader.read(path))


def written(folder, name, text):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


@pytest.mark.parametrize(
    "name",
    [shape + x for shape in ("square", "cube") for x in (*MSH, ".inp", "-0.vtk", ".mesh")]
    + ["square-0.stl", "square-1.stl", "square.obj"],
)
def test_what_gmsh_writes(by_gmsh, name):
    mesh, shape = read(by_gmsh / name), "cube" if "cube" in name else "square"
    assert [len(mesh.points), len(mesh.cells)] == np.load(by_gmsh / f"{shape}.npy").tolist()
    assert not mesh.notes
    # Each boundary node is on a side, so no cell is missing or joined to a wrong node.
    own = mesh.points[:, : mesh.cells.shape[1] - 1]
    (rim,) = np.nonzero(np.isin(own, (0, 1)).any(axis=1))
    assert mesh.nodes_of("boundary").tolist() == rim.tolist()
    if name.endswith((".msh", ".inp")):
        assert mesh.nodes_of("rim").tolist() == rim.tolist()
        assert mesh.nodes_of("left").tolist() == np.flatnonzero(own[:, 0] == 0).tolist()
    if name.endswith(".msh"):
        assert mesh.nodes_of("7").tolist() == mesh.nodes_of("left").tolist()
        assert len(mesh.nodes_of("domain-7")) == len(own)


@pytest.mark.parametrize(
    "name", [f"square{x}" for x in (*MSH[:4], "-0.vtk", "-0.stl", "-1.stl", ".mesh")]
)
def test_a_file_cut_anywhere_is_refused_or_whole(by_gmsh, tmp_path, name):
    data, whole = (by_gmsh / name).read_bytes(), read(by_gmsh / name)
    ends = [at + 1 for at, byte in enumerate(data) if byte == 10]
    refused = 0
    for end in sorted({*ends[:: 1 + len(ends) // 60], *ends[-5:], *range(0, len(data), 97)}):
        try:
            mesh = read(written(tmp_path, name, data[:end]))
        except InputError:
            refused += 1
        else:
            np.testing.assert_array_equal(mesh.cells, whole.cells)
    assert refused > 10


@pytest.mark.parametrize(("name", "mark"), [("square.obj", "\nf "), ("square.inp", "CPS3")])
def test_a_cut_file_with_no_counts_is_known_by_its_stray_nodes(by_gmsh, tmp_path, name, mark):
    head, _, tail = (by_gmsh / name).read_text().partition(mark)
    with pytest.raises(InputError, match="may be cut short"):
        read(written(tmp_path, name, head + mark + "".join(tail.splitlines(True)[:6])))


def test_doubts_are_told(by_gmsh):
    with pytest.warns(UserWarning, match="square.su2 is in a format whose reading is not checked"):
        assert solve_mesh(by_gmsh / "square.su2").status == "converged"


def test_the_skin_of_a_solid_is_not_taken_for_the_solid(by_gmsh):
    with pytest.raises(InputError, match="no cells in its volumes"):
        read(by_gmsh / "skin.msh")


@pytest.mark.parametrize(
    ("name", "group"), [("signed", "rim"), ("overlap_numbers", "2"), ("saveall", "boundary")]
)
def test_signed_and_overlapping_groups_hold_the_whole_rim(name, group):
    mesh = read(FILES / f"{name}_4.1.msh")
    assert len(mesh.nodes_of(group)) == 40
    assert solve_mesh(mesh, dirichlet={group: 0}).value.max() == pytest.approx(0.0736, abs=1e-4)


def test_a_huge_node_number_costs_nothing():
    assert read_mesh(FILES / "tag.msh").cells.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1 2 500000000", "1 2 7", "names node 7"),
        ("2 1 0 0", "1 1 0 0", "node 1 is defined twice"),
        ("$Nodes\n3", "$Nodes\n3000000000", "less than it declares"),
        ("$Nodes\n3", "$Nodes\n2", "declares 2 entries"),
        ("$Elements\n1", "$Elements\n2", "declares 2 elements"),
        ("2 1 0 0", "2 1,5 0 0", "cannot be read as a mesh"),
    ],
)
def test_a_gmsh_file_that_contradicts_itself(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path, "a.msh", (FILES / "tag.msh").read_text().replace(old, new)))


def test_a_script_is_never_run(tmp_path):
    script = f'Printf("ran") > "{tmp_path / "ran.txt"}";\n'
    written(tmp_path, "a.msh.opt", script)
    assert len(read_mesh(written(tmp_path, "a.msh", (FILES / "tag.msh").read_text())).cells) == 1
    with pytest.raises(InputError):
        read_mesh(written(tmp_path, "b.msh", script))
    assert not (tmp_path / "ran.txt").exists()


def test_abaqus_sets_instances_and_parts():
    assert read(FILES / "nset_twice.inp").nodes_of("ends").tolist() == [0, 2, 3, 5]
    moved = solve_mesh(FILES / "instance.inp", 0, dirichlet={"left": "x", "right": "x"})
    np.testing.assert_allclose(moved.value, [10, 11, 12] * 2)
    both = read(FILES / "two_parts.inp")
    assert (len(both.points), len(np.unique(both.cells)), both.points[:, 1].max()) == (12, 12, 6)


def test_abaqus_as_people_type_it(tmp_path):
    written(tmp_path, "nodes.inp", "10, 0, 0\n** A comment.\n20, 1.D0, \n\n*node\n30, , 1\n")
    text = """*part, name=P
*node, nset=Base
*include, input=nodes.inp
*element, type=dc2d3,
 elset=Skin
1, 10, 20,
30
*nset, nset=Tip, generate
15, 2000000000, 5
*end part
*assembly
*instance, name=A, part=p
*end instance
*instance, name="B 1", part=P
5., 0., 0.
5., 0., 0., 5., 0., 1., 90.
*end instance
*nset, nset=tip
A.10, "B 1".Tip
*nset, nset=all, instance=A, elset=skin
*end assembly
"""
    mesh = read_mesh(written(tmp_path, "a.inp", "\ufeff" + text.replace("\n", "\r\n")))
    np.testing.assert_allclose(mesh.points[3:, :2], [[5, 0], [5, 1], [4, 0]], atol=1e-12)
    wanted = {"A.Tip": [1, 2], "tip": [0, 4, 5], "base": [0, 1, 3, 4], "B 1.skin": [3, 4, 5]}
    assert {name: mesh.nodes_of(name).tolist() for name in wanted} == wanted
    assert mesh.nodes_of("all").tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("*End Assembly", "", "cut short"),
        ("CPS3", "CAX3", "unsupported type CAX3"),
        ("*Node", "*Node, system=C", "options of"),
        ("*End Part", "*Ngen\n1, 3\n*End Part", "NGEN is not read"),
        ("*End Assembly", "*Tie, name=T\nA, B\n*End Assembly", "TIE is not read"),
        ("\n3, 6\n", "\n3, 7\n", "names node 7"),
        ("*End Part", "*Include, input=a.inp\n*End Part", "included twice"),
    ],
)
def test_abaqus_refusals(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path, "a.inp", (FILES / "instance.inp").read_text().replace(old, new)))


@pytest.mark.parametrize("name", ["ascii.vtu", "appended.vtu", "raw.vtu", "legacy_5.1.vtk"])
def test_what_vtk_writes(name):
    mesh = read(FILES / f"by_vtk_{name}")
    assert mesh.points[:, :2].tolist() == [[0, 0], [1, 0], [0, 1], [1, 1]]
    assert mesh.cells.tolist() == [[0, 1, 2], [1, 3, 2]]


def test_the_binary_vtk_that_meshio_cannot_parse_is_refused(by_gmsh):
    with pytest.raises(InputError, match="try text"):
        read(by_gmsh / "square-1.vtk")


def test_a_vtu_of_which_meshio_keeps_one_piece():
    with pytest.raises(InputError, match="declares 4 cells"):
        read(FILES / "by_vtk_pieces.vtu")


@pytest.mark.parametrize(("name", "message"), [("cut.off", "cut short"), ("grid.vtk", "memory")])
def test_files_that_hang_meshio_or_fill_the_memory(name, message):
    with pytest.raises(InputError, match=message):
        read_mesh(FILES / name)


FAN = [[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]]


def test_an_obj_with_one_normal():
    found = solve_mesh(ROOT / "tests" / "faults" / "one_normal.obj")
    assert found.value.tolist() == pytest.approx([0, 0, 0, 0, 1 / 12])


@pytest.mark.parametrize(
    "text",
    [
        "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nv .5 .5 0\n"
        "f -5 -4 -1\nf -4 -3 -1\nf -3 -2 -1\nf 4 1 5",
        "\ufeffv 0 0 0 1 0 0\r\nv\t1 0 0\r\nv 1 1 0\r\nvt 0 0\r\n\r\ng a\r\n"
        "f 1/1 2/1 5/1 # One.\r\n"
        "v 0 1 0 1\r\nv .5 .5 0\r\nf 2 3 \\\r\n-1\r\nf 3 4 5\r\nf -2/1/1 1/1/1 5/1/1\r\n",
    ],
)
def test_an_obj_as_programs_write_it(tmp_path, text):
    mesh = read(written(tmp_path, "a.obj", text))
    assert (mesh.cells.tolist(), mesh.points[4].tolist()) == (FAN, [0.5, 0.5, 0])


def test_a_negative_index_counts_from_the_vertices_so_far(tmp_path):
    text = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf -3 -2 -1\nv 1 1 0\nf -3 -1 -2\n"
    assert read(written(tmp_path, "a.obj", text)).cells.tolist() == [[0, 1, 2], [1, 3, 2]]


@pytest.mark.parametrize(
    ("face", "message"),
    [("f 1 2 3 0", "names a node"), ("f 1 2 3 -4", "names a node"), ("f 1 2 3 1 2", "polygon")],
)
def test_obj_refusals(tmp_path, face, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path, "a.obj", f"v 0 0 0\nv 1 0 0\nv 0 1 0\n{face}\n"))


def test_one_stray_node_shows_a_cut_in_the_middle_of_a_line(tmp_path):
    strip = "".join(f"v {k // 2} {k % 2} 0\n" for k in range(40))
    strip += "".join(f"f {k} {k + 1} {k + 2}\n" for k in range(1, 38))
    assert "no cell uses 1" in read(written(tmp_path, "a.obj", strip)).notes[0]
    with pytest.raises(InputError, match="may be cut short"):
        read(written(tmp_path, "a.obj", strip[:-1]))


def test_two_threads_touch_nothing_of_the_process(by_gmsh):
    alone = solve_mesh(by_gmsh / "cube-0.vtk").value
    before = sys.stdout, sys.stderr, list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(solve_mesh, [by_gmsh / "cube-0.vtk"] * 2):
            np.testing.assert_array_equal(found.value, alone)
    assert (sys.stdout, sys.stderr, warnings.filters) == before
