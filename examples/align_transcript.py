"""Finds when each letter of a transcript is heard, with forced_align, and draws the result.

The recording is synthetic: each letter is a tone of its own pitch, buried in noise. A speech
model's log probabilities would take the place of `acoustic_model`.
"""

import argparse
import math
import string
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import pad

import torch_tropical as tt

CLASSES = "-" + string.ascii_lowercase  # The blank comes first, and is silence.
SAMPLES_PER_FRAME, FRAMES_PER_SECOND = 80, 100


def recording_of(transcript: str, noise: float) -> tuple[Tensor, Tensor]:
    """The samples of each frame, and the class that it really holds."""
    classes = []
    for word in transcript.split():
        classes += [0] * int(torch.randint(6, 14, ()))
        for letter in word:
            classes += [CLASSES.index(letter)] * int(torch.randint(5, 14, ()))
            classes += [0] * int(torch.randint(1, 4, ()))
    truth = torch.tensor(classes + [0] * 8)
    phases = 2 * math.pi * torch.arange(SAMPLES_PER_FRAME) / SAMPLES_PER_FRAME
    tones = (truth[:, None] * phases).sin()
    return tones + noise * torch.randn_like(tones), truth


def acoustic_model(frames: Tensor) -> Tensor:
    """A letter scores the strength of its pitch, and silence half that of a clean tone."""
    strengths = torch.fft.rfft(frames, norm="forward").abs()[:, 1 : len(CLASSES)]
    return (15 * pad(strengths, (1, 0), value=0.25)).log_softmax(1)


def spans_of(labels: Tensor) -> list[tuple[int, int, int]]:
    """The class, first frame and end of each letter."""
    classes, counts = labels.unique_consecutive(return_counts=True)
    ends = counts.cumsum(0)
    return torch.stack([classes, ends - counts, ends], 1)[classes > 0].tolist()


def draw(log_probs: Tensor, labels: Tensor, path: Path) -> None:
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    axes = figure.subplots()
    extent = 0, len(labels) / FRAMES_PER_SECOND, -0.5, len(CLASSES) - 0.5
    image = axes.imshow(log_probs.exp().T, "Greys", aspect="auto", origin="lower", extent=extent)
    spans = [(x, a / FRAMES_PER_SECOND, b / FRAMES_PER_SECOND) for x, a, b in spans_of(labels)]
    for label, start, end in spans:
        axes.axvspan(start, end, color="tab:orange", alpha=0.12, linewidth=0)
        axes.barh(label, end - start, 1.2, start, fill=False, edgecolor="tab:red")
    transcript = axes.secondary_xaxis("top")
    transcript.set_xticks([(a + b) / 2 for _, a, b in spans], [CLASSES[x] for x, _, _ in spans])
    axes.set_yticks(range(len(CLASSES)), ["blank", *CLASSES[1:]], fontsize=8)
    axes.set(xlabel="seconds", xlim=extent[:2], ylim=extent[2:])
    figure.colorbar(image, label="probability")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transcript", nargs="?", default="all roads lead to rome")
    parser.add_argument("--noise", type=float, default=1.8)
    parser.add_argument("--output", type=Path, default=Path("alignment.png"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    transcript = options.transcript.lower()
    letters = "".join(transcript.split())
    if not (letters.isascii() and letters.isalpha()):
        parser.error("the transcript must consist of the letters a to z, and spaces")

    torch.manual_seed(options.seed)
    frames, truth = recording_of(transcript, options.noise)
    log_probs = acoustic_model(frames)
    targets = [CLASSES.index(x) for x in letters]
    labels = tt.forced_align(log_probs[None].to(options.device), [targets]).labels[0].cpu()

    print("aligned:", "".join(CLASSES[x] for x, _, _ in spans_of(labels)))
    for name, guess in {"each alone": log_probs.argmax(1), "by the alignment": labels}.items():
        print(f"frames that are right, {name}: {(guess == truth).float().mean():.0%}")
    draw(log_probs, labels, options.output)
    print("Drew", options.output)


if __name__ == "__main__":
    main()
