"""All the attributes are tested together, so that the chance of a false verdict holds over all of them."""

import dataclasses
from collections.abc import Sequence

from vitspur.data.records import Column
from vitspur.stats import verdicts
from vitspur.stats.performance import beats_chance
from vitspur.stats.scored import Scored
from vitspur.stats.shift import AttributeTest, Comparisons


def run_tests(scored: Scored, columns: Sequence[Column], num_tasks: int = 1) -> dict[str, AttributeTest]:
    """Returns each attribute's test by name, the strongest first. So many tasks share the chance of a false verdict."""
    # A model-labelled attribute may mark where the model fails, so a gap between its values proves nothing.
    testable = [column for column in columns if column.known.any() and not column.model_labelled]
    by_name = {column.name: Comparisons(scored, column) for column in testable}
    num_tests = num_tasks * sum(comparisons.num_tests for comparisons in by_name.values())
    num_values = num_tasks * sum(comparisons.num_values for comparisons in by_name.values())

    tests = {column.name: AttributeTest("inconclusive", None, None, []) for column in columns}
    for name, comparisons in by_name.items():
        test = comparisons.test(num_tests, num_values)
        if test.verdict == "none_found" and not beats_chance(scored):
            test = dataclasses.replace(test, verdict="inconclusive")
        tests[name] = test
    return dict(sorted(tests.items(), key=lambda item: _rank(item[1])))


def _rank(test: AttributeTest) -> tuple[int, float]:
    least_effect = test.effect["interval"][0] if test.effect else -2
    return verdicts.rank(test.verdict), -least_effect
