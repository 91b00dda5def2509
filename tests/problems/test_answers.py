"""The command on public files whose answers are known."""

import json

import pytest

import torch_tropical as tt
from tests.support.problem_files import DATA, INSTANCES, WIDE_INSTANCES, score, shuffled
from torch_tropical._command import main

BY_FILE = {instance.file: instance for instance in INSTANCES + WIDE_INSTANCES}
LOG_Z = {"pedigree1.uai": -41.290076947, "DBN_13.uai": 153.245747827}
COUNTS = {
    "es60fst02.gph": 97932,
    "anna.col": 4976640,
    "G11.txt": 10421888780294979978815078400,
    "t2g10_5555": 2,
    "chimera512_J124_001.txt": 1152,
    "glass40.txt": 5660928,
    "glass60.txt": 6972721226564449075200,
    "gauss60.txt": 2,
}
SLOW_ON_CPU = "chimera512_J124_001.txt", "kings60.col"


def cases(files):
    return pytest.mark.parametrize(
        ("instance", "device"),
        [
            pytest.param(BY_FILE[file], device, id=f"{file}-{device}", marks=marks)
            for file in files
            for device, marks in [("cpu", []), ("cuda", [pytest.mark.cuda])]
            if device == "cuda" or file not in SLOW_ON_CPU
        ],
    )


@pytest.fixture
def answer(instance, device, capsys):
    path = DATA / instance.file
    if not path.exists():
        pytest.skip(f"needs {instance.file} in the folder TORCH_TROPICAL_TEST_DATA")
    arguments = ["solve", str(path), "--problem", instance.problem, "--device", device, "--json"]
    arguments += ["--evidence", str(DATA / instance.evidence)] if instance.evidence else []

    def run(task, *flags):
        assert main([*arguments, "--task", task, *flags]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def methods_for(instance, device):
    is_narrow = instance in INSTANCES and (device == "cuda" or instance.width <= 25)
    return ["auto", "contract"] if is_narrow else ["auto"]


@cases(BY_FILE)
def test_the_value_is_the_known_one_and_the_assignment_has_it(instance, device, answer):
    evidence = instance.evidence and DATA / instance.evidence
    for method in methods_for(instance, device):
        printed = answer("best", "--method", method)
        assert type(printed["value"]) is type(instance.answer)
        assert printed["value"] == pytest.approx(instance.answer, abs=instance.tolerance, rel=0)
        scored = score(DATA / instance.file, instance.problem, printed["assignment"], evidence)
        assert scored == pytest.approx(printed["value"], abs=1e-9, rel=0)


@cases([x.file for x in WIDE_INSTANCES if x.file not in SLOW_ON_CPU])
@pytest.mark.usefixtures("answer")
def test_the_numbering_does_not_matter(instance, device, tmp_path):
    path, evidence = shuffled(instance, tmp_path)
    value, assignment = tt.problems.read(path, instance.problem, evidence).solve(device=device)
    assert value.item() == pytest.approx(instance.answer, abs=instance.tolerance, rel=0)
    scored = score(path, instance.problem, assignment.tolist(), evidence)
    assert scored == pytest.approx(value.item(), abs=1e-9, rel=0)


@cases(LOG_Z)
def test_the_partition_function(instance, answer):
    assert answer("logz") == {"log_z": pytest.approx(LOG_Z[instance.file], abs=1e-9, rel=0)}


@cases(COUNTS)
def test_the_number_of_optima(instance, device, answer):
    value = pytest.approx(instance.answer, abs=instance.tolerance, rel=0)
    for method in methods_for(instance, device):
        assert answer("count", "--method", method) == {
            "value": value,
            "count": COUNTS[instance.file],
        }
