"""Builds the `levada` bundle, which only depends on the kernel and the standard plugins.

From a checkout it points at their folders, so no index is asked for a Levada name. A built
distribution pins their versions instead, as the folders will be gone.
"""

import os
import tomllib
from pathlib import Path
from typing import Any

import hatchling.build
from hatchling.build import *  # noqa: F403 (the other PEP 517 hooks, unchanged)
from hatchling.metadata.plugin.interface import MetadataHookInterface


def build_sdist(sdist_directory: str, config_settings: dict[str, Any] | None = None) -> str:
    os.environ["LEVADA_PIN"] = "1"  # A wheel built from the sdist copies the pins from PKG-INFO.
    return hatchling.build.build_sdist(sdist_directory, config_settings)


def requirement(folder: Path) -> str:
    project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
    source = f"=={project['version']}" if "LEVADA_PIN" in os.environ else f" @ {folder.as_uri()}"
    return f"{project['name']}{source}"


class Members(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root, extras = Path(self.root), self.config["extras"]
        files = [
            *root.glob("kernel/pyproject.toml"),
            *sorted(root.glob("plugins/*/pyproject.toml")),
        ]
        found = {file.parent.name: requirement(file.parent) for file in files}
        metadata["optional-dependencies"] = {n: [found.pop(n)] for n in extras if n in found}
        metadata["dependencies"] = list(found.values())
