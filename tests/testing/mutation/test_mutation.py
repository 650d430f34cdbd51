"""A seeded share of the mutation campaign."""

import subprocess
import sys

import pytest

from tests.testing.mutation import targets


@pytest.mark.long
@pytest.mark.parametrize(("target", "share"), [("c", 0.05), ("ref", 0.02)])
def test_conform_catches_each_mutant_that_is_not_explained(target, share):
    command = [sys.executable, "-m", "tests.testing.mutation.campaign", target]
    command += ["--share", str(share), "--networks", "0"]
    done = subprocess.run(command, cwd=targets.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("caught\t") >= 10
