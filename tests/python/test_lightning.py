"""Lightning's trainer over a table, beside the same trainer over `nn.Embedding`."""

import functools
import importlib
import os
import pickle
import shutil
import warnings

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import embank
import embank.lightning
from conftest import ROOT
from nets import IDS, TARGETS, WEIGHTS, Net, assert_same, table_in
from ranks import on_ranks

pytestmark = pytest.mark.filterwarnings("ignore", 'error:table "')

FULL = {"gradient_clip_val": 0.1, "accumulate_grad_batches": 2}


@pytest.fixture(params=["lightning.pytorch", "pytorch_lightning"])
def L(request):
    return importlib.import_module(request.param)


@pytest.fixture
def lightning():
    return importlib.import_module("lightning.pytorch")


def task_for(L, table=None):
    class Task(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net(table)

        def training_step(self, batch, number):
            loss = self.net(*batch)["loss"]
            if self.trainer.precision == "16-mixed" and (number, self.global_rank) == (2, 0):
                loss = loss + self.net.words(IDS[0]).sum() * torch.inf
            return loss

        def validation_step(self, batch, number):
            self.log("score", float(abs(self.current_epoch - 1)))  # The second epoch is the best.

        test_step = validation_step

        def configure_optimizers(self):
            optimizer = self.net.optimizer(self)
            warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=8)
            return [optimizer], [{"scheduler": warm_up, "interval": "step"}]

    return Task()


def trainer_for(L, task, folder, epochs=3, scaled=False, saving=None, **options):
    saver = L.callbacks.ModelCheckpoint(
        folder, **(saving or {"monitor": "score", "save_last": True})
    )
    ours = [embank.lightning.Callback()] if hasattr(task.net.words, "table") else []
    if scaled:  # Lightning gives a CPU no scaler by itself.
        scaler = torch.amp.GradScaler("cpu", 1024.0)
        options["plugins"] = [L.plugins.MixedPrecision("16-mixed", "cpu", scaler)]
    quiet = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu"}
    return L.Trainer(max_epochs=epochs, callbacks=[saver, *ours], **quiet, **options)


def batches():
    return DataLoader(TensorDataset(IDS, TARGETS), batch_size=4)


def fit(L, table, folder, resume=None, **options):
    task = task_for(L, table)
    trainer = trainer_for(L, task, folder, **options)
    trainer.fit(task, batches(), batches(), ckpt_path=resume)
    return task, trainer


@pytest.mark.parametrize(
    "options",
    [
        FULL,
        {"gradient_clip_val": 0.01, "gradient_clip_algorithm": "value"},
        {**FULL, "precision": "bf16-mixed"},
        {**FULL, "scaled": True},
    ],
)
def test_clipping_accumulation_warm_up_and_precision_match(L, client, tmp_path, options):
    tasks = [fit(L, table, tmp_path, epochs=2, **options)[0] for table in (table_in(client), None)]
    assert_same(*(task.net.values() for task in tasks))


@pytest.mark.parametrize("save_last", [True, "link"])
def test_a_run_resumes_on_a_fresh_cluster_from_a_folder_that_was_moved(
    L, client, tmp_path, save_last
):
    fit(L, table_in(client), tmp_path / "old", epochs=2, saving={"save_last": save_last}, **FULL)
    (tmp_path / "old").rename(tmp_path / "new")
    theirs, _ = fit(L, None, tmp_path / "theirs", **FULL)
    with embank.LocalCluster(2) as cluster:
        table = table_in(embank.connect(cluster.addresses))
        ours, _ = fit(L, table, tmp_path / "new", tmp_path / "new/last.ckpt", **FULL)
        assert_same(ours.net.values(), theirs.net.values())


def test_the_best_model_has_its_rows_and_rotation_removes_the_others(L, client, tmp_path):
    best, _ = fit(L, None, tmp_path / "theirs", epochs=2)
    task, trainer = fit(L, table_in(client), tmp_path / "ours", epochs=4)
    left = {path.name: len(list(path.glob("*"))) for path in (tmp_path / "ours").iterdir()}
    assert left == {
        name + suffix: count
        for name in ("epoch=1-step=24.ckpt", "last.ckpt")
        for suffix, count in (("", 0), (".embank", 1))
    }
    trainer.test(task, batches(), ckpt_path="best", verbose=False)
    assert_same(task.net.values(), best.net.values())
    pickle.dumps(trainer.strategy.save_checkpoint.func)


def test_without_a_trainer_the_weights_warn_until_the_rows_are_restored(
    lightning, client, tmp_path
):
    best, _ = fit(lightning, None, tmp_path / "theirs", epochs=2)
    task, trainer = fit(lightning, table_in(client), tmp_path)
    path = trainer.checkpoint_callback.best_model_path
    with pytest.warns(match='table "t": the state is from step 24'):
        type(task).load_from_checkpoint(path)
    embank.lightning.restore_rows(path, task)
    assert_same(type(task).load_from_checkpoint(path).net.values(), best.net.values())
    shutil.rmtree(f"{path}.embank")
    with pytest.raises(FileNotFoundError, match=r"are missing; keep .*embank"):
        trainer.test(task, batches(), ckpt_path=path)


