import pytest
from matplotlib.image import imread

from jitl.cli import main


def test_demo_prints_every_method_and_draws_the_figure(tmp_path, capsys):
    main(["demo", "--splits", "2", "--figure", str(tmp_path / "toy.png")])
    errors = {line[:12].strip(): float(line[12:].split()[0]) for line in capsys.readouterr().out.splitlines()[4:9]}
    assert list(errors) == ["target only", "source only", "pooled", "DITL", "KLITL"]
    # The labels' variance is about 6100, and no model gets much below half of it.
    assert all(2000 < error < 6100 for error in errors.values())
    assert imread(tmp_path / "toy.png").std() > 0.05


@pytest.mark.parametrize("arguments", [["--splits", "1"], ["--figure", "no/such/folder.png"], ["--figure", "toy.txt"]])
def test_bad_options_are_named_before_any_work(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["demo", *arguments])
    assert f"error: {arguments[0]} must" in capsys.readouterr().err
