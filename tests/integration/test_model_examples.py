"""The examples that train or run a model."""

import re

from matplotlib.image import imread

from tests.support.processes import run_python


def percentages(text):
    return [float(x) for x in re.findall(r"([\d.]+)%", text)]


def test_the_network_tells_the_spirals_apart(device):
    result = run_python("examples/max_plus_network.py", "--steps", 300, "--device", device)
    assert result.returncode == 0, result.stderr
    assert percentages(result.stdout)[-1] >= 97


def test_the_tagger_beats_each_word_alone_and_keeps_its_constraints(device):
    result = run_python("examples/crf.py", "--steps", 100, "--device", device)
    assert result.returncode == 0, result.stderr
    alone, alone_well_formed, right, well_formed, *readings = percentages(result.stdout)
    assert alone < 60 < 90 < right
    assert alone_well_formed < well_formed == 100
    assert readings == sorted(readings, reverse=True)
    assert result.stdout.splitlines()[2].endswith("to/O New/B-LOC England/I-LOC")


def test_the_transcript_is_aligned_and_drawn(device, tmp_path):
    picture = tmp_path / "alignment.png"
    arguments = "Good Night", "--output", picture, "--device", device
    result = run_python("examples/align_transcript.py", *arguments)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("aligned: goodnight\n")
    alone, aligned = percentages(result.stdout)
    assert alone < 70 < 80 < aligned
    assert imread(picture).std() > 0


def test_the_structuring_element_is_learned_and_drawn(device, tmp_path):
    arguments = (
        "--pairs",
        2,
        "--steps",
        100,
        "--output",
        tmp_path / "element.png",
        "--device",
        device,
    )
    result = run_python("examples/learn_structuring_element.py", *arguments)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.splitlines()[0].rpartition(" ")[2]) < 0.1
    assert imread(tmp_path / "element.png").std() > 0
