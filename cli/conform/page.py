"""The results as one page, which works offline."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from html import escape

from ...ir.drawing.svg import printable
from .reports import clean, headline, sections
from .results import OUTCOMES, PASSED, Result

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>cellc conform</title>
<meta name="viewport" content="width=device-width">
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
form { position: sticky; top: 0; display: flex; flex-wrap: wrap; gap: .4em 1.2em; align-items: center;
       padding: .6em 0; background: Canvas; border-bottom: 1px solid #8886 }
input[type=search] { flex: 1 14em; font: inherit; padding: .2em .5em }
summary { cursor: pointer }
summary, .test { overflow-wrap: anywhere }
summary b { display: inline-block; min-width: 3em; margin-right: .7em; text-align: right }
.test { margin: 0 0 0 5em }
p.test { padding-left: 1.06em }
small { opacity: .7; margin-left: .7em }
h4 { margin: .4em 0 0 }
pre { background: #8882; margin: .3em 0 .6em; padding: .7em; overflow-x: auto }
</style>
<h1>cellc conform</h1>"""

# The filter is in the URL, so that a link or a reload shows the same tests.
_SCRIPT = """<script>
const form = document.querySelector("form"), boxes = [...form.querySelectorAll("[type=checkbox]")];
const tests = [...document.querySelectorAll(".test")].map(element => {
  const cause = element.closest(".group").querySelector("span").textContent;
  return { element, text: `${cause} ${element.textContent}`.toLowerCase() };
});

function filter() {
  const words = form.words.value.toLowerCase().split(/\\s+/).filter(Boolean);
  const hidden = boxes.filter(box => !box.checked).map(box => box.value);
  for (const { element, text } of tests)
    element.hidden = hidden.includes(element.dataset.outcome) || !words.every(word => text.includes(word));
  const shownIn = parent => parent.querySelectorAll(".test:not([hidden])").length;
  for (const group of document.querySelectorAll(".group")) {
    group.querySelector("b").textContent = shownIn(group);
    group.hidden = !shownIn(group);
    group.open = words.length > 0;
  }
  for (const section of document.querySelectorAll("section")) section.hidden = !shownIn(section);
  form.count.value = `${shownIn(document)} of ${tests.length} shown`;
  return new URLSearchParams([["words", form.words.value], ...hidden.map(outcome => ["hide", outcome])]);
}

function restore() {
  const state = new URLSearchParams(location.hash.slice(1));
  form.words.value = state.get("words") ?? "";
  for (const box of boxes) box.checked = !state.getAll("hide").includes(box.value);
  filter();
}

form.addEventListener("input", () => history.replaceState(null, "", `#${filter()}`));
form.addEventListener("submit", event => event.preventDefault());
addEventListener("hashchange", restore);
restore();
</script>"""


def as_html(results: Sequence[Result]) -> str:
    parts = [_HEAD, *(f"<p>{escape(line)}</p>" for line in headline(results)), _form(results)]
    for title, groups in (sections(results) | _passed(results)).items():
        parts.append(f"<section><h2>{title}</h2>")
        for cause, tests in groups:
            summary = f"<summary><b>{len(tests)}</b><span>{escape(printable(cause))}</span></summary>"
            parts += [f'<details class="group">{summary}', *(_test(each, cause) for each in tests), "</details>"]
        parts.append("</section>")
    return "\n".join([*parts, _SCRIPT, ""])


def _passed(results: Sequence[Result]) -> dict[str, list[tuple[str, list[Result]]]]:
    """Groups the passed tests by their file or operator."""
    groups = defaultdict[str, list[Result]](list)
    for each in results:
        if each.outcome == PASSED:
            groups[each.id.partition("::")[0]].append(each)
    return {PASSED.capitalize(): list(groups.items())} if groups else {}


def _form(results: Sequence[Result]) -> str:
    counts = Counter(each.outcome for each in results)
    boxes = [
        f'<label><input type="checkbox" value="{outcome}" checked> {outcome} ({counts[outcome]:,})</label>'
        for outcome in OUTCOMES
        if counts[outcome]
    ]
    words = '<input type="search" name="words" aria-label="Filter" placeholder="Filter by name, message or output">'
    return f'<form>{words}{"".join(boxes)}<output name="count"></output></form>'


def _test(result: Result, cause: str) -> str:
    notes = [f"{result.seconds:.2f} s", *result.ran_on]
    if result.message and result.message != cause:
        notes.append(result.message)
    line = f"{escape(printable(result.id))} <small>{escape(printable(' · '.join(notes)))}</small>"
    attributes = f'class="test" data-outcome="{result.outcome}"'
    body = f"<pre>{escape(clean(result.detail))}</pre>" if result.detail else ""
    if result.output:
        body += f"<h4>Captured output</h4><pre>{escape(clean(result.output))}</pre>"
    return f"<details {attributes}><summary>{line}</summary>{body}</details>" if body else f"<p {attributes}>{line}</p>"
