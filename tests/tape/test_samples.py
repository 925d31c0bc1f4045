import re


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
