import meshio
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import skfem
from skfem.models import laplace, unit_load
from skfem.models.elasticity import linear_elasticity

import dss_tf
from dss_tf import InputError
from dss_tf.cli.main import app
from dss_tf.fem.formulas import formula
from dss_tf.fem.mesh_files import read_mesh
from tests.conftest import SHARED
from tests.helpers import assert_close, run_command, run_python

needs_shared = pytest.mark.skipif(not (SHARED / "inputs").is_dir(), reason="needs ../shared/inputs")
MATRIX = np.array([[4.0, -1, 0], [-1, 4, -1], [0, -2, 4]])
SIDES = {"left": lambda x: x[0] == 0, "right": lambda x: x[0] == 1}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skfem.MeshTri().refined(3).with_boundaries(SIDES).save("square.vtu")
    scipy.io.mmwrite("a.mtx", sp.coo_array(MATRIX))


def solve(*arguments):
    return run_command(app, "solve", *arguments)


@pytest.mark.parametrize("kind", [skfem.MeshLine, skfem.MeshTri, skfem.MeshTet])
def test_a_planted_solution_with_a_coefficient_and_both_conditions(kind):
    mesh = kind().refined(2).with_boundaries(SIDES)
    mesh.save("mesh.vtu")
    conditions = ("--dirichlet", "LEFT=1", "--neumann", "right=2*(1+x)")
    flags = ("--source", -2, "--coefficient", "1+x", "--out", "u.npy", "--plot")
    assert solve("mesh.vtu", *conditions, *flags) == 0
    assert_close(np.load("u.npy"), 1 + 2 * mesh.p[0], 1e-7)


@pytest.mark.parametrize(("left", "flows"), [(1, ["-1", "1"]), (0, ["0.5", "0.5"])])
def test_a_source_is_assumed_only_if_nothing_else_drives_it_and_says_so(left, flows, capsys):
    assert solve("square.vtu", "--dirichlet", f"left={left}", "--dirichlet", "right=0") == 0
    printed = capsys.readouterr().out
    assert [x.split()[2] for x in printed.splitlines() if "flow" in x][:2] == flows
    assert ("source      1, assumed" in printed) == (left == 0)


def test_each_format_holds_the_same_solution(capsys):
    for name in ("u.npy", "u.csv", "u.vtu"):
        assert solve("square.vtu", "--out", name) == 0
    assert "status      converged" in capsys.readouterr().out
    np.testing.assert_array_equal(
        np.loadtxt("u.csv", delimiter=",", skiprows=1)[:, 3], np.load("u.npy")
    )
    np.testing.assert_array_equal(meshio.read("u.vtu").point_data["u"], np.load("u.npy"))
    assert solve("square.vtu", "--out", "u.npy") == 1


@pytest.mark.parametrize("name", ["a.mtx", "a.npz", "a.mat"])
def test_matrix_files(name):
    sp.save_npz("a.npz", sp.csr_array(MATRIX))
    scipy.io.savemat("a.mat", {"Problem": {"A": sp.csc_array(MATRIX)}})
    np.savetxt("b.txt", MATRIX @ [1, 2, 3])
    assert solve(name, "--rhs", "b.txt", "--out", "x.npy") == 0
    assert_close(np.load("x.npy").ravel(), [1, 2, 3], 1e-7)


@pytest.mark.parametrize("target", ["a.npy", "b.npy", "link.npy"])
def test_an_input_is_never_replaced(target, tmp_path, capsys):
    np.save("a.npy", MATRIX), np.save("b.npy", [1.0, 2, 3])
    (tmp_path / "link.npy").symlink_to("a.npy")
    before = (tmp_path / target).read_bytes()
    assert solve("a.npy", "--rhs", "b.npy", "--out", target, "--overwrite") == 1
    assert "is an input" in capsys.readouterr().err
    assert (tmp_path / target).read_bytes() == before


def test_a_format_that_is_not_checked_says_so(capsys):
    meshio.write("square.off", meshio.read("square.vtu"))
    assert solve("square.off") == 0
    assert "81 nodes and 128 cells" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("square.vtu --dirichlet top=0", "no group 'top'. It has: boundary, left, right"),
        ("square.vtu --neumann boundary=0", "singular"),
        ("square.vtu --coefficient x-2", "not positive"),
        ("square.vtu --coefficient left=2", "'left' has no cells"),
        ("square.vtu --robin left=1,5,20", "GROUP=H,AMBIENT"),
        ("square.vtu --robin left=-1,20", "negative"),
        ("square.vtu --robin left=0,20", "singular"),
        ("square.vtu --robin left=1,20 --dirichlet Left=0", "both a Dirichlet and a Robin"),
        ("a.mtx --near-null square.vtu", "not two or three for each"),
        ("a.mtx --source 1", "does not apply to a matrix"),
        ("a.mtx --rhs short.txt", "3 rows"),
        ("a.mtx --rhs commas.txt", "may be one number or two"),
        ("huge.mtx", "The limits"),
        ("short.txt", "cannot be read as a mesh"),
        ("nothing.msh", "is missing"),
    ],
)
def test_refusals_write_nothing(command, message, tmp_path, capsys):
    (tmp_path / "short.txt").write_text("1\n2\n")
    (tmp_path / "commas.txt").write_text("1,5\n2,5\n3,5\n")
    header = "%%MatrixMarket matrix coordinate real general\n"
    (tmp_path / "huge.mtx").write_text(header + "2000000000 2000000000 1\n1 1 1\n")
    assert solve(*command.split()) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    "text", ["__import__('os')", "x.real", "sin(x, y)", "[x]", "1,5", "9^9^9^9", "x+" * 300 + "x"]
)
def test_forbidden_expressions(text):
    with pytest.raises(InputError):
        formula(text, "The source")(np.ones((2, 3)))


