"""Reruns the papers' experiments, and writes the tables and plots of docs/experiments.md.

python bench/experiments.py DATA_FOLDER [textures tiles faces scenes slides transition codec]
"""

import sys
from pathlib import Path

import study_codec
import study_projection
import study_recovery
from figures import PAGE, rewrite

STUDIES = {
    "textures": study_projection.textures,
    "tiles": study_projection.tiles,
    "faces": study_projection.faces,
    "scenes": study_projection.scenes,
    "transition": study_recovery.transition,
    "slides": study_codec.slides,
    "codec": study_codec.codec,
}


def main(data, *names):
    for name in names or STUDIES:
        text, figure = STUDIES[name](Path(data))
        figure.savefig(PAGE.parent / "images" / f"{name}.png", dpi=90)
        print(text, flush=True)
        rewrite(
            PAGE.with_name("experiments.md"),
            name,
            lambda _, name=name, text=text: f"![{name}](images/{name}.png)\n\n{text}",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
