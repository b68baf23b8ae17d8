"""The results as text, JSON and JUnit XML."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ...ir.drawing.svg import printable
from ..terminal import counted
from .results import ERROR, OUTCOMES, PASSED, SKIPPED, UNSUPPORTED, WRONG, Result

SHOWN = 15  # causes of one outcome, in a short report
_JUNIT_TAGS = {WRONG: "failure", UNSUPPORTED: "error", ERROR: "error", SKIPPED: "skipped"}


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in OUTCOMES)


def headline(results: Sequence[Result]) -> list[str]:
    counts = Counter(each.outcome for each in results)
    places = ", ".join(f"{place} ({count:,})" for place, count in _back_ends(results).items())
    share = counts[PASSED] * 1000 // len(results) / 10  # rounded down, so that 100% means all
    total = counted(len(results), "test")
    return [f"{total}: {tally(counts)}. {share:g}% passed.", f"Back ends that ran kernels: {places}."]


def _back_ends(results: Sequence[Result]) -> dict[str, int]:
    places = (place for each in results for place in each.ran_on or ["none"])
    return dict(Counter(places).most_common())


def sections(results: Sequence[Result]) -> dict[str, list[tuple[str, list[Result]]]]:
    """Under each title, the causes with their tests, the commonest first."""
    titles = [WRONG.capitalize(), "Missing names", UNSUPPORTED.capitalize(), ERROR.capitalize(), SKIPPED.capitalize()]
    groups = {title: defaultdict[str, list[Result]](list) for title in titles}
    for each in results:
        if each.outcome != PASSED:
            groups["Missing names" if each.missing else each.outcome.capitalize()][each.missing or each.cause] += [each]
    return {
        title: [(_label(cause, tests), tests) for cause, tests in sorted(each.items(), key=lambda pair: -len(pair[1]))]
        for title, each in groups.items()
        if each
    }


def _label(cause: str, tests: Sequence[Result]) -> str:
    """A cause leaves out the numbers, which is a loss where its tests have the same ones."""
    messages = {each.message for each in tests}
    return (len(messages) == 1 and messages.pop()) or cause


def as_text(results: Sequence[Result], verbose: int) -> str:
    lines = []
    for title, groups in sections(results).items():
        lines.append(title)
        for cause, tests in groups if verbose else groups[:SHOWN]:
            lines.append(f"{len(tests):6,}  {cause}")
            for each in tests if verbose else tests[:1]:
                lines.append(f"{'':10}{each.id}")
                lines += [f"{'':14}{line}" for line in each.detail.splitlines() if verbose > 1]
        if not verbose and len(groups) > SHOWN:
            lines.append(f"{'':8}and {len(groups) - SHOWN} more: -v shows all")
        lines.append("")
    return "\n".join(map(printable, lines + headline(results)))


def as_json(results: Sequence[Result]) -> str:
    report = {
        "counts": {outcome: sum(each.outcome == outcome for each in results) for outcome in OUTCOMES},
        "back_ends": _back_ends(results),
        "missing": dict(Counter(each.missing for each in results if each.missing).most_common()),
        "tests": list(map(asdict, results)),
    }
    return json.dumps(report, indent=1) + "\n"


def as_junit(results: Sequence[Result]) -> str:
    tags = Counter(_JUNIT_TAGS.get(each.outcome) for each in results)
    counts = {"tests": len(results), "failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", {key: str(count) for key, count in counts.items()}, name="cellc conform")
    for each in results:
        file, _, name = printable(each.id).partition("::")
        case = SubElement(suite, "testcase", classname=file, name=name or file, time=f"{each.seconds:.3f}")
        if tag := _JUNIT_TAGS.get(each.outcome):
            message = printable(each.message or each.cause)
            SubElement(case, tag, type=each.outcome, message=message).text = clean(each.detail)
        if each.output:
            SubElement(case, "system-out").text = clean(each.output)
    indent(root)
    return tostring(root, "unicode") + "\n"


def clean(text: str) -> str:
    """Spells out control characters, which XML cannot hold."""
    return "\n".join(map(printable, text.splitlines()))
