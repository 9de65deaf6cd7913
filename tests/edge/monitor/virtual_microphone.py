"""A microphone without hardware: a private PulseAudio daemon, which ALSA shows as one device.

with virtual_microphone() as microphone:
    subprocess.run(["twinear", "devices"], env={**os.environ, **microphone.environment})
"""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

NAME = "virtual_mic"
RATE = 48_000

# PortAudio 19.6 aborts unless some listed device fails to open.
_ALSA = f"""
pcm.absent {{ type hw card 31 }}
pcm.{NAME} {{ type pulse device "microphone.monitor" }}
"""

# ALSA's pulse plugin offers every format. These narrow its offer to that of a typical USB or I2S microphone.
_48K_STEREO = """
enum { CHANNELS = 2, RATE = 3 };
int snd_pcm_ioplug_set_param_minmax(void *plugin, int kind, unsigned low, unsigned high) {
    int (*real)(void *, int, unsigned, unsigned) = dlsym(dlopen("libasound.so.2", RTLD_LAZY), __func__);
    if (kind == CHANNELS) low = high = 2;
    if (kind == RATE) low = high = 48000;
    return real(plugin, kind, low, high);
}
"""
_32_BIT = """
enum { FORMAT = 1, S32_LE = 10 };
int snd_pcm_ioplug_set_param_list(void *plugin, int kind, unsigned count, const unsigned *list) {
    int (*real)(void *, int, unsigned, const unsigned *) = dlsym(dlopen("libasound.so.2", RTLD_LAZY), __func__);
    return kind == FORMAT ? real(plugin, kind, 1, (unsigned[]){S32_LE}) : real(plugin, kind, count, list);
}
"""
# ALSA takes a colon in a name for the start of arguments. This opens "Name (hw:1,0)" as "card1" instead.
_CARD_NAMES = """
int snd_pcm_open(void *pcm, const char *name, int stream, int mode) {
    int (*real)(void *, const char *, int, int) = dlsym(dlopen("libasound.so.2", RTLD_LAZY), __func__);
    char card[] = "card0", *address = strstr(name, "(hw:");
    if (address) card[4] = address[4];
    return real(pcm, address ? card : name, stream, mode);
}
"""
# The pulse plugin never overruns. With this the third read takes a second, and the fourth reports it, as on hardware.
_OVERRUN = """
enum { INPUT_OVERFLOWED = -9981 };
int Pa_ReadStream(void *stream, void *buffer, unsigned long frames) {
    static int reads;
    int (*real)(void *, void *, unsigned long) = dlsym(dlopen("libportaudio.so.2", RTLD_LAZY), __func__);
    if (++reads == 3) sleep(1);
    return reads == 4 ? INPUT_OVERFLOWED : real(stream, buffer, frames);
}
"""


class VirtualMicrophone:
    def __init__(self, folder):
        self._folder, self._players, self._sink = folder, [], None
        (folder / "alsa.conf").write_text(_ALSA)
        (folder / "client.conf").write_text("autospawn = no\n")
        self.environment = {
            "ALSA_CONFIG_PATH": str(folder / "alsa.conf"),
            "PULSE_SERVER": f"unix:{folder}/socket",
            "PULSE_CLIENTCONFIG": str(folder / "client.conf"),
            "PULSE_COOKIE": str(folder / "cookie"),
            "PULSE_RUNTIME_PATH": str(folder),
            "PULSE_STATE_PATH": str(folder),
        }
        self._environment = {**os.environ, **self.environment, "HOME": str(folder)}
        protocol = f"module-native-protocol-unix auth-anonymous=1 socket={folder}/socket"
        command = ["pulseaudio", "-n", "--exit-idle-time=-1", "--disable-shm", "--use-pid-file=no", "-L", protocol]
        self._daemon = subprocess.Popen(command, env=self._environment, stderr=subprocess.DEVNULL)

    def wait_until_ready(self):
        deadline = time.monotonic() + 30
        while not (self._folder / "socket").exists():
            assert self._daemon.poll() is None and time.monotonic() < deadline, "pulseaudio did not start"
            time.sleep(0.02)

    def allow_48k_stereo_only(self):
        self._preload("stereo", _48K_STEREO)

    def allow_32_bit_only(self):
        self._preload("wide", _32_BIT)

    def overrun_once(self):
        self._preload("overrun", _OVERRUN)

    def add_cards(self, default, cards):
        """Shows PulseAudio sources as ALSA's default input and as sound cards, by names such as "USB (hw:1,0)"."""
        devices = {"default": default, **cards}
        devices |= {f"card{name.partition('(hw:')[2][0]}": source for name, source in cards.items()}
        lines = (f'pcm."{name}" {{ type pulse device "{source}" }}\n' for name, source in devices.items())
        (self._folder / "alsa.conf").write_text(_ALSA + "".join(lines))
        self._preload("cards", _CARD_NAMES)

    def _preload(self, name, code):
        """Takes effect for programs started with `environment` from now on."""
        if not shutil.which("gcc"):
            pytest.skip("needs gcc")
        library = str(self._folder / f"{name}.so")
        code = "#include <dlfcn.h>\n#include <string.h>\n#include <unistd.h>\n" + code
        subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=code.encode(), check=True)
        self.environment["LD_PRELOAD"] = " ".join({library, *self.environment.get("LD_PRELOAD", "").split()})

    def _pactl(self, *arguments):
        done = subprocess.run(["pactl", *arguments], env=self._environment, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def add_silent_device(self, name="spare"):
        """With a second device present, unplugging moves a recording there: it gets zeros and no error."""
        options = [f"sink_name={name}", f"rate={RATE}", "channels=2", "norewinds=1"]
        return self._pactl("load-module", "module-null-sink", *options)

    def add_stalled_device(self, name):
        """It opens, and never delivers a sample."""
        self._pactl("load-module", "module-pipe-source", f"source_name={name}", f"file={self._folder / name}")

    def plug(self):
        self._sink = self.add_silent_device("microphone")

    def unplug(self):
        self.hush()
        self._pactl("unload-module", self._sink)

    def freeze(self):
        self._daemon.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._daemon.send_signal(signal.SIGCONT)

    def play(self, samples, sample_rate=RATE):
        """Starts mono float samples and returns at once. While nothing plays, the microphone gives zeros."""
        with tempfile.TemporaryFile(dir=self._folder) as file:
            file.write(np.asarray(samples, "<f4").tobytes())
            file.seek(0)
            command = ["pacat", "--device=microphone", "--format=float32le", f"--rate={sample_rate}", "--channels=1"]
            self._players.append(subprocess.Popen([*command, "--latency-msec=300"], stdin=file, env=self._environment))

    def play_room_noise(self, seconds=90):
        self.play(np.random.default_rng(0).normal(0, 0.001, seconds * RATE))

    def hush(self):
        while self._players:
            player = self._players.pop()
            player.kill()
            player.wait()

    def close(self):
        self.hush()
        self._daemon.kill()
        self._daemon.wait()


@contextmanager
def virtual_microphone(plugged=True):
    if not all(map(shutil.which, ("pulseaudio", "pactl", "pacat"))):
        pytest.skip("needs the Debian packages pulseaudio, pulseaudio-utils and libasound2-plugins")
    with tempfile.TemporaryDirectory(prefix="mic") as folder:  # a socket's path must be short
        microphone = VirtualMicrophone(Path(folder))
        try:
            microphone.wait_until_ready()
            if plugged:
                microphone.plug()
            yield microphone
        finally:
            microphone.close()
