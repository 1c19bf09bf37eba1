import os
from pathlib import Path

from tests.resources.modelled import app, embed, loaded, note
from tests.support.waiting import eventually


@app.lifespan(jobs=[embed])
def model():
    note("open")
    folder = Path(os.environ["TRAIL"]).parent
    eventually(lambda: not (folder / "slow").exists(), 120)
    if (folder / "broken").exists():
        raise OSError("no weights")
    loaded.append("model")
    yield
    note("close")
