"""sample: which ids it can draw, how often, and what it makes of bad input."""

import numpy as np
import pytest
from arrays import BF16
from bounds import F32, normal

import opdock

ALMOST_ONE = np.nextafter(F32.type(1), 0)
# A row alone, and its values spread among -inf in rows that reach the fast paths.
LENGTHS = pytest.mark.parametrize("length", [None, 3000, 128256])


def draws(target, row, length, uniform=None, dtype=F32, **options):
    """By implementation, the place in `row` that each of some uniform numbers draws."""
    uniform = np.array([0, 0.3, 0.6, 0.7, 0.9, ALMOST_ONE] if uniform is None else uniform, F32)
    ids = np.linspace(7, length - 1, len(row)).astype(int) if length else np.arange(len(row))
    logits = np.full((len(uniform), length or len(row)), -np.inf, dtype)
    logits[:, ids] = row
    for name, drawn in target.results("sample", logits, uniform, **options).items():
        assert drawn.dtype == np.int64
        yield name, [ids.tolist().index(each) for each in drawn]


@LENGTHS
@pytest.mark.parametrize(
    ("probabilities", "options", "right"),
    [
        ([0.5, 0.25, 0.125, 0.125], {}, [0, 0, 1, 1, 3, 3]),
        ([0.5, 0.25, 0.125, 0.125], {"top_p": 0.6}, [0, 0, 0, 1, 1, 1]),
        ([0.125, 0.25, 0.125, 0.5], {"top_p": 0.8}, [0, 1, 3, 3, 3, 3]),
        ([0.5, 0.25, 0.25], {"top_k": 2}, [0, 0, 0, 1, 1, 1]),
        ([0.5, 0.25, 0.25], {"top_k": 2**30}, [0, 0, 1, 1, 2, 2]),
        ([0.3, 0.4, 0.2, 0.1], {"top_k": 2, "top_p": 0.55}, [1] * 6),  # it is renormalised
        ([0.05, 0.6, 0.35], {"min_p": 0.5}, [1, 1, 1, 2, 2, 2]),
        ([0.4, 0.3, 0.15, 0.15], {"top_p": 0.5, "min_p": 0.5}, [0, 0, 1, 1, 1, 1]),
        ([0.2, 0.4, 0.4], {"min_p": 1}, [1, 1, 2, 2, 2, 2]),
        ([0.2, 0.4, 0.4], {"temperature": 0}, [1] * 6),
        ([0.2, 0.4, 0.4], {"top_p": 0}, [1] * 6),
        ([0.2, 0.4, 0.4], {"temperature": 1e-42}, [1, 1, 2, 2, 2, 2]),
        ([0.8, 0.2], {"temperature": 2}, [0, 0, 0, 1, 1, 1]),
    ],
)
def test_the_filters_keep_what_they_should(target, length, probabilities, options, right):
    for name, places in draws(target, np.log(probabilities), length, **options):
        assert places == right, name


@LENGTHS
@pytest.mark.parametrize("options", [{}, {"top_k": 3}, {"top_p": 0.999}, {"min_p": 1e-3}])
def test_nan_and_minus_infinity_are_never_drawn(target, length, options):
    row = [np.nan, -np.inf, 1, -np.nan, 1, -np.inf, np.nan]
    for name, places in draws(target, row, length, **options):
        assert places == [2, 2, 4, 4, 4, 4], name


@LENGTHS
@pytest.mark.parametrize("options", [{}, {"top_k": 3}, {"top_p": 0.9}])
def test_infinite_logits_share_the_draw(target, length, options):
    for name, places in draws(target, [3e38, np.inf, 0, np.inf], length, **options):
        assert places == [1, 1, 3, 3, 3, 3], name


@pytest.mark.parametrize("length", [1, 3000, 128256])
@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_k": 50}, {"top_p": 0.9}])
def test_a_row_with_nothing_to_draw_gives_0(target, length, options):
    logits = np.tile(np.array([[np.nan], [-np.inf]], F32), length)
    for name, drawn in target.results("sample", logits, np.full(2, 0.5, F32), **options).items():
        assert drawn.tolist() == [0, 0], name


@pytest.mark.parametrize("length", [300, 701, 50257, 128256])
def test_the_ends_of_top_p_and_of_uniform_in_bf16(target, length):
    logits = normal(0, (4, length), BF16, 3)
    last = np.full(4, ALMOST_ONE)
    for name, drawn in target.results("sample", logits, last, top_p=1e-4).items():
        assert (drawn == logits.astype(F32).argmax(1)).all(), name
    kept = np.argsort(-logits.astype(F32), kind="stable")[:, :50]
    for name, drawn in target.results("sample", logits, last, top_k=50).items():
        assert (drawn == kept.max(1)).all(), name


