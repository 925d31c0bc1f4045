"""A first course in linear algebra, one exercise to a function.

Usage: python samples/algebra.py
"""

from fwmatrix import Matrix


def products() -> None:
    A = Matrix([[1, 2], [3, 4]])
    B = Matrix([[5, 6], [7, 8]])
    print("A * B is the matrix product:")
    print(A * B)
    print(f"det A = {A.det()}, and A ** -1 is")
    print(A**-1)
    print(f"The 30th Fibonacci number is {(Matrix([[1, 1], [1, 0]]) ** 30)[0, 1]:.0f}")


def equations() -> None:
    print("2x + y - z = 8,  -3x - y + 2z = -11,  -2x + y + 2z = -3")
    x, y, z = Matrix([[2, 1, -1], [-3, -1, 2], [-2, 1, 2]]).solve([8, -11, -3])
    print(f"x = {x:g}, y = {y:g}, z = {z:g}")


def singular() -> None:
    S = Matrix([[1, 2, 3], [4, 5, 6], [7, 8, 9]])
    print(f"1 to 9 in three rows have rank {S.rank()} and determinant {S.det()}")
    try:
        S.inv()
    except ValueError as error:
        print(f"S.inv() says: {error}")
    direction = S.null_space()[:, 0]
    x, y, z = direction / direction[0]
    print(f"S sends every multiple of ({x:g}, {y:g}, {z:g}) to zero")
    print(f"diag(1, 1e-20) is only badly scaled: its rank is {Matrix.diag([1, 1e-20]).rank()}")


def best_fit() -> None:
    times = [0.0, 0.5, 1.0, 1.5, 2.0]
    heights = [20.0, 21.3, 20.1, 16.4, 10.4]
    start, speed, gravity = Matrix([[1, t, -t * t / 2] for t in times]).lstsq(heights)
    print(f"The ball left {start:.1f} m at {speed:.1f} m/s, and g is {gravity:.1f} m/s^2")


def eigenvalues() -> None:
    weather = Matrix([[0.9, 0.5], [0.1, 0.5]])  # columns: after a dry day, after a wet one
    values, vectors = weather.eig()
    steady = vectors[:, values.argmax()]
    print(f"In the long run, {steady[0] / steady.sum():.1%} of days are dry")
    print(f"A quarter turn has the eigenvalues {Matrix([[0, -1], [1, 0]]).eigvals()}")


def low_rank() -> None:
    table = Matrix([[1, 2, 3, 4], [2, 4, 6, 8.1], [3, 6, 8.9, 12]])
    U, S, Vh = table.svd()
    nearest = S[0] * U[:, :1] * Vh[:1]
    print(f"The nearest table of rank 1 is off by {(table - nearest).norm():.3f}:")
    nearest.view()


def main() -> None:
    for exercise in (products, equations, singular, best_fit, eigenvalues, low_rank):
        print(f"\n# {exercise.__name__.replace('_', ' ').capitalize()}")
        exercise()


if __name__ == "__main__":
    main()
