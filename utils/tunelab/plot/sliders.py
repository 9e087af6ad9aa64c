"""A figure that is drawn again whenever a slider moves."""

import html
import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from tunelab.errors import SettingsError, TunelabError
from tunelab.plot.alt_text import as_html
from tunelab.plot.style import literal, value_name
from tunelab.specs.values import wrong_kind

_WIDGET = "application/vnd.jupyter.widget-view+json"
_CHARACTERS_PER_INCH = 12
# Jupyter marks a widget as disconnected once its kernel is gone. The last rule hides the first
# figure, which a reloaded page no longer lets the kernel replace.
_NOTICE = """<style>
.jupyter-widgets-disconnected .what-if-notice { display: block !important; }
.jupyter-widgets-disconnected .slider-container { pointer-events: none; opacity: 0.4; }
.jp-OutputArea-child:has(.what-if-redrawn) + .jp-OutputArea-child { display: none; }
</style>
<b class="what-if-notice" style="display: none">Run this cell to use the sliders.</b>"""


def what_if(draw: Callable[..., object], **choices: Sequence[Any]) -> None:
    """A slider for each list of `choices`, which starts at that argument's default in `draw`.

    The first figure is an ordinary output, so a saved notebook shows it. Later ones are in a
    widget, which a page finds again after a reload.
    """
    import ipywidgets
    from IPython.display import Pretty, display

    if not callable(draw):
        raise wrong_kind("the function that draws the figure, without calling it", draw)
    parameters, sliders = inspect.signature(draw).parameters, {}
    for name, values in choices.items():
        if name not in parameters:
            raise SettingsError(f"The slider {name} must be one of: {', '.join(parameters)}.")
        options, start = stops_of(parameters[name], values)
        sliders[name] = ipywidgets.SelectionSlider(
            options=options,
            value=start,
            description=name,
            continuous_update=False,
            style={"description_width": "14em"},
            layout={"width": "36em"},
        )

    def current() -> Figure | str:
        return figure_at(draw, {name: slider.value for name, slider in sliders.items()})

    def redraw(_: object) -> None:
        figure = current()
        content = html.escape(figure) if isinstance(figure, str) else as_html(figure)
        redrawn.value = f'<div class="what-if-redrawn">{content}</div>'
        first.update(Pretty("If there is no figure above, run this cell again."))

    redrawn = ipywidgets.HTML()
    box = ipywidgets.VBox([ipywidgets.HTML(_NOTICE), *sliders.values(), redrawn])
    view = {"model_id": box.model_id, "version_major": 2, "version_minor": 0}
    still = f"Sliders for {', '.join(choices)} appear when you run this cell."
    display({_WIDGET: view, "text/plain": still}, raw=True)
    figure = current()
    first = display(Pretty(figure) if isinstance(figure, str) else figure, display_id=True)
    for slider in sliders.values():
        slider.observe(redraw, "value")


def figure_at(draw: Callable[..., object], settings: Mapping[str, Any]) -> Figure | str:
    """What `draw` makes of these settings, with them as its title. Or why it refuses them."""
    before = set(plt.get_fignums())
    try:
        draw(**settings)
        figure = plt.gcf()
    except TunelabError as refusal:
        return str(refusal)
    finally:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)
    named = ", ".join(f"{name}={value_name(value)}" for name, value in settings.items())
    lines = textwrap.wrap(literal(named), int(figure.get_figwidth() * _CHARACTERS_PER_INCH))
    title = "\n".join(filter(None, [figure.get_suptitle(), *lines]))
    figure.suptitle(title, x=0.01, ha="left", fontsize=10)
    return figure


def stops_of(parameter: inspect.Parameter, values: Sequence[Any]) -> tuple[list[Any], Any]:
    """A slider's values, and the one that it starts at. A default that is not listed is added."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise wrong_kind(f"a list of values for the slider {parameter.name}", values)
    options, start = list(values), parameter.default
    if not options:
        raise SettingsError(f"The slider {parameter.name} needs one or more values.")
    if start is parameter.empty or (start is None and None not in options):
        return options, options[0]
    if start not in options:
        options.append(start)
        if all(isinstance(each, int | float) for each in options):
            options.sort()
    return options, start
