"""A predictor as files, with no pickle: a card in JSON, tensors, and trees as LightGBM's text or by skops.

The card is a schema of its own. To change it, raise `FORMAT` and migrate in `load`.
"""

import importlib
import json
import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from riskfit import conformal
from riskfit.component import Component, unwrapped
from riskfit.data.preprocessing import Encoder
from riskfit.errors import InputError
from riskfit.files import staged, write_json
from riskfit.models import fitted, networks, rules, scores
from riskfit.models.certificate import Certificate
from riskfit.models.guard import Guard
from riskfit.models.predictor import Predictor
from riskfit.models.risks import Miscoverage, Risk
from riskfit.models.scorer import Scorer

FORMAT = 2
CARD, TENSORS = "predictor.json", "tensors.safetensors"

# What a card may name: each kind, the class that it is today, and its keys.
_KINDS: dict[str, tuple[Any, str]] = {
    "predictor": (
        Predictor,
        "scorers score risk rules certificate shape slack by classes id_column case_column exact tabular seed",
    ),
    "certificate": (
        Certificate,
        "alpha confidence needed count bound miss_bound upper_limit allowed_misses certified text groups",
    ),
    "skips": (Risk, "alpha confidence threshold fails"),
    "coverage": (Miscoverage, "alpha confidence threshold fails"),
    "scorer": (Scorer, "encoder model center scale average guard caution"),
    "encoder": (Encoder, "numeric levels median knee kept center scale"),
    "guard": (Guard, "whitening typical limit caution lowest highest"),
    "given": (fitted.Given, ""),
    "estimators": (fitted.Estimators, "estimators classes"),
    "trees": (fitted.Trees, "roots features thresholds children values levels"),
    "blend": (fitted.Blend, "models weights offset"),
    "mapped": (fitted.Mapped, "model knots values"),
    "with_difficulty": (fitted.WithDifficulty, "model difficulty typical"),
    "fixed": (rules.Fixed, "values"),
    "weighted": (rules.Weighted, "positions sizes weights slopes"),
    "cross": (rules.CrossValidated, "positions models"),
    "interval": (scores.Interval, ""),
    "normalised": (scores.Normalised, ""),
    "each_end": (scores.EachEnd, ""),
    "sets": (scores.Sets, "score ambiguity per_class multilabel"),
    "exact": (conformal.Exact, ""),
    "thr": (conformal.Thr, ""),
    "aps": (conformal.APS, "randomised"),
    "raps": (conformal.RAPS, "randomised penalty free_classes"),
    "saps": (conformal.SAPS, " ".join(conformal.SAPS.model_fields)),
    "topk": (conformal.TopK, " ".join(conformal.TopK.model_fields)),
}
_NETWORKS: dict[str, Callable[..., nn.Module]] = {"mlp": networks.mlp, "resnet": networks.resnet}
# Beside those that skops trusts by itself, by module. Each holds or computes numbers, and reaches nothing else.
_HARMLESS = {
    "collections": "OrderedDict",
    "numpy": "dtype",
    "lightgbm.basic": "Booster",
    "lightgbm.sklearn": "LGBMClassifier LGBMRegressor",
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.binning": "_BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._mutual_info": "mutual_info_classif mutual_info_regression",
    "sklearn.feature_selection._univariate_selection": "chi2 f_classif f_regression r_regression",
    "sklearn.gaussian_process.kernels": "ConstantKernel DotProduct Matern Product RBF Sum WhiteKernel",
    "sklearn.metrics._classification": "accuracy_score log_loss",
    "sklearn.metrics._dist_metrics": "EuclideanDistance64 ManhattanDistance64 MinkowskiDistance64",
    "sklearn.metrics._regression": "mean_absolute_error mean_squared_error r2_score root_mean_squared_error",
    "sklearn.metrics._scorer": "_PassthroughScorer _Scorer",
    "sklearn.model_selection._split": "KFold StratifiedKFold",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
}
_TRUSTED = [f"{module}.{name}" for module, names in _HARMLESS.items() for name in names.split()]


