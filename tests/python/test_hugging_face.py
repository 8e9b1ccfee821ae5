"""Transformers' trainer and Accelerate over a table, beside the same over `nn.Embedding`."""

import os
import re
import runpy
import warnings
from contextlib import redirect_stdout
from io import StringIO
from unittest.mock import patch

import pytest
import tokenizers
import torch
import transformers
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from transformers import PreTrainedConfig, PreTrainedModel, Trainer, TrainingArguments

import embank
import embank.accelerate
import embank.transformers
from conftest import ROOT
from nets import IDS, TARGETS, Net, assert_same, table_in, train
from ranks import on_ranks

pytestmark = pytest.mark.filterwarnings("ignore", 'error:table "')

DATA = [{"ids": ids, "labels": target} for ids, target in zip(IDS, TARGETS, strict=True)]


@pytest.fixture(autouse=True)
def forget_the_precision():
    AcceleratorState._reset_state(True)


class Scored(Trainer):
    def evaluate(self, *_, **__):
        return {"eval_loss": abs(self.state.epoch - 2)}  # The second epoch is the best.


def trainer_for(table, folder, late=False, scaled=False, **options):
    settings = {
        "num_train_epochs": 3,
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "max_grad_norm": 0.1,
        "warmup_steps": 4,
        "save_strategy": "epoch",
        "logging_steps": 1,
        "use_cpu": True,
        "disable_tqdm": True,
    }
    arguments = TrainingArguments(str(folder), **{**settings, **options})
    net, ours = Net(table), [embank.transformers.Callback()] if table else []
    trainer = Scored(
        net,
        arguments,
        train_dataset=DATA,
        eval_dataset=DATA,
        optimizers=(net.optimizer(), None),
        callbacks=[] if late else ours,
    )
    for callback in ours if late else ():
        trainer.add_callback(callback)
    if scaled:  # Accelerate gives a CPU no scaler by itself.
        trainer.accelerator.scaler = torch.amp.GradScaler("cpu", 1024.0)
        trainer.accelerator.state._mixed_precision, trainer.accelerator.native_amp = "fp16", True
    return trainer


def trained(table, folder, resume=None, **options):
    trainer = trainer_for(table, folder, **options)
    trainer.train(resume_from_checkpoint=resume)
    return trainer


def norms_of(trainer):
    return [entry["grad_norm"] for entry in trainer.state.log_history if "grad_norm" in entry]


@pytest.mark.parametrize("options", [{}, {"bf16": True}, {"scaled": True}, {"max_grad_norm": 0}])
def test_clipping_accumulation_warm_up_and_precision_match(client, tmp_path, options):
    ours, theirs = (trained(table, tmp_path, **options) for table in (table_in(client), None))
    assert_same(ours.model.values(), theirs.model.values())
    assert norms_of(ours) == pytest.approx(norms_of(theirs), rel=1e-4)


@pytest.mark.parametrize("late", [False, True])
def test_a_run_resumes_on_a_fresh_cluster(client, tmp_path, late):
    whole = trained(None, tmp_path / "theirs")
    trained(table_in(client), tmp_path / "ours", late=late)
    (tmp_path / "moved").mkdir()
    (tmp_path / "ours/checkpoint-6").rename(tmp_path / "moved/checkpoint-6")
    with embank.LocalCluster(2) as cluster:
        table = table_in(embank.connect(cluster.addresses))
        ours = trained(table, tmp_path / "moved", resume=True, late=late)
        assert_same(ours.model.values(), whole.model.values())


def test_the_best_model_has_its_rows_and_rotation_removes_the_others(client, tmp_path):
    options = {"eval_strategy": "epoch", "load_best_model_at_end": True, "save_total_limit": 2}
    ours, theirs = (
        trained(table, tmp_path / str(bool(table)), num_train_epochs=4, **options)
        for table in (table_in(client), None)
    )
    assert_same(ours.model.values(), theirs.model.values())
    ours.save_model(tmp_path / "True/final")
    steps = {
        path.parent.name: embank.inspect_checkpoint(path).tables[0].step
        for path in tmp_path.glob("True/*/embank")
    }
    assert steps == {"checkpoint-12": 12, "checkpoint-24": 24, "final": 12}


def test_without_the_callback_a_resume_warns(client, tmp_path):
    trained(table_in(client), tmp_path)
    trainer = trainer_for(client.table("t"), tmp_path)
    trainer.remove_callback(embank.transformers.Callback)
    with pytest.warns(match='table "t": the state is from step 6, but its rows are at 18'):
        trainer.train(resume_from_checkpoint=str(tmp_path / "checkpoint-6"))


def test_without_the_callback_clipping_warns(client, tmp_path):
    trainer = trainer_for(table_in(client), tmp_path, max_steps=1)
    trainer.remove_callback(embank.transformers.Callback)
    del trainer.accelerator.clip_grad_norm_
    with pytest.warns(match='table "t": clipping model.parameters\\(\\) leaves its gradient out'):
        trainer.train()