@needs_shared
@pytest.mark.parametrize(
    "name", ["annulus", "broken_rogue_point", "cylinder_stokes", "square_bin_physnames"]
)
def test_real_meshes_match_scikit_fem(name):
    path = SHARED / "inputs" / "meshes" / f"{name}.msh"
    stored = meshio.read(path)
    triangles = np.unique(np.sort(stored.cells_dict["triangle"]), axis=0)
    used, triangles = np.unique(triangles, return_inverse=True)
    mesh = skfem.MeshTri(stored.points[used, :2].T.copy(), triangles.reshape(-1, 3).T.copy())
    basis = skfem.Basis(mesh, skfem.ElementTriP1())
    system = skfem.condense(laplace.assemble(basis), unit_load.assemble(basis), D=basis.get_dofs())
    assert_close(dss_tf.solve_mesh(path).value[used], skfem.solve(*system), 1e-6)
    if name in ("annulus", "cylinder_stokes"):
        theirs = skfem.Mesh.load(path)
        for group, facets in theirs.boundaries.items():
            assert (
                read_mesh(path).nodes_of(group).tolist()
                == np.unique(theirs.facets[:, facets]).tolist()
            )


@needs_shared
@pytest.mark.parametrize("name", ["5pt_10x10.mtx", "ani1.mtx", "nos6.mtx", "recirc_flow.mat"])
def test_real_matrices_match_lapack(name):
    path = SHARED / "inputs" / "matrices" / name
    matrix = scipy.io.mmread(path) if name.endswith("mtx") else scipy.io.loadmat(path)["A"]
    assert solve(path, "--out", "x.npy") == 0
    assert_close(
        np.load("x.npy"), np.linalg.solve(matrix.toarray(), np.ones(matrix.shape[0])), 1e-6
    )


@needs_shared
def test_a_real_singular_matrix(capsys):
    assert solve(SHARED / "inputs/matrices/unit_square.mat") == 1
    assert "singular" in capsys.readouterr().err


@needs_shared
@pytest.mark.parametrize("name", ["mixedtriquad.msh", "quadratic_tri.msh"])
def test_real_mixed_and_quadratic_meshes_hold_a_plane(name):
    flags = ("--source", 0, "--dirichlet", "boundary=x+2*y", "--out", "u.vtu", "--plot")
    assert solve(SHARED / "inputs/meshes" / name, *flags) == 0
    found = meshio.read("u.vtu")
    assert_close(found.point_data["u"], found.points @ [1, 2, 0], 1e-9)


def test_the_bar_of_steel_and_copper(capsys):
    edges = np.linspace(0, 0.1, 11), *[np.linspace(0, 0.04, 4)] * 2
    ends = {"hot": lambda x: x[0] == 0, "cooled": lambda x: np.isclose(x[0], 0.1)}
    metals = {"steel": lambda x: x[0] < 0.05, "copper": lambda x: x[0] > 0.05}
    skfem.MeshHex.init_tensor(*edges).with_boundaries(ends).with_subdomains(metals).save("bar.vtu")
    flags = "--source 0 --coefficient steel=15 --coefficient 400 --dirichlet hot=100"
    assert solve("bar.vtu", *flags.split(), "--robin", "cooled=max(1,500),20") == 0
    lines = [line.split()[2:] for line in capsys.readouterr().out.splitlines() if "flow" in line]
    assert lines[:2] == [["-23.4504", "hot"], ["23.4504", "cooled"]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["modes.npy", "modes.csv", "plane.vtu"])
def test_elasticity_with_its_modes_or_its_mesh(name, capsys):
    basis = skfem.Basis(
        mesh := skfem.MeshTri().refined(5), skfem.ElementVector(skfem.ElementTriP1())
    )
    matrix = skfem.enforce(linear_elasticity().assemble(basis), D=basis.get_dofs(SIDES["left"]))
    sp.save_npz("k.npz", matrix), mesh.save("plane.vtu")
    np.save("modes.npy", modes := dss_tf.rigid_body_modes(mesh.p.T))
    np.savetxt("modes.csv", modes, delimiter=",")
    assert solve("k.npz", "--near-null", name, "--no-fallback", "--out", "x.npy") == 0
    assert int(capsys.readouterr().out.partition("iterations")[2].split()[0]) < 40
    assert_close(np.load("x.npy"), np.linalg.solve(matrix.toarray(), np.ones(basis.N)), 1e-6)


@pytest.mark.parametrize("file", ["a.mtx", "square.vtu"])
def test_a_small_file_loads_nothing_heavy(file, tmp_path):
    program = "from dss_tf.cli.main import main; main()"
    result = run_python("-X", "importtime", "-c", program, "solve", file, cwd=tmp_path)
    assert "converged" in result.stdout
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not loaded & {"keras", "tensorflow", "numba", "pandas", "matplotlib", "pyamg"}
