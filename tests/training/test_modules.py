"""The modules and objectives under a user's own Trainer, or in their own loop."""

import copy
from functools import partial

import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from own_parts import Gaussian, Net, Tokens
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau, StepLR
from torch.utils.data import DataLoader, TensorDataset

import riskfit
from riskfit import conformal
from riskfit.errors import InputError
from riskfit.models.risks import AmongFailing, Miscoverage
from riskfit.training import loop, objectives, set_objectives
from riskfit.training.classifier import ClassifierModule
from riskfit.training.regressor import RegressorModule

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*LeafSpec")

X = torch.randn(400, 4, generator=torch.Generator().manual_seed(0))
Y, CLASSES = 10 + 2 * X[:, 0] + X[:, 1].sin(), X[:, :3].argmax(1)
SKIPS, COVERAGE = AmongFailing(alpha=0.1, threshold=8.5), Miscoverage(alpha=0.1)
CONFTR = {"quantile": conformal.CheapQuantile(neighbours=3), "score": conformal.SmoothThr(), "temperature": 1}
DECIDES = "squared_error mse sensitivity specificity"
KINDS = {  # the objective, and what validation logs beside its loss
    "mse": (objectives.MeanSquaredError(), "mse"),
    "pinball": (objectives.Pinball(COVERAGE), "mse coverage width"),
    "ct": (objectives.ConformalTraining(COVERAGE), "squared_error outside mse coverage width"),
    "ta_crc": (objectives.TrainingAwareRiskControl(SKIPS), f"{DECIDES} outside coverage width"),
    "crt": (objectives.ConformalRiskTraining(SKIPS, 4, 0.2, 0.2), f"{DECIDES} cost"),
    "cross_entropy": (nn.CrossEntropyLoss(), "accuracy"),
    "conftr": (
        conformal.ConfTrLoss(0.1, **CONFTR, size_weight=1, free_size=0, loss_matrix=torch.eye(3)),
        "accuracy",
    ),
    "set_crt": (set_objectives.SetRiskTraining(COVERAGE, 4, 0.2, 0.2), "accuracy cost cross_entropy"),
}


class Data(pl.LightningDataModule):
    def __init__(self, kind):
        super().__init__()
        self.targets = Y if isinstance(KINDS[kind][0], loop.StackModule) else CLASSES

    def loader(self, start, stop, shuffle=False):
        return DataLoader(
            TensorDataset(X[start:stop], self.targets[start:stop]), batch_size=50, shuffle=shuffle
        )

    def train_dataloader(self):
        return self.loader(0, 200, shuffle=True)

    def calibration_dataloader(self):
        return self.loader(200, 300)

    def val_dataloader(self):
        return self.loader(300, 400)

    test_dataloader = predict_dataloader = val_dataloader


def module_of(kind, seed=0, **options):
    torch.manual_seed(seed)
    objective = copy.deepcopy(KINDS[kind][0])
    options = {"optimizer": partial(torch.optim.Adam, lr=0.02, fused=True)} | options
    if isinstance(objective, loop.StackModule):
        network = Net([4], objective.outputs)
        return RegressorModule(network, objective, shift=Y.mean(), stretch=Y.numpy().std(), **options)
    return ClassifierModule(Net([4], 3), objective, **options)


def trainer_of(**arguments):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return pl.Trainer(
        accelerator="cpu", **quiet | {"enable_checkpointing": "callbacks" in arguments} | arguments
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_module_fits_logs_saves_loads_validates_tests_and_predicts(kind, tmp_path):
    module, data, logger = module_of(kind), Data(kind), CSVLogger(tmp_path)
    best = ModelCheckpoint(tmp_path, monitor="val_loss")
    trainer = trainer_of(
        max_epochs=3, logger=logger, log_every_n_steps=2, callbacks=[best, EarlyStopping("val_loss")]
    )
    trainer.fit(module, data)
    logged, names = pd.read_csv(f"{logger.log_dir}/metrics.csv"), ["loss", *KINDS[kind][1].split()]
    assert all(logged[f"val_{name}"].count() == 3 for name in names)
    assert all(
        logged[f"train_{name}"].count() == 3 for name in module.history[0] if not name.startswith("val_")
    )
    assert logged["train_loss_step"].count() == 6 and module.history[2]["loss"] < module.history[0]["loss"]
    assert [epoch["val_loss"] for epoch in module.history] == pytest.approx(list(logged["val_loss"].dropna()))

    assert torch.load(best.best_model_path, weights_only=True)["global_step"] > 0
    fresh = module_of(kind, seed=1)
    loaded = type(module).load_from_checkpoint(
        best.best_model_path, network=fresh.network, objective=fresh.objective
    )
    (validated,), (tested,) = (step(loaded, data, verbose=False) for step in (trainer.validate, trainer.test))
    assert validated["val_loss"] == pytest.approx(best.best_model_score.item())
    assert [tested[f"test_{name}"] for name in names] == [validated[f"val_{name}"] for name in names]
    outputs = torch.cat(trainer.predict(loaded, data))
    if "mse" in names:
        assert (outputs.mean(1) - Y[300:]).square().mean().item() == pytest.approx(tested["test_mse"])
    else:
        assert (outputs.argmax(1) == CLASSES[300:]).float().mean().item() == pytest.approx(
            tested["test_accuracy"]
        )
    if "sensitivity" in names:
        skipped, failing = outputs[:, 0] - loaded.margin > 8.5, Y[300:] < 8.5
        assert tested["test_sensitivity"] == pytest.approx(1 - skipped[failing].float().mean().item())
        assert tested["test_specificity"] == pytest.approx(skipped[~failing].float().mean().item())


@pytest.mark.parametrize("kind", ["ta_crc", "crt", "conftr"])
@pytest.mark.parametrize(
    ("arguments", "steps"),
    [
        ({"max_steps": 6}, 6),
        ({"accumulate_grad_batches": 2, "gradient_clip_val": 0.1}, 4),
        ({"precision": "bf16-mixed", "gradient_clip_val": 1}, 8),
        ({"precision": "bf16-true"}, 8),
        ({"precision": "64-true", "val_check_interval": 2}, 8),
    ],
    ids=str,
)
def test_the_trainers_arguments_work(kind, arguments, steps):
    module, trainer = module_of(kind), trainer_of(max_epochs=2, **arguments)
    before = copy.deepcopy(module.network)
    trainer.fit(module, Data(kind))
    assert trainer.global_step == steps and module.history[-1]["loss"] < module.history[0]["loss"] + 1
    for layer in (1, -1):
        assert (module.network[layer].weight - before[layer].weight).abs().max() > 0.02


@pytest.mark.parametrize("kind", ["ta_crc", "conftr"])
@pytest.mark.parametrize(
    "scheduler",
    [partial(StepLR, step_size=3), partial(ReduceLROnPlateau, mode="max", patience=0)],
    ids=["step", "plateau"],
)
def test_a_resumed_run_equals_an_unbroken_one(kind, scheduler, tmp_path):
    whole = module_of(kind, scheduler=scheduler)
    trainer_of(max_epochs=4, callbacks=[ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)]).fit(
        whole, Data(kind)
    )
    resumed = module_of(kind, seed=1, scheduler=scheduler)
    trainer_of(max_epochs=4).fit(resumed, Data(kind), ckpt_path=tmp_path / "epoch=1.ckpt", weights_only=True)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_an_objective_is_a_plain_loss(kind):
    module, targets, losses = module_of(kind).eval(), Data(kind).targets, []
    objective, optimizer = module.objective, torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(20):
        margin = (
            [objective.margin(module(X[200:]), Y[200:])] if getattr(objective, "calibrates", False) else []
        )
        losses.append(objective(module(X[:200]), targets[:200], *margin))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] - 0.1


