"""Muon (Jordan et al., 2024) for convolution kernels, which Keras's own Muon leaves to Adam."""

from typing import Any

from twinear_train.backend import keras, ops

_MOMENTUM = 0.95


class ConvolutionMuon(keras.optimizers.Adam):
    """Orthogonalises the momentum of each kernel that mixes channels; Adam updates the rest."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if len(variable.shape) < 2 or min(variable.shape[-2:]) == 1:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[self._get_variable_index(variable)]
        self.assign(momentum, _MOMENTUM * momentum + gradient)
        direction = ops.reshape(gradient + _MOMENTUM * momentum, (-1, variable.shape[-1]))
        adam_sized = 0.2 * max(direction.shape) ** 0.5
        step = ops.reshape(_orthogonalised(direction), variable.shape)
        self.assign_sub(variable, learning_rate * adam_sized * step)


def _orthogonalised(matrix: Any) -> Any:
    """Newton-Schulz iterations, which bring the singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return ops.transpose(_orthogonalised(ops.transpose(matrix)))
    matrix = matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-12)
    for _ in range(4):
        gram = ops.matmul(matrix, ops.transpose(matrix))
        matrix = 3.4445 * matrix + ops.matmul(-4.775 * gram + 2.0315 * ops.matmul(gram, gram), matrix)
    return matrix
