import numpy as np
import pytest
from scipy.spatial import KDTree

import opbook


@pytest.fixture(params=["nearest_distance", "nearest_distance_py"])
def op(request, ops):
    return ops[request.param]


def normal(shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def brute_force(points, cloud):
    return np.linalg.norm(points[..., None, :] - cloud, axis=-1).min(axis=-1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "count"),
    [((5, 1), 1), ((0, 3), 4), ((3,), 17), ((2, 4, 2), 33), ((3000, 3), 5000), ((200, 9), 700)],
)
def test_against_scipy(op, shape, count, dtype):
    points, cloud = normal(shape, dtype), normal((count, shape[-1]), dtype, 1)
    expected, nearest = KDTree(cloud).query(points)
    distance, pullback = opbook.vjp(op, points, cloud)
    assert distance.dtype == dtype and distance.shape == shape[:-1]
    np.testing.assert_allclose(distance, expected, 4 * np.finfo(dtype).eps)
    d_points, d_cloud = pullback(np.ones_like(distance))
    directions = (points - cloud[nearest]) / np.asarray(expected)[..., None]
    pulls = np.zeros(cloud.shape)
    np.add.at(pulls, nearest, -directions)
    np.testing.assert_allclose(d_points, directions, atol=1e-6)
    np.testing.assert_allclose(d_cloud, pulls, atol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_clouds_with_many_ties(op, seed):
    rng = np.random.default_rng(seed)
    dims = rng.integers(1, 5)
    cloud = rng.integers(0, 1 + seed % 4, (rng.integers(1, 300), dims)).astype(float)
    points = rng.integers(-2, 9, (50, dims)) / 2
    np.testing.assert_allclose(op(points, cloud), brute_force(points, cloud), 1e-15)


def test_a_point_on_the_cloud_has_no_gradient(op):
    cloud = normal((5, 2))
    assert not opbook.grad(op)(cloud[:2], cloud).any()


def test_an_instance_follows_a_cloud_that_changes(op):
    layer, points, cloud = op.instance(), normal((20, 2)), normal((100, 2), seed=1)
    layer(points, cloud)
    cloud[57] = points[3]
    for new in (cloud, cloud[:50], cloud[::-1], cloud[:, :1], cloud.astype(np.float32)):
        near = points[:, : new.shape[1]].astype(new.dtype)
        np.testing.assert_allclose(layer(near, new), brute_force(near, new), 1e-6)


def test_the_tree_is_built_only_when_the_cloud_changes(ops, monkeypatch):
    points, cloud = normal((20, 2)), normal((100, 2), seed=1)
    calls = [(points, cloud), (points[:5], cloud.copy()), (points, cloud + 1), (points, cloud + 1)]
    layer = ops["nearest_distance"].instance()
    with opbook.trace() as trace:
        for arguments in calls:
            layer(*arguments)
    # Only a build asks for scratch memory.
    assert [call.scratch_bytes > 0 for call in trace.calls] == [True, False, True, False]

    builds, build = [], KDTree.__init__
    monkeypatch.setattr(KDTree, "__init__", lambda *a, **k: builds.append(build(*a, **k)))
    layer = ops["nearest_distance_py"].instance()
    for arguments in calls:
        layer(*arguments)
    assert len(builds) == 2


def test_backward_after_a_later_forward_on_one_instance(op):
    layer, points, cloud = op.instance(), normal((6, 2)), normal((30, 2), seed=1)
    _, pullback = opbook.vjp(layer, points, cloud)
    layer(points + 1, -cloud)
    np.testing.assert_array_equal(pullback(np.ones(6))[0], opbook.grad(op)(points, cloud))


def test_points_that_are_not_finite(op):
    points = np.array([[np.nan, 0], [np.inf, 0], [0, -np.inf], [3, 4]])
    np.testing.assert_array_equal(op(points, np.zeros((40, 2))), [np.nan, np.inf, np.inf, 5])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(opbook.grad(op)(points, np.zeros((40, 2)))[3], [0.6, 0.8])


def test_bad_input_is_refused_and_the_instance_goes_on(op):
    layer, points = op.instance(), np.ones((2, 2))
    for cloud, message in [
        (np.ones((0, 2)), "cloud must not be empty"),
        (np.array([[1, np.nan]]), "cloud must be finite; got nan"),
        (np.ones((4, 3)), r"cloud must have shape \(., 2\)"),
        (np.ones(2), "cloud must have shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer(points, cloud)
    with pytest.raises(ValueError, match="points must have shape"):
        layer(np.ones(()), points)
    with pytest.raises(TypeError, match="cloud must have dtype float64"):
        layer(points, np.float32(points))
    assert not layer(points, points).any()
