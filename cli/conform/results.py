"""What became of a test, and how an exception is sorted into an outcome and a cause."""

import re
from dataclasses import dataclass

from ...frontend.api.missing import MissingModuleError
from ...ir.errors import UnsupportedError

OUTCOMES = PASSED, WRONG, UNSUPPORTED, ERROR, SKIPPED = "passed", "wrong value", "unsupported", "error", "skipped"


@dataclass(frozen=True)
class Result:
    """cause    short, and equal for tests that fail for one reason
    missing  the name that cellc lacks, if that is the cause
    ran_on   the back ends that ran kernels
    message  the first line of this test's own error, with the numbers that the cause leaves out
    output   what the test printed or logged
    """

    id: str
    outcome: str = PASSED
    cause: str = ""
    missing: str = ""
    detail: str = ""
    ran_on: tuple[str, ...] = ()
    seconds: float = 0.0
    message: str = ""
    output: str = ""

    @property
    def failed(self) -> bool:
        return self.outcome not in (PASSED, SKIPPED)


def of_error(id: str, error: BaseException, detail: str) -> Result:
    if name := _missing_name(error):
        return Result(id, UNSUPPORTED, f"{name} is missing", name, detail)
    if isinstance(error, UnsupportedError):
        return of_message(id, UNSUPPORTED, str(error), detail)
    if isinstance(error, AssertionError):
        cause = "an error's wording differs" if "Regex pattern did not match" in str(error) else "an assertion fails"
        line = _first_line(str(error))
        return Result(id, WRONG, cause, detail=detail, message=f"{cause}: {line}" if line else "")
    if str(error).startswith("DID NOT RAISE"):
        return Result(id, WRONG, "an expected error is not raised", detail=detail)
    return of_message(id, ERROR, f"{type(error).__name__}: {str(error).strip()}", detail)


def of_message(id: str, outcome: str, message: str, detail: str = "") -> Result:
    """The cause is the first line, without the sizes and numbers in which one cause's messages differ."""
    line = _first_line(message)
    cause = re.sub(r"[\[(][-\d, ]+[])]|(?<![\w.])-?\d+(\.\d+)?(e[-+]?\d+)?\b", "#", line)[:160]
    return Result(id, outcome, cause, detail=detail, message=line)


def _first_line(message: str) -> str:
    return message.strip().partition("\n")[0][:400]


def _missing_name(error: BaseException) -> str:
    if isinstance(error, MissingModuleError):
        return _short(error.module)
    if isinstance(error, AttributeError) and error.name:
        if str(name := getattr(error.obj, "__name__", "")).partition(".")[0] == "mindspore":
            return _short(f"{name}.{error.name}")
        if (owner := error.obj if isinstance(error.obj, type) else type(error.obj)).__module__.startswith("cellc."):
            return f"{owner.__name__}.{error.name}"
    return ""


def _short(path: str) -> str:
    """An operator has many module paths, and counts as one name."""
    return re.sub(r"^mindspore\.(ops|nn)\.(\w+\.)*(?=[A-Z])", r"\1.", path).replace("mindspore.ops.functional", "ops")
