"""`dss solve`."""

from itertools import count
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from dss_tf.console import notes
from dss_tf.errors import DssError, InputError
from dss_tf.startup import start_keras

Text = str | None
Conditions = list[str] | None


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
    source: Annotated[Text, Option(help="f(x, y, z) in -div(k grad u) = f. [default: 1]")] = None,
    coefficient: Annotated[Text, Option(help="k(x, y, z). [default: 1]")] = None,
    dirichlet: Annotated[
        Conditions,
        Option(metavar="GROUP=U", help="u on a group; repeatable. [default: 0 on the boundary]"),
    ] = None,
    neumann: Annotated[
        Conditions, Option(metavar="GROUP=G", help="The outward k du/dn on a group; repeatable.")
    ] = None,
    rtol: Annotated[float, Option(help="The tolerance on |b - Ax| / |b|.")] = 1e-8,
    fallback: Annotated[bool, Option(help="Let SuperLU finish what the Refiner cannot.")] = True,
    model: Annotated[Text, Option(help="Another Refiner as the smoother.")] = None,
    out: Annotated[
        Path | None, Option(help="A .vtu, .npy or .csv file. [default: a new one in results/]")
    ] = None,
    plot: Annotated[bool, Option("--plot", help="Draw the solution.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files.")] = False,
) -> None:
    """Solve a linear system, or a Poisson problem on a mesh, and check the answer."""
    import numpy as np

    from dss_tf.fem import mesh_files, solution_files
    from dss_tf.linear import matrix_files
    from dss_tf.solvers.linear import solve_linear
    from dss_tf.solvers.mesh_problem import solve_mesh

    on_mesh = not matrix_files.is_matrix_file(file)
    for_meshes = dict(source=source, coefficient=coefficient, dirichlet=dirichlet, neumann=neumann)
    for name, value in (dict(rhs=rhs, variable=variable) if on_mesh else for_meshes).items():
        if value is not None:
            raise InputError(f"--{name} does not apply to a {'mesh' if on_mesh else 'matrix'}.")
    if picture and not plot:
        raise InputError(f"{picture} is one argument too many. A right-hand side follows --rhs.")
    out = out or _new_result(file, ".vtu" if on_mesh else ".npy")
    picture = picture or (out.with_suffix(".png") if plot else None)
    solution_files.check_targets(out, picture, on_mesh, overwrite, [file, rhs, model])

    options: dict[str, Any] = dict(rtol=rtol, fallback=fallback, model=model)
    mesh = mesh_files.read_mesh(file) if on_mesh else None
    if mesh:
        for note in mesh.notes:
            notes.print(f"Note: {note}")
        given = _by_group(dirichlet or []), _by_group(neumann or [])
        if both := given[0].keys() & given[1].keys():
            raise InputError(f"The group {both.pop()!r} has both a Dirichlet and a Neumann value.")
        f, k = ("1" if text is None else text for text in (source, coefficient))
        start_keras()
        solution = solve_mesh(mesh, f, k, *given, **options)
    else:
        matrix, right = matrix_files.read_system(file, variable)
        right = matrix_files.read_right_side(rhs, matrix.shape[0]) if rhs else right
        print(f"right side  {rhs or ('all ones' if right is None else 'from the file')}")
        start_keras()
        solution = solve_linear(
            matrix, np.ones(matrix.shape[0]) if right is None else right, **options
        )

    stats = solution.stats
    print(f"status      {solution.status}\nresidual    {solution.residual:.2e}")
    print(f"iterations  {stats['iterations']}\ntime        {stats['seconds']:.3f} s")
    print(f"solver      {stats['solver']}" + f", since {stats['reason']}" * stats["fallback"])
    if solution.status != "converged":
        raise DssError(f"Not solved: {stats['reason']}.")
    solution_files.write_solution(out, solution.value, mesh)
    if picture:
        solution_files.draw_solution(picture, solution.value, mesh, file.name)
    print(f"Wrote {out}" + f" and {picture}" * bool(picture))


def _by_group(conditions: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for condition in conditions:
        name, equals, text = (part.strip() for part in condition.partition("="))
        if not equals or name in values:
            raise InputError(f"Give each group one value, as GROUP=FORMULA: {condition[:80]!r}.")
        values[name] = text
    return values


def _new_result(file: Path, suffix: str) -> Path:
    names = (file.stem + f"-{number}" * (number > 1) for number in count(1))
    paths = (Path("results", name + suffix) for name in names)
    return next(x for x in paths if not x.exists() and not x.with_suffix(".png").exists())
