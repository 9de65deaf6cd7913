"""Muon (Jordan et al., 2024) for convolution kernels, which Keras's own Muon leaves to Adam."""

from typing import Any

from twinear_train.backend import keras, ops

_MOMENTUM = 0.95
ADAM_ONLY = "readout"  # in the name of a layer whose outputs are classes or targets, each with its own scale


class ConvolutionMuon(keras.optimizers.Adam):
    """Orthogonalises the momentum of each kernel that mixes channels; Adam updates the rest."""

    def build(self, variables: Any) -> None:
        super().build(variables)
        self._orthogonal = [
            len(each.shape) > 1 and min(each.shape[-2:]) > 1 and ADAM_ONLY not in each.path for each in variables
        ]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        if not self._orthogonal[index]:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[index]
        self.assign(momentum, _MOMENTUM * momentum + gradient)
        direction = ops.reshape(gradient + _MOMENTUM * momentum, (-1, variable.shape[-1]))
        adam_sized = 0.2 * max(direction.shape) ** 0.5
        step = ops.reshape(_orthogonalised(direction), variable.shape)
        self.assign_sub(variable, learning_rate * adam_sized * step)


def _orthogonalised(matrix: Any) -> Any:
    """Newton-Schulz iterations, which bring the singular values near 1. They need little precision."""
    if matrix.shape[0] > matrix.shape[1]:
        return ops.transpose(_orthogonalised(ops.transpose(matrix)))
    matrix = matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-12)
    matrix = ops.cast(matrix, keras.config.dtype_policy().compute_dtype)
    for _ in range(4):
        gram = ops.matmul(matrix, ops.transpose(matrix))
        matrix = 3.4445 * matrix + ops.matmul(-4.775 * gram + 2.0315 * ops.matmul(gram, gram), matrix)
    return ops.cast(matrix, "float32")
