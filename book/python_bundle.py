"""One zip file of what the page's Python imports: `tunelab`, its data and `in_page`."""

from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import packaging

import tunelab
from tunelab.paths import DATA

# Laid out as in a wheel. Recordings stay behind, as reading one needs pyarrow.
_CONTENTS = (
    (Path(tunelab.__file__).parent, "tunelab", "**/*.py"),
    (Path(packaging.__file__).parent, "packaging", "**/*.py"),
    (Path(__file__).with_name("in_page"), "in_page", "*.py"),
    (DATA, "tunelab/data", "*.toml"),
    (DATA, "tunelab/data", "calibration/**/*.*"),
    (DATA, "tunelab/data", "missions/*.toml"),
    (DATA, "tunelab/data", "models/*.toml"),
)


def write_bundle(path: Path) -> None:
    with ZipFile(path, "w", ZIP_DEFLATED, strict_timestamps=False) as bundle:
        for folder, name, pattern in _CONTENTS:
            for file in sorted(folder.glob(pattern)):
                bundle.write(file, f"{name}/{file.relative_to(folder).as_posix()}")
