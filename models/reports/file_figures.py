"""The figures for one file in the report of `predict`. Each is readable on a phone."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from scipy.fft import rfftfreq

from models.data.recording import Recording
from models.data.source import title
from models.diagnosis.baseline import Baseline
from models.diagnosis.envelope import envelope_spectra
from models.diagnosis.examiner import Examiner, Finding
from models.diagnosis.indicators import mean_periodogram, rms_and_kurtosis
from models.diagnosis.model import Model
from models.diagnosis.profiles import fine_spectra, whole_windows
from models.diagnosis.verdict import Verdict
from models.reports.page import chart, colour, plain, top_legend
from models.reports.spectra import draw_limit, draw_reference, frequency_axis

POINTS = 600  # per curve, however long the recording
CLOSE_UP = 2048  # samples
SPECTRUM_WINDOW, SPECTRUM_WINDOWS = 8192, 64
HARMONICS, ORDERS = 3, 10
CLASSES_SHOWN = 5


def fault_frequencies(examiner: Examiner, recording: Recording) -> dict[str, float]:
    if examiner.bearing and recording.rpm and recording.sample_rate:
        return examiner.bearing.frequencies(recording.rpm)
    return {}


def file_figures(examiner: Examiner, finding: Finding) -> dict[str, str]:
    """Each figure's title and its image, as a data URL."""
    recording, verdict, model = finding.recording, finding.verdict, examiner.model
    drawings = {
        "Spectrum": partial(_spectrum, model, recording),
        "Low frequencies": partial(_low_frequencies, recording),
        "Envelope spectrum": partial(_envelope, finding, fault_frequencies(examiner, recording)),
        "Waveform": partial(_waveform, recording),
    }
    if recording.first_channel.size > 2 * CLOSE_UP:
        drawings["Waveform, close up"] = partial(_close_up, recording)
        drawings["RMS and kurtosis"] = partial(_levels, recording)
    if model and verdict and len(verdict.deviations) > 1:
        drawings["Deviation through the file"] = partial(_deviations, model, verdict)
        if isinstance(model, Model):
            drawings["Class probabilities through the file"] = partial(
                _probabilities, model, verdict
            )
    return {name: chart(draw) for name, draw in drawings.items()}


def _time_unit(recording: Recording) -> str:
    return "seconds" if recording.sample_rate else "samples"


def _frequency_unit(recording: Recording) -> str:
    return "Hz" if recording.sample_rate else "cycles per sample"


def _shaft(recording: Recording) -> float | None:
    return recording.rpm / 60 if recording.rpm and recording.sample_rate else None


def _mark_orders(recording: Recording, axes: Axes, count: int) -> None:
    """Mark the first `count` multiples of the shaft's frequency, if it is known."""
    if shaft := _shaft(recording):
        for order in range(1, count + 1):
            axes.axvline(order * shaft, color="grey", linestyle=":", linewidth=0.7, zorder=1)
            place = axes.get_xaxis_transform()
            axes.text(
                order * shaft, 1, f"{order}x", transform=place, ha="center", va="bottom", size=8
            )


