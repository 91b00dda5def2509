from tests.support.processes import run_python


def test_the_learned_times_reproduce_the_routes(device):
    result = run_python("examples/learn_edge_weights.py", "--side", 6, "--device", device)
    assert result.returncode == 0, result.stderr
    printed = dict(line.rstrip("%").split(": ") for line in result.stdout.splitlines())
    assert float(printed["given routes matched by equal times"]) < 50
    assert float(printed["given routes matched"]) > 97
    assert float(printed["unseen routes matched"]) > 75
