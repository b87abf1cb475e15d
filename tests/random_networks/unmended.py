"""TensorRT-RTX 1.6.1 gets `beside` wrong at the batch 3. Without it, `scattered` is right.

python -m tests.random_networks.unmended    needs a GPU
"""

from tests.random_networks.case import Trial
from tests.random_networks.checks import engine
from tests.random_networks.data import C, W
from trtdsl import Network, ops

net = Network()
x = ops.nan_to_num(net.input("x", ("n", 2, 11)), 1, 2, 3)
net.output("beside", ops.conv1d(x, W(250, 2, 2, 3)))
y = ops.sigmoid(ops.conv1d(x, W(823, 8, 2, 3), C(14, 8), 1, 1))
y = ops.conv1d(y, W(895, 2, 8, 1), C(133, 2))
values = ops.relu(y)
net.output("scattered", ops.scatter_add(ops.mish(y), 0, ops.argmax(values, 0, True), values))

one, three = {"n": 1}, {"n": 3}
engine(net, Trial((one, one, three), (one, one, three, one), "fp32", tf32=False, rewrites=False))
