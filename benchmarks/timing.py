"""Compare the run times of functions on a machine whose speed varies."""

from statistics import median
from time import perf_counter


def time_interleaved(functions, rounds=7, seconds=0.15):
    """Return the median seconds per call: {name: function} -> {name: seconds}.

    In each of the `rounds`, each function is called repeatedly for `seconds`, so drift affects all of them equally.
    """
    durations = {name: [] for name in functions}
    for function in functions.values():
        function()
    for _ in range(rounds):
        for name, function in functions.items():
            call_count, start_time = 0, perf_counter()
            while (elapsed := perf_counter() - start_time) < seconds or not call_count:
                function()
                call_count += 1
            durations[name].append(elapsed / call_count)
    return {name: median(round_durations) for name, round_durations in durations.items()}
