import numpy as np

import mortar


def test_an_empty_batch_returns_at_once_however_long_its_other_axes():
    def empty(width):
        row = np.zeros(width, np.float32)
        return np.lib.stride_tricks.as_strided(row, (2**40, 0, width), (32, 32, 4))

    assert mortar.rms_norm(empty(4), stats=empty(8)).shape == (2**40, 0, 4)