def _spectrum(model: Model | Baseline | None, recording: Recording, axes: Axes) -> None:
    """Draw the spectrum at the run's resolution, so that it compares with the healthy range."""
    signal, rate = recording.first_channel, recording.sample_rate
    window = min(signal.size, SPECTRUM_WINDOW)
    if model:
        signal, window = model.preprocessing.apply(recording), model.preprocessing.window
        rate = model.preprocessing.sample_rate or rate
        draw_reference(model, axes, rate)
    windows = whole_windows(signal, window)[:, 0]
    frequencies, densities = fine_spectra(windows[:: -(-len(windows) // SPECTRUM_WINDOWS)])
    levels = 10 * np.log10(densities.mean(axis=0) / (rate or 1))
    axes.plot(frequencies * (rate or 1), levels, color="C0", linewidth=0.8, label="this file")
    frequency_axis(axes, rate, recording.unit)
    axes.set_ylim(bottom=max(axes.get_ylim()[0], levels.max() - 90))
    _mark_orders(recording, axes, HARMONICS)
    axes.legend(loc="best", fontsize=8)


def _low_frequencies(recording: Recording, axes: Axes) -> None:
    signal, rate, shaft = recording.first_channel, recording.sample_rate or 1, _shaft(recording)
    top = min(rate / 2, (ORDERS + 0.5) * shaft if shaft else 300 if recording.sample_rate else 0.02)
    size = min(signal.size, round(POINTS / 2 * rate / top))
    frequencies = rfftfreq(4 * size, 1 / rate)
    # With a Hann window, a tone's power is 3 / size times the periodogram's peak.
    amplitudes = np.sqrt(3 / size * mean_periodogram(signal, size, 4 * size))
    axes.plot(frequencies[frequencies <= top], amplitudes[frequencies <= top], linewidth=0.8)
    _mark_orders(recording, axes, min(ORDERS, int(top / shaft)) if shaft else 0)
    label = f"RMS ({plain(recording.unit)})" if recording.unit else "RMS"
    axes.set(xlabel=_frequency_unit(recording), ylabel=label, xlim=(0, top), ylim=(0, None))


def _envelope(finding: Finding, marks: dict[str, float], axes: Axes) -> None:
    """Draw the envelope spectrum, with the fault frequencies `marks` and their harmonics."""
    recording, evidence = finding.recording, finding.evidence
    rate = recording.sample_rate or 1
    top = min(rate / 2, (HARMONICS + 0.3) * marks["BPFI"] if marks else min(1000, rate / 20))
    if evidence:
        spectrum = evidence.spectrum
        top = max([top, *(1.05 * line.hz for line in evidence.lines)])
        found = np.array([(line.hz, line.db) for line in evidence.lines]).reshape(-1, 2)
        axes.plot(*found.T, "v", color="black", markersize=4, zorder=4)
    else:
        shaft = max(_shaft(recording) or top / 20, top / 100)
        spectrum = next(envelope_spectra(recording.first_channel, rate, shaft, top))
    axes.plot(spectrum.frequencies, spectrum.heights, color="black", linewidth=0.6, zorder=3)
    lines = []
    for index, frequency in enumerate(marks.values()):
        lines.append(axes.axvline(frequency, color=colour(index), alpha=0.7))
        for multiple in range(2, HARMONICS + 1):
            axes.axvline(multiple * frequency, color=colour(index), alpha=0.5, linestyle="--")
    axes.set(xlabel=_frequency_unit(recording), ylabel="dB above background", xlim=(0, top))
    axes.set_ylim(0, max(20, 1.1 * spectrum.heights.max()))
    if marks:
        top_legend(axes, lines, [f"{name} {hz:.1f} Hz" for name, hz in marks.items()])


def _stretches(recording: Recording, least: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut the signal into at most POINTS equal stretches of `least` samples or more.

    Returns the time of each stretch's middle, and the samples as [stretches, samples].
    """
    signal = recording.first_channel
    size = min(signal.size, max(least, -(-signal.size // POINTS)))
    count = signal.size // size
    times = (np.arange(count) + 0.5) * size / (recording.sample_rate or 1)
    return times, signal[: count * size].reshape(count, size)


def _waveform(recording: Recording, axes: Axes) -> None:
    times, stretches = _stretches(recording, 1)
    lows, highs = stretches.min(axis=1), stretches.max(axis=1)
    axes.fill_between(times, lows, highs, color="C0", linewidth=0.5)
    axes.set(xlabel=_time_unit(recording), ylabel=plain(recording.unit or "amplitude"), xmargin=0)


def _close_up(recording: Recording, axes: Axes) -> None:
    start = recording.first_channel[:CLOSE_UP]
    axes.plot(np.arange(start.size) / (recording.sample_rate or 1), start, linewidth=0.5)
    axes.set(xlabel=_time_unit(recording), ylabel=plain(recording.unit or "amplitude"), xmargin=0)


def _levels(recording: Recording, axes: Axes) -> None:
    times, stretches = _stretches(recording, 1024)
    second = axes.twinx()
    second.spines["right"].set_visible(True)
    curves = zip((axes, second), ("RMS", "kurtosis"), rms_and_kurtosis(stretches), strict=True)
    for index, (side, name, values) in enumerate(curves):
        side.plot(times, values, ".-", color=colour(index), markersize=2, linewidth=0.8)
        side.set_ylabel(name, color=colour(index))
        side.set_ylim(0, 1.1 * np.nanmax(values, initial=1e-20))
    axes.set_xlabel(_time_unit(recording))


def _steps(model: Model | Baseline, verdict: Verdict) -> tuple[np.ndarray, np.ndarray]:
    """The edges of at most POINTS groups of consecutive windows, as indices and as times."""
    count = len(verdict.deviations)
    edges = np.linspace(0, count, min(count, POINTS) + 1, dtype=int)
    return edges, edges * model.preprocessing.window_duration(verdict.recording)


def _deviations(model: Model | Baseline, verdict: Verdict, axes: Axes) -> None:
    edges, times = _steps(model, verdict)
    axes.stairs(np.maximum.reduceat(verdict.deviations, edges[:-1]), times, baseline=None)
    draw_limit(axes)
    if verdict.onset:
        axes.axvline(verdict.onset, color="C3", linewidth=1)
    axes.set(xlabel=_time_unit(verdict.recording), xlim=(0, times[-1]))


def _probabilities(model: Model, verdict: Verdict, axes: Axes) -> None:
    edges, times = _steps(model, verdict)
    probabilities = verdict.probabilities
    means = np.add.reduceat(probabilities, edges[:-1]) / np.diff(edges)[:, None]
    shown = np.argsort(-probabilities.mean(axis=0))[:CLASSES_SHOWN]
    shown = shown[means.max(axis=0)[shown] >= min(0.02, means[:, shown[0]].max())]
    heights = np.vstack([means, means[-1]])[:, shown].T
    areas = axes.stackplot(times, heights, step="post", colors=[colour(index) for index in shown])
    axes.set(xlabel=_time_unit(verdict.recording), ylabel="probability", ylim=(0, 1), xmargin=0)
    top_legend(axes, areas, [title(model.labels.classes[index]) for index in shown])
