import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from fwmatrix.testing import assert_close


def numbers(run):
    assert run.returncode == 0, run.stderr
    return [float(text) for text in re.findall(r"-?\d+\.\d+", run.stdout)]


def test_the_forecast_is_far_better_than_no_change(run_sample):
    error, _, unchanged = numbers(run_sample("forecast.py"))[:3]
    assert error < unchanged / 3


def test_the_pendulum_is_identified(run_sample):
    length, _, friction, _ = numbers(run_sample("pendulum.py"))[-4:]
    assert abs(length - 1.5) <= 0.02
    assert abs(friction - 0.3) <= 0.02


def test_the_kalman_filter_finds_its_noise(run_sample):
    push, _, blur, _, before, after = numbers(run_sample("kalman.py"))[-6:]
    assert abs(push / 0.2 - 1) <= 0.2
    assert abs(blur / 3 - 1) <= 0.1
    assert after < 0.7 * before


def test_attention_learns_where_to_look(run_sample):
    run = run_sample("attention.py")
    assert numbers(run)[-1] >= 99
    weights = np.array(re.findall(r"^\d \|(.*)", run.stdout, re.M))
    heads = np.loadtxt(weights).reshape(2, 6, 6)
    assert not np.triu(heads, 1).any()
    assert all(heads[:, place, place - 2].max() > 0.8 for place in range(2, 6))


def test_the_curve_has_the_standard_errors_that_scipy_finds(run_sample):
    curve_fit = pytest.importorskip("scipy.optimize").curve_fit
    sample = runpy.run_path(Path(__file__).parents[2] / "samples/curve_fit.py")
    t, y = map(np.asarray, sample["measure"]())
    best, covariance = curve_fit(lambda t, a, k, c: a * np.exp(-k * t) + c, t, y)
    found = np.reshape(numbers(run_sample("curve_fit.py")), (3, 3))
    assert_close(found[:, :2], np.c_[best, covariance.diagonal() ** 0.5], atol=1e-4)


def test_a_network_learns_the_sine_from_its_own_second_derivative(run_sample):
    assert numbers(run_sample("oscillator.py"))[-1] < 0.01
