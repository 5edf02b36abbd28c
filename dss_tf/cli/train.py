"""`dss train`. The flags with underscores are those of the original implementation's main.py."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from dss_tf.cli.opf import train_start
from dss_tf.cli.own_problem import ProblemFlag, import_problem
from dss_tf.errors import InputError
from dss_tf.startup import start_keras

Count = int | None
Number = float | None
Text = str | None


def train(
    data: Annotated[
        Path | None, Argument(help="A dataset folder, with train and val splits.")
    ] = None,
    out: Annotated[
        Path | None,
        Option("--out", "--result_dir", help="The run's folder. [default: results/DATA]"),
    ] = None,
    problem: ProblemFlag = None,
    grid: Annotated[
        list[str] | None,
        Option(help="In place of DATA: a grid's file or name, to adapt the grid Refiner to."),
    ] = None,
    preset: Annotated[
        Text, Option(help="fast, or paper for the authors' settings. [default: fast]")
    ] = None,
    minutes: Annotated[Number, Option(help="A budget of elapsed time. [default: 10]")] = None,
    cpu_minutes: Annotated[
        Number, Option(help="A budget of processor time, over all threads.")
    ] = None,
    updates: Annotated[
        Count, Option("--updates", "--max_iter", help="A budget of updates.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    initial_model: Annotated[
        Text, Option("--from", help="Start from this model's weights.")
    ] = None,
    proxy: Annotated[
        bool, Option("--proxy", help="Learn from the references, not the loss.")
    ] = False,
    start: Annotated[Text, Option(help="Correct a classical guess: dc, for power flow.")] = None,
    network: Annotated[
        Text,
        Option(
            help="dss, refiner or smoother; for alignment, fgnn, lgnn, mgnn or feedback; "
            "with --opf, graph or dense."
        ),
    ] = None,
    steps: Annotated[
        Count, Option("--steps", "--correction_updates", help="Message passing steps.")
    ] = None,
    width: Annotated[
        Count, Option("--width", "--latent_dimension", help="Size of H. [default: 10]")
    ] = None,
    depth: Annotated[
        Count, Option("--depth", "--hidden_layers", help="Dense layers a block. [default: 2]")
    ] = None,
    activation: Annotated[
        Text,
        Option(
            "--activation",
            "--non_linearity",
            help="Any of Keras's; the fastest are leaky_relu, relu, tanh.",
        ),
    ] = None,
    alpha: Annotated[Number, Option(help="The size of each step's change to H.")] = None,
    learning_rate: Annotated[
        Number, Option("--learning-rate", "--learning_rate", help="The peak rate.")
    ] = None,
    batch_size: Annotated[
        Count, Option("--batch-size", "--minibatch_size", help="Graphs an update.")
    ] = None,
    discount: Annotated[
        Number, Option(help="The weight of a step's loss against the next one's.")
    ] = None,
    logarithm: Annotated[Text, Option(help="Of which losses: graph, batch or none.")] = None,
    validate_every: Annotated[
        Count, Option("--validate-every", "--track_validation", help="Updates between validations.")
    ] = None,
    seed: Annotated[
        Count, Option("--seed", "--rdm_seed", min=0, help="Of the weights and the batches.")
    ] = None,
    engine: Annotated[Text, Option(help="fused or keras. [default: fused on a CPU]")] = None,
    threads: Annotated[Count, Option(min=1, help="Threads. [default: all cores]")] = None,
    gpu: Annotated[Count, Option(help="Use only the GPU of this number.")] = None,
    strategy: Annotated[
        Text,
        Option(help="mirrored, multi-worker or none. [default: multi-worker if TF_CONFIG is set]"),
    ] = None,
    data_directory: Annotated[
        Path | None,
        Option(
            "--data_directory", "--data_dir", help="DATA, with the paper preset as the default."
        ),
    ] = None,
    opf: Annotated[
        Text,
        Option(metavar="GRID", help="In place of DATA: a grid, to learn a start for `dss opf`."),
    ] = None,
    load_factors: Annotated[
        tuple[float, float] | None,
        Option(
            metavar="LOW HIGH", help="With --opf: of all the loads together. [default: 0.8 1.1]"
        ),
    ] = None,
    load_noise: Annotated[
        Number, Option(help="With --opf: of each P and Q on its own. [default: 0.2]")
    ] = None,
    outage_share: Annotated[
        Number, Option(help="With --opf: of scenarios with a branch out. [default: 0.5]")
    ] = None,
) -> None:
    """Train a solver on a dataset's own loss, with no labels."""
    folder = data or data_directory
    if sum(map(bool, (data, data_directory, grid, opf))) != 1:
        raise InputError(
            "Name the dataset once, or a grid: dss train DATA, or --grid FILE, or --opf FILE."
        )
    if resume and overwrite:
        raise InputError("--resume keeps a run and --overwrite replaces it: choose one.")
    choices: dict[str, Any] = dict(
        minutes=minutes,
        cpu_minutes=cpu_minutes,
        updates=updates,
        proxy=proxy or None,
        start=start,
        network=network,
        steps=steps,
        width=width,
        depth=depth,
        activation=activation,
        alpha=alpha,
        learning_rate=learning_rate,
        batch_size=batch_size,
        discount=discount,
        logarithm=logarithm,
        validate_every=validate_every,
        seed=seed,
    )
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = str(gpu)
    spread = dict(load_factors=load_factors, load_noise=load_noise, outage_share=outage_share)
    if opf:
        others = dict(problem=problem, preset=preset, engine=engine, strategy=strategy)
        flags = choices | spread | others | {"from": initial_model, "threads": threads}
        return train_start(opf, out, resume, overwrite, flags)
    if any(value is not None for value in spread.values()):
        raise InputError("--load-factors, --load-noise and --outage-share go with --opf.")
    strategy = strategy or ("multi-worker" if os.environ.get("TF_CONFIG") else "none")
    started = start_keras(threads, strategy)
    import dss_tf
    from dss_tf.io.datasets import problem_of

    out = out or Path("results") / (folder.resolve().name if folder else "grid")
    dss_tf.train(
        folder,
        out,
        preset
        or ("paper" if data_directory and problem_of(data_directory) != "alignment" else "fast"),
        grids=grid or (),
        problem=import_problem(problem),
        strategy=started,
        resume=resume,
        overwrite=overwrite,
        initial_model=initial_model,
        engine=engine,
        threads=threads,
        **{name: value for name, value in choices.items() if value is not None},
    )
    from dss_tf.training.distribution import Workers

    if not Workers(started).is_chief:
        return
    use = f"dss powerflow {grid[0]} --model {out}" if grid else f"dss evaluate {out} {folder}"
    print(f"Wrote {out}. Try it with: {use}" + f" --problem {problem}" * bool(problem))
