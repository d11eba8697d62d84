"""A ReFrame check for after a maintenance: do jobs start as reliably, and as fast, as they did before it?

Before the maintenance, in a job of the same size:
    launchprobe run --plan plan.toml --out /path/to/baseline
After it:
    reframe -c launchprobe_check.py -S baseline=/path/to/baseline -S num_tasks=8 -r

The check repeats the baseline's own plan, and fails if the new run is shown to be worse or cannot be compared.
"""

import json
import os
import shlex
from typing import Any

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.backends import getlauncher
from reframe.core.builtins import performance_function, run_before, sanity_function, variable


@rfm.simple_test
class LaunchprobeCheck(rfm.RunOnlyRegressionTest):
    descr = "Start-up failures and times, against a baseline"
    valid_systems = ["*"]
    valid_prog_environs = ["builtin"]
    tags = {"maintenance"}
    executable = "launchprobe"
    keep_files = ["run", "junit.xml"]

    #: The directory of the earlier run.
    baseline = variable(str)

    @run_before("run")
    def repeat_the_baseline(self) -> None:
        # launchprobe starts the ranks itself.
        self.job.launcher = getlauncher("local")()
        baseline = shlex.quote(os.path.abspath(self.baseline))
        self.executable_opts = ["run", "--plan", f"{baseline}/plan.toml", "--out", "run", "--yes"]
        self.postrun_cmds = [
            "launchprobe report run --out run.json",
            f"launchprobe report {baseline} run --check --out junit.xml",
            'echo "check exited with $?"',
        ]

    @sanity_function
    def is_no_worse(self) -> Any:
        verdict = " ".join(sn.evaluate(sn.extractall(r"^Check: .*", self.stderr))) or "nothing was compared"
        return sn.assert_found(r"^check exited with 0$", self.stdout, msg=verdict.replace("{", "{{").replace("}", "}}"))

    @performance_function("s")
    def slowest_startup(self) -> float:
        with open(os.path.join(self.stagedir, "run.json"), encoding="utf-8") as report:
            return float(max(cell["startup_s"] or 0 for cell in json.load(report)["startup"]["cells"]))
