"""A rule for the battery to beat."""

SELL, WAIT, BUY = range(3)


def night_and_evening(observation, env):
    return BUY if 1 <= env.hour <= 4 else SELL if 17 <= env.hour <= 20 else WAIT