@pytest.mark.parametrize("stamped", [True, False])
def test_from_pretrained_loads_the_dense_weights_and_checks_the_step(client, tmp_path, stamped):
    class Model(PreTrainedModel):
        config_class = PreTrainedConfig

        def __init__(self, config):
            super().__init__(config)
            self.net = Net(client.table("t"))
            self.post_init()

    table = table_in(client)
    model = Model(PreTrainedConfig())
    train(model.net, model.net.optimizer(), 2)
    # embank 0.1.0 saved the parameters alone.
    model.save_pretrained(tmp_path, state_dict=None if stamped else dict(model.named_parameters()))
    assert_same(Model.from_pretrained(tmp_path).net.values(), model.net.values())
    table.update([0], [[1] * 4])
    if stamped:
        with pytest.warns(match='table "t": the state is from step 2, but its rows are at 3'):
            Model.from_pretrained(tmp_path)


def test_the_trainers_own_optimizer_is_refused(client, tmp_path):
    trainer = trainer_for(table_in(client), tmp_path)
    trainer.optimizer = None
    with pytest.raises(RuntimeError, match=r'table "t": .*give the Trainer optimizers='):
        trainer.train()


def _on_two_ranks(rank, first, second, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1", ACCELERATE_TORCH_DEVICE="cpu")
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", 'table "')
    theirs = trained(None, folder / "theirs")
    assert theirs.accelerator.num_processes == 2
    tables = [embank.connect(addresses).table("t") for addresses in (first, second)]
    trained(tables[0], folder / "ours")
    ours = trained(tables[1], folder / "resumed", str(folder / "ours/checkpoint-3"))
    if rank == 0:
        ours.save_model(folder / "alone")
        assert embank.inspect_checkpoint(folder / "alone/embank").tables[0].step == 9
    return ours.model.values(), theirs.model.values()


def test_all_of_it_matches_under_ddp_and_resumes_on_a_fresh_cluster(cluster, client, tmp_path):
    with embank.LocalCluster() as fresh:
        table_in(client), table_in(embank.connect(fresh.addresses))
        for values in on_ranks(_on_two_ranks, cluster.addresses, fresh.addresses, tmp_path):
            assert_same(*values)


def accelerated(table, steps, parameters, load=None, save=None):
    accelerator, net = Accelerator(cpu=True), Net(table)
    if table:
        embank.accelerate.register_hooks(accelerator)
    net, optimizer = accelerator.prepare(net, net.optimizer())
    if load:
        accelerator.load_state(load)
    for step in steps:
        accelerator.backward(net.loss(step))
        accelerator.clip_grad_norm_(parameters(net, optimizer), 0.1)
        accelerator.clip_grad_value_(parameters(net, optimizer), 0.02)
        optimizer.step()
        optimizer.zero_grad()
    if save:
        accelerator.save_state(save)
    return net.values()


@pytest.mark.parametrize(
    "parameters",
    [
        lambda net, _: net.parameters(),
        lambda net, _: net.head.parameters(),
        lambda _, optimizer: [one for group in optimizer.param_groups for one in group["params"]],
    ],
)
def test_accelerate_clips_saves_and_loads_the_tables(client, tmp_path, parameters):
    accelerated(table_in(client), range(3), parameters, save=tmp_path)
    with embank.LocalCluster() as cluster:
        table = table_in(embank.connect(cluster.addresses))
        ours = accelerated(table, range(3, 6), parameters, load=tmp_path)
    assert_same(ours, accelerated(None, range(6), parameters))


def test_a_list_of_parameters_that_may_be_of_a_part_warns(client):
    with pytest.warns(match='table "t": it is clipped too'):
        ours = accelerated(table_in(client), range(3), lambda net, _: list(net.parameters()))
    assert_same(ours, accelerated(None, range(3), lambda net, _: net.parameters()))


def test_the_example_lowers_the_held_out_loss_and_resumes(tmp_path):
    """Over a tiny model with random weights, in place of the one that it downloads."""
    words = {f"w{number}": number for number in range(30)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    config = transformers.GPT2Config(
        vocab_size=30, n_embd=32, n_layer=1, n_head=2, initializer_range=0.1
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    (tmp_path / "text").write_text(" ".join([*words] * 100))
    main = runpy.run_path(ROOT / "examples/ngram_language_model.py")["main"]
    flags = [tmp_path / "text", "--model", tmp_path, "--length=16", "--output", tmp_path / "run"]
    losses = []
    for _ in range(2):
        with patch("sys.argv", ["", *map(str, flags)]), redirect_stdout(StringIO()) as output:
            main()
        losses.append(re.search(r"loss (\S+) without .*, (\S+) with them", output.getvalue()))
    assert losses[0].groups() == losses[1].groups()
    assert float(losses[0][2]) < float(losses[0][1]) - 0.5
