"""nearest_distance as a Python CustomOp, whose state is SciPy's k-d tree."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

import opbook

Arrays = list[np.ndarray]


class NearestDistance(opbook.CustomOp):
    tree: KDTree | None = None

    def forward(
        self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays
    ) -> None:
        points, cloud = map(on_host, in_data)
        if self.tree is None or not np.array_equal(self.tree.data, cloud):
            check_cloud(cloud)
            self.tree = KDTree(cloud, copy_data=True)
        # SciPy refuses a point that is not finite. Any neighbour gives it the right distance.
        _, nearest = self.tree.query(np.nan_to_num(points, posinf=0, neginf=0))
        nearest = np.minimum(nearest, len(cloud) - 1)
        offsets = points - self.tree.data[nearest]
        self.assign(out_data[0], req[0], np.linalg.norm(offsets, axis=-1))
        self.assign(out_data[1], req[1], nearest)

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        points, cloud, distance, nearest, dy = map(on_host, in_data + out_data + out_grad)
        scale = dy / np.where(distance == 0, np.inf, distance)
        d_points = (points - cloud[nearest]) * scale[..., None]
        self.assign(in_grad[0], req[0], d_points)
        if req[1] != "null":
            d_cloud = np.zeros_like(cloud)
            np.subtract.at(d_cloud, nearest, d_points)
            self.assign(in_grad[1], req[1], d_cloud)


@opbook.register("nearest_distance_py")
class NearestDistanceProp(opbook.CustomOpProp):
    """The distance from each point to its nearest neighbour in the cloud, in Python."""

    dtypes = ("float32", "float64")
    state_is_cache = True

    def list_arguments(self) -> list[str]:
        return ["points", "cloud"]

    def list_outputs(self) -> list[str]:
        return ["distance", "nearest"]

    def num_visible_outputs(self) -> int:
        return 1

    def infer_shape(self, in_shape: list[Any]) -> tuple[list[Any], ...]:
        points = in_shape[0] or [-1]  # -1 is any size, but there must be a last axis.
        return [points, [-1, points[-1]]], [points[:-1]] * 2

    def infer_type(self, in_type: list[Any]) -> tuple[list[Any], ...]:
        return [in_type[0]] * 2, [in_type[0], np.int64]

    def create_operator(self, ctx: str, in_shapes: object, in_dtypes: object) -> NearestDistance:
        return NearestDistance()


def on_host(array: Any) -> Any:
    """SciPy cannot read an array on a GPU. `assign` copies the results back there."""
    return array if isinstance(array, np.ndarray) else array.get()


def check_cloud(cloud: np.ndarray) -> None:
    if not cloud.size:
        raise ValueError(f"nearest_distance_py: cloud must not be empty; got {cloud.shape}")
    if not np.isfinite(cloud).all():
        bad = cloud[~np.isfinite(cloud)][0]
        raise ValueError(f"nearest_distance_py: cloud must be finite; got {bad}")
