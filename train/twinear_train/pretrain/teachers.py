"""What EfficientAT's mn04 and YAMNet make of each window of a scene. None of their weights reach the student."""

import csv
import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from twinear.errors import TwinearError
from twinear_train.networks import yamnet
from twinear_train.pretrain.corpus import RATE

WINDOW_SAMPLES = 15_360  # 0.96 s, which is three of mn04's steps
EFFICIENTAT_FILE, LABELS_FILE, YAMNET_FILE = "efficientat-mn04.onnx", "efficientat-labels.csv", "yamnet.tflite"
_EFFICIENTAT_SHA256 = "8fc05d32eeb06b50aa539f8e34e22bf38ed992a94baf04db0b9a247702675a15"
# The expanded layers of seven blocks and the last convolution. Middle layers carry over best to unheard sounds.
_LAYERS = [f"hardswish_{number}" for number in (1, 7, 9, 11, 13, 15, 17, 19)]
_HOP, _FRAME, _FFT = 160, 400, 512


@dataclass(frozen=True, eq=False)
class Opinion:
    """Each array is (windows, width)."""

    efficientat: np.ndarray
    yamnet: np.ndarray
    scores: np.ndarray  # of AudioSet's classes, from 0 to 1


class EfficientAT:
    def __init__(self, path: Path) -> None:
        if not path.is_file() or hashlib.sha256(content := path.read_bytes()).hexdigest() != _EFFICIENTAT_SHA256:
            raise TwinearError(f"{path} is not the export of mn04 that twinear can read", "See docs/backbones.md")
        model = onnx.load_from_string(content)
        weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        *_, hidden, last = (node for node in model.graph.node if node.op_type == "Gemm")
        self._hidden, self._last = ([weights[name].T for name in node.input[1:]] for node in (hidden, last))
        model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in _LAYERS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self._taper, self._mel = np.hanning(_FRAME).astype(np.float32), _efficientat_mel()

    def __call__(self, sound: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The layers' means and the class scores of each window, heard in the context of the whole sound."""
        windows = len(sound) // WINDOW_SAMPLES
        frames = sliding_window_view(np.pad(sound, _FRAME // 2, "reflect"), _FRAME)[: len(sound) : _HOP]
        power = np.square(np.abs(scipy.fft.rfft(frames * self._taper, _FFT)))
        spectrogram = (np.log(self._mel @ power.T + np.float32(1e-5)) + np.float32(4.5)) / 5
        maps = self._session.run(_LAYERS, {"spec": spectrogram[None, None]})  # each (1, channels, bands, steps)
        means = [each[0].mean(axis=1).reshape(each.shape[1], windows, -1).mean(axis=2).T for each in maps]
        # Trained on whole clips, mn04 is sure of a hundred classes in one loud window. So the whole sound says
        # what is there, and the windows only say when.
        whole, each = np.split(self._scores(np.vstack([means[-1].mean(axis=0), means[-1]])), [1])
        return np.hstack(means), whole * each / each.max(axis=0)

    def _scores(self, pooled: np.ndarray) -> np.ndarray:
        hidden = pooled @ self._hidden[0] + self._hidden[1]
        hidden *= np.clip(hidden / 6 + 0.5, 0, 1)
        logits = hidden @ self._last[0] + self._last[1]
        return 1 / (1 + np.exp(-logits.clip(-30, 30)))


def _efficientat_mel() -> np.ndarray:
    """(128, bins). mn04 expects 32 kHz; with nothing above 8 kHz, half its FFT has the same bins."""
    hertz = np.arange(_FFT // 2 + 1) * RATE / _FFT
    mels, edges = np.log1p(hertz / 700), np.linspace(0, np.log1p(15_000 / 700), 130)
    triangles = np.maximum(0, 1 - np.abs(mels - edges[1:-1, None]) / edges[1])
    pre_emphasis = np.abs(1 - 0.97 * np.exp(-1j * np.pi * hertz / RATE)) ** 2
    return (4 * triangles * pre_emphasis).astype(np.float32)  # its frames hold twice the samples


class Teachers:
    def __init__(self, folder: Path) -> None:
        self.efficientat = EfficientAT(folder / EFFICIENTAT_FILE)
        self._yamnet = yamnet.YAMNet(folder / YAMNET_FILE)
        self.classes = class_names(folder)
        names = yamnet.class_names(folder / YAMNET_FILE)
        self._shared = [number for number, name in enumerate(names) if name in self.classes]
        self._places = [self.classes.index(names[number]) for number in self._shared]

    def __call__(self, sound: np.ndarray) -> Opinion:
        """`sound` is a whole number of windows. Both teachers do best near full scale."""
        sound = full_scale(sound)
        layers, scores = self.efficientat(sound)
        padded = np.pad(sound, (0, yamnet.WINDOW_SAMPLES - WINDOW_SAMPLES))
        embeddings, own_scores = self._yamnet(sliding_window_view(padded, yamnet.WINDOW_SAMPLES)[::WINDOW_SAMPLES])
        scores[:, self._places] = (scores[:, self._places] + own_scores[:, self._shared]) / 2
        return Opinion(layers, np.sqrt(embeddings), scores)


def class_names(folder: Path) -> list[str]:
    with (folder / LABELS_FILE).open(newline="", encoding="utf-8") as table:
        return [row["display_name"] for row in csv.DictReader(table)]


def full_scale(sound: np.ndarray) -> np.ndarray:
    return sound * np.float32(0.9 / (np.abs(sound).max() + 1e-9))
