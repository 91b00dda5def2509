"""Trains a tagger that finds places and organizations, with BIO constraints in its CRF.

B- begins a name, I- continues it, and O is outside any name. The network sees one word at a time,
so only the CRF can tell the city in "to New York" from the paper in "the New York Times".
"""

import argparse
import random

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import torch_tropical as tt

TAGS = ["O", "B-LOC", "I-LOC", "B-ORG", "I-ORG"]
NAMES = {
    "LOC": ["New York", "York", "England", "New England", "Isle of Man", "Times Square"],
    "ORG": ["New York Times", "Bank of England", "University of York", "Financial Times"],
}
SENTENCES = [
    "we flew to LOC",
    "the ORG opened an office in LOC",
    "a reader from LOC wrote to the ORG",
    "the mayor of LOC spoke",
    "most of the staff of the ORG live near LOC now",
]
WORDS = sorted({x for text in SENTENCES + NAMES["LOC"] + NAMES["ORG"] for x in text.split()})


def tagged_sentence() -> tuple[list[str], list[str]]:
    words, tags = [], []
    for slot in random.choice(SENTENCES).split():
        if slot in NAMES:
            name = random.choice(NAMES[slot]).split()
            words += name
            tags += [f"B-{slot}"] + [f"I-{slot}"] * (len(name) - 1)
        else:
            words.append(slot)
            tags.append("O")
    return words, tags


def numbered(rows: list[list[str]], names: list[str], device: str) -> Tensor:
    """Padded with -1."""
    numbers = [torch.tensor([names.index(x) for x in row]) for row in rows]
    return pad_sequence(numbers, batch_first=True, padding_value=-1).to(device)


def tagged_batch(count: int, device: str) -> tuple[Tensor, Tensor]:
    words, tags = zip(*(tagged_sentence() for _ in range(count)), strict=True)
    return numbered(words, WORDS, device), numbered(tags, TAGS, device)


def may_follow(before: str, tag: str) -> bool:
    return not tag.startswith("I-") or before[2:] == tag[2:]


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scores_of_words = nn.Embedding(len(WORDS), len(TAGS))
        self.crf = tt.nn.CRF(
            len(TAGS),
            batch_first=True,
            allowed=torch.tensor([[may_follow(before, tag) for tag in TAGS] for before in TAGS]),
            allowed_start=torch.tensor([may_follow("O", tag) for tag in TAGS]),
        )

    def emissions(self, words: Tensor) -> Tensor:
        return self.scores_of_words(words.clamp(min=0))

    def loss(self, words: Tensor, tags: Tensor) -> Tensor:
        return -self.crf(self.emissions(words), tags, mask=words >= 0, reduction="token_mean")


def report(name: str, guesses: list[list[int]], tags: Tensor) -> None:
    right = well_formed = 0
    for guess, truth in zip(guesses, tags.tolist(), strict=True):
        own = ["O"] + [TAGS[x] for x, true in zip(guess, truth, strict=False) if true >= 0]
        right += own[1:] == [TAGS[x] for x in truth if x >= 0]
        well_formed += all(map(may_follow, own, own[1:]))
    print(f"{name}: {right / len(tags):.0%} right, {well_formed / len(tags):.0%} well formed")


def show_readings(tagger: Tagger, sentence: str, device: str) -> None:
    emissions = tagger.emissions(numbered([sentence.split()], WORDS, device))
    for reading in tagger.crf.decode(emissions, k=3)[0]:
        probability = tagger.crf(emissions, torch.tensor([reading], device=device)).exp()
        pairs = zip(sentence.split(), reading, strict=True)
        print(f"{probability:6.1%}", *(f"{word}/{TAGS[tag]}" for word, tag in pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    random.seed(options.seed)
    torch.manual_seed(options.seed)
    tagger = Tagger().to(options.device)
    optimizer = torch.optim.Adam(tagger.parameters(), lr=0.2)
    for _ in range(options.steps):
        optimizer.zero_grad()
        tagger.loss(*tagged_batch(32, options.device)).backward()
        optimizer.step()

    words, tags = tagged_batch(500, options.device)
    with torch.inference_mode():
        emissions = tagger.emissions(words)
        report("sentences, by the emissions alone", emissions.argmax(2).tolist(), tags)
        report("sentences, by the CRF", tagger.crf.decode(emissions, mask=words >= 0), tags)
        show_readings(tagger, "we flew to New England", options.device)


if __name__ == "__main__":
    main()
