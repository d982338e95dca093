"""Timing that the benchmarks share."""

import statistics
import subprocess
import sys
import time

import torch


def seconds(function):
    started = time.perf_counter()
    function()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter() - started


def in_turn(functions, rounds):
    """The seconds of each function in each round. Taking turns exposes them all to the same noise."""
    for function in functions:
        seconds(function)
    return list(zip(*([seconds(function) for function in functions] for _ in range(rounds)), strict=True))


def ratio(first, second):
    """The median of the rounds' ratios, with their range."""
    ratios = [a / b for a, b in zip(first, second, strict=True)]
    return f"{statistics.median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g})"


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True, **options)
