"""Lightning from the command line: callbacks, checkpoints, the Trainer's arguments and networks of one's own."""

import shutil

import numpy as np
import pytest
import torch
from own_parts import ONE, TOY, arrays, custom, networks, run, weights

import riskfit as package
from riskfit.errors import InputError
from riskfit.experiment.settings import compose_settings
from riskfit.training import minibatches, module, set_objectives

TA_CRC = ["method=ta_crc", *ONE, *custom("Net"), "batch_size=800"]
PRETRAINING = (
    "+method.pretraining={_target_:riskfit.training.network.Pretraining,epochs:2,batch_size:50,lr:0.01}"
)
CONFTR = ["method=conftr", *TOY, "method.network.dropout=0.2", PRETRAINING.replace("+", "++")]
RUNS = {
    "ta_crc": [*TA_CRC, "members=2"],
    "conftr": [*CONFTR, "method.augmentation.noise=0.1"],
    "last_layer": [*CONFTR, "method.last_layer=true", "method.rate_drops=[0.3,0.7]"],
}


def test_the_command_writes_checkpoints_in_the_runs_folder(riskfit, tmp_path):
    words = *TA_CRC, "callbacks=checkpoint", "++trainer.gradient_clip_val=1", "tracking=null"
    done = riskfit("train", *words, "epochs=2", "hydra.run.dir=first")
    assert done.returncode == 0, done.stderr
    last = tmp_path / "first/checkpoints/fold0-member0/last.ckpt"
    assert torch.load(last, weights_only=True)["epoch"] == 1 and "Lightning" not in done.stderr
    assert riskfit("train", *words, "epochs=3", "ckpt_path=first", "hydra.run.dir=second").returncode == 0
    assert len(list(tmp_path.glob("second/checkpoints/*/epoch=2*"))) == 1
    assert {path.name for path in tmp_path.iterdir()} == {"first", "second"}


@pytest.mark.parametrize("name", RUNS)
def test_a_resumed_run_equals_an_unbroken_one(name, tmp_path, monkeypatch):
    words = *RUNS[name], "epochs=4", "callbacks=checkpoint"
    whole, steps, step = run(*words), [], module.ConformalModule.training_step

    def counted(self, *arguments):
        if len(steps) == limit:
            raise SystemExit(143)
        steps.append(None)
        return step(self, *arguments)

    monkeypatch.setattr(module.ConformalModule, "training_step", counted)
    limit = None
    run(*words, "trainer.max_epochs=2", folder=tmp_path / "short")
    resumed, total = run(*words, f"ckpt_path='{tmp_path / 'short'}'"), len(steps)
    assert weights(resumed).equal(weights(whole)) and resumed.curves == whole.curves
    assert resumed.predictions.equals(whole.predictions)

    for limit in (total // 3, total - 1):  # in pretraining or the first member, and in the last epoch
        steps.clear()
        with pytest.raises(SystemExit):
            run(*words, folder=(folder := tmp_path / str(limit)))
        (folder / "checkpoints/half-written.ckpt").write_bytes(b"PK")
        steps[:] = [None] * (limit + 1)
        requeued = run(*words, folder=folder, resume=True)
        assert weights(requeued).equal(weights(whole)) and len(steps) - limit - 1 < total


def test_a_file_resumes_and_a_constant_schedule_may_grow(tmp_path):
    run(*TA_CRC, "epochs=2", "callbacks=checkpoint", folder=tmp_path)
    resumed = run(*TA_CRC, "epochs=4", f"ckpt_path='{tmp_path}/checkpoints/fold0-member0/last.ckpt'")
    assert resumed.predictions.equals(run(*TA_CRC, "epochs=4").predictions)


def test_a_model_that_stopped_early_stays_stopped(tmp_path):
    stopping = "callbacks=[early_stopping,checkpoint]", "callbacks.early_stopping.patience=1"
    words = *TA_CRC, *stopping, "+callbacks.early_stopping.min_delta=99"
    whole = run(*words, folder=tmp_path)
    assert len(whole.curves["val_loss"]) == 2
    assert weights(run(*words, folder=tmp_path, resume=True)).equal(weights(whole))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    run(*TA_CRC, "epochs=2", "callbacks=checkpoint", folder=folder)
    return folder


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("seed=1", "other rows"),
        ("dataset.seed=1", "other rows"),
        ("split.test_share=0.3", "other rows"),
        ("method=crc", "other rows"),  # ta_crc learnt from the rows that would calibrate
        ("method=ct", "method.objective"),
        ("method.optimizer.lr=0.5", "method.optimizer"),
        ("callbacks=early_stopping", "validation rows"),
        ("epochs=1", "max_epochs"),
        ("ckpt_path=absent.ckpt", "No such file"),
        (f"ckpt_path='{__file__}'", "damaged"),
    ],
)
def test_a_checkpoint_of_other_rows_or_settings_is_refused(saved, change, words):
    key = change.partition("=")[0] + "="
    others = [word for word in [*TA_CRC, "epochs=3", f"ckpt_path='{saved}'"] if not word.startswith(key)]
    with pytest.raises(InputError, match=words):
        run(*others, change)


