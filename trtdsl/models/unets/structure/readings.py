"""All the ways to read a checkpoint as a UNet, or a refusal that says how far the reading got."""

from dataclasses import dataclass

from trtdsl.errors import listing
from trtdsl.models.layout import UnreadableError
from trtdsl.models.unets.structure.branches import possible_branches
from trtdsl.models.unets.structure.chain import Chain, chains
from trtdsl.models.unets.structure.inventory import Inventory, inventory
from trtdsl.models.unets.structure.levels import Wiring, wirings
from trtdsl.weights import Weights

MAX_CONVS = 150

_CHAINS, _MARGIN = 60, 8.0


@dataclass(frozen=True)
class Readings:
    layers: Inventory
    wirings: list[Wiring]
    """The likeliest first."""


def read(w: Weights) -> Readings:
    layers = inventory(w)
    count = len(layers.convs)
    if not 3 <= count <= MAX_CONVS:
        raise UnreadableError(f"there are {count} convolutions, where it reads 3 to {MAX_CONVS}")
    if len({len(readings[0].kernel) for readings in layers.convs.values()}) > 1:
        raise UnreadableError("its convolutions have different numbers of dimensions")
    every = [chain for each in possible_branches(layers) for chain in chains(layers, each)]
    every.sort(key=lambda chain: chain.cost)
    whole = [chain for chain in every if len(chain.unused) <= count // 5 and len(chain.convs) > 2]
    likely = [chain for chain in whole[:_CHAINS] if chain.cost <= whole[0].cost + _MARGIN]
    found = wirings(likely)
    if any(key.endswith("weight") for key in layers.others):  # a classifier could pass for sums
        found = [wiring for wiring in found if wiring.has_concat]
    if not found:
        raise UnreadableError(_progress(max(every, key=lambda chain: len(chain.convs)), count))
    return Readings(layers, found)


def _progress(chain: Chain, count: int) -> str:
    first, last = chain.convs[0], chain.convs[-1]
    path = (
        f"{len(chain.convs)} of its {count} convolutions follow one another, from {first.name!r} "
        f"({first.inputs} channels in) to {last.name!r} ({last.outputs} out)"
    )
    if chain.unused:
        return f"{path}, but {listing(chain.unused, 3)} fit nowhere after that"
    return f"{path}, but no decoder among them joins the maps of an encoder"