@pytest.mark.parametrize("length", [300, 128256])
def test_ties_at_the_cut_go_to_the_lower_ids(target, length):
    logits, last = np.zeros((2, length), BF16), np.full(2, ALMOST_ONE)
    logits[1, ::2] = -0.0
    for options in {"top_k": 100}, {"top_p": 99.5 / length}:
        for name, drawn in target.results("sample", logits, last, **options).items():
            assert abs(drawn - 99).max() <= 1e-5 * length * ("top_p" in options), name


def probabilities_of(row, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    order = np.argsort(-row, kind="stable")[: top_k or None]
    weights = np.exp((row[order] - row.max()) / temperature)
    kept = (weights.cumsum() - weights < top_p * weights.sum()) & (weights >= min_p)
    shares = np.zeros(len(row))
    shares[order[kept]] = weights[kept] / weights[kept].sum()
    return shares


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 0.7, "top_k": 50, "top_p": 0.9}, {"top_p": 0.8}, {"min_p": 0.02}],
    ids=str,
)
def test_ids_are_drawn_as_often_as_their_probabilities_say(target, dtype, options):
    """Evenly spaced numbers give each id its share to within one draw."""
    count, row = 2000, normal(1, 600, dtype, 2)
    uniform = ((np.arange(count) + 0.5) / count).astype(F32)
    right = count * probabilities_of(row.astype("f8"), **options)
    for name, drawn in target.results(
        "sample", np.tile(row, (count, 1)), uniform, **options
    ).items():
        counts = np.bincount(drawn, minlength=600)
        assert abs(counts - right).max() < 1.05 and not counts[right == 0].any(), name


@pytest.mark.parametrize("length", [3, 128256])
@pytest.mark.parametrize(
    ("option", "values", "right"),
    [
        ("temperature", np.array([1, -1, np.nan, np.inf], F32), [2, 1, 1, 2]),
        ("top_k", np.array([2, -5, 1, 2**32 + 1]), [1, 2, 1, 2]),
        ("top_p", np.array([0.9, -1, np.nan, 7], BF16), [2, 1, 1, 2]),
        ("min_p", np.array([0.5, -1, np.nan, 7]), [1, 2, 2, 1]),
    ],
)
def test_options_in_tensors_are_for_each_row_and_are_clamped(target, length, option, values, right):
    row, length = np.log([0.3, 0.5, 0.2]), length if length > 3 else None
    for name, places in draws(target, row, length, [0.95] * 4, **{option: values}):
        assert places == right, name


def test_uniform_is_clamped(target):
    for name, places in draws(target, [-np.inf, 0, 0, -np.inf], None, [-1, np.nan, 1, np.inf]):
        assert places == [1, 1, 2, 2], name


def test_an_empty_batch(target):
    for drawn in target.results("sample", np.ones((0, 9), F32), np.ones(0, F32), top_k=2).values():
        assert drawn.shape == (0,)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"temperature": -1}, ValueError, "temperature must be finite and not negative, not -1"),
        ({"temperature": np.inf}, ValueError, "temperature must be finite"),
        ({"top_k": -1}, ValueError, "top_k must be positive, or 0 to keep all, not -1"),
        ({"top_k": 2.5}, TypeError, "top_k"),
        ({"top_p": 1.5}, ValueError, "top_p must be from 0 to 1, not 1.5"),
        ({"min_p": np.nan}, ValueError, "min_p must be from 0 to 1, not nan"),
        ({"top_p": np.ones(3, F32)}, ValueError, r"top_p must be f32\[2\], not f32\[3\]"),
        ({"top_k": np.ones(2, F32)}, TypeError, "top_k must be i32 or i64"),
        ({"uniform": np.zeros(2)}, TypeError, r"uniform must be f32\[2\], not f64\[2\]"),
        ({"logits": np.ones(9, F32)}, ValueError, r"logits must be \[B,V\]"),
        ({"logits": np.ones((2, 0), F32)}, ValueError, r"with V from 1"),
    ],
)
def test_what_is_out_of_range_is_named(changes, error, message):
    with pytest.raises(error, match=message):
        opdock.sample(**{"logits": np.ones((2, 9), F32), "uniform": np.zeros(2, F32)} | changes)


def test_a_numpy_scalar_is_a_number():
    logits, uniform = np.log([[0.3, 0.5, 0.2]]), np.float32([0.95])
    assert opdock.sample(logits, uniform, top_k=np.int64(2), top_p=np.float32(0.9)) == 1
