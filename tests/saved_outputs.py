"""nbval's comparison with a lesson's saved outputs, for a run that papermill has made already."""

from nbval.plugin import IPyNbFile, coalesce_streams


def differences(lesson, ran, session):
    """What `pytest --nbval` would say of each cell of `lesson` that shows otherwise in `ran`."""
    saved = list(IPyNbFile.from_parent(session, path=lesson).collect())
    cells = [cell for cell in ran.cells if cell.cell_type == "code"]
    cells = [cell for cell in cells if "injected-parameters" not in cell.metadata.get("tags", ())]
    for item, cell in zip(saved, cells[: len(saved)], strict=True):
        new, old = coalesce_streams(cell.outputs), coalesce_streams(item.cell.outputs)
        if item.options["check"] and not item.compare_outputs(new, old):
            yield "\n".join([f"{item.name}:", cell.source, *item.comparison_traceback])
