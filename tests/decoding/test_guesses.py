import random

from transformer.decoding.guesses import MOST_GUESSES, Guesser


def test_a_copy_is_guessed_further_as_it_goes_on():
    guesser, lengths = Guesser(range(100)), []
    for token in range(10, 50):
        guesser.take(token)
        guesses = guesser.guesses(0.25)
        assert guesses == list(range(token + 1, token + 1 + len(guesses)))
        lengths.append(len(guesses))
    assert lengths[0] == 0 and lengths[-1] == MOST_GUESSES and lengths == sorted(lengths)
    assert len(guesser.guesses(0.99)) < 3


def test_it_backs_off_on_random_text():
    draw, guesser, guessed = random.Random(0), Guesser([0]), 0
    for _ in range(2000):
        guesser.take(draw.randrange(12))
        guessed += len(guesser.guesses(0.25))
    assert guessed < 100


def test_a_copy_is_followed_past_an_edit():
    """Token 31 also stands later in the prompt, where something else comes after it."""
    guesser = Guesser([*range(100), 31, 200])
    for token in [*range(10, 30), 500, 501, 31]:
        guesser.take(token)
    assert guesser.guesses(0.25)[:1] == [32]
