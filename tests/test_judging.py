"""References that cannot be trusted, and checks that both ways to a verdict must make."""

import copy
import itertools
import re
from html import unescape
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import fit, manifest, report, trained, vestige, weights

from vestige.core.errors import InputError
from vestige.datamodules import Digits, InMemory
from vestige.datamodules.eval_sets import eval_set_of
from vestige.evaluation.start import examine_start
from vestige.lightning_modules import SCRUB, Classifier, FineTune, NegGrad
from vestige.networks import MLP
from vestige.reporting import wording
from vestige.workflows import judge, retrain_references

QUIET = {"enable_progress_bar": False}
CPU = torch.device("cpu")


def noisy(rows, seed, columns=slice(0, 5)):
    """A task that a network learns in part, and memorises in full."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 40)).astype("f4")
    return x, (x[:, columns] + rng.normal(0, 1, (rows, 5))).argmax(1)


def network():
    return MLP((40,), 5, hidden=[128])


def learned(x, y, epochs=25):
    data = InMemory(x, y, x_test=x[:9] + 1, y_test=y[:9])
    return fit(Classifier(network(), epochs=epochs, lr=0.02, batch_size=200, seed=0), data).network


X, Y = noisy(2000, 0)
DATA = InMemory(X[:1000], Y[:1000], x_test=X[1000:], y_test=Y[1000:])
REQUEST = DATA.forgetting(fraction=0.3)


@pytest.fixture(scope="module")
def original_net():
    torch.manual_seed(0)
    return learned(X[:1000], Y[:1000])


def starting_from(source, layers):
    def fresh(seed=None):
        with torch.random.fork_rng([]):
            torch.manual_seed(0 if seed is None else seed)
            made = network()
        made.load_state_dict(
            {k: v for k, v in source.state_dict().items() if k.startswith(layers)}, False
        )
        return made

    return fresh


@pytest.mark.parametrize(
    ("source", "layers", "doubted", "attestable"),
    [
        (lambda: learned(X[:1000], Y[:1000]), "", True, False),
        (lambda: learned(X[:1000], Y[:1000]), "body", True, None),
        (lambda: learned(X[REQUEST.rows.forget], Y[REQUEST.rows.forget]), "", True, False),
        (lambda: learned(X[:1000], Y[:1000], epochs=1), "", True, True),
        (lambda: learned(*noisy(1000, 1)), "", True, True),
        (lambda: learned(*noisy(1000, 1, slice(20, 25))), "", False, True),
        (lambda: learned(*noisy(1000, 1, slice(20, 25))), "body", False, True),
        (network, "", False, True),
        (network, "none", False, True),
    ],
    ids=[
        "the same training",
        "its backbone alone",
        "only the forgotten rows",
        "an early checkpoint",
        "other rows of the task",
        "another task",
        "its backbone",
        "a saved random start",
        "a random start",
    ],
)
def test_starting_weights_that_know_the_data_are_found(
    original_net, source, layers, doubted, attestable
):
    torch.manual_seed(1)
    fresh = starting_from(source(), layers)
    assert bool(examine_start(fresh, REQUEST, original_net, CPU, None).doubt) == doubted
    attested = examine_start(fresh, REQUEST, original_net, CPU, "From last year's customers.")
    if attestable is not None:
        assert (attested.doubt is None) == attestable
    if doubted and attestable:
        assert "From last year's customers." in attested.basis


@pytest.fixture(scope="module")
def years(tmp_path_factory):
    """Last year's model saw rows 0 to 599. This year's starts from it, and adds 400."""
    folder = tmp_path_factory.mktemp("years")
    held_out = {"x_test": X[1000:], "y_test": Y[1000:]}
    for name, rows in (("old", 600), ("new", 1000)):
        ids = [f"r{k}" for k in range(rows)]
        np.savez(folder / f"{name}.npz", x=X[:rows], y=Y[:rows], ids=ids, **held_out)
    shared = "train --data Arrays --network MLP --network.hidden [64] --model.lr 0.02"
    shared += " --model.batch_size 200"
    assert vestige(shared, "--data.path", folder / "old.npz", "--out", folder / "old") == 0
    torch.save(weights(folder / "old"), folder / "copied.pt")
    for name, start in (("known", "old/weights.pt"), ("unknown", "copied.pt")):
        options = "--data.path", folder / "new.npz", "--pretrained", folder / start
        assert vestige(shared, *options, "--model.epochs 3 --out", folder / name) == 0
    return folder


def summary(folder):
    page = (folder / "report.html").read_text("utf-8")
    return unescape(re.search(r'<section id="summary">.*?</section>', page, re.S)[0])


@pytest.mark.parametrize(
    ("parent", "rows", "attest", "said", "trusted"),
    [
        ("known", range(600, 800), "", "records show that it never trained", True),
        ("known", range(599, 800), "--attest Honest", "which trained on forgotten rows", False),
        ("unknown", range(600, 800), "", "already predict the labels", False),
        ("unknown", range(600, 800), "--attest 'They joined in May.'", "They joined in May.", True),
    ],
)
def test_a_warm_start_needs_a_history_or_a_statement(
    years, tmp_path, capsys, parent, rows, attest, said, trusted
):
    (tmp_path / "ids").write_text("".join(f"r{k}\n" for k in rows))
    request = "--model Retrain --references 0 --curves accuracy --forget.ids", tmp_path / "ids"
    assert vestige("unlearn --original", years / parent, *request, "--out", tmp_path / "u") == 0
    warned = "Inconclusive." in capsys.readouterr().out
    assert warned == bool(manifest(tmp_path / "u")["doubts"]) == (not trusted or bool(attest))
    assert vestige("audit", tmp_path / "u", attest, "--references 3 --out", tmp_path / "r") == 0
    page, (entry,) = summary(tmp_path / "r"), report(tmp_path / "r")["candidates"]
    assert said in page
    assert entry["exact"] == (tmp_path / "r" / "retrained.pt").exists() == trusted
    assert ("meets the request" in page) == trusted
    assert trusted or entry["verdict"] != "consistent"


CLEARED = "exact", "consistent"
CLEARS = "meets the request|holds no trace|could not tell|consistent with"
BLOCKS = "Do not treat|does not show|traces remain|data shows"


def test_no_two_sentences_of_a_summary_contradict_each_other():
    verdicts, flags = wording.HEADLINES, itertools.product([False, True], repeat=4)
    for verdict, (exact, doubt, twins, fault) in itertools.product(verdicts, flags):
        if exact != (verdict == "exact") or ((doubt or fault) and verdict in CLEARED):
            continue
        entry = SimpleNamespace(verdict=verdict, exact=exact, status="done")
        entry.faults = [SimpleNamespace(verdict=verdict)] * fault
        entry.method = {"class_path": "vestige.lightning_modules.Retrain"}
        page = SimpleNamespace(doubts=["wrong"] * doubt, twins={"1": ["2"]} if twins else {})
        page.start, page.retrained, page.preprocessing = None, "retrained.pt", None
        card = wording.headline(entry, page), wording.meaning(entry, page)
        clears, blocks = (bool(re.search(words, " ".join(card))) for words in (CLEARS, BLOCKS))
        assert clears != blocks, card
        assert clears == (verdict in CLEARED)
        assert ("without these records" in wording.what_was_done(entry)) == exact
        assert ("meets the request" in wording.about_retrained(page)) == (not doubt and not twins)


RECIPE = {"epochs": 25, "lr": 0.02, "batch_size": 200}


@pytest.fixture(scope="module")
def references():
    return retrain_references(network, REQUEST, 4, QUIET, **RECIPE)


def first_reason(*args, **options):
    result = judge(*args, **options)
    assert result["verdict"] != "consistent"
    return result["reasons"][0]


def test_judge_makes_the_commands_checks(original_net, references):
    honest, *others = references
    clean = judge(honest, REQUEST, original_net, others)
    assert clean["faults"] == []
    assert not re.search(
        "recipe|starting|themselves", " ".join(clean["reasons"][:1]).replace("among themselves", "")
    )

    assert "Nothing was unlearned" in first_reason(original_net, REQUEST, original_net, others)
    failed = fit(NegGrad(copy.deepcopy(original_net), lr=0.1, epochs=99, seed=0), REQUEST)
    assert "The run failed" in " ".join(
        judge(failed.network, REQUEST, original_net, others)["reasons"][:2]
    )
    short = retrain_references(network, REQUEST, 4, QUIET | {"max_epochs": 1}, lr=0.001)
    assert "recipe is wrong" in first_reason(short[0], REQUEST, original_net, short[1:])
    warm = retrain_references(starting_from(original_net, ""), REQUEST, 4, QUIET, epochs=1)
    assert "starting weights" in first_reason(warm[0], REQUEST, original_net, warm[1:])
    unforgetful = retrain_references(network, DATA, 4, QUIET, **RECIPE)
    assert "themselves" in first_reason(unforgetful[0], REQUEST, original_net, unforgetful[1:])
    with pytest.raises(InputError, match="margin"):
        judge(honest, REQUEST, original_net, others, margin=0.9)
    with pytest.raises(InputError, match="needs the request"):
        judge(honest, DATA, original_net, others)
    probabilities = copy.deepcopy(honest)
    probabilities.register_forward_hook(lambda _, x, logits: logits.softmax(1))
    squashed = judge(probabilities, REQUEST, original_net, others)
    assert squashed["metrics"]["loss/auc"] == pytest.approx(clean["metrics"]["loss/auc"], abs=1e-3)


def test_judge_rechecks_earlier_requests(references):
    second = REQUEST.forgetting(fraction=0.1)
    careless = learned(*(a[np.setdiff1d(DATA.rows.train, second.rows.forget)] for a in (X, Y)))
    later = retrain_references(network, second, 3, QUIET, **RECIPE)
    assert "Earlier request 1" in first_reason(careless, second, references[0], later)


@pytest.mark.parametrize("how", ["option", "own loop"])
def test_statistics_that_were_not_refitted_clear_nothing(how):
    original, request = trained("cnn", epochs=1), Digits().forgetting(fraction=0.1)
    model = copy.deepcopy(original)
    if how == "option":
        fit(FineTune(model, epochs=1, refit_statistics=False), request)
    else:
        model.head.bias.data += 0.1
    assert "BatchNorm" in judge(model, request, original)["faults"][0]["reason"]
    fit(FineTune(model, epochs=1), request)
    assert judge(model, request, original)["faults"] == []


@pytest.mark.parametrize("split", [{}, {"unseen_fraction": 0.2}])
def test_neither_the_rewind_nor_validation_sees_an_audit_row(monkeypatch, split):
    request, seen, in_order = Digits(**split).forgetting(fraction=0.2), set(), Digits.in_order

    def spy(self, rows, *args):
        seen.update(rows.tolist())
        return in_order(self, rows, *args)

    monkeypatch.setattr(Digits, "in_order", spy)
    fit(SCRUB(MLP((64,), 10), epochs=1, rewind=True), request, limit_val_batches=1.0)
    held_out = seen - set(request.rows.train.tolist())
    assert held_out
    assert held_out <= set(eval_set_of(request, "monitor").rows.tolist())


def test_features_that_only_a_trained_head_can_read_are_doubted():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3000)
    x = rng.normal(size=(3000, 300)).astype("f4")
    x[:, 0] = (2 * y - 1) * 2 + rng.normal(0, 0.5, 3000)
    data = InMemory(x, y, test_fraction=0.4).forgetting(fraction=0.1)
    # The class shows only in the difference of two units, which share much larger noise.
    given = torch.zeros(4, 300)
    given[:, 1:] = torch.tensor(rng.normal(size=299)).float()
    given[:2, 0], given[2:, 0] = 0.3, -0.3

    def fresh(seed):
        torch.manual_seed(seed)
        network = torch.nn.Sequential(torch.nn.Linear(300, 4, bias=False), torch.nn.Linear(4, 2))
        network[0].weight.data.copy_(given)
        return network

    trained = fresh(0)
    trained[1].weight.data.copy_(torch.tensor([[-1.0, -1, 1, 1], [1, 1, -1, -1]]))
    found = examine_start(fresh, data, trained, torch.device("cpu"), None)
    assert "features that tell these classes apart" in found.doubt.reason