@dataclass
class Archive:
    """What a card refers to by name."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    trust: bool = False

    def pack(self, value: Any) -> Any:
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, list | tuple):
            return [self.pack(part) for part in value]
        if isinstance(value, dict):
            return {"kind": "mapping", "items": {key: self.pack(part) for key, part in value.items()}}
        if hasattr(value, "__array__"):
            self.tensors[name := str(len(self.tensors))] = (
                torch.as_tensor(value).detach().clone().contiguous()
            )
            return {"kind": "tensor", "name": name}
        if isinstance(value, fitted.Networks):
            return self._pack_networks(value)
        # Prediction needs no more of a risk than its threshold, and nothing of how labels calibrated.
        if isinstance(value, Risk):
            value = (Risk if value.of_skips else Miscoverage)(
                **value.model_dump(include=set(Risk.model_fields))
            )
        elif isinstance(value, conformal.ambiguity.Ambiguity):
            value = conformal.Exact()
        for kind, (known, keys) in _KINDS.items():
            if type(value) is known:
                return {"kind": kind} | {key: self.pack(getattr(value, key)) for key in keys.split()}
        if isinstance(value, Component | fitted.Model | rules.Rule):
            raise InputError(f"{type(value).__name__} has no saved form without a pickle")
        return self._pack_estimator(value)

    def unpack(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return [self.unpack(part) for part in value] if isinstance(value, list) else value
        match value["kind"]:
            case "mapping":
                return {key: self.unpack(part) for key, part in value["items"].items()}
            case "tensor":
                return self.tensors[value["name"]]
            case "networks":
                return self._unpack_networks(value)
            case "lightgbm":
                import lightgbm

                return lightgbm.Booster(model_str=self.files[value["file"]].decode())
            case "skops":
                return self._unpack_estimator(self.files[value["file"]])
        known, keys = _KINDS[value["kind"]]
        values = {key: self.unpack(value[key]) for key in keys.split()}
        return known(**values | ({"shape": tuple(values["shape"])} if known is Predictor else {}))

    def _pack_networks(self, model: fitted.Networks) -> dict[str, Any]:
        factory = unwrapped(model.factory or type(model.members[0]))
        name = next((name for name, known in _NETWORKS.items() if known is factory.func), None)
        card = {
            "kind": "networks",
            "network": name or f"{factory.func.__module__}:{getattr(factory.func, '__qualname__', '<>')}",
            "arguments": factory.keywords,
            "link": model.link,
            "members": [self.pack(dict(network.state_dict())) for network in model.members],
        }
        try:
            card = json.loads(json.dumps(card))
            if name is None:
                Archive(self.tensors, trust=True)._unpack_networks(card)
        except Exception as error:  # anything, from a user's own code
            raise InputError(
                f"the network cannot be built again from its importable name and plain arguments ({error})"
            ) from error
        return card

    def _unpack_networks(self, card: dict[str, Any]) -> fitted.Networks:
        name = card["network"]
        factory = partial(_NETWORKS.get(name) or self._imported(name), **card["arguments"])
        members = []
        for packed in card["members"]:
            with torch.random.fork_rng(devices=[]):
                members.append(factory())
            members[-1].load_state_dict(self.unpack(packed), assign=True)
        return fitted.Networks(members, card["link"], factory)

    def _imported(self, name: str) -> Any:
        self._ask_consent([name.replace(":", ".")])
        module, _, inner = name.partition(":")
        try:
            found: Any = importlib.import_module(module)
            for part in inner.split("."):
                found = getattr(found, part)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"Cannot import {module}.{inner}: {error}. Put its folder on PYTHONPATH."
            ) from error
        return found

    def _ask_consent(self, names: list[str]) -> None:
        if names and not self.trust:
            raise InputError(
                f"This model needs {', '.join(names)}, and loading it runs that code. If you trust where the model "
                "came from, add --trust, pass trust=True, or set RISKFIT_TRUST=1."
            )

    def _pack_estimator(self, estimator: Any) -> dict[str, str]:
        if hasattr(estimator, "model_to_string"):
            self.files[name := f"booster-{len(self.files)}.txt"] = estimator.model_to_string().encode()
            return {"kind": "lightgbm", "file": name}
        import skops.io

        try:
            content = skops.io.dumps(estimator, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
            if _untrusted(content):
                Archive(trust=True)._unpack_estimator(content)
        except Exception as error:  # anything, from a user's own code
            raise InputError(f"skops cannot store {type(estimator).__name__} ({error})") from error
        self.files[name := f"estimator-{len(self.files)}.skops"] = content
        return {"kind": "skops", "file": name}

    def _unpack_estimator(self, content: bytes) -> Any:
        import skops.io

        self._ask_consent(others := _untrusted(content))
        return skops.io.loads(content, trusted=[*_TRUSTED, *others])


def _untrusted(content: bytes) -> list[str]:
    import skops.io

    return [name for name in skops.io.get_untrusted_types(data=content) if name not in _TRUSTED]


def save(predictor: Predictor, folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and a model is never replaced. Give a new folder.")
    archive = Archive()
    try:
        card = archive.pack(predictor)
    except InputError as error:
        raise InputError(f"The model cannot be saved: {error}.") from error
    with staged(folder) as scratch:
        write_json(scratch / CARD, {"format": FORMAT, "files": list(archive.files), "predictor": card})
        for name, content in (archive.files | {TENSORS: safetensors.torch.save(archive.tensors)}).items():
            (scratch / name).write_bytes(content)


def load(folder: str | Path, trust: bool = False) -> Predictor:
    """Open the predictor in a run's folder, or in one that `Predictor.save` wrote.

    Args:
        trust: consent to import and run a class of the user's own that the model names. RISKFIT_TRUST=1 gives it too.
    """
    given = Path(folder).expanduser()
    folder = given if (given / CARD).is_file() else given / "model"
    if not (folder / CARD).is_file():
        hint = "Give the folder of one run of riskfit train"
        if (given / "model.json").is_file():
            hint = "It is a model of riskfit fit: use riskfit triage"
        elif (given / "run.json").is_file():
            hint = "That run kept none: it failed, warned that it could not, or is from an earlier release. Train again"
        raise InputError(f"There is no saved predictor in {given}. {hint}.")
    try:
        card = json.loads((folder / CARD).read_bytes())
        if card["format"] > FORMAT:
            raise InputError(
                f"The model in {folder} was saved by a later release of riskfit. Upgrade to open it."
            )
        files = {name: (folder / Path(name).name).read_bytes() for name in card["files"]}
        tensors = safetensors.torch.load((folder / TENSORS).read_bytes())
        return Archive(tensors, files, trust or os.environ.get("RISKFIT_TRUST") == "1").unpack(
            card["predictor"]
        )
    except (InputError, ImportError):
        raise
    except Exception as error:  # each library has errors of its own for a broken file
        raise InputError(
            f"The model in {folder} is damaged ({type(error).__name__}). Copy it again, or train again."
        ) from error
