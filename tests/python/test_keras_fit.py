"""Checkpoints, local copies and other idioms of Keras, on whichever back end it has."""

import copy
import functools
import os
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import embank
import embank.keras
from conftest import ROOT

pytestmark = pytest.mark.filterwarnings('error:table "')

ON_TORCH = keras.backend.backend() == "torch"
ROWS, DIM, RATE = 30, 4, 0.25
RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((ROWS, DIM)).astype(np.float32)
X, Y = RNG.integers(0, ROWS, (32, 5)) | np.eye(1, 5, dtype=int), RNG.random((32, 1), np.float32)


def layer_in(client=None, name="k", **options):
    if client is None:
        return keras.layers.Embedding(ROWS, DIM, mask_zero=True, weights=WEIGHTS.copy(), name=name)
    table = client.create_table(name, ROWS, DIM, optimizer=embank.Adagrad(RATE, 1e-12, 0.1))
    table[:] = WEIGHTS
    return embank.keras.Embedding(table, mask_zero=True, name=name, **options)


class SummingAdagrad(keras.optimizers.Adagrad):
    """On TensorFlow, Keras's own squares each gradient of a repeated ID apart."""

    def update_step(self, gradient, variable, rate):
        super().update_step(
            keras.ops.convert_to_tensor(gradient, sparse=False) + 0 * variable, variable, rate
        )


def adagrad(client):
    return (keras.optimizers.Adagrad if client else SummingAdagrad)(RATE, epsilon=1e-12)


def model_in(client=None, optimizer=None, **options):
    layers = [layer_in(client, name, **options) for name in ("k", "other")]
    ids = keras.Input((5,), dtype="int64")
    hidden = keras.layers.GlobalAveragePooling1D()(layers[0](ids)) * layers[1](ids[:, 0])
    hidden = keras.layers.Dropout(0.2, seed=1)(hidden + layers[0](ids[:, 1]))
    head = keras.layers.Dense(
        1, kernel_initializer=keras.initializers.GlorotUniform(2), name="head"
    )
    model = keras.Model(ids, head(hidden))
    model.compile(optimizer or adagrad(client), "mse")
    return model


def values_of(model):
    layers = [model.get_layer(name) for name in ("k", "other", "head")]
    return [one.table[:] if hasattr(one, "table") else one.get_weights()[0] for one in layers]


def assert_same(ours, theirs):
    for pair in zip(values_of(ours), values_of(theirs), strict=True):
        assert_allclose(*pair, atol=1e-5)
    assert abs(values_of(theirs)[0] - WEIGHTS).max() > 0.01


def fit(model, epochs, *callbacks):
    """The second epoch is the best."""
    score = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: logs.update(score=abs(epoch - 1))
    )
    model.fit(X, Y, 8, epochs=epochs, shuffle=False, verbose=0, callbacks=[score, *callbacks])
    return model


def stopping():
    return keras.callbacks.EarlyStopping("score", patience=2, mode="min", restore_best_weights=True)


def saving(path):
    return keras.callbacks.ModelCheckpoint(
        path, "score", mode="min", save_best_only=True, save_weights_only=path.suffix == ".h5"
    )


def test_fit_resumes_on_a_fresh_cluster(client, tmp_path):
    fit(model_in(client), 2, embank.keras.Checkpoint(tmp_path))
    with embank.LocalCluster(2) as cluster:
        ours = fit(
            model_in(embank.connect(cluster.addresses)), 4, embank.keras.Checkpoint(tmp_path)
        )
        assert_same(ours, fit(model_in(), 4))
        again = keras.Model(ours.input, ours.output)
        again.compile(adagrad(client), "mse")
        with pytest.warns(match="has had 4 epochs already"):
            fit(again, 4, embank.keras.Checkpoint(tmp_path))
        assert fit(ours, 1).get_layer("k").table.step == 20
    assert [path.name for path in (tmp_path / "epochs").iterdir()] == ["4"]


@pytest.mark.skipif(ON_TORCH, reason="Its dropout draws other numbers.")
def test_the_stored_sample_resumes(client, tmp_path):
    """It is the first epoch of `fit`."""
    sample = shutil.copytree(ROOT / "tests/golden/keras-checkpoint-1", tmp_path / "sample")
    assert_same(fit(model_in(client), 2, embank.keras.Checkpoint(sample)), fit(model_in(), 2))


def test_another_optimizers_checkpoint_is_refused_before_a_row_changes(client, tmp_path):
    first = fit(fit(model_in(client), 1, embank.keras.Checkpoint(tmp_path)), 1)
    model = keras.Model(first.input, first.output)
    model.compile("adam", "mse")
    with pytest.raises(ValueError, match="another model or optimizer"):
        fit(model, 2, embank.keras.Checkpoint(tmp_path))
    assert model.get_layer("k").table.step == 8


