"""A UNet of the user's own, read from the order and shapes of its tensors under any names."""

from typing import Any

from trtdsl.models import saved
from trtdsl.models.layout import Layout
from trtdsl.models.unets.structure.network import UNet
from trtdsl.models.unets.structure.options import NAMES, Options
from trtdsl.models.unets.structure.readings import read
from trtdsl.models.unets.structure.units import Units
from trtdsl.network import Network
from trtdsl.weights import Weights
from trtdsl.weights.store import checkpoint_of, unseen_modules


def layout_of(weights: Weights) -> Layout:
    """A layout for just these weights. It raises UnreadableError if they don't read as a UNet."""
    readings, memo = read(weights), dict[Any, Any]()

    def unet(w: Weights, **given: Any) -> Network:
        options = Options(given)
        wiring, skip_order = options.wiring(readings.wirings)
        units = Units(w, readings.layers, wiring, options, memo)
        net = UNet(wiring, skip_order, units, options).network()
        options.check(wiring)
        saved.ignore(*(w / name for name in readings.layers.aliases))
        checkpoint_of(w).seen_modules.update(unseen_modules(w))  # the options stand for those
        return net

    return Layout("UNet", lambda _: True, unet, options=NAMES)
