import os
import re
import subprocess
import sys


def call(*command, env=None, cwd=None):
    arguments, env = list(map(str, command)), os.environ | (env or {})
    done = subprocess.run(arguments, capture_output=True, text=True, env=env, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(site, *folders):
    """Builds and installs packages with no index at hand, and gives the environment to use them."""
    offline = ["--offline", "--no-cache", "--no-deps", "--no-build-isolation"]
    call("uv", "pip", "install", *offline, "--python", sys.executable, "--target", site, *folders)
    return {"PYTHONPATH": str(site)}


def run_tests(*paths, env, cwd=None):
    alone = env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return call(sys.executable, "-m", "pytest", "-v", *paths, env=alone, cwd=cwd)


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