def test_a_second_fit_goes_on_from_the_live_model_unless_the_first_failed(client, tmp_path):
    ours, saver = model_in(client), embank.keras.Checkpoint(tmp_path)
    failing = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: 1 / (epoch - 1))
    with pytest.raises(ZeroDivisionError):
        fit(ours, 2, failing, saver)
    fit(fit(fit(ours, 2, saver), 1), 2, saver)
    assert_same(ours, fit(model_in(), 5))


def test_weights_from_another_run_at_the_same_step_get_their_rows_or_warn(client, tmp_path):
    path = tmp_path / "best.weights.h5"
    fit(model_in(client), 2, saving(path), embank.keras.Checkpoint(tmp_path / "run"))
    client.drop_table("k"), client.drop_table("other")
    other = fit(model_in(client, keras.optimizers.Adagrad(0.01)), 2)
    with pytest.warns(match='table ".*": these weights were saved with another table'):
        other.load_weights(path)
    embank.keras.Checkpoint(tmp_path / "run").set_model(other)
    other.load_weights(path)
    assert_same(other, fit(model_in(), 2))


def test_the_stored_weights_name_their_step(client):
    """They were saved after one epoch of `fit`."""
    model = fit(model_in(client), 2)
    with pytest.warns(match="these weights are from step 4, but its rows stay at 8"):
        model.load_weights(ROOT / "tests/golden/keras-2.weights.h5")


def test_the_back_ends_own_way_to_load_older_weights_warns(client, tmp_path):
    model = fit(model_in(client), 1)
    if ON_TORCH:
        load = functools.partial(model.load_state_dict, copy.deepcopy(model.state_dict()))
    else:
        import tensorflow as tf

        saver = tf.train.Checkpoint(model=model)
        load = functools.partial(saver.restore, saver.save(tmp_path / "tf"))
    load()
    fit(model, 1)
    with pytest.warns(match="these weights are from step 4, but its rows stay at 8"):
        load()


@pytest.mark.skipif(ON_TORCH, reason="It uses a tape.")
def test_a_loop_that_assigns_the_new_values_trains_the_table(client):
    import tensorflow as tf

    table = client.create_table("t", 3, 2, init=embank.Constant(1), optimizer=embank.SGD(0.25))
    layer = embank.keras.Embedding(table)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(tf.constant([1])))
        (variable,) = layer.trainable_variables
        variable.assign(variable - 0.25 * tape.gradient(loss, variable))

    step(), tf.function(step)()
    assert table[:][:, 0].tolist() == [1, 0.5, 1]


@pytest.mark.parametrize("order", [1, -1])
def test_early_stopping_goes_back_to_the_best_rows(client, tmp_path, order):
    callbacks = [stopping(), embank.keras.Checkpoint(tmp_path)][::order]
    assert_same(fit(model_in(client), 9, *callbacks), fit(model_in(), 2))


@pytest.mark.parametrize("name", ["best.weights.h5", "best.keras"])
def test_the_best_weights_load_with_their_rows(client, tmp_path, name):
    last = keras.callbacks.ModelCheckpoint(tmp_path / "last.keras")
    ours = fit(
        model_in(client),
        4,
        saving(tmp_path / name),
        last,
        embank.keras.Checkpoint(tmp_path / "run"),
    )
    best = fit(model_in(), 2)
    ours.load_weights(tmp_path / name)
    assert_same(ours, best)
    with embank.LocalCluster() as cluster:
        fresh = model_in(embank.connect(cluster.addresses))
        fresh.optimizer.build(fresh.trainable_variables)
        embank.keras.Checkpoint(tmp_path / "run").set_model(fresh)
        fresh.load_weights(tmp_path / name)
        assert_same(fresh, best)


def test_without_the_callback_older_weights_warn(client, tmp_path):
    model, paths = model_in(client), [tmp_path / "best.weights.h5", tmp_path / "best.keras"]
    older = 'table ".*": these weights are from step 8, but its rows stay at 16'
    with pytest.warns(match=older):
        fit(model, 9, stopping(), *map(saving, paths))
    with pytest.warns(match=older):
        model.load_weights(paths[0])
    with pytest.warns(match=older):
        keras.saving.load_model(paths[1])
    model.set_weights(model.get_weights())


@pytest.mark.parametrize(
    "setting",
    [
        {"clipnorm": 1},
        {"clipvalue": 1},
        {"global_clipnorm": 99},
        {"use_ema": True},
        {"weight_decay": 0.1},
    ],
)
def test_a_setting_of_the_optimizer_that_misses_the_rows_warns(client, setting):
    with pytest.warns(match=f'table ".*{next(iter(setting))} does not'):
        fit(model_in(client, keras.optimizers.SGD(**setting)), 1)


