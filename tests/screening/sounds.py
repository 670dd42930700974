import numpy as np

from benchmarks.messy import RATE, speech_level


def melody(seconds=5.0, note=0.5, harmonics=1, parts=3, seed=0):
    """Synthesise a melody of struck notes. The defaults make a chime that Silero's detector mistakes for speech."""
    time = np.arange(round(seconds * RATE)) / RATE
    random = np.random.default_rng(seed)
    audio = np.zeros(len(time))
    for root in (220, 330, 440)[:parts]:
        pitch = root * 2 ** (random.integers(12, size=int(seconds / note) + 1)[(time / note).astype(int)] / 12)
        audio += sum(np.sin(2 * np.pi * pitch * number * time) / number for number in range(1, harmonics + 1))
    return 0.06 * audio * np.exp(-3 * (time % note))


def over_music(speech, decibels):
    music = melody(len(speech) / RATE, harmonics=3)
    return speech + music * speech_level(speech) / music.std() * 10 ** (-decibels / 20)