@pytest.mark.parametrize(
    "rows",
    [(X[200:300].double().numpy(), Y[200:300].numpy()), TensorDataset(X[200:300], Y[200:300])],
    ids=type,
)
def test_the_margin_is_the_current_networks_without_dropout(rows):
    module = module_of("ct", calibration=rows)
    expected = module.objective.margin(copy.deepcopy(module).eval()(X[200:300]), Y[200:300])
    trainer_of(max_steps=1).fit(module, Data("ct").train_dataloader())
    assert module.margin == pytest.approx(expected) and module.network[2].num_batches_tracked == 1
    with pytest.raises(InputError, match="calibration_dataloader"):
        trainer_of(max_steps=1).fit(module_of("ct"), Data("ct").train_dataloader())


def test_an_objectives_own_parameter_trains():
    module = RegressorModule(Net([4], 1), Gaussian())
    trainer_of(max_epochs=1).fit(module, Data("mse"))
    assert module.objective.log_spread > 0.003


def test_a_frozen_layer_leaves_dropout_and_other_batch_norms_on():
    frozen, live, modes = nn.BatchNorm1d(4).requires_grad_(False), Net([4], 1), []
    live[1].requires_grad_(False)
    live[4].register_forward_hook(lambda dropout, *_: modes.append(dropout.training))
    trainer_of(max_epochs=2).fit(RegressorModule(nn.Sequential(frozen, live), KINDS["ct"][0]), Data("ct"))
    assert sum(modes) == live[2].num_batches_tracked == 8 and frozen.num_batches_tracked == 0


def test_calibrate_keeps_a_modules_outputs_and_saves_them(tmp_path):
    class Doubled(RegressorModule):
        def forward(self, inputs):
            return 2 * super().forward(inputs)

    module = module_of("mse").eval()
    predictor = riskfit.calibrate(
        module, X[:199], Y[:199], COVERAGE, factory=partial(Net, shape=[4], outputs=1)
    )
    predictor.save(tmp_path / "model")
    found = riskfit.load(tmp_path / "model", trust=True).predict(X[:199])
    assert found["predicted"].to_numpy() == pytest.approx(module(X[:199])[:, 0].detach().numpy(), abs=1e-4)
    assert ((found["lower"] <= Y[:199].numpy()) & (Y[:199].numpy() <= found["upper"])).sum() == 180
    doubled = riskfit.calibrate(Doubled(module.network, module.objective), X, Y, COVERAGE).predict(X[:1])
    assert doubled["predicted"][0] == pytest.approx(2 * module.network(X[:1]).item(), abs=1e-5)


def test_calibrate_takes_classes_and_tokens():
    sets = riskfit.calibrate(module_of("conftr"), X, CLASSES, COVERAGE, conformal.Thr()).predict(X)
    assert sum(str(int(label)) in own for label, own in zip(CLASSES, sets["set"], strict=True)) == 361
    tokens = torch.arange(1200).view(400, 3) % 10
    assert len(riskfit.calibrate(Tokens(1), tokens, Y, SKIPS).predict(tokens[:5])["decision"]) == 5


@pytest.mark.parametrize(
    ("network", "targets", "words"),
    [
        (nn.Linear(4, 1), Y[:9], "one target for each"),
        (nn.Linear(4, 1), Y / 0, "NaN"),
        (nn.Linear(5, 1), Y, "fails on inputs"),
        (nn.Embedding(9, 1), Y, "long"),
        (nn.Linear(4, 2), CLASSES % 2, "give a score"),
    ],
)
def test_calibrate_refuses(network, targets, words):
    with pytest.raises(InputError, match=words):
        riskfit.calibrate(network, X, targets, COVERAGE)