def test_a_strangers_checkpoint_is_not_loaded_under_slurm(saved, tmp_path, monkeypatch):
    words = *TA_CRC, "epochs=3", "seed=1"
    expected, stranger = weights(run(*words)), saved / "checkpoints/fold0-member0/last.ckpt"
    monkeypatch.chdir(tmp_path)
    for name, value in {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "riskfit", "SLURM_JOB_ID": "7"}.items():
        monkeypatch.setenv(name, value)
    own = tmp_path / "checkpoints/fold0-member0"
    own.mkdir(parents=True)
    for folder in (tmp_path, own.parent):
        shutil.copy(stranger, folder / "hpc_ckpt_1.ckpt")
    assert weights(run(*words, "+trainer.default_root_dir=.", folder=tmp_path, resume=True)).equal(expected)
    assert weights(run(*words, folder=tmp_path)).equal(expected)
    shutil.copy(stranger, own / "hpc_ckpt_1.ckpt")
    with pytest.raises(InputError, match="Move it away"):
        run(*words, folder=tmp_path)


@pytest.mark.parametrize(
    "words", [TA_CRC, ["method=certified", *ONE], ["method=thr", *TOY]], ids=lambda w: w[0]
)
def test_early_stopping_sees_training_rows_alone(words, monkeypatch):
    seen, folds, tensors = [], [], minibatches._tensors
    monkeypatch.setattr(minibatches, "_tensors", lambda *given: seen.append(set(given[2])) or tensors(*given))
    kind = type(compose_settings(words).method.calibrator)
    calibrate = kind.calibrate
    monkeypatch.setattr(
        kind, "calibrate", lambda self, trained: folds.append(trained.fold) or calibrate(self, trained)
    )
    assert len(run(*words, "epochs=2", "callbacks=early_stopping").curves["val_loss"]) == 2
    (validation, training), fold = seen, folds[0]
    assert validation and not validation & training and validation | training == set(fold.train)
    assert not validation & {*fold.calibration, *fold.test}