@pytest.mark.parametrize("by_callback", [False, True])
def test_a_change_of_rate_that_misses_the_rows_warns(client, by_callback):
    def run(**options):
        rate = 0.1 if by_callback else keras.optimizers.schedules.CosineDecay(0.1, 9)
        halving = keras.callbacks.LearningRateScheduler(lambda epoch: 0.5**epoch / 10)
        fit(model_in(client, keras.optimizers.SGD(rate), **options), 2, *[halving] * by_callback)
        client.drop_table("k"), client.drop_table("other")

    run(learning_rate=0.1)
    with pytest.warns(match="the optimizer's rate has changed"):
        run()


def test_single_batches_sample_weights_and_a_freeze_match(client):
    models = model_in(client), model_in()
    for model, own in zip(models, (client, None), strict=True):
        model.get_layer("other").trainable = False
        model.compile(adagrad(own), "mse")
        model.train_on_batch(X, Y, sample_weight=Y[:, 0])
        model.test_on_batch(X, Y)
        model.predict_on_batch(X)
        fit(model, 1)
    assert_same(*models)


def test_compiling_again_warns_that_the_tables_keep_their_state(client):
    model = fit(model_in(client), 1)
    model.compile(adagrad(client), "mse")
    with pytest.warns(match="a new optimizer trains it"):
        fit(model, 1)


class Tower(keras.Model):
    """It has no config."""

    def __init__(self, client):
        super().__init__()
        self.parts = {
            "words": keras.Sequential([layer_in(client), keras.layers.GlobalAveragePooling1D()])
        }
        self.others = [layer_in(client, "other"), keras.layers.BatchNormalization()]
        self.gain = self.add_weight(shape=(), initializer="ones")

    def call(self, ids):
        return self.gain * self.others[1](self.parts["words"](ids) + self.others[0](ids[:, 0]))


@pytest.mark.parametrize("build", [model_in, Tower])
def test_a_local_copy_needs_no_shards_and_runs_in_onnxruntime(client, build, tmp_path):
    model = build(client)
    model.compile("sgd", "mse")
    expected = fit(model, 1).predict(X, verbose=0)
    local = embank.keras.to_local(model)
    assert abs(fit(model, 1).predict(X, verbose=0) - expected).max() > 1e-3
    client.drop_table("k"), client.drop_table("other")
    assert_allclose(local.predict(X, verbose=0), expected, atol=1e-6)
    signature = [keras.InputSpec("int64", X.shape)]
    if not ON_TORCH:
        import tensorflow as tf

        local.export(tmp_path / "saved", verbose=False, input_signature=signature)
        saved = tf.saved_model.load(tmp_path / "saved")
        assert_allclose(saved.serve(X), expected, atol=1e-6)
    else:
        import onnxruntime

        local.export(tmp_path / "m.onnx", "onnx", verbose=False, input_signature=signature)
        session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
        assert_allclose(
            session.run(None, {session.get_inputs()[0].name: X})[0], expected, atol=1e-5
        )
    local.compile("sgd", "mse")
    assert abs(fit(local, 1).predict(X, verbose=0) - expected).max() > 1e-3


def test_a_local_copy_that_would_differ_is_refused(client):
    class Doubled(keras.Sequential):
        def call(self, ids):
            return 2 * super().call(ids)

    layer, tower = layer_in(client, "t"), Tower(client)
    with pytest.raises(TypeError, match="would lose the call of Doubled"):
        embank.keras.to_local(Doubled([layer]))
    tower.look_up = lambda ids: layer(ids)
    with pytest.raises(TypeError, match="which uses the layer 'layer'"):
        embank.keras.to_local(tower)


@pytest.mark.skipif(not ON_TORCH, reason="It is for the PyTorch back end.")
def test_pytorchs_scaler_is_refused_and_its_weight_decay_warns(client):
    import torch

    model, scaler = model_in(client), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.AdamW(model.parameters())
    scaler.scale(model(X).mean()).backward()
    with pytest.raises(RuntimeError, match="a GradScaler would send scaled gradients"):
        scaler.step(optimizer)
    optimizer.zero_grad()
    model(X).mean().backward()
    with pytest.warns(match="weight_decay does not reach"):
        optimizer.step()


@pytest.mark.skipif(not ON_TORCH, reason="It is for the PyTorch back end.")
def test_a_pytorch_loop_matches(client):
    import torch

    models = model_in(client), model_in()
    for model in models:
        optimizer = torch.optim.Adagrad(model.parameters(), RATE, initial_accumulator_value=0.1)
        for _ in range(3):
            model(X[:4]).sum().backward()
            optimizer.zero_grad()
            for part in (X[:8], X[8:]):
                model(part).square().mean().backward()
            optimizer.step()
    assert_same(*models)


@pytest.mark.skipif(ON_TORCH, reason="It runs the others there.")
def test_all_of_these_pass_on_the_pytorch_back_end():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = {**os.environ, "KERAS_BACKEND": "torch"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
