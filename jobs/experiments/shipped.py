"""The configs that come with the project, pointed at a folder of data."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

CONFIGS = Path(__file__).resolve().parents[2] / "configs"


def copy_config(name, data, folder, **keys):
    """A copy in `folder`, whose results go beside it. `keys` replace lines of text values.

    Its evaluation counts the roots, as the figures in docs/accuracy.md do.
    """
    lines = (CONFIGS / name).read_text().replace("../../shared/data", str(data.resolve()))
    lines = lines.replace("[evaluation]", "[evaluation]\nroots = true")
    changed = [
        f'{key} = "{keys[key]}"' if (key := line.partition(" = ")[0]) in keys else line
        for line in lines.splitlines()
    ]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("\n".join(changed))
    return str(folder / name)
