"""python -m repro: every table and figure of the paper, and one HTML report."""

from importlib import import_module

from dss_tf._support.files.atomic import write_text
from dss_tf.console import notes, run_script
from repro.common.results import DEFAULT_OUT, Out, Results
from repro.paper import report
from repro.paper.claims import claims

TABLES = ("table1", "table2")
PICTURES = {
    "figure4": "Figure 4: intermediate losses and states",
    "figure5": "Figure 5: other mesh sizes",
    "figure7": "Figure 7: random domains",
    "figure8": "Figure 8: noise",
    "depth": "Corollary 1: depth",
}


def main(out: Out = DEFAULT_OUT) -> None:
    """Reproduce the paper with the shipped weights, and judge each of its claims."""
    scripts = (*TABLES, *PICTURES)
    for name in scripts:
        notes.print(f"repro.{name}")
        import_module(f"repro.{name}").main(out)
    verdicts = list(claims({name: Results.read(out, name) for name in scripts}))
    tables = [out / f"{name}.md" for name in TABLES]
    pictures = {title: out / f"{name}.png" for name, title in PICTURES.items()}
    write_text(out / "report.html", report.page(verdicts, tables, pictures))
    for claim in verdicts:
        print(f"{'Reproduced' if claim.reproduced else 'NOT reproduced':<16}{claim.statement}")
    print(f"Wrote {out / 'report.html'}")


if __name__ == "__main__":
    run_script(main)
