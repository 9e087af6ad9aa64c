"""What the user pays for each kind of GPU."""

from collections.abc import Mapping

from tunelab.errors import SettingsError
from tunelab.simulator.calibration import card_for
from tunelab.specs.gpus import GpuModel
from tunelab.specs.values import positive

Price = float | Mapping[str, float] | None


def prices_of(cards: dict[str, GpuModel], price: Price) -> dict[str, float]:
    """Of one GPU for an hour. Every card has one, or none does."""
    if price is None:
        return {}
    if not isinstance(price, Mapping):
        return dict.fromkeys(cards, positive("price", price))
    named: dict[GpuModel, float] = {}
    for name, amount in price.items():
        card = card_for(str(name))
        if card in named:
            raise SettingsError(f"The {card.name} has two prices. Give one.")
        if card not in cards.values():
            raise SettingsError(f"{name} has a price, but is not among the GPUs to plan for.")
        named[card] = positive(f"The price of {name}", amount)
    if unpriced := [name for name, card in cards.items() if card not in named]:
        raise SettingsError(
            f"No price is given for {', '.join(unpriced)}. Price every GPU, or none to rank by "
            "their number."
        )
    return {name: named[card] for name, card in cards.items()}