@pytest.mark.parametrize(
    ("setting", "outcome"),  # the epochs that it trains, or words of its message
    [
        ("+trainer.max_steps=1", 1),
        ("+trainer.fast_dev_run=true", 1),
        ("+trainer.max_time={minutes:9}", 2),
        ("trainer.max_epochs=3", 3),
        ("+trainer.accelerator=auto +trainer.strategy=auto", 2),
        ("trainer.precision=bf16-mixed trainer.gradient_clip_val=1 +trainer.accumulate_grad_batches=2", 2),
        ("trainer.precision=64", 2),
        ("+trainer.barebones=true", 2),
        ("+trainer.overfit_batches=1 +trainer.deterministic=true", 2),
        ("+trainer.val_check_interval=1 +trainer.num_sanity_val_steps=1 callbacks=checkpoint", 2),
        ("+trainer.check_val_every_n_epoch=2 +trainer.reload_dataloaders_every_n_epochs=1", 2),
        ("+trainer.enable_checkpointing=true +trainer.enable_progress_bar=true", 2),
        ("+trainer.callbacks=[{_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:val_mse}]", 2),
        ("+trainer.plugins={_target_:pytorch_lightning.plugins.TorchCheckpointIO}", 2),
        ("method.scheduler._target_=torch.optim.lr_scheduler.ReduceLROnPlateau", 2),
        ("optimizer=custom method.optimizer._target_=torch.optim.LBFGS +method.optimizer.max_iter=2", 2),
        ("+trainer.accelerator=tpu", "xla"),
        ("+trainer.strategy=ddp", "whole command"),
        ("+trainer.strategy=ddp_find_unused_parameters_true trainer.devices=2", "whole command"),
        ("+trainer.num_nodes=2", "whole command"),
        ("+trainer.strategy=deepspeed", "[dD]eep[sS]peed"),
        ("+trainer.logger=mlflow", "_target_"),
        ("trainer.precision=8", "Precision"),
        ("trainer.devices=0", "devices"),
        ("trainer.max_epochs=many", "whole number"),
        ("trainer.max_epochs=0", "no step"),
        ("+trainer.limit_train_batches=0", "no step"),
        ("+trainer.limit_test_batches=1", "no effect"),
        ("+trainer.val_check_interval=999", "val_check_interval"),
        ("+trainer.max_epoch=2", "no setting"),
        ("+trainer.enable_checkpointing=false callbacks=checkpoint", "enable_checkpointing"),
        ("callbacks=early_stopping callbacks.early_stopping.monitor=test_loss", "test_loss"),
        ("callbacks=checkpoint callbacks.checkpoint.monitor=val_size", "val_size"),
        ("callbacks=checkpoint callbacks.checkpoint.monitor=size", "size"),
        ("+callbacks.stop=3", "Callback"),
        ("method.scheduler._target_=torch.optim.lr_scheduler.StepLR", "method.scheduler"),
        ("optimizer=sgd method.optimizer.lr=1e9", "diverged"),
    ],
)
def test_a_setting_works_or_gets_a_message(setting, outcome, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = *TA_CRC, "epochs=2", *setting.split()
    if isinstance(outcome, str):
        with pytest.raises(InputError, match=outcome):
            run(*words)
    else:
        assert len(run(*words).curves["loss"]) == outcome
    assert not list(tmp_path.iterdir()) and not torch.are_deterministic_algorithms_enabled()


def test_loggers_and_the_profiler_report(tmp_path, caplog):
    logger = f"+trainer.logger={{_target_:pytorch_lightning.loggers.CSVLogger,save_dir:'{tmp_path}/own'}}"
    run(*TA_CRC, "epochs=1", "members=2", logger)
    run(
        *TA_CRC,
        "epochs=1",
        "+trainer.logger=true",
        "+trainer.profiler=simple",
        "+trainer.default_root_dir=" + f"'{tmp_path}/root'",
    )
    assert [len(list(tmp_path.glob(f"{name}/**/metrics.csv"))) for name in ("own", "root")] == [2, 1]


def test_an_objectives_own_parameter_trains():
    curves = run("method=cp", *ONE, "epochs=2", "method.objective._target_=own_parts.Gaussian").curves
    assert curves["spread"][1] > curves["spread"][0] > 0


def test_pretraining_keeps_label_smoothing(monkeypatch):
    seen, terms = set(), set_objectives.CrossEntropy.terms
    monkeypatch.setattr(
        set_objectives.CrossEntropy,
        "terms",
        lambda self, *given: seen.add(self.label_smoothing) or terms(self, *given),
    )
    run(*CONFTR, "epochs=1", "method.objective.label_smoothing=0.1", "method.objective.cross_entropy=0")
    assert seen == {0.1}


@pytest.mark.parametrize(
    ("method", "network"), [("cqr", "Lazy"), ("ta_crc", "Flat"), ("cqr", "ByClasses"), ("thr", "ByClasses")]
)
def test_a_network_of_ones_own_trains_and_is_saved(method, network, tmp_path):
    result = run(f"method={method}", *(TOY if method == "thr" else ONE), *custom(network), "epochs=2")
    result.predictor.save(tmp_path / "model")
    (loaded,) = package.load(tmp_path / "model", trust=True).scorer.model.members
    torch.testing.assert_close(loaded.state_dict(), networks(result)[0].state_dict())


def test_a_network_that_does_not_fit_gets_a_message():
    with pytest.raises(InputError, match=r"shape \(batch, 2\)"):
        run("method=cqr", *ONE, *custom("Flat"))
    with pytest.raises(InputError, match=r"own_parts.py, line \d+: .*misspelt"):
        run("method=cp", *ONE, *custom("Faulty"))


def test_tokens_work_as_the_message_says(tmp_path):
    tokens = np.random.default_rng(0).integers(10, size=(300, 6))
    words = "method=cp", *ONE, *custom("Tokens"), "epochs=20", "method.optimizer.lr=0.3"
    with pytest.raises(InputError, match=r"\(rows, length, 1\)"):
        run(*arrays(tmp_path, tokens, tokens.mean(1)), *words)
    curve = run(*arrays(tmp_path, tokens[..., None], tokens.mean(1)), *words).curves["loss"]
    assert curve[-1] < curve[0] / 3
