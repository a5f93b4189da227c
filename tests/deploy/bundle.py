"""The job in databricks.yml, as commands."""

import re
import tomllib
from pathlib import Path

import yaml
from deploy.servers import ROOT

BUNDLE = yaml.safe_load((ROOT / "databricks.yml").read_text())
JOB = BUNDLE["resources"]["jobs"]["audit"]
_SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]


def iter_tasks(**variables):
    """Yield each task's entry point followed by its arguments, with `variables` substituted."""
    assert set(variables) == set(BUNDLE["variables"])
    for task in (task["python_wheel_task"] for task in JOB["tasks"]):
        templates = (text.replace("{{job.run_id}}", "17") for text in task["parameters"])
        arguments = (
            re.sub(r"\$\{var\.(\w+)}", lambda match: str(variables[match[1]]), text) for text in templates
        )
        yield [_SCRIPTS[task["entry_point"]], *arguments]


def build_task_commands(python, **variables):
    return [[python, Path(__file__).with_name("serverless.py"), *task] for task in iter_tasks(**variables)]
