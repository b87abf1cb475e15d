"""What fills a template. A property is drawn once for the template, and a method at each call."""

from functools import cached_property


class Choices:
    def __init__(self, random, x, values):
        self._random, self._values = random, values
        self.x, self.n = x, x.ndim - 2

    def __getitem__(self, name):
        try:
            return getattr(self, name)
        except AttributeError:
            raise KeyError(name) from None

    def fill(self, template):
        return eval(f'f"""{template}"""', {}, self)

    def pick(self, *options):
        return self._random.choice(options)

    def flag(self):
        return self.pick(False, True)

    def maybe(self, text):
        return self.pick(text, None)

    def per(self, *options):
        """One for all spatial axes, or one for each."""
        each = tuple(self.pick(*options) for _ in range(self.n))
        return self.pick(each, each[0], each[0])

    def seed(self):
        return self._random.randrange(1000)

    def W(self, *shape):
        return f"W{(self.seed(), *shape)}"

    def C(self, *shape):
        return f"C{(self.seed(), *shape)}"

    def P(self, *shape):
        return f"P{(self.seed(), *shape)}"

    @cached_property
    def y(self):
        """A value like `x`."""
        x = self.x
        return self.pick(*(y for y in self._values if (y.shape, y.dtype) == (x.shape, x.dtype)))

    @cached_property
    def operand(self):
        return self.pick(self.y, self.y, 0.5, -1, self.C(1), f"{self.y}[{self.lead}:1]")

    # Axes

    @property
    def c(self):
        return self.x.c

    @property
    def d(self):
        return self.x.shape[-1]

    @cached_property
    def dim(self):
        return self._random.randrange(-self.x.ndim, self.x.ndim)

    @cached_property
    def dims(self):
        return tuple(sorted({self.dim % self.x.ndim, self._random.randrange(self.x.ndim)}))

    @property
    def lead(self):
        """The part of an index that comes before `dim`."""
        return ":, " * (self.dim % self.x.ndim)

    @property
    def least(self):
        return size if isinstance(size := self.x.shape[self.dim], int) else 1

    @property
    def order(self):
        return self._random.sample(range(self.x.ndim), self.x.ndim)

    @property
    def repeats(self):
        return [self.pick(1, 1, 2) for _ in self.x.shape]

    # Layers

    @cached_property
    def o(self):
        return self.pick(1, 2, 3, 5, 8, 8, 16, 16, 24, 32, 40)

    @cached_property
    def g(self):
        """A number of groups."""
        return self.pick(1, self.pick(*(g for g in range(1, self.c + 1) if self.c % g == 0)))

    @cached_property
    def act(self):
        return f"ops.{self.pick('relu', 'relu', 'silu', 'leaky_relu', 'sigmoid')}"

    @property
    def kernel(self):
        sizes = self.per(1, 1, 2, 3, 3, 3, 5 if self.n < 3 else 2)
        return sizes if isinstance(sizes, tuple) else (sizes,) * self.n

    @property
    def window(self):
        """A pooling's kernel, stride and padding."""
        kernel = self.pick(2, 2, 3, 3, 5, self.per(1, 2, 3))
        return f"{kernel}, {self.pick(None, 2, self.per(1, 2, 3))}, {self.per(0, 0, 1, 1, 2)}"

    @cached_property
    def target(self):
        """A resize's size and scale factor."""
        other = self.pick(*(y for y in self._values if y.ndim == self.x.ndim))
        sizes = f"{other}.shape[2:]", self.per(1, 4, 7, 16)
        return self.pick(f"{self.pick(*sizes)}, None", f"None, {self.per(2, 2, 2, 0.5, 1.5, 1.7)}")

    @property
    def margins(self):
        return tuple(self.pick(0, 1, 1, 2, 3, -1) for _ in range(2 * self.n))

    @property
    def path(self):
        return repr(self.pick("enc.0", "enc.1", "enc.0.conv", "head"))

    def conv(self, x, outputs=None, k=None, stride=1):
        """One that keeps the size, but for its stride."""
        n, k, outputs = x.ndim - 2, k or self.pick(1, 3, 3), outputs or self.o
        weights = f"{self.W(outputs, x.c, *[k] * n)}, {self.maybe(self.C(outputs))}"
        return f"ops.conv{n}d({x}, {weights}, {stride}, {k // 2})"

    def any_conv(self, x):
        outputs = self.g * max(self.pick(1, 2, 3, 8, 16, 32) // self.g, 1)
        weights = f"{self.W(outputs, x.c // self.g, *self.kernel)}, {self.maybe(self.C(outputs))}"
        padding = self.pick(self.per(0, 1, 1, 2), self.per(0, 1), "'same'", ((0, 1),) * self.n)
        geometry = f"{self.per(1, 1, 1, 2, 3)}, {padding}, {self.per(1, 1, 1, 2, 3)}"
        return f"ops.conv{self.n}d({x}, {weights}, {geometry}, {self.g})"

    def boxes(self, x):
        """From (n, k, c), boxes that overlap by various amounts."""
        return f"ops.cat([{x}[..., [0, -1]], {x}[..., [0, -1]] + 2], -1)"
