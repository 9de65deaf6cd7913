"""Made-up event logs."""

from datetime import datetime

import numpy as np

from twinear.history import database
from twinear.history.records import DeafRecord, EventRecord, LevelRecord, timestamp

CLASSES = """speech bird engine dog_bark music footsteps wind rain car_horn aircraft train siren laughter power_tool
knock doorbell cat cough telephone water_running vacuum_cleaner baby_cry rooster thunder sneeze snoring alarm_clock
scream fireworks smoke_alarm glass_breaking gun_shot church_bell lawn_mower door_slam motorcycle applause hammer
insect loud_sound"""


def unix(text):
    return datetime.fromisoformat(text).timestamp()


def write_log(path, records):
    with database.connect(path, create=True) as log, log:
        for record in records:
            database.store(log, record, None)
    return path


def minute(time, level=50, calibration_db=100, spread=(6000,)):
    """`spread` is the hundredths of a second in each bin, around `level`."""
    lowest = round((level + 120) * 2) - len(spread) // 4
    distribution = np.array([lowest, *spread], "<u2").tobytes()
    highest = round(level + len(spread) * 3 // 8, 1)
    return LevelRecord(timestamp(time), 60, round(level, 1), highest + 2, highest, distribution, calibration_db)


def event(number, time, label="dog_bark", seconds=2, clip=None):
    return EventRecord(f"de30c79948b3-{number}", label, timestamp(time), 0, seconds, 0.93, 60, 70, "quiet", 100, clip)


def write_busy_log(path, days, events, start="2026-01-01T00:00+01:00"):
    """40 classes, each with its own time of day. Minutes span 10 to 35 dB. The monitor is off once and deaf once."""
    random, first, seconds, classes = np.random.default_rng(0), unix(start), days * 86400, CLASSES.split()
    off, deaf = first + seconds * np.array([[0.3, 0.36], [0.7, 0.71]]) // 60 * 60

    def heard(times):
        return ~((times >= off[0]) & (times < off[1]) | (times >= deaf[0]) & (times < deaf[1]))

    shares = 1 / np.arange(1, len(classes) + 1) ** 1.3
    labels = random.choice(len(classes), 2 * events, p=shares / shares.sum())
    hours = random.normal(12 + labels * 7 % 11 - 3, 3.5) % 24
    times = first + random.integers(days, size=2 * events) * 86400 + hours * 3600
    kept = np.flatnonzero(heard(times))[:events]
    kept = kept[np.argsort(times[kept])]
    minutes = np.arange(first, first + seconds, 60)
    levels = 48 - 9 * np.cos((minutes - first - 7200) / 86400 * 2 * np.pi) + random.gamma(2, 1.5, len(minutes))
    shapes = [np.exp(-np.abs(np.arange(width) - width // 5) / 4) for width in range(20, 70)]
    spreads = [np.ceil(6000 * shape / shape.sum()).tolist() for shape in shapes]

    def records():
        yield DeafRecord("deaf", timestamp(deaf[0]), deaf[1] - deaf[0])
        for time, level in zip(minutes[heard(minutes)].tolist(), levels[heard(minutes)].tolist(), strict=True):
            yield minute(time, level, spread=spreads[hash(level) % len(spreads)])
        for number, (time, label) in enumerate(zip(times[kept].tolist(), labels[kept].tolist(), strict=True)):
            clip = f"clips/20260101T000000Z_{classes[label]}_de30c79948b3-{number}.wav"
            yield event(number, time, classes[label], 0.5 + number % 17 / 2, clip)

    return write_log(path, records())
