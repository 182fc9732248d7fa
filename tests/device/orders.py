"""How a test orders a fault from the worker of a real server: through a file, which outlives the engine."""

import json
import os
import uuid
from pathlib import Path

VARIABLE = "OVERLAY_TEST_ORDERS"
SERVER_OPTIONS = {"worker_extension_cls": "tests.device.faulty_worker.Extension"}


class Orders:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)

    def once(self, fault, after_steps):
        """The fault comes after that many further steps, whichever requests are in them."""
        self._write(fault=fault, after_steps=after_steps)

    def whenever(self, fault, seed):
        """The fault comes in every engine, in the third step of each request that has this seed."""
        self._write(fault=fault, seed=seed)

    def pending(self):
        return {file: json.loads(file.read_text()) for file in self.folder.glob("*.json")}

    def _write(self, **order):
        (draft := self.folder / "draft").write_text(json.dumps(order))
        os.rename(draft, self.folder / f"{uuid.uuid4().hex}.json")
