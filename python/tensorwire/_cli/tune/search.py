"""Which settings are tried, and which is best.

There is time for about ten. So it first finds how best to share the cores, then how much to batch on top of that,
and measures the close ones again.
"""

import statistics
import time

from ..._native.rpc import usable_cores
from .trials import FIRST_BATCH, Setting, Trials

# A smaller gain may be noise, and is not worth a flag.
_GAIN = 1.03
_GAIN_FOR_MORE_WORKERS = 1.25
_CLOSE = 0.85
_MAX_WORKERS = 256
_MAX_PROCESSES = 8
# In calls.
_SMALLEST_BATCH, _LARGEST_BATCH = 2, 512


class Search:
    def __init__(self, trials: Trials, seconds: float) -> None:
        self.notes: list[str] = []
        self._trials, self._seconds, self._started = trials, seconds, time.monotonic()
        self._tried = {Setting()}

    def run(self) -> Setting | None:
        """Of the settings that are about the fastest, the one with the fewest flags."""
        trials = self._trials
        trials.run(Setting())
        if trials.probes.unrepeatable:
            self.notes.append(
                f"No flags were tried, since their answers cannot be checked: {trials.probes.unrepeatable} "
                "between two calls with the same request."
            )
        elif self._share_cores():
            self._batch()
            self._repeat_close_ones()
        if not (ranked := self._ranked()):
            return None
        fastest = [setting for setting in ranked if self.rate(setting) * _GAIN >= self.rate(ranked[0])]
        best = min(fastest, key=lambda setting: (bool(setting.max_batch_size), len(setting.flags())))
        if best.workers > 1 and trials.default.is_python:
            self.notes.append("With several workers, a function must be thread-safe. A class is built once for each.")
        if best.max_batch_size and trials.probes.have_one_answer:
            self.notes.append("All requests had the same answer, so check yourself that the model keeps rows apart.")
        return best

    def rate(self, setting: Setting) -> float:
        """Zero for a setting that has ever failed, or missed the limit on latency."""
        trials = [trial for trial in self._trials.done if trial.setting == setting]
        is_usable = trials and not any(trial.problem or trial.is_late for trial in trials)
        return statistics.mean(trial.rate for trial in trials) if is_usable else 0

    def _share_cores(self) -> bool:
        """Says whether the source takes flags."""
        cores, default = usable_cores(), self._trials.default
        if not default.is_python:
            for workers in dict.fromkeys([1, cores, 2 ** (cores.bit_length() // 2)]):
                self._try(Setting(workers=min(workers, cores), threads=max(1, cores // workers)))
            return True
        # Threads help a handler that waits or releases the GIL, and processes one that holds it.
        workers, last = max(2, cores), self.rate(Setting())
        while default.workers < workers <= _MAX_WORKERS:
            rate = self._try(Setting(workers=workers))
            if "which is a Server" in self._trials.done[-1].problem:
                self.notes.append("A Server has its settings in Python. Tune its handler, and pass them to add_model.")
                return False
            if rate <= last * _GAIN_FOR_MORE_WORKERS or not self._has_time(0.3):
                break
            workers, last = 4 * workers, rate
        if cores > 1:
            self._try(Setting(processes=min(cores, _MAX_PROCESSES)))
        return True

    def _batch(self) -> None:
        trials = self._trials
        if reason := self._why_not_batch():
            self.notes.append(f"Batching was not tried: {reason}.")
            return
        # One worker has the largest batches, and with them may use all cores well.
        for layout in dict.fromkeys([Setting(), *self._ranked()[:1]]):
            self._try(layout._replace(max_batch_size=FIRST_BATCH * trials.rows))
            if trials.done[-1].problem:
                return
        batched = [setting for setting in self._ranked() if setting.max_batch_size]
        for factor in (4, 1 / 4) if batched else ():
            setting, calls = batched[0], FIRST_BATCH
            while _SMALLEST_BATCH <= (calls := int(calls * factor)) <= _LARGEST_BATCH:
                if calls > 4 * FIRST_BATCH and not self._has_time(0.8):
                    return
                following = setting._replace(max_batch_size=calls * trials.rows)
                if self._try(following) <= self.rate(setting) * _GAIN:
                    break
                setting = following
            if setting != batched[0] or not self._has_time(0.8):
                return

    def _why_not_batch(self) -> str:
        trials = self._trials
        if trials.default.streams:
            return "the model streams"
        if trials.default.max_batch_size:
            return "the model's config sets it"
        if trials.model_count > 1:
            return "the flag would batch every model of the source, and only one can be checked"
        if names := trials.probes.unvaried:
            return f"its check needs different requests, so give input {names[0]!r} again, with another value"
        return ""

    def _repeat_close_ones(self) -> None:
        ranked = self._ranked()[:3]
        close = [setting for setting in ranked if self.rate(setting) >= _CLOSE * self.rate(ranked[0])]
        for setting in close if len(close) > 1 else ():
            if self._has_time(1):
                self._trials.run(setting)

    def _try(self, setting: Setting) -> float:
        if setting not in self._tried:
            self._tried.add(setting)
            setting = self._trials.run(setting).setting
        return self.rate(setting)

    def _ranked(self) -> list[Setting]:
        """The usable settings, fastest first. One wrong answer in a batch rules out all batches."""
        done = self._trials.done
        mixes_rows = any(trial.setting.max_batch_size and trial.is_wrong for trial in done)
        settings = dict.fromkeys(trial.setting for trial in done if not (mixes_rows and trial.setting.max_batch_size))
        return sorted(filter(self.rate, settings), key=self.rate, reverse=True)

    def _has_time(self, share: float) -> bool:
        """Whether one more trial would end within this share of the search's time."""
        elapsed = time.monotonic() - self._started
        return elapsed + elapsed / len(self._trials.done) <= share * self._seconds
