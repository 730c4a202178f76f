"""scikit-learn's test_svm.py, from the installed package, with our classes substituted."""

import re
import subprocess
import sys
from pathlib import Path

from tests.estimators.substitution import EXCEPTIONS

ROOT = Path(__file__).parents[2]


def test_passes_but_for_the_listed_differences(tmp_path):
    # In its own process, so that the substitution cannot reach our comparisons with scikit-learn.
    (tmp_path / "pytest.ini").write_text("[pytest]\n")
    options = ["-q", "-c", str(tmp_path / "pytest.ini"), "-p", "tests.estimators.substitution"]
    command = [sys.executable, "-m", "pytest", *options, "--pyargs", "sklearn.svm.tests.test_svm"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr
    assert int(re.findall(r"(\d+) passed", result.stdout)[-1]) >= 70


def test_each_exception_is_a_documented_difference():
    page = (ROOT / "docs" / "scikit-learn.md").read_text(encoding="utf-8")
    assert [name for name in EXCEPTIONS if f"| {name} |" not in page] == []
