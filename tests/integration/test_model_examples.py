"""The max-plus network and the random field in examples/."""

from tests.support.processes import run_python


def test_the_network_tells_the_spirals_apart(device):
    result = run_python("examples/max_plus_network.py", "--steps", 300, "--device", device)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[-1].removesuffix("%")) >= 97


def test_the_random_field_beats_each_point_alone(device):
    result = run_python("examples/crf.py", "--steps", 100, "--device", device)
    assert result.returncode == 0, result.stderr
    alone, field = (float(line.split()[-1][:-1]) for line in result.stdout.splitlines())
    assert alone < 70 < 85 < field