def test_checkpoints_may_be_at_a_url(lightning, client, tmp_path):
    best, _ = fit(lightning, None, tmp_path, epochs=2)
    task, trainer = fit(lightning, table_in(client), "memory://lightning")
    trainer.test(task, batches(), ckpt_path="best", verbose=False)
    assert_same(task.net.values(), best.net.values())


def test_the_stored_sample_resumes(lightning, client, tmp_path):
    """It is the first epoch of `fit`."""
    sample = shutil.copytree(ROOT / "tests/golden/lightning-1", tmp_path / "sample")
    ours, _ = fit(lightning, table_in(client), sample, sample / "last.ckpt", epochs=2)
    assert_same(ours.net.values(), fit(lightning, None, tmp_path, epochs=2)[0].net.values())


def test_a_table_outside_the_optimizer_is_refused(lightning, client, tmp_path):
    task = task_for(lightning, table_in(client))
    task.configure_optimizers = lambda: torch.optim.SGD(task.parameters())
    with pytest.raises(RuntimeError, match='table "t": the trainer\'s optimizer would not train'):
        trainer_for(lightning, task, tmp_path).fit(task, batches())


def test_toggling_an_optimizer_freezes_the_others_table(lightning, client, tmp_path):
    task = task_for(lightning, table_in(client))
    task.automatic_optimization = False
    rest = functools.partial(torch.optim.SGD, lr=0.1)
    task.configure_optimizers = lambda: [rest(task.parameters()), embank.torch.Optimizer(task)]

    def step(batch):
        dense, sparse = task.optimizers()
        task.toggle_optimizer(dense)
        task.manual_backward(task.net(*batch)["loss"])
        task.untoggle_optimizer(dense)
        sparse.step()

    task.training_step = step
    trainer_for(lightning, task, tmp_path, 1, saving={"save_top_k": 0}).fit(task, batches())
    assert (
        task.net.words.table[:].tolist() == WEIGHTS.tolist() and task.net.words.weight.requires_grad
    )


def test_manual_optimization_matches(lightning, client, tmp_path):
    tasks = [task_for(lightning, table) for table in (table_in(client), None)]
    for task in tasks:

        def step(batch, task=task):
            optimizer = task.optimizers()
            optimizer.zero_grad()
            task.manual_backward(task.net(*batch)["loss"])
            task.clip_gradients(optimizer, 0.1, "norm")
            optimizer.step()

        task.automatic_optimization, task.training_step = False, step
        trainer_for(lightning, task, tmp_path, 1, saving={"save_top_k": 0}).fit(task, batches())
    assert_same(*(task.net.values() for task in tasks))


def test_a_fine_tuning_run_resumes_from_a_checkpoint_that_was_renamed(lightning, client, tmp_path):
    class Thawing(lightning.callbacks.BaseFinetuning):
        def freeze_before_training(self, task):
            pass

        def finetune_function(self, task, epoch, optimizer):
            task.net.words.requires_grad_(epoch != 1)

    def run(table, folder, epochs, resume=None):
        task = task_for(lightning, table)
        trainer = trainer_for(lightning, task, folder, epochs, saving={"save_last": True})
        trainer.callbacks.append(Thawing())
        trainer.fit(task, batches(), batches(), ckpt_path=resume)
        return task.net.values()

    run(table_in(client), tmp_path, 1)
    for suffix in ("", ".embank"):
        (tmp_path / f"last.ckpt{suffix}").rename(tmp_path / f"mine.ckpt{suffix}")
    ours = run(client.table("t"), tmp_path, 3, tmp_path / "mine.ckpt")
    assert_same(ours, run(None, tmp_path / "theirs", 3))


def test_a_table_among_the_hyperparameters_warns(lightning, client, tmp_path):
    task = task_for(lightning, table_in(client))
    task.hparams["words"] = task.net.words.table
    with pytest.warns(match=r"save_hyperparameters\(ignore=\['words'\]\)"):
        trainer_for(lightning, task, tmp_path, 0).fit(task, batches())


def _on_two_ranks(rank, first, second, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(TORCHELASTIC_RUN_ID="test", GROUP_RANK="0")
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", 'table "')
    L = importlib.import_module("lightning.pytorch")
    options = {"strategy": "ddp", "devices": 2, "scaled": True, **FULL}
    theirs, _ = fit(L, None, folder / "theirs", **options)
    tables = [embank.connect(addresses).table("t") for addresses in (first, second)]
    fit(L, tables[0], folder / "ours", epochs=2, saving={"save_last": True}, **options)
    ours, _ = fit(L, tables[1], folder / "ours", folder / "ours/last.ckpt", **options)
    return ours.net.values(), theirs.net.values()


def test_all_of_it_matches_under_ddp_and_resumes_on_a_fresh_cluster(cluster, client, tmp_path):
    with embank.LocalCluster() as fresh:
        table_in(client), table_in(embank.connect(fresh.addresses))
        for values in on_ranks(_on_two_ranks, cluster.addresses, fresh.addresses, tmp_path):
            assert_same(*values)
