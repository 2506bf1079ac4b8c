"""The folders of the checkout that tests read."""

from pathlib import Path

SUPPORT = Path(__file__).resolve().parent
ROOT = SUPPORT.parents[2]
CLIENTS = ROOT / "tests" / "clients"
DATA = ROOT / "tests" / "data"
