"""A part that reads the other queries says so, and is then given all of them and marked. Otherwise it is refused."""

import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans

import kshot
from kshot_trainables.inference import scorer
from tests import helpers
from tests.study.own_parts import on_features, write_parts

pytestmark = pytest.mark.usefixtures("lean")

PARTS = """
class Undeclared(Head):
    '''Lloyd's algorithm on the queries, from the prototypes.'''
    class Settings(HeadSettings):
        pass
    def forward(self, outputs):
        query, centres = outputs.inputs.query, outputs.prototypes
        for _ in range(2):
            members = nn.functional.one_hot(torch.cdist(query, centres).argmin(2), centres.shape[1]).float().mT
            sizes = members.sum(2, keepdim=True)
            centres = (members @ query / sizes.clamp(min=1)).where(sizes > 0, centres)
        return -torch.cdist(query, centres)

class KMeans(Undeclared):
    class Settings(HeadSettings):
        transductive = True

class AcrossEpisodes(KMeans):
    def forward(self, outputs):
        query = outputs.inputs.query
        return -torch.cdist(query - query.mean((0, 1)), outputs.prototypes)

class ByPlace(KMeans):
    def forward(self, outputs):
        return nearest(outputs).cumsum(1)

class OnceTrained(Head):
    class Settings(HeadSettings, WeightedSettings):
        learns = True
    def __init__(self, settings, dimensions):
        super().__init__(settings, dimensions)
        self.gate = nn.Parameter(torch.zeros(()))
    def forward(self, outputs):
        return nearest(outputs) + self.gate * nearest(outputs).mean(1, keepdim=True)

class Remembering(OnceTrained):
    def forward(self, outputs):
        self.gate.data += 1
        return nearest(outputs) * (1 + self.gate)

class Ranking(Rejector):
    def forward(self, outputs):
        best = outputs.logits.amax(2)
        return Verdict(best - best.median(1, keepdim=True).values, outputs.logits)

class Shifted(Prototypes):
    def forward(self, inputs):
        return inputs.class_mean(inputs.support) + inputs.query.mean(1, keepdim=True) / 10

class Dropping(Undeclared):
    def forward(self, outputs):
        query = nn.functional.dropout(outputs.inputs.query, 0.2, training=True)
        return -torch.cdist(query + np.random.rand() + random.random(), outputs.prototypes)

class BatchStatistics(Small):
    def __init__(self, settings, dimensions):
        super().__init__(settings, dimensions)
        self.blocks.append(nn.BatchNorm2d(2, track_running_stats=False))
"""


@pytest.fixture(autouse=True)
def parts(tmp_path):
    write_parts(tmp_path, PARTS)


def test_predict_clusters_all_images_together_as_scikit_learn_does(study, shared_photos, tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "_VALUES_IN_A_BLOCK", 1)
    study |= {"methods": {"Mine": {"head": "mine:KMeans"}}, "seeds": 1, "precision": "float32"}
    helpers.run(helpers.save(study, tmp_path), tmp_path / "out")
    kshot.export(tmp_path / "out", to=tmp_path / "model.safetensors", mlflow=False)
    model = kshot.load(tmp_path / "model.safetensors", parts=tmp_path)
    files = {f"test{label}": sorted(map(str, (shared_photos / f"test/test{label}").iterdir())) for label in range(3)}
    queries = [path for paths in files.values() for path in paths[4:]]
    found = model.predict({name: paths[:4] for name, paths in files.items()}, queries)

    prototypes = torch.stack([model.scorer.embed_files(paths[:4]).mean(0) for paths in files.values()])
    vectors = model.scorer.embed_files(queries).double().numpy()
    expected = KMeans(3, init=prototypes.double().numpy(), n_init=1, max_iter=2, tol=0).fit(vectors)
    assert found.label.tolist() == [f"test{label}" for label in expected.labels_]
    assert found.score.to_numpy() == pytest.approx(-expected.transform(vectors).min(1), abs=1e-3)


def test_predict_refuses_too_few_images_for_a_method_that_shares_them_out(study, shared_photos, tmp_path):
    study |= {"methods": {"PT-MAP": {"head": "pt_map"}}, "seeds": 1}
    helpers.run(helpers.save(study, tmp_path), tmp_path / "out")
    model = kshot.load(tmp_path / "out")
    files = {f"test{label}": sorted(map(str, (shared_photos / f"test/test{label}").iterdir())) for label in range(3)}
    support = {name: paths[:4] for name, paths in files.items()}
    assert len(model.predict(support, [path for paths in files.values() for path in paths[4:6]])) == 6
    with pytest.raises(kshot.InputError, match="pt_map judges each image by the others, and needs at least 6"):
        model.predict(support, files["test0"][4:5])


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ({"head": "mine:Undeclared"}, "mine:Undeclared gives for a query depends on the other queries"),
        ({"head": "mine:OnceTrained", "train": {"episodes": 20, "lr": 0.1}}, "set transductive = True"),
        ({"rejector": "mine:Ranking"}, "mine:Ranking gives for a query depends on the other queries"),
        ({"prototypes": "mine:Shifted"}, "mine:Shifted gives for a query depends on the other queries"),
        ({"head": "mine:AcrossEpisodes"}, "depends on the queries of other episodes"),
        ({"head": "mine:Remembering"}, "gives other scores when it is given the same episode again"),
    ],
)
def test_a_part_that_reads_queries_that_it_may_not_gets_no_number(method, cause, tmp_path):
    test = {"tasks": ["closed_set", "open_set"], "way": 3, "shot": 2, "episodes": 5}
    results = helpers.incomplete(on_features(tmp_path, {"Mine": method}, test=test), tmp_path / "out")
    assert results.seeds.value.isna().all()
    (stored,) = helpers.stored_results(tmp_path / "out").values()
    assert cause in stored["cause"]


def test_a_backbone_that_normalises_by_its_batch_is_refused_before_it_trains(study, tmp_path, steps_trained):
    study |= {"backbone": "mine:BatchStatistics", "seeds": 1}
    helpers.incomplete(helpers.save(study, tmp_path), tmp_path / "out")
    (stored,) = helpers.stored_results(tmp_path / "out").values()
    assert "depends on the other images of its batch" in stored["cause"]
    assert steps_trained == []


def test_a_part_that_draws_random_numbers_is_not_taken_for_transductive(tmp_path):
    results = helpers.run(on_features(tmp_path, {"Mine": {"head": "mine:Dropping"}}), tmp_path / "out")
    assert np.isfinite(results.seeds.value).all()


def test_the_contract_allows_it_the_queries_but_not_their_order(tmp_path):
    options = {"backbone": "conv64", "train": {"episodes": 25, "way": 5}}
    kshot.check_part(tmp_path, head="mine:KMeans", **options)
    with pytest.raises(AssertionError, match="a transductive score does not depend on the order of queries"):
        kshot.check_part(tmp_path, head="mine:ByPlace", train={"episodes": 0})
