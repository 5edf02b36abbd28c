"""`dss solve`."""

import re
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dss_tf.console import notes
from dss_tf.errors import DssError, InputError

if TYPE_CHECKING:
    from dss_tf.fem.mesh import Mesh
    from dss_tf.linear.matrix_files import Array

Text = str | None
Conditions = list[str] | None
SMALL = 6000  # Unknowns. Up to here SuperLU is done before multigrid's kernels have loaded.
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")


def solve(
    file: Annotated[
        Path, Argument(help="A matrix (.mtx, .npz, .npy, .mat), or a mesh (.msh, .inp, .vtu, ...).")
    ],
    picture: Annotated[
        Path | None, Argument(help="Where --plot draws. [default: beside the solution]")
    ] = None,
    rhs: Annotated[
        Path | None, Option(help="A matrix's right-hand sides. [default: the file's b, or ones]")
    ] = None,
    variable: Annotated[Text, Option(help="Which matrix of a .mat or .npz file.")] = None,
    source: Annotated[
        Conditions,
        Option(
            metavar="[GROUP=]F",
            help="f in -div(k grad u) = f; repeatable. [default: 0, or 1 if nothing else drives u]",
        ),
    ] = None,
    coefficient: Annotated[
        Conditions, Option(metavar="[GROUP=]K", help="k, such as a conductivity. [default: 1]")
    ] = None,
    dirichlet: Annotated[
        Conditions,
        Option(metavar="GROUP=U", help="u on a group; repeatable. [default: 0 on the boundary]"),
    ] = None,
    neumann: Annotated[
        Conditions, Option(metavar="GROUP=G", help="The outward k du/dn on a group; repeatable.")
    ] = None,
    rtol: Annotated[float, Option(help="The tolerance on |b - Ax| / |b|.")] = 1e-8,
    fallback: Annotated[
        bool, Option(help="Allow SuperLU: if small, or if multigrid stalls.")
    ] = True,
    model: Annotated[
        Text, Option(help="A Refiner as the smoother, such as linear-smoother.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="A .vtu, .npy or .csv file. [default: a new one in results/]")
    ] = None,
    plot: Annotated[bool, Option("--plot", help="Draw the solution.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files.")] = False,
    robin: Annotated[
        Conditions,
        Option(metavar="GROUP=H,AMBIENT", help="h (u - ambient) flows out of a group; repeatable."),
    ] = None,
    near_null: Annotated[
        Path | None,
        Option(help="For elasticity: the rigid-body modes as columns, or the matrix's mesh."),
    ] = None,
) -> None:
    """Solve a linear system, or a heat or Poisson problem on a mesh, and check the answer."""
    from dss_tf.fem import solution_files
    from dss_tf.linear.matrix_files import is_matrix_file
    from dss_tf.linear.solve import LinearSolution, check_tolerance, solve_linear

    on_mesh = not is_matrix_file(file)
    for_meshes = dict(
        source=source, coefficient=coefficient, dirichlet=dirichlet, neumann=neumann, robin=robin
    )
    for_matrices = {"rhs": rhs, "variable": variable, "near-null": near_null}
    for name, value in (for_matrices if on_mesh else for_meshes).items():
        if value is not None:
            raise InputError(f"--{name} does not apply to a {'mesh' if on_mesh else 'matrix'}.")
    if picture and not plot:
        raise InputError(f"{picture} is one argument too many. A right-hand side follows --rhs.")
    check_tolerance(rtol)
    out = out or _new_result(file, ".vtu" if on_mesh else ".npy")
    picture = picture or (out.with_suffix(".png") if plot else None)
    solution_files.check_targets(out, picture, on_mesh, overwrite, [file, rhs, model, near_null])

    solution: LinearSolution
    if on_mesh:
        from dss_tf.fem.solve import solve_mesh

        sources, coefficients = (_by_group(x, everywhere=True) for x in (source, coefficient))
        pairs = {name: _pair(text) for name, text in _by_group(robin).items()}
        given = sources or None, coefficients or 1, _by_group(dirichlet), _by_group(neumann), pairs
        mesh = _mesh(file)
        heat = solve_mesh(mesh, *given, rtol=rtol, fallback=fallback, model=model, small=SMALL)
        solution, flux = heat, heat.flux
    else:
        matrix, right = _system(file, variable, rhs)
        mesh, modes, flux = None, _modes(near_null, matrix.shape[0]) if near_null else None, {}
        solution = solve_linear(
            matrix, right, rtol, near_null=modes, fallback=fallback, model=model, small=SMALL
        )

    stats = solution.stats
    if stats.get("assumed_source"):
        print("source      1, assumed since nothing else drives the problem; set it with --source")
    print(f"status      {solution.status}\nresidual    {solution.residual:.2e}")
    print(f"error       {stats['error']:.0e}, estimated")
    print(f"iterations  {solution.iterations}\ntime        {stats['seconds']:.3f} s")
    print(f"solver      {stats['solver']}" + f", since {stats['reason']}" * stats["fallback"])
    if not solution.converged:
        raise DssError(f"Not solved: {stats['reason']}.")
    for group, flow in flux.items():
        print(f"flow out    {flow:<13.6g} {group}")
    solution_files.write_solution(out, solution.value, mesh)
    if picture:
        solution_files.draw_solution(picture, solution.value, mesh, file.name)
    print(f"Wrote {out}" + f" and {picture}" * bool(picture))


def _mesh(file: Path) -> "Mesh":
    from dss_tf.fem.mesh_files import read_mesh

    mesh = read_mesh(file)
    for note in mesh.notes:
        notes.print(f"Note: {note}")
    return mesh


def _system(file: Path, variable: Text, rhs: Path | None) -> tuple["Array", "Array"]:
    import numpy as np

    from dss_tf.linear.matrix_files import read_right_side, read_system

    matrix, right = read_system(file, variable)
    right = read_right_side(rhs, matrix.shape[0]) if rhs else right
    print(f"right side  {rhs or ('all ones' if right is None else 'from the file')}")
    return matrix, np.ones(matrix.shape[0]) if right is None else right


def _modes(path: Path, rows: int) -> "Array":
    from dss_tf.linear.matrix_files import is_matrix_file, read_right_side
    from dss_tf.linear.modes import rigid_body_modes

    if is_matrix_file(path) or path.suffix.lower() in TEXT_SUFFIXES:
        return read_right_side(path, rows)
    points = _mesh(path).points
    if rows not in (2 * len(points), 3 * len(points)):
        raise InputError(
            f"{path} has {len(points):,} nodes, and the matrix's {rows:,} rows are not two or "
            "three for each. If the fixed unknowns were taken out, give the modes as columns."
        )
    return rigid_body_modes(points[:, : rows // len(points)])


def _by_group(conditions: Conditions, everywhere: bool = False) -> dict[str, str]:
    from dss_tf.fem.fields import ELSEWHERE

    values: dict[str, str] = {}
    for condition in conditions or ():
        name, equals, text = (part.strip() for part in condition.rpartition("="))
        group = name if equals else ELSEWHERE * everywhere
        if not group or group in values:
            raise InputError(f"Give each group one value, as GROUP=FORMULA: {condition[:80]!r}.")
        values[group] = text
    return values


def _pair(text: str) -> tuple[str, str]:
    """Split at the one comma that is outside all brackets."""
    commas = (x.start() for x in re.finditer(",", text))
    outside = [at for at in commas if text.count("(", 0, at) == text.count(")", 0, at)]
    if len(outside) != 1:
        raise InputError(f"Give a Robin condition as GROUP=H,AMBIENT: {text[:80]!r}.")
    return text[: outside[0]], text[outside[0] + 1 :]


def _new_result(file: Path, suffix: str) -> Path:
    names = (file.stem + f"-{number}" * (number > 1) for number in count(1))
    paths = (Path("results", name + suffix) for name in names)
    return next(x for x in paths if not x.exists() and not x.with_suffix(".png").exists())
