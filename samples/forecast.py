"""A transformer that forecasts a series of floats. It is only a `forward`: the tape does the rest.

Usage: python samples/forecast.py
"""

from fwmatrix import Generator, Matrix
from transformer import Adam, CosineDecay, EncoderBlock, Linear, Model, RMSNorm

WINDOW, HORIZON = 32, 4  # the steps that it reads, and those that it forecasts


class Forecaster(Model):
    """From (batch, WINDOW) values to the next (batch, HORIZON)."""

    def __init__(self, d_model: int = 32, seed: int | Generator = 0) -> None:
        super().__init__()
        seed = Generator(seed)
        options = {"norm_first": True, "norm": "rms", "positions": "rotary", "activation": "swiglu"}
        self.embed = Linear(1, d_model, seed=seed)
        self.blocks = [EncoderBlock(d_model, 4, 64, seed=seed, **options) for _ in range(2)]
        self.norm = RMSNorm(d_model)
        self.head = Linear(d_model, HORIZON, seed=seed)

    def forward(self, x: Matrix) -> Matrix:
        level = x.mean(axis=1, keepdims=True)  # it forecasts the departure from this
        tokens = self.embed((x - level)[:, :, None])
        for block in self.blocks:
            tokens = block(tokens)
        return self.head(self.norm(tokens[:, -1])) + level


def series(length: int) -> Matrix:
    """Two seasons, a trend and noise."""
    t = Matrix(range(length))
    return (t / 3).sin() + 0.5 * (t / 1.3).cos() + t / 500 + Matrix.normal(length, std=0.1, seed=0)


def windows(values: Matrix) -> tuple[Matrix, Matrix]:
    width = WINDOW + HORIZON
    rows = Matrix([values[start : start + width] for start in range(len(values) - width + 1)])
    return rows[:, :WINDOW], rows[:, WINDOW:]


def main() -> None:
    values = series(1500)
    (x, y), (future_x, future_y) = windows(values[:1200]), windows(values[1200:])
    model = Forecaster()
    optimizer = Adam(CosineDecay(0.005, total_steps=450, warmup_steps=20))
    model.fit(x, y, loss="mse", epochs=12, optimizer=optimizer, seed=0)

    error = model.evaluate(future_x, future_y, loss="mse")["loss"] ** 0.5
    unchanged = (future_y - future_x[:, -1:]).power(2).mean() ** 0.5
    print(f"Error on the part held out: {error:.3f}, where the noise alone is 0.100")
    print(f"Error of repeating the last value: {unchanged:.3f}")
    print(f"The next {HORIZON} values: {model.predict(values[None, -WINDOW:])[0]:.2f}")


if __name__ == "__main__":
    main()
