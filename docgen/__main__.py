"""`python -m docgen` renews the generated files. With --check, it only names the stale ones."""

import argparse
import sys

from .files import FILES
from .text import ROOT, UnexplainedError

parser = argparse.ArgumentParser(prog="python -m docgen", description=__doc__)
parser.add_argument("--check", action="store_true")
only_check = parser.parse_args().check

faults = []
for name, make in FILES.items():
    try:
        text = make()
    except UnexplainedError as error:
        faults.append(str(error))
        continue
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        print(f"{name} is left as it is, since PyTorch is not installed.")
        continue
    path = ROOT / name
    if not only_check:
        path.write_text(text, encoding="utf-8")
    elif not path.exists() or path.read_text(encoding="utf-8") != text:
        faults.append(f"{name} is stale. Renew it with `make reference`.")
sys.exit("\n".join(dict.fromkeys(faults)) or None)
