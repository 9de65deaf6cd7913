"""One int8 network in the TFLite interpreter."""

import importlib
import importlib.util
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinear.common.quiet import muted_stderr
from twinear.errors import ModelError, TwinearError
from twinear.features.extraction import Windows
from twinear.features.normalisation import LIMIT, Normalisation
from twinear.features.settings import FrontEnd, Group

MAX_TENSOR_ELEMENTS = 1 << 27
MAX_TOTAL_ELEMENTS = 1 << 29


def interpreter_package() -> str:
    """LiteRT, or its predecessor, which alone has wheels for 32-bit ARM. Raises if neither can run."""
    if importlib.util.find_spec("ai_edge_litert"):
        return "ai_edge_litert"
    if not importlib.util.find_spec("tflite_runtime"):
        wanted = "ai-edge-litert" if sys.maxsize > 1 << 32 else 'tflite-runtime "numpy<2"'
        raise TwinearError("There is no TFLite interpreter", f"Run: pip install {wanted}")
    if not np.__version__.startswith("1."):  # it would import, and fail at its first call
        raise TwinearError(f"tflite-runtime cannot run with numpy {np.__version__}", 'Run: pip install "numpy<2"')
    return "tflite_runtime"


def open_interpreter(content: bytes, threads: int = 1) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # LiteRT's notice about Python 3.10, JetPack 6's only one
        module = importlib.import_module(f"{interpreter_package()}.interpreter")
    with muted_stderr():
        interpreter = module.Interpreter(model_content=content, num_threads=threads)
        sizes = [tensor["shape"].prod(dtype=float) for tensor in interpreter.get_tensor_details()]
        if max(sizes) > MAX_TENSOR_ELEMENTS or sum(sizes) > MAX_TOTAL_ELEMENTS:
            raise ValueError("its tensors are over the size limit")
        interpreter.allocate_tensors()
    return interpreter


class _Input:
    """Normalises and quantises in one multiply and one add."""

    def __init__(self, port: dict[str, Any], groups: Sequence[Group], normalisation: Normalisation) -> None:
        self.index, self._groups = port["index"], groups
        step, zero = port["quantization"]
        factor, offset = normalisation.affine(groups)
        # Tiled to a whole window, so that numpy runs one long loop and not one for each frame.
        self._factor = np.tile(factor / step, (port["shape"][1], 1)).astype(np.float32)
        self._offset = np.tile(offset / step + zero, (port["shape"][1], 1)).astype(np.float32)
        self._low, self._high = np.clip(np.array([-LIMIT, LIMIT]) / step + zero, -128, 127).astype(np.float32)

    def quantise(self, windows: Windows) -> np.ndarray:
        values = windows.stack(self._groups)
        values *= self._factor
        values += self._offset
        values.clip(self._low, self._high, out=values)
        return np.rint(values, out=values).astype(np.int8)


class Network:
    def __init__(
        self,
        content: bytes,
        inputs: Sequence[Sequence[Group]],
        front_end: FrontEnd,
        normalisation: Normalisation,
        threads: int = 1,
    ) -> None:
        try:
            self._interpreter = open_interpreter(content, threads)
            # The converter does not keep the order of inputs, but it keeps their names.
            ports = sorted(self._interpreter.get_input_details(), key=lambda port: port["name"])
            (output,) = self._interpreter.get_output_details()
            frames = front_end.settings.window_frames
            wanted = [[1, frames, sum(map(front_end.width, groups))] for groups in inputs]
            if [port["shape"].tolist() for port in ports] != wanted:
                raise ValueError("its inputs do not fit the features")
            if any(port["dtype"] != np.int8 or not port["quantization"][0] > 0 for port in (*ports, output)):
                raise ValueError("it is not int8")
            _, self.output_width = output["shape"].tolist()
        except (ValueError, RuntimeError) as error:
            raise ModelError(f"a network cannot be loaded: {error}", "Convert the run again") from error
        self._inputs = [_Input(port, groups, normalisation) for port, groups in zip(ports, inputs, strict=True)]
        self._output_index = output["index"]
        self.output_step, self._output_zero = output["quantization"]

    def quantise(self, windows: Windows) -> list[np.ndarray]:
        """The int8 values of each input."""
        return [port.quantise(windows) for port in self._inputs]

    def __call__(self, windows: Windows) -> np.ndarray:
        """(windows, output_width) float32."""
        interpreter = self._interpreter
        inputs = list(zip(self._inputs, self.quantise(windows), strict=True))
        outputs = np.empty((len(windows), self.output_width), np.float32)
        for window in range(len(outputs)):
            for port, values in inputs:
                interpreter.set_tensor(port.index, values[window : window + 1])
            interpreter.invoke()
            outputs[window] = interpreter.get_tensor(self._output_index)
        outputs -= self._output_zero
        outputs *= self.output_step
        return outputs
