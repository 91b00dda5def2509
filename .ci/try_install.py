"""Uses an installed copy as a newcomer would. The argument is the folder that it must lie in."""

import json
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import torch

import torch_tropical as tt

package = Path(tt.__file__).resolve().parent
assert package.is_relative_to(Path(sys.argv[1]).resolve()), package
assert (package / "py.typed").exists()

info = tt.build_info()
print(info)
assert info.version == version("torch-tropical")
cuda_is_loaded = hasattr(torch.ops.torch_tropical, "_force_cuda")
assert cuda_is_loaded == bool(info.cuda and torch.version.cuda)

readme = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
exec(re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0], {})

Path("path.col").write_text("p edge 3 2\ne 1 2\ne 2 3\n")
command = ["torch-tropical", "solve", "path.col", "--problem", "mis", "--json"]
assert json.loads(subprocess.check_output(command)) == {"value": 2, "assignment": [1, 0, 1]}

# This compiles the headers that were installed.
chebyshev = tt.define_semiring("chebyshev", "max", lambda x, y: (x - y).abs(), 0)
for device in ["cpu", *(f"cuda:{index}" for index, gpu in enumerate(info.gpus) if gpu.kernels)]:
    a, b = torch.tensor([[1.0, 5.0], [2.0, 1.0]], device=device)
    assert tt.matmul(a, b) == 6
    assert tt.matmul(a, b, chebyshev) == 4
