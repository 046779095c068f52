"""Arbitrary arguments give a result, or a clear error and no change."""

import inspect

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import dnnact
from dnnact._ops.traits import PUBLIC_NAMES
from tests.support.layouts import relaid
from tests.support.rules import DTYPES, normal

NAMES = [
    name + suffix
    for name in PUBLIC_NAMES
    for suffix in ("", "_backward")
    if hasattr(dnnact, name + suffix)
]
JUNK = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(max_size=3),
    st.just("\ud800"),
    st.just(10**5000),
    st.lists(st.integers(-2, 4) | st.lists(st.floats(), max_size=2), max_size=3),
    st.builds(object),
    st.just(np.arange(3)),
    st.just(np.float32(2)),
)
PLAUSIBLE = {
    "backend": st.sampled_from([None, "simd", "onednn"]),
    "activation": st.sampled_from(["gelu", "clip", dnnact.tanh]),
    "approximate": st.just("tanh"),
    "axis": st.integers(-3, 3),
    "seed": st.integers(),
    "shape": st.lists(st.integers(0, 3), max_size=2),
    "stride": st.integers(0, 3),
    "padding": st.integers(0, 3) | st.just("same"),
    "dilation": st.integers(0, 2),
    "groups": st.integers(0, 2),
    "needs": st.tuples(st.booleans(), st.booleans()),
    "accumulate": st.booleans(),
    "from_output": st.booleans(),
}


@settings(max_examples=settings.default.max_examples * 15)
@given(data=st.data())
def test_public_functions(data):
    name = data.draw(st.sampled_from(NAMES))
    shape = tuple(data.draw(st.lists(st.sampled_from([0, 1, 2, 3, 3, 40]), max_size=3)))
    dtypes = st.sampled_from([data.draw(st.sampled_from(DTYPES))] * 8 + DTYPES)
    arrays = [
        data.draw(relaid(normal(s, data.draw(dtypes)))) for s in (shape, shape, shape, shape[1:])
    ]
    arrays += [arrays[0].T, np.flip(arrays[0])]
    array = st.sampled_from(arrays)
    arguments = {}
    for key, parameter in inspect.signature(getattr(dnnact, name)).parameters.items():
        if key == "params" or (
            parameter.default is not parameter.empty and data.draw(st.booleans())
        ):
            continue
        usual = PLAUSIBLE.get(
            key,
            st.floats()
            if key not in ("x", "y", "dy", "dz", "gate", "up", "weight", "bias", "residual")
            else array,
        )
        usual = array | st.tuples(array | st.none(), array | st.none()) if key == "out" else usual
        arguments[key] = data.draw(JUNK if data.draw(st.integers(0, 11)) == 7 else usual)

    before = [np.asarray(a).tobytes() for a in arrays], sum(dnnact.cache_info()[:2])
    try:
        getattr(dnnact, name)(**arguments)
    except (TypeError, ValueError, dnnact.UnsupportedError) as error:
        assert str(error).startswith(f"{name}: ")
        assert ([np.asarray(a).tobytes() for a in arrays], sum(dnnact.cache_info()[:2])) == before
    else:
        assert sum(dnnact.cache_info()[:2]) == before[1] + 1
