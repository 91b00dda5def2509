"""A damaged plan solves the network that it now describes, or is refused with the cause."""

import json
import math

import pytest
import torch

import torch_tropical as tt
from tests.stress.mutations import assert_names_a_cause, damaged, seeded, write_anew
from tests.support.networks import Net, random_net

WORDS = "null", "true", "NaN", "Infinity", "[]", "{}", '"a"', "[" * 5000, "[" * 400 + "]" * 400
JUNK = [
    *[None, True, False, -1, 0, 1, 2, 3, 1.0, 2.5, 1e308, math.inf, math.nan, 64, 300],
    *[2**31, 2**40, 2**62, 2**63 - 1, 2**63, 10**400, "", "a", "0", "false", "x" * 5000, "\0\n"],
    *["...", "\ud800", "einsum_path", "auto", "cuda", "cuda:1", "meta", "has_cuda"],
    *["int8", "int64", "bool", "half", "complex64", "float8_e5m2", "qint8", "nn", "_dynamo"],
    *[[], [[]], [0], [0, 0], [1, 0], [0, 1, 2], [[0, 1]], [1] * 70, ["x" * 5000], {}, {"a": 1}],
]
MOST_TERMS = 2**14


def saved_plans(file, count):
    texts = []
    for seed, dice in enumerate(seeded(count)):
        net = random_net(seed, 6, dice.randint(1, 7), sizes=(1, 2, 3, 4), outputs=seed % 3)
        name = dice.choice([int, chr, lambda x: (x, ("k",))])
        inputs, output = [list(map(name, x)) for x in net.inputs], list(map(name, net.output))
        net = Net(inputs, output, {name(x): size for x, size in net.sizes.items()})
        limit, terms = dice.choice([None, 128, 256, 1024]), dice.choice([None, math.inf])
        plan = net.plan(memory_limit=limit, max_terms=terms)
        plan.save(file)
        texts.append(file.read_text())
        tt.Plan.load(file).save(file)
        assert file.read_text() == texts[-1]
    return texts


def places(parent):
    """Each container in it, with each of its keys."""
    for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], list | dict):
            yield from places(parent[key])


def restructured(dice, content):
    for _ in range(dice.choice([1, 1, 2, 3])):
        everywhere = list(places(content))
        parent, key = dice.choice(everywhere)
        donor, its_key = dice.choice(everywhere)
        choices = [*dice.sample(JUNK, 3), donor[its_key], [parent[key]]]
        new = json.loads(json.dumps(dice.choice(choices)))
        if (roll := dice.random()) < 0.15:
            del parent[key]
        elif roll < 0.3 and isinstance(parent, list):
            parent.insert(key, new)
        else:
            parent[key] = new
    return content


def replanned(dice, content):
    """Still valid, but with a path, slices and sizes that no planner would have chosen."""
    labels = list({json.dumps(x): x for labels in content["inputs"] for x in labels}.values())
    content["sliced"] = dice.sample(labels, dice.randint(0, len(labels)))
    content["path"], left = [], len(content["inputs"])
    while left > 1:
        content["path"].append(dice.sample(range(left), dice.randint(1, min(left, 3))))
        left -= len(content["path"][-1]) - 1
    content["memory_limit"] = int(2 ** dice.uniform(4, 10))
    content["memory_limit_is_default"] = False
    for label in dice.sample(labels, min(len(labels), dice.randint(0, 3))):
        size = dice.choice([0, 1, 5, 6, 8, 12, 2**31, 2**63 - 1])
        for own, shape in zip(content["inputs"], content["shapes"], strict=True):
            here = 1 if dice.random() < 0.1 else size
            shape[:] = [here if x == label else old for x, old in zip(own, shape, strict=True)]
    return content


def as_label(stored):
    return tuple(map(as_label, stored)) if isinstance(stored, list) else stored


def network_in(content):
    inputs = [list(as_label(labels)) for labels in content["inputs"]]
    sizes = {}
    for labels, shape in zip(inputs, content["shapes"], strict=True):
        sizes |= {x: int(n) for x, n in zip(labels, shape, strict=True) if sizes.get(x, 1) == 1}
    return Net(inputs, list(as_label(content["output"])), sizes)


def assert_runs_rightly(dice, plan, net, shapes):
    operands = [torch.randint(-2, 3, tuple(map(int, shape))).double() for shape in shapes]
    if 0 in net.sizes.values():
        assert torch.equal(
            plan.solve(*operands).value, torch.full(net.shape(net.output), -math.inf).double()
        )
        return
    whole = [x.expand(net.shape(labels)) for x, labels in zip(operands, net.inputs, strict=True)]
    terms = net.terms(whole, "max_plus")
    task = dice.choice(["solve", "solve", "count", "log"])
    if task == "solve":
        value, assignment = plan.solve(*operands)
        assert torch.equal(value, terms.amax(-1))
        assert torch.equal(plan.contract(*operands), value)
        attained = net.score(whole, net.completed(assignment), "max_plus")
        assert torch.equal(attained.expand_as(value), value)
    elif task == "count":
        assert plan.count(*operands).count == (terms == terms.amax(-1, True)).sum(-1).tolist()
    else:
        torch.testing.assert_close(plan.contract(*operands, semiring="log"), terms.logsumexp(-1))


DAMAGE = {
    "text": lambda dice, text: damaged(dice, text, WORDS, r'"[^"]*"|[\w.+-]+'),
    "structure": lambda dice, text: json.dumps(restructured(dice, json.loads(text))).encode(),
    "choices": lambda dice, text: json.dumps(replanned(dice, json.loads(text))).encode(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_plan_runs_rightly_or_is_refused(damage, full, tmp_path):
    torch.manual_seed(0)
    file, ran = tmp_path / "plan.json", 0
    texts = saved_plans(file, 40)
    cases = (10_000 if full else 500) // (2 if damage == "choices" else 1)
    for dice in seeded(cases):
        write_anew(file, DAMAGE[damage](dice, dice.choice(texts)))
        try:
            plan = tt.Plan.load(file)
        except ValueError as error:
            assert damage != "choices"
            assert_names_a_cause(str(error).split(f"{file} is not a usable plan: ")[1])
            continue
        content = json.loads(file.read_bytes())
        assert repr(plan).startswith(f"Plan({len(content['shapes'])} operands")
        assert plan.peak_bytes(dice.choice(["contract", "backward", "count", "sample"])) >= 0
        net = network_in(content)
        if math.prod(max(size, 1) for size in net.sizes.values()) > MOST_TERMS:
            continue
        try:
            assert_runs_rightly(dice, plan, net, content["shapes"])
            ran += 1
        except (ValueError, tt.TooCostlyError) as error:
            assert str(error).startswith(("memory_limit is", "the network is too costly"))  # noqa: PT017
    assert ran > cases / 50
