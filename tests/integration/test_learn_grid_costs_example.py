from tests.support.processes import run_python


def test_the_learned_costs_give_nearly_the_cheapest_routes(device):
    result = run_python("examples/learn_grid_costs.py", "--side", 8, "--device", device)
    assert result.returncode == 0, result.stderr
    before, after = (float(line.split(": ")[1][:-1]) for line in result.stdout.splitlines())
    assert before > 20
    assert after < 2
