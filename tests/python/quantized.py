"""What each type makes of float32 rows, by PyTorch and FBGEMM."""

import fbgemm_gpu  # noqa: F401 (it registers its operators)
import numpy as np
import torch

DTYPES = ["float32", "bfloat16", "float16", "int8", "float8"]


def stored(rows, dtype):
    """The bytes of each row."""
    rows = torch.from_numpy(np.array(rows, np.float32))
    if dtype == "int8":
        return torch.ops.fbgemm.FloatToFused8BitRowwiseQuantized(rows).numpy()
    if dtype == "float8":
        scales = rows.abs().amax(1, keepdim=True) / 448
        small = (rows / scales.where(scales > 0, 1)).clamp(-448, 448).to(torch.float8_e4m3fn)
        return torch.cat([small.view(torch.uint8), scales.view(torch.uint8)], 1).numpy()
    return rows.to(getattr(torch, dtype)).view(torch.uint8).numpy()


def rounded(rows, dtype):
    """The rows as they are read back."""
    raw = torch.from_numpy(stored(rows, dtype))
    if dtype == "int8":
        return torch.ops.fbgemm.Fused8BitRowwiseQuantizedToFloat(raw).numpy()
    if dtype == "float8":
        scales = torch.from_numpy(raw[:, -4:].numpy().copy().view(np.float32))
        return (raw[:, :-4].contiguous().view(torch.float8_e4m3fn).float() * scales).numpy()
    return raw.view(getattr(torch, dtype)).float().numpy()


def varied(count, dim, seed=0):
    """Rows of very different sizes, with one of zeros and a constant one."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, dim)) * 10 ** random.uniform(-7, 3.5, (count, 1))
    rows[1], rows[2] = 0, -3.25
    return rows.astype(np.float32)


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


def assert_same_rows(actual, expected):
    """Of two tables."""
    keys = expected.keys()
    np.testing.assert_array_equal(actual.keys(), keys)
    assert_same_bits(actual[keys], expected[keys])
