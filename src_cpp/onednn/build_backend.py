"""scikit-build-core, which also asks for Intel's oneDNN wheels where they exist and are wanted.

They need glibc, which no environment marker can say.
"""

import os
import platform
import re
from collections.abc import Mapping
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

WHEELS = ["onednn-devel-cpu-gomp==2023.2.0", "onednn-cpu-gomp==2023.2.0"]


def onednn_requirements(settings: Mapping[str, Any] | None = None) -> list[str]:
    given = [f"{key}={value}" for key, value in (settings or {}).items()]
    given += [os.environ.get(name, "") for name in ("SKBUILD_CMAKE_DEFINE", "CMAKE_ARGS")]
    choice = [*re.findall(r"DNNACT_ONEDNN(?::\w+)?=(\w+)", " ".join(given)), "auto"][0].lower()
    has_wheels = (platform.machine(), platform.libc_ver()[0]) == ("x86_64", "glibc")
    if choice == "off" or platform.system() != "Linux":
        return []
    return ["patchelf", *WHEELS] if choice == "auto" and has_wheels else ["patchelf"]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    own = onednn_requirements(config_settings)
    return [*build.get_requires_for_build_wheel(config_settings), *own]


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:
    own = onednn_requirements(config_settings)
    return [*build.get_requires_for_build_editable(config_settings), *own]
