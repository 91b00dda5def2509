"""The command on public files whose answers are known."""

import json

import pytest

from tests.problem_files import DATA, INSTANCES, score
from torch_tropical._command import main

CASES = [
    pytest.param(instance, device, id=f"{instance.file}-{device}", marks=marks)
    for instance in INSTANCES
    for device, marks in [("cpu", []), ("cuda", [pytest.mark.cuda])]
    if device == "cuda" or instance.width <= 25
]


@pytest.mark.parametrize(("instance", "device"), CASES)
def test_the_value_is_the_known_one_and_the_assignment_has_it(instance, device, capsys):
    path, evidence = DATA / instance.file, instance.evidence and DATA / instance.evidence
    if not path.exists():
        pytest.skip(f"needs {instance.file} in the folder TORCH_TROPICAL_TEST_DATA")
    arguments = ["solve", str(path), "--problem", instance.problem, "--device", device, "--json"]
    assert main(arguments + (["--evidence", str(evidence)] if evidence else [])) == 0
    printed = json.loads(capsys.readouterr().out)
    assert type(printed["value"]) is type(instance.answer)
    assert printed["value"] == pytest.approx(instance.answer, abs=instance.tolerance, rel=0)
    scored = score(path, instance.problem, printed["assignment"], evidence)
    assert scored == pytest.approx(printed["value"], abs=1e-9, rel=0)
