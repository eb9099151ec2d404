"""TorchCP's own classification code, without the packages that only its other parts import.

Its requirements (torchvision, torchsort, torch_geometric, transformers) could replace the tested torch, so it
is kept out of the `peers` extra and unpacked on its own, inside the environment.
"""

import subprocess
import sys
import types
from pathlib import Path

VERSION = "1.2.1"


def make_importable() -> None:
    folder = Path(sys.prefix) / f"torchcp-{VERSION}"
    if not folder.exists():
        print(f"Installing TorchCP into {folder}.", file=sys.stderr)
        install = ["install", "--quiet", "--no-deps", "--target", str(folder), f"torchcp=={VERSION}"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    # The __init__ files of these three only re-export, and are what pulls those packages in.
    for name in ("torchcp", "torchcp.classification", "torchcp.classification.loss"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(folder.joinpath(*name.split(".")))]
