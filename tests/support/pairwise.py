"""Makes a small set of cases in which every two values of different features meet, if they can."""

from itertools import combinations, product


class Value:
    """One value of a feature.

    `settings` are the config keys that it sets. `only` names other features, each with the values that it works with.
    """

    def __init__(self, settings=None, **only):
        self.settings, self.only = settings or {}, {feature: names.split() for feature, names in only.items()}


def pairs_in(case):
    return set(map(frozenset, combinations(case.items(), 2)))


def covering_cases(features):
    """`features` has each feature's values by name. A case has a value's name for each feature.

    Each case starts from a pair that is still missing, and greedily takes the values that add the most other pairs.
    """
    for value in (value for values in features.values() for value in values.values()):
        assert all(set(names) <= set(features[feature]) for feature, names in value.only.items()), value.only

    def is_possible(case):
        limits = (limit for feature, name in case.items() for limit in features[feature][name].only.items())
        return all(case[other] in names for other, names in limits if other in case)

    def completed(case):
        if not is_possible(case):
            return None
        if not (feature := next((each for each in features if each not in case), None)):
            return {each: case[each] for each in features}
        options = sorted(
            (case | {feature: name} for name in features[feature]),
            key=lambda o: len(pairs_in(o) & met) - len(pairs_in(o)),
        )
        return next(filter(None, map(completed, options)), None)

    cases, met = [], set()
    for first, second in combinations(features, 2):
        for one, other in product(features[first], features[second]):
            if not pairs_in(pair := {first: one, second: other}) <= met and (case := completed(pair)):
                cases.append(case)
                met |= pairs_in(case)
    return cases
