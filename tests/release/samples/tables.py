"""Tables of every kind, which have had two steps and are checked by taking a third.

This runs under the Python package of any release, and needs only NumPy.
"""

import dataclasses
import hashlib
import itertools
import json

import numpy as np

import embank

ROWS, DIM = 12, 3

# Row 4 is assigned first. Row 1 is repeated, and rows 2 and 9 differ in their last step.
ASSIGNED = (4, [1, 2, 3])
STEPS = [
    ([1, 5, 1, 9], [[1, 2, -1], [3, -4, 1], [2, 2, -1], [-1, 1, 2]]),
    ([5, 7, 2], [[-2, 1, 1], [4, 3, -2], [1, -1, 1]]),
    ([1, 5, 7, 11], [[-1, 1, 3], [1, 1, -2], [-1, 2, 1], [2, -2, 1]]),
]

PLAIN = "SGD float32 dense"


def specs():
    """No setting has its default, so one that is lost on the way shows."""
    optimizers = [
        embank.SGD(0.25),
        embank.Adagrad(0.5, 0.125, 2),
        embank.RowWiseAdagrad(0.5, 0.25),
        embank.SparseAdam(0.5, (0.5, 0.75), 0.125, 0.25),
    ]
    sizes = {"dense": (ROWS, False), "growing": (10**12, True), "keys": (None, True)}
    constant, found = embank.Constant(0.5), []
    for optimizer, dtype, size in itertools.product(optimizers, ["float32", "bfloat16"], sizes):
        name, (rows, grow) = f"{type(optimizer).__name__} {dtype} {size}", sizes[size]
        found.append(embank.TableSpec(name, rows, DIM, dtype, constant, optimizer, 7, grow))
    growing = dataclasses.replace(found[1], seed=2**63 + 5)
    return [
        *found,
        dataclasses.replace(growing, name="normal", init=embank.Normal(2, 1)),
        dataclasses.replace(growing, name="uniform", init=embank.Uniform(-1, 3)),
        dataclasses.replace(growing, name='admits "½"', admit_probability=0.5),
    ]


def create(client, table_specs):
    """Takes the second step as a group, since the shards keep a group's marks too."""
    group = client.group("samples", rank=0, world_size=1)
    for spec in table_specs:
        table = client.create_table(**vars(spec))
        table.assign(ids_in(spec, [ASSIGNED[0]]), [ASSIGNED[1]])
        table.update(ids_in(spec, STEPS[0][0]), STEPS[0][1])
        group.update(table, ids_in(spec, STEPS[1][0]), STEPS[1][1])


def describe(client, table_specs, path):
    """Writes the specs, and the bits before and after the third step, which this takes."""
    lines = []
    for spec in table_specs:
        table = client.table(spec.name)
        bits = [_bits(table)]
        _take_third_step(table)
        bits.append(_bits(table))
        lines.append(json.dumps({**vars(spec), "bits": bits}, default=_settings) + "\n")
    path.write_text("".join(lines))


def described(path):
    """Returns the bits that `describe` wrote for each spec."""
    found = {}
    for line in path.read_text().splitlines():
        entry = json.loads(line)
        bits = entry.pop("bits")
        parts = {key: _from_settings(**entry[key]) for key in ("init", "optimizer")}
        found[embank.TableSpec(**{**entry, **parts})] = bits
    return found


def check_rows(table, spec, bits, steps=2):
    """Compares with arithmetic where chance plays no part, and always with the release's bits."""
    assert table.spec == spec
    if isinstance(spec.init, embank.Constant) and spec.admit_probability == 1:
        # Each step may round a bfloat16 below 4 by up to 2**-6.
        tolerance = 1e-6 if spec.dtype == "float32" else steps * 2**-6
        rows, expected = table.lookup(ids_in(spec, range(ROWS))), expected_rows(spec, steps)
        np.testing.assert_allclose(rows, expected, rtol=0, atol=tolerance, err_msg=spec.name)
    assert _bits(table) == bits[steps - 2], spec.name


def check_whole(client, path):
    """The third step shows the optimizer's state, and an eviction each row's last step."""
    for spec, bits in described(path).items():
        table = client.table(spec.name)
        assert table.step == 2, spec.name
        check_rows(table, spec, bits)
        _take_third_step(table)
        check_rows(table, spec, bits, steps=3)
        if spec.grow and spec.admit_probability == 1:
            assert table.evict(idle_steps=2) == 2, spec.name
            assert table.keys().tolist() == sorted(ids_in(spec, [1, 2, 5, 7, 11])), spec.name


def ids_in(spec, rows):
    """Spreads the rows over a growing table's range, and over negative keys too."""
    if spec.rows is None:
        return [(row - 6) * 10**18 for row in rows]
    return [row * (spec.rows // ROWS) for row in rows]


def expected_rows(spec, steps=2):
    """By the formulas of docs/tables.md, in float64."""
    rule = spec.optimizer
    weights = np.full((ROWS, DIM), spec.init.value, np.float64)
    weights[ASSIGNED[0]] = ASSIGNED[1]
    means = np.zeros_like(weights)
    squares = np.full_like(weights, getattr(rule, "initial_accumulator_value", 0))
    for t, (ids, gradients) in enumerate(STEPS[:steps], start=1):
        summed = np.zeros_like(weights)
        np.add.at(summed, ids, gradients)
        for row in set(ids):
            w, m, v, g = weights[row], means[row], squares[row], summed[row]
            match rule:
                case embank.SGD():
                    w -= rule.lr * g
                case embank.Adagrad():
                    v += g**2
                    w -= rule.lr * g / (v**0.5 + rule.eps)
                case embank.RowWiseAdagrad():
                    v += np.mean(g**2)
                    w -= rule.lr * g / (v**0.5 + rule.eps)
                case embank.SparseAdam(betas=(beta1, beta2)):
                    m += (1 - beta1) * (g - m)
                    v += (1 - beta2) * (g**2 - v)
                    w *= 1 - rule.lr * rule.weight_decay
                    w -= rule.lr * (1 - beta2**t) ** 0.5 / (1 - beta1**t) * m / (v**0.5 + rule.eps)
    return weights


def _take_third_step(table):
    table.update(ids_in(table.spec, STEPS[2][0]), STEPS[2][1])


def _bits(table):
    return hashlib.sha256(table.lookup(ids_in(table.spec, range(ROWS)))).hexdigest()[:16]


def _settings(part):
    return {"kind": type(part).__name__, **vars(part)}


def _from_settings(kind, **settings):
    values = {key: tuple(one) if isinstance(one, list) else one for key, one in settings.items()}
    return getattr(embank, kind)(**values)
