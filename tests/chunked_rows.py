"""Rows in several blocks, whose operations and summaries are pickled as if for remote workers."""

import operator
import pickle
from functools import reduce

import numpy as np

from cumulo.blocks.dense.block import DenseBlock
from cumulo.core.rows import Rows


def _pickle_round_trip(value):
    return pickle.loads(pickle.dumps(value))


class ChunkedRows(Rows):
    def __init__(self, values, weights=None, groups=None, *, size):
        self.n_rows, self.n_columns = values.shape
        self.pass_count = 0
        self.blocks = [
            DenseBlock(
                *(None if a is None else a[start : start + size] for a in (values, weights, groups)), start
            )
            for start in range(0, len(values), size)
        ]

    def _run_operation(self, operation):
        self.pass_count += 1
        return [_pickle_round_trip(_pickle_round_trip(operation)(block)) for block in self.blocks]

    def reduce(self, operation, merge=operator.add):
        return reduce(_pickle_round_trip(merge), self._run_operation(operation))

    def map(self, operation):
        return np.concatenate(self._run_operation(operation))

    def transform_blocks(self, transform):
        transformed = _pickle_round_trip(self)
        transformed.blocks = self._run_operation(transform)
        return transformed
