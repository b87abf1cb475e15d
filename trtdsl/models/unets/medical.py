"""What MONAI's UNets and nnU-Net's share. All of them are 2D or 3D, as their weights are."""

import re
from dataclasses import dataclass
from typing import Any

from trtdsl.errors import TrtDslError
from trtdsl.graph.tensor import Tensor
from trtdsl.models import reading, saved
from trtdsl.network import Network
from trtdsl.weights import Weights

_PRELU = re.compile(r"(adn\.A|lrelu|nonlin)\.weight$")
_NORM = re.compile(r"(adn\.N|norm\d?)\.weight$")


@dataclass(frozen=True)
class Style:
    """The norm and activation that stand in where the file doesn't tell its own."""

    activation: saved.Activation | None
    norm_groups: int | None
    eps: float | None
    order: str
    """What follows a convolution: "N" for the norm, "A" for the activation."""

    @staticmethod
    def of(activation: Any, norm_groups: int | None, eps: float | None, order: Any) -> "Style":
        steps = order.upper().replace("D", "") if isinstance(order, str) else None
        if steps not in ("NA", "AN", "N", "A", ""):
            raise TrtDslError(
                f"adn_ordering can't be {order!r}. Give the letters N for the norm, D for dropout "
                "and A for the activation in their order, as in 'NDA'. Leave out what is absent."
            )
        return Style(activation and saved.named_activation(activation), norm_groups, eps, steps)

    @staticmethod
    def assumed(
        w: Weights,
        slope: float | None,
        activation: Any,
        norm_groups: int | None,
        eps: float | None,
        order: str | None,
    ) -> "Style":
        """With guesses for what neither the user nor a key tells. `slope` is LeakyReLU's."""
        if slope and not any(map(_PRELU.search, w)):
            activation = reading.assumed(w, "activation", activation, ("leaky_relu", slope))
        if any(map(_NORM.search, w)) and not any(key.endswith("running_mean") for key in w):
            norm_groups = reading.assumed(w, "norm_groups", norm_groups, 0, "instance norm")
        order = reading.assumed(w, "adn_ordering", order, "NDA", "a norm, then the activation")
        return Style.of(activation, norm_groups, eps, order)

    def norm(self, x: Tensor, w: Weights) -> Tensor:
        return saved.norm(x, w, self.eps, self.norm_groups or "instance")

    def act(self, x: Tensor, w: Weights) -> Tensor:
        return saved.activation(x, w, self.activation)


def start(first_conv: Weights) -> tuple[Network, Tensor]:
    """A network with the input that its first convolution takes."""
    _, channels, *kernel = first_conv["weight"].shape
    net = Network()
    net.metadata["task"] = "semantic"
    return net, net.input("image", ("n", channels, *"dhw"[-len(kernel) :]))
