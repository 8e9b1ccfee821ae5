"""embank.keras.Embedding beside keras.layers.Embedding."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import embank
import embank.keras
from conftest import no_warning_about_tables, reuses

ROWS, DIM, RATE = 30, 4, 0.25
RNG = np.random.default_rng(0)
X = RNG.integers(0, ROWS, (64, 5))
X[:, 3:] *= RNG.integers(0, 2, (64, 2))
X[:, 0] |= 1
Y = RNG.standard_normal((64, 1)).astype(np.float32)


def model_over(layer):
    """It calls the layer twice."""
    keras.utils.set_random_seed(1)
    ids = keras.Input((5,), dtype="int64")
    pool = keras.layers.GlobalAveragePooling1D()
    hidden = keras.ops.tanh(pool(layer(ids))) + layer(ids[:, 0])
    head = keras.layers.Dense(1, kernel_initializer=keras.initializers.GlorotUniform(2))
    return keras.Model(ids, head(hidden))


def twins(client, **options):
    table = client.create_table("k", ROWS, DIM, init=embank.Normal(1), optimizer=embank.SGD(RATE))
    local = keras.layers.Embedding(ROWS, DIM, weights=table[:], **options)
    return table, local, model_over(embank.keras.Embedding(table, **options)), model_over(local)


@pytest.mark.parametrize("mask_zero", [False, True])
@pytest.mark.parametrize("options", [{}, {"run_eagerly": True}, {"steps_per_execution": 3}])
def test_fit_matches_a_local_layer(client, mask_zero, options):
    table, local, *models = twins(client, mask_zero=mask_zero)
    before, losses = table[:], []
    for model in models:
        model.compile(keras.optimizers.SGD(RATE), "mse", **options)
        losses.append(model.fit(X, Y, 8, epochs=2, shuffle=False, verbose=0).history["loss"])
    assert_allclose(*losses, atol=1e-5)
    assert_allclose(*(model.predict(X, verbose=0) for model in models), atol=1e-5)
    models[0].evaluate(X, Y, verbose=0)
    assert_allclose(table[:], local.get_weights()[0], atol=1e-5)
    assert np.array_equal(table[0], before[0]) == mask_zero
    assert table.step == 16


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_tape_loop_matches_a_local_layer(client, wrap, by_hand):
    table, local, *models = twins(client)
    for model in models:
        optimizer = keras.optimizers.SGD(RATE)

        @wrap
        def step(x, y, model=model, optimizer=optimizer):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(x) - y) ** 2)
            variables = model.trainable_variables
            pairs = list(zip(tape.gradient(loss, variables), variables, strict=True))
            if not by_hand:
                optimizer.apply_gradients(pairs)
            for gradient, variable in pairs if by_hand else []:
                variable.assign_sub(RATE * tf.convert_to_tensor(gradient))

        for start in range(0, 64, 8):
            step(X[start : start + 8], Y[start : start + 8])
    assert_allclose(table[:], local.get_weights()[0], atol=1e-5)
    assert table.step == 8


def descend(layers, optimizer=None, apply=True):
    with tf.GradientTape() as tape:
        loss = sum(tf.reduce_sum(layer(tf.constant([3]))) for layer in layers)
    variables = [variable for layer in layers for variable in layer.trainable_variables]
    gradients = tape.gradient(loss, variables)
    if apply:
        (optimizer or keras.optimizers.Adam(9.0)).apply(gradients, variables)


@pytest.mark.parametrize("graph", [False, True])
def test_two_calls_and_two_layers_make_one_summed_update(client, graph):
    table = client.create_table("k", 5, 1, init=embank.Constant(0), optimizer=embank.Adagrad(lr=1))
    layers, optimizer = [embank.keras.Embedding(table) for _ in range(2)], keras.optimizers.SGD(9.0)
    (tf.function if graph else lambda function: function)(lambda: descend(layers, optimizer))()
    assert (table[3], table.step) == (-1, 1)


def test_gradients_wait_for_an_optimizer(table):
    layer = embank.keras.Embedding(table)
    descend([layer], apply=False)
    layer.discard_gradients()
    descend([layer], apply=False)
    assert table.step == 0
    with pytest.warns(match='table "t": the optimizer was not given the plain sum'):
        descend([layer])
    assert (table[3][0], table.step) == (1, 1)


@pytest.mark.filterwarnings('error:table "')
@pytest.mark.parametrize("outer", [False, True])
@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize("rows_first", [False, True])
def test_a_gradient_asked_for_other_variables_does_not_reach_the_rows(
    table, outer, inner, rows_first
):
    layer, critic = embank.keras.Embedding(table), keras.Variable(2.0)
    optimizers = keras.optimizers.SGD(), keras.optimizers.SGD(0.0)
    score = lambda: tf.reduce_sum(layer(tf.constant([3])) * critic)  # noqa: E731
    score = tf.function(score) if inner else score

    def step():
        with tf.GradientTape(persistent=True) as tape:
            loss = score()
            opposite = -loss
        players = [(loss, layer.trainable_variables), (opposite, [critic])]
        order = [0, 1] if rows_first else [1, 0]
        gradients = {number: tape.gradient(*players[number]) for number in order}
        for number in order:
            optimizers[number].apply(gradients[number], players[number][1])

    step = tf.function(step) if outer else step
    step(), step()
    assert (table[3][0], table.step) == (-1, 2)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_summed_gradients_are_one_step_and_averaged_ones_warn(table, wrap):
    layer, optimizer = embank.keras.Embedding(table), keras.optimizers.SGD()

    @wrap
    def gradient():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(tf.constant([3])))
        return tape.gradient(loss, layer.trainable_variables)[0]

    with no_warning_about_tables():
        optimizer.apply([gradient() + gradient()], layer.trainable_variables)
    assert (table[3][0], table.step) == (1, 1)
    with pytest.warns(match="scale the loss and not the gradients"):
        optimizer.apply([(gradient() + gradient()) / 2], layer.trainable_variables)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_the_sum_and_the_update_reuse_the_plan_of_their_lookup(table, monkeypatch, wrap):
    plans, lookup = [], table.lookup

    def lookup_and_look_ahead(plan):
        plans.append(plan)
        rows = lookup(plan)
        table.prefetch([7, 8]).result()
        return rows

    monkeypatch.setattr(table, "lookup", lookup_and_look_ahead)
    layer, optimizer = embank.keras.Embedding(table), keras.optimizers.SGD()
    wrap(lambda: descend([layer], optimizer))()
    assert [reuses(plan) for plan in plans] == [2]
    assert lookup(3).tolist() == [2] * 4


def test_the_rate_is_a_number_a_variable_or_a_schedule(table):
    layer, optimizer = embank.keras.Embedding(table, learning_rate=0.5), keras.optimizers.SGD()
    step = tf.function(lambda: descend([layer], optimizer))
    step()
    layer.learning_rate = tf.Variable(0.25)
    step()
    layer.learning_rate = keras.optimizers.schedules.ExponentialDecay(0.5, 1, 0.5)
    step()
    assert table[3][0] == 3 - 0.5 - 0.25 - 0.125
    assert len(layer.weights) == 1


@pytest.mark.parametrize("when", ["built", "later"])
def test_a_layer_that_is_not_trainable_leaves_the_table(table, when):
    model = model_over(embank.keras.Embedding(table, trainable=when == "later"))
    if when == "later":
        next(layer for layer in model.layers if hasattr(layer, "table")).trainable = False
    model.compile("sgd", "mse")
    model.fit(X, Y, verbose=0)
    assert table.step == 0 and len(model.trainable_variables) == 2


def test_a_saved_model_holds_a_reference_and_trains_on(table, tmp_path):
    model = model_over(embank.keras.Embedding(table, mask_zero=True, learning_rate=0.5))
    model.compile("adam", "mse")
    model.fit(X, Y, batch_size=64, verbose=0)
    model.save(tmp_path / "model.keras")
    table[:] = 0.25
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_allclose(loaded(X), model(X))
    loaded.fit(X, Y, batch_size=64, verbose=0)
    assert table.step == 2


def test_ids_as_keras_hands_them_over(client):
    table = client.create_table("k", 2**24 + 2, 1, dtype="bfloat16", optimizer=embank.SGD())
    layer = embank.keras.Embedding(table)
    assert_allclose(keras.Sequential([layer]).predict(X, verbose=0), table[X])
    assert layer(tf.ragged.constant([[1, 2], [], [3]])).to_list()[2] == table[[3]].tolist()
    assert layer(np.array([2**24 + 1], np.int32)) == table[[2**24 + 1]]
    for inexact in (2**24 + 1, 0.5):
        with pytest.raises(TypeError, match='dtype="int64"'):
            layer(np.array([inexact], np.float32))
    with pytest.raises(IndexError, match="ID -1"):
        layer(np.array([-1]))


def test_mixed_bfloat16_trains(table):
    layer = embank.keras.Embedding(table, dtype="mixed_bfloat16")
    assert layer(np.array([3])).dtype == tf.bfloat16
    descend([layer])
    assert table[3][0] == 2


def test_what_cannot_work_is_refused(table, tmp_path):
    model = model_over(embank.keras.Embedding(table))
    with pytest.raises(Exception, match="XLA cannot"):  # AutoGraph changes its class.
        tf.function(model, jit_compile=True)(X)
    with pytest.warns(match="jit_compile"):
        model.compile("sgd", "mse", jit_compile=True)
    with pytest.raises(embank.Error, match="SavedModel"):
        model.export(tmp_path / "exported", verbose=False)
    for optimizer, message in [
        (keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD()), "loss scaling"),
        (keras.optimizers.SGD(loss_scale_factor=8.0), "loss scaling"),
        (keras.optimizers.SGD(gradient_accumulation_steps=2), "accumulation"),
    ]:
        model.compile(optimizer, "mse")
        with pytest.raises(embank.Error, match=message):
            model.fit(X, Y, verbose=0)
    assert table.step == 0


def fit_on_every_row(client, own, keras_optimizer, **options):
    """Returns the rows of embank's layer and of Keras's."""
    table = client.create_table("k", ROWS, DIM, init=embank.Normal(1), optimizer=own)
    local = keras.layers.Embedding(ROWS, DIM, weights=table[:], **options)
    ids = np.arange(40 * 5).reshape(40, 5) % ROWS
    for layer in (embank.keras.Embedding(table, **options), local):
        model = model_over(layer)
        model.layers[-1].trainable = False
        model.compile(keras_optimizer(), "mse")
        model.fit(ids, Y[:40], 8, shuffle=False, verbose=0)
    return table[:], local.get_weights()[0]


def test_ftrl_matches_kerass(client):
    own = embank.FTRL(0.5, l1=0.6, l2=0.05, beta=0.3, initial_accumulator_value=0.2)
    table = client.create_table("k", ROWS, DIM, init=embank.Normal(1), optimizer=own)
    variable = keras.Variable(table[:])
    theirs = keras.optimizers.Ftrl(0.5, -0.5, 0.2, 0.6, 0.05, beta=0.3)
    for gradients in np.random.default_rng(1).normal(size=(6, ROWS, DIM)).astype(np.float32):
        theirs.apply([tf.constant(gradients)], [variable])
        table.update(np.arange(ROWS), gradients)
    assert_allclose(table[:], variable.numpy(), atol=1e-6)
    assert 0 < (table[:] == 0).sum() == (variable.numpy() == 0).sum() < ROWS * DIM


@pytest.mark.parametrize("on_shards", [0, 0.2])
def test_an_l2_regularizer_matches_a_local_layers(client, on_shards):
    own, theirs = embank.SGD(RATE, on_shards), lambda: keras.optimizers.SGD(RATE)
    rows = fit_on_every_row(client, own, theirs, embeddings_regularizer=keras.regularizers.L2(0.1))
    assert_allclose(*rows, atol=1e-5)


def test_layers_over_one_table_decay_it_once(client):
    table = client.create_table("k", ROWS, DIM, init=embank.Constant(1), optimizer=embank.SGD(RATE))

    def step(*factors):
        regularizers = map(keras.regularizers.L2, factors)
        layers = [embank.keras.Embedding(table, embeddings_regularizer=r) for r in regularizers]
        with tf.GradientTape() as tape:
            loss = sum(tf.reduce_sum(layer(tf.range(ROWS))) for layer in layers)
        variables = [layer.trainable_variables[0] for layer in layers]
        keras.optimizers.SGD().apply(tape.gradient(loss, variables), variables)

    with pytest.raises(ValueError, match=r"l2=0\.1 and l2=0\.3"):
        step(0.1, 0.3)
    step(0.1, 0.1, 0)
    assert_allclose(table[:], 1 - RATE * (3 + 0.2), atol=1e-6)


def test_a_regularizer_is_kept_in_the_config_and_says_that_it_leaves_rows_out(client):
    table = client.create_table("k", ROWS, DIM)
    layer = embank.keras.Embedding(table, embeddings_regularizer="l2")
    model = model_over(embank.keras.Embedding.from_config(layer.get_config()))
    model.compile("sgd", "mse", run_eagerly=True)
    with pytest.warns(match="only the rows of each batch.*weight_decay=0.02"):
        model.fit(X[:2], Y[:2], verbose=0)


@pytest.mark.parametrize(
    ("regularizer", "optimizer", "advice"),
    [
        ("l1", embank.SGD(), r"FTRL\(l1="),
        ("l1", embank.FTRL(l1=0.5), "its own penalties, l1=0.5"),
        ("l2", embank.SGD(max_grad_norm=1), "max_grad_norm.*weight_decay=0.02"),
        ("l2", embank.SparseAdam(), r"SparseAdam\(weight_decay="),
        ("l2", embank.FTRL(), r"FTRL\(l2="),
        ("l2", embank.SGD(weight_decay=0.01), "means weight_decay=0.02"),
    ],
)
def test_any_other_regularizer_says_what_to_use(client, regularizer, optimizer, advice):
    table = client.create_table("k", ROWS, DIM, optimizer=optimizer)
    with pytest.raises(ValueError, match=advice):
        embank.keras.Embedding(table, embeddings_regularizer=regularizer)
