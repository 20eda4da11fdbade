import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from kshot.config import descriptions, document, json_schema
from kshot.config.schema import SearchSection, StudyFile
from kshot.errors import InputError
from kshot.experiment.study import prepare
from kshot_spaces import builtin
from kshot_spaces.space import Dimension
from kshot_trainables.model import catalogue
from kshot_trainables.model.training_settings import Train

ROOT = Path(__file__).parents[3]
SCHEMA = json_schema.generate()
SOUND = {"datasets": {"d": {"type": "glyphs"}}, "methods": {"A": {}}}


def faults(study):
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(study)]


def with_(text):
    return SOUND | document.parse(text, "the test").values


def test_the_shipped_schema_is_current():
    Draft7Validator.check_schema(SCHEMA)
    assert json.loads(json_schema.FILE.read_text(encoding="utf-8")) == SCHEMA, "Run python -m kshot.config.reference."


def test_it_describes_each_setting_that_has_a_description():
    models = {"MethodEntry": descriptions.MethodEntry, "Train": Train, "SearchSection": SearchSection}
    for properties, model in [
        (SCHEMA["properties"], StudyFile),
        (SCHEMA["$defs"]["Dimension"]["anyOf"][1]["properties"], Dimension),
        *((SCHEMA["$defs"][name]["properties"], model) for name, model in models.items()),
    ]:
        for key, field in model.model_fields.items():
            assert properties[key].get("description", "").split() == (field.description or "").split(), key


def test_it_accepts_every_shipped_study():
    folder = builtin.files("studies")["quickstart"].parent
    texts = [path.read_text(encoding="utf-8") for path in [*folder.rglob("*.yaml"), *ROOT.glob("examples/*.yaml")]]
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        blocks = re.findall(r"```yaml\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
        texts += [block for block in blocks if re.search(r"^(extends:|datasets:(.|\n)*^methods:)", block, re.MULTILINE)]
    assert len(texts) > 35
    for text in texts:
        assert faults(document.parse(text, "a study").values) == [], text


def test_it_accepts_every_name():
    for kind, names in catalogue.CATALOGUE.items():
        for name in names:
            method = {
                "loss": {"losses": name},
                "read-out": {"backbone": {"type": "conv64", "pool": name}},
                "pre-training loss": {"train": {"pretrain": {"loss": name}}},
            }.get(kind, {kind: name})
            change = {"datasets": {"d": {"type": name}}} if kind == "data set" else {"methods": {"A": method}}
            assert faults(SOUND | change) == []


@pytest.mark.parametrize(
    "text",
    [
        "seeds: [3, 4]\ngrid:\nsearch:\ndescription:",
        "datasets: {d: glyphs}",
        "test: {tasks: closed_set, way: 3, shot: [1, 2], noise: {sigma: 0.1}}",
        "train: {schedule: constant, pretrain: true, lr: 1e-3, episodes: 2e3}",
        "train: {schedule: {type: step, every: 5}, pretrain: {epochs: 0.5, schedule: step}}",
        "methods: {A: {head: {temperature: 2}, rejector: null, losses: global_classifier, train: {shot: matched}}}",
        "methods: {A: {prototypes: {type: cph, frozen: {lr: 0.1}}, losses: [{type: open_set_entropy, weight: 1}]}}",
        "grid: {train.way: [2, 3], test.query: 4}",
        "search: {maximize: closed_set/5way-1shot/accuracy, space: optimizer}",
        "search: {maximize: closed_set/5way-1shot/accuracy, space: {train.lr: {choices: [1], when: {train.way: 5}}}}",
    ],
)
def test_it_accepts_the_short_forms_that_kshot_does(text):
    assert prepare(with_(text), None, {}).variants
    assert faults(with_(text)) == []


@pytest.mark.parametrize(
    "text",
    [
        "seed: 5",
        "seeds: 0",
        "seeds: five",
        "datasets: {d: {type: miniimagenet, path: x}}",
        "datasets: {d: {path: x}}",
        "datasets: {d: {type: glyphs, imagesize: 28}}",
        "datasets: [d]",
        "methods: {}",
        "methods: [A]",
        "methods: {A: protonet}",
        "methods: {A: {head: protonets}}",
        "methods: {A: {heads: protonet}}",
        "methods: {A: {head: cph}}",
        "methods: {A: {head: {type: protonet, alpha: 0.5}}}",
        "methods: {A: {head: {temprature: 1}}}",
        "methods: {A: {prototypes: {type: cph, alpha: 1.5}}}",
        "methods: {A: {prototypes: {type: cph, frozen: {epochs: 3}}}}",
        "methods: {A: {rejector: none}}",
        "methods: {A: {rejector: {type: threshold, calibration: test}}}",
        "methods: {A: {losses: [global]}}",
        "backbone: resnet13",
        "train: {lr: 0}",
        "train: {way: 1}",
        "train: {episodes: 2.5}",
        "train: {shot: matched}",
        "train: {optimiser: adam}",
        "train: {schedule: cyclic}",
        "test: {tasks: [closed]}",
        "test: {shot: [0, 1]}",
        "test: {shot: []}",
        "grid: {way: [2, 3]}",
        "search: {maximize: accuracy, space: optimizer}",
        "search: {maximize: closed_set/5way-1shot/auroc, space: optimizer}",
        "search: {maximize: closed_set/5way-1shot/accuracy, space: optimiser}",
        "search: {maximize: closed_set/5way-1shot/accuracy, space: {train.lr: {min: 0.1, max: 1}}}",
        "search: {maximize: closed_set/5way-1shot/accuracy, space: {train.lr: {low: 0.1}}}",
        "search: {maximize: closed_set/5way-1shot/accuracy, space: {train.lr: 0.1}}",
    ],
)
def test_it_refuses_the_slips_that_kshot_does(text):
    with pytest.raises(InputError):
        prepare(with_(text), None, {})
    assert faults(with_(text))


def test_a_users_own_part_may_have_any_settings():
    assert faults(with_("methods: {A: {head: {type: my.heads:Mine, anything: 1}, rejector: mine:Other}}")) == []
